/* Copies and fills. They move bytes only where those are known and few. */
#include <string.h>

#include "driver/driver.h"
#include "values.h"

#define LARGEST_PATTERNED_BYTES ((size_t)1 << 20)
/* An upload of up to this much travels with its command. */
#define LARGEST_INLINE_BYTES ((size_t)64 << 10)

typedef struct transfer {
  char *dst;
  const char *src; /* Null for a fill. */
  size_t size_bytes;
  uint64_t pattern;
  size_t pattern_bytes;
} transfer;

static void repeat(char *dst, size_t size_bytes, const uint64_t *pattern, size_t pattern_bytes) {
  if (pattern_bytes == 1) {
    memset(dst, (int)*pattern, size_bytes);
    return;
  }
  for (size_t i = 0; i < size_bytes; i++) dst[i] = ((const char *)pattern)[i % pattern_bytes];
}

static void download(const transfer *work, const fe_value_rules *rules) {
  /* Thrust's searches give a pair: what they found, and where. */
  if (rules->is_size && work->size_bytes <= 2 * sizeof rules->pattern) {
    repeat(work->dst, work->size_bytes, &rules->pattern, sizeof rules->pattern);
    return;
  }
  const fe_certainty certainty = fe_values_certainty(work->src, work->size_bytes);
  if (certainty != FE_KNOWN) fe_tally_note(FE_NOTE_UNKNOWN_VALUE, "", true);
  if (certainty != FE_UNKNOWN) {
    memcpy(work->dst, work->src, work->size_bytes);
  } else if (work->size_bytes > LARGEST_PATTERNED_BYTES || rules->is_size) {
    fe_values_blank(work->dst, work->size_bytes);
  } else {
    repeat(work->dst, work->size_bytes, &rules->pattern, rules->pattern_bytes);
  }
}

static void run_transfer(fe_stream *stream, const void *arguments) {
  (void)stream;
  UNTIMED;
  const transfer *work = arguments;
  const fe_value_rules *rules = &fe_values_thread()->rules;
  const bool is_from_device = work->src && is_device_memory(work->src);
  const bool is_to_device = is_device_memory(work->dst);
  if (is_from_device && !is_to_device) {
    download(work, rules);
    return;
  }
  fe_certainty certainty =
      is_from_device ? fe_values_certainty(work->src, work->size_bytes) : FE_KNOWN;
  if (is_to_device &&
      (work->size_bytes > rules->largest_kept_bytes || !fe_values_have_room(work->size_bytes))) {
    certainty = FE_UNKNOWN;
  }
  if (certainty != FE_UNKNOWN && work->src) memmove(work->dst, work->src, work->size_bytes);
  if (certainty != FE_UNKNOWN && !work->src) {
    repeat(work->dst, work->size_bytes, &work->pattern, work->pattern_bytes);
  }
  if (is_to_device) fe_values_mark(work->dst, work->size_bytes, certainty);
}

static CUresult charge_within(CUstream stream, const char *name, uint64_t read_bytes,
                              uint64_t written_bytes) {
  const fe_traffic traffic = {read_bytes, written_bytes, .kernel_count = 1};
  return queue_time(stream, FE_CALL_LAUNCH, name, fe_cost_traffic(fe_forecast_rates(), &traffic));
}

typedef struct place {
  unsigned type; /* A CUmemorytype, or 0 for pageable memory. */
  int device_index;
} place;

static place place_of(const void *pointer) {
  place it = {0};
  CUpointer_attribute wanted[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                  CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  cuPointerGetAttributes(COUNT_OF(wanted), wanted, (void *[]){&it.type, &it.device_index},
                         (uintptr_t)pointer);
  return it;
}

static CUresult charge_copy(void *dst, const void *src, size_t size_bytes, CUstream stream) {
  const place to = place_of(dst), from = place_of(src);
  const bool is_upload = from.type != CU_MEMORYTYPE_DEVICE,
             is_download = to.type != CU_MEMORYTYPE_DEVICE;
  if (!is_upload && !is_download && to.device_index == from.device_index) {
    return charge_within(stream, "copy", size_bytes, size_bytes);
  }
  const fe_link link = !to.type || !from.type     ? FE_LINK_PAGEABLE_HOST
                       : is_upload || is_download ? FE_LINK_PINNED_HOST
                                                  : FE_LINK_PEER;
  TRY(queue_time(stream, FE_CALL_LAUNCH,
                 is_upload     ? "upload"
                 : is_download ? "download"
                               : "copy to a peer",
                 fe_cost_copy(fe_forecast_rates(), link, size_bytes)));
  /* The calling thread itself moves pageable memory, through a buffer of the driver's. */
  fe_stream *found;
  TRY(find_stream(stream, &found));
  const bool waits = !to.type || (!from.type && size_bytes > LARGEST_INLINE_BYTES);
  return waits && !fe_stream_graph(found) ? result_of(fe_stream_synchronize(found)) : CUDA_SUCCESS;
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *copy, CUstream stream) {
  char *dst =
      copy->dstMemoryType == CU_MEMORYTYPE_HOST ? copy->dstHost : pointer_to(copy->dstDevice);
  const char *src =
      copy->srcMemoryType == CU_MEMORYTYPE_HOST ? copy->srcHost : pointer_to(copy->srcDevice);
  if (!copy->WidthInBytes || !copy->Height) return CUDA_SUCCESS;
  if (!dst || !src) return CUDA_ERROR_INVALID_VALUE;
  dst += copy->dstY * copy->dstPitch + copy->dstXInBytes;
  src += copy->srcY * copy->srcPitch + copy->srcXInBytes;
  for (size_t row = 0; row < copy->Height; row++) {
    const transfer work = {dst + row * copy->dstPitch, src + row * copy->srcPitch,
                           .size_bytes = copy->WidthInBytes};
    TRY(queue_work(stream, run_transfer, &work, sizeof work));
  }
  return charge_copy(dst, src, copy->WidthInBytes * copy->Height, stream);
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t size_bytes, CUstream stream) {
  const CUDA_MEMCPY2D row = {.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                             .srcDevice = src,
                             .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                             .dstDevice = dst,
                             .WidthInBytes = size_bytes,
                             .Height = 1};
  return cuMemcpy2DAsync(&row, stream);
}

SAME_AS(cuMemcpyHtoDAsync, cuMemcpyAsync)
SAME_AS(cuMemcpyDtoHAsync, cuMemcpyAsync)
SAME_AS(cuMemcpyDtoDAsync, cuMemcpyAsync)

CUresult cuMemcpyPeerAsync(CUdeviceptr dst, CUcontext to, CUdeviceptr src, CUcontext from,
                           size_t size_bytes, CUstream stream) {
  return to && from ? cuMemcpyAsync(dst, src, size_bytes, stream) : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuMemcpy(CUdeviceptr dst, CUdeviceptr src, size_t size_bytes) {
  TRY(cuMemcpyAsync(dst, src, size_bytes, NULL));
  return cuStreamSynchronize(NULL);
}

SAME_AS(cuMemcpyHtoD, cuMemcpy)
SAME_AS(cuMemcpyDtoH, cuMemcpy)

CUresult cuMemcpyDtoD(CUdeviceptr dst, CUdeviceptr src, size_t size_bytes) {
  return cuMemcpyAsync(dst, src, size_bytes, NULL);
}

static CUresult fill(CUdeviceptr dst, uint64_t pattern, size_t pattern_bytes, size_t count,
                     CUstream stream) {
  if (!count) return CUDA_SUCCESS;
  if (!dst || dst % pattern_bytes) return CUDA_ERROR_INVALID_VALUE;
  const transfer work = {pointer_to(dst), NULL, count * pattern_bytes, pattern, pattern_bytes};
  TRY(queue_work(stream, run_transfer, &work, sizeof work));
  return charge_within(stream, "fill", 0, work.size_bytes);
}

CUresult cuMemsetD8Async(CUdeviceptr dst, unsigned char value, size_t count, CUstream stream) {
  return fill(dst, value, sizeof value, count, stream);
}

CUresult cuMemsetD16Async(CUdeviceptr dst, unsigned short value, size_t count, CUstream stream) {
  return fill(dst, value, sizeof value, count, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr dst, unsigned value, size_t count, CUstream stream) {
  return fill(dst, value, sizeof value, count, stream);
}

CUresult cuMemsetD8(CUdeviceptr dst, unsigned char value, size_t count) {
  return fill(dst, value, sizeof value, count, NULL);
}

CUresult cuMemsetD32(CUdeviceptr dst, unsigned value, size_t count) {
  return fill(dst, value, sizeof value, count, NULL);
}
