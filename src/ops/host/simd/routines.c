#include "ops/host/simd/routines.h"

#include <stdatomic.h>
#include <string.h>

#include "base/units.h"

#define RELAY_ELEMENTS 512

static _Atomic int chosen_isa = -1;

void fe_routines_limit(fe_isa isa) {
#ifdef FE_HAS_AVX
  const fe_isa best = fe_isa_best();
#else
  const fe_isa best = FE_ISA_PORTABLE;
#endif
  chosen_isa = (int)(isa < best ? isa : best);
}

fe_isa fe_routines_isa(void) {
  if (atomic_load_explicit(&chosen_isa, memory_order_relaxed) < 0) fe_routines_limit(FE_ISA_AVX512);
  return (fe_isa)atomic_load_explicit(&chosen_isa, memory_order_relaxed);
}

/* Has every routine and conversion. */
static const fe_instruction_set *complete_set(void) {
#ifdef FE_HAS_AVX
  if (fe_routines_isa() != FE_ISA_PORTABLE) return &fe_avx2_set;
#endif
  return &fe_portable_set;
}

fe_dtype fe_worked_dtype(fe_dtype dtype) {
  switch (dtype) {
    case FE_BOOL:
      return FE_UINT8;
    case FE_INT8:
    case FE_INT16:
    case FE_UINT16:
      return FE_INT32;
    case FE_UINT32:
      return FE_INT64;
    default:
      return fe_dtype_widened(dtype);
  }
}

const fe_routines *fe_routines_for(fe_dtype worked) {
#ifdef FE_HAS_AVX
  if (fe_routines_isa() == FE_ISA_AVX512 && fe_avx512_set.routines[worked]) {
    return fe_avx512_set.routines[worked];
  }
#endif
  const fe_routines *routines = complete_set()->routines[worked];
  return routines ? routines : fe_portable_set.routines[worked];
}

/* Where a pair that has no conversion of its own changes over. */
static fe_dtype relay_between(fe_dtype from, fe_dtype to) {
  if (fe_dtype_is_half(from) || fe_dtype_is_half(to)) return FE_FLOAT32;
  if (fe_dtype_is_floating(from)) return fe_dtype_saturated(to);
  return fe_item_bytes(from) < 4 ? FE_INT32 : FE_INT64;
}

/* Integers wrap, so the sign of a target changes none of its bits. */
static fe_dtype signed_twin(fe_dtype dtype) {
  return dtype >= FE_UINT8 && dtype <= FE_UINT64 ? dtype - FE_UINT8 + FE_INT8 : dtype;
}

void fe_convert(fe_dtype from, const void *source, fe_dtype to, void *target, int64_t count) {
  if (!fe_dtype_is_floating(from)) to = signed_twin(to);
  if (!fe_dtype_is_floating(to) && fe_item_bytes(to) <= fe_item_bytes(from)) {
    from = signed_twin(from);
  }
  if (from == to || (from == FE_BOOL && to == FE_INT8)) {
    if (source != target) memmove(target, source, (size_t)(count * fe_item_bytes(to)));
    return;
  }
  if (from == FE_BOOL) from = FE_UINT8;
  const fe_conversion conversion = complete_set()->conversions[from][to];
  if (conversion) {
    conversion(source, target, (size_t)count);
    return;
  }
  const fe_dtype relay = relay_between(from, to);
  _Alignas(64) int64_t relayed[RELAY_ELEMENTS];
  for (int64_t done = 0; done < count; done += RELAY_ELEMENTS) {
    const int64_t part = fe_least(count - done, RELAY_ELEMENTS);
    fe_convert(from, (const char *)source + done * fe_item_bytes(from), relay, relayed, part);
    fe_convert(relay, relayed, to, (char *)target + done * fe_item_bytes(to), part);
  }
}
