/* The driver's objects, and the context that a call on one needs. */
#ifndef FE_CUDA_DEVICE_H
#define FE_CUDA_DEVICE_H

#include <pthread.h>
#include <stdatomic.h>

#include "libcuda.h"

/* Buffers that one stream uses in its own order, each made on first use. Freeing either would wait
 * for the whole device, so they pass from stream to stream until it closes. */
typedef struct cuda_scratch {
  struct cuda_scratch *next;
  void *staging;
  CUdeviceptr workspace;
} cuda_scratch;

struct fe_drv_device {
  CUdevice id;
  int capability; /* 90 for sm_90. */
  size_t page_bytes;
  bool has_rdma_pages, has_shareable_pages;
  /* Null until the first call that needs it, because a context takes hundreds of MiB and a process
   * may see many devices but use one. */
  CUcontext _Atomic context;
  atomic_bool is_default_taken;
  /* Waiting for a context spoils its captures, so that and our own captures take turns. */
  pthread_rwlock_t capture_lock;

  pthread_mutex_t lock; /* Guards what follows. */
  CUstream aside;       /* For blocking copies, which must wait for no other work. */
  cuda_scratch *spare_scratch;
  void *mappings; /* A tsearch tree of mapped pages, for the peers yet to come. */
  CUmemAccessDesc readers[FE_MAX_DEVICES]; /* This device, then its peers. */
  size_t reader_count;
  struct cublasLtContext *blas;
};

struct fe_drv_stream {
  fe_drv_device *device;
  CUstream handle;
  bool is_owned;
  atomic_bool may_await_host;   /* It has had a callback, or a wait that may stand behind one. */
  pthread_mutex_t scratch_lock; /* Held while work that uses the scratch is being queued. */
  cuda_scratch *scratch;
};

struct fe_drv_event {
  fe_drv_device *device;
  CUevent handle;
};

/* What `cuda_leave` must put back. The thread's context may be another library's. */
typedef struct cuda_visit {
  bool is_pushed, is_relaxed;
  CUstreamCaptureMode mode;
} cuda_visit;

/* Makes the device's primary context current. `is_relaxed` also exempts the thread from the ban
 * that anyone's capture puts on calls that do more than queue work. Leave even after a failure. */
fe_status cuda_enter(fe_drv_device *device, bool is_relaxed, cuda_visit *out_visit);
fe_status cuda_leave(cuda_visit *visit, fe_status status);

#define CUDA_VISIT(device, is_relaxed, work)                            \
  __extension__({                                                       \
    cuda_visit visit_;                                                  \
    const fe_status entered_ = cuda_enter(device, is_relaxed, &visit_); \
    cuda_leave(&visit_, entered_ == FE_OK ? (work) : entered_);         \
  })

/* These evaluate `work`, a status, on the device. The second is for work that only queues. */
#define ON_DEVICE(device, work) CUDA_VISIT(device, true, work)
#define QUEUE_ON(stream, work) CUDA_VISIT((stream)->device, false, work)

/* For a release, which has no way to fail and must not hide the failure that led to it. */
#define RELEASE_ON(device, call) (void)ON_DEVICE(device, ((void)(call), (fe_status)FE_OK))

/* Whether nobody in the process has a context on the device, so that it can have no work. */
bool cuda_is_dormant(fe_drv_device *device);

fe_status cuda_context(fe_drv_device *device, CUcontext *out_context);

static inline fe_status cuda_no_memory(const char *what) {
  cuda_core->fail(FE_NO_HOST_MEMORY, "no memory for %s", what);
  return FE_NO_HOST_MEMORY;
}

/* A stream that is never the default one. */
fe_status cuda_stream_open(fe_drv_device *device, int priority, fe_drv_stream **out_stream);

/* The caller holds `scratch_lock`. Null if the host has no memory. */
cuda_scratch *cuda_stream_scratch(fe_drv_stream *stream);

/* Whether a callback that has yet to return may be holding the stream up. */
bool cuda_stream_may_be_held(fe_drv_stream *stream);

void cuda_blas_close(fe_drv_device *device);

#endif
