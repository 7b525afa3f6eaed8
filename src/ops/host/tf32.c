/* Rounding to TF32 for a framework's own host kernels, whose copies are not the device's. */
#include "ops/host/simd/routines.h"
#include "ops/host/threads.h"
#include "ops/math/float_functions.h"

/* A framework has threads of its own, which may still be spinning. */
#define SHARE_ELEMENTS (1 << 20)

typedef struct arrays {
  const float *from;
  float *to;
} arrays;

static void round_range(void *context, int64_t first, int64_t end) {
  const arrays *both = context;
  const int64_t grain_count = (end - first) / FE_GRAIN;
  void *const operands[] = {(void *)(both->from + first), both->to + first};
  fe_routines_for(FE_FLOAT32)->maps[FE_OP_ROUND_TF32](operands, 0, (size_t)grain_count);
  for (int64_t i = first + grain_count * FE_GRAIN; i < end; i++) {
    both->to[i] = fe_to_tf32(both->from[i]);
  }
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the threads write to it. */
void fe_round_tf32(const float *from, float *to, size_t count) {
  if (count) fe_parallel((int64_t)count, SHARE_ELEMENTS, round_range, &(arrays){from, to});
}
