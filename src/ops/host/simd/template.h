/* Defines `routines_<T>`, and is included once for each T of each instruction set.
 *
 * The includer defines VECTOR_BYTES, and DTYPE as one of the names below. */
#ifndef FE_OPS_HOST_SIMD_TEMPLATE_H
#define FE_OPS_HOST_SIMD_TEMPLATE_H

#include "ops/elementwise.h"
#include "ops/host/simd/functions.h"
#include "ops/host/simd/routines.h"

#define OF_FLOAT32 1
#define OF_FLOAT64 2
#define OF_INT64 3
#define OF_INT32 4
#define OF_UINT8 5
#define OF_UINT64 6

#define JOINED(a, b) a##_##b
#define JOIN(a, b) JOINED(a, b)
#define TYPED(name) JOIN(name, T)

#define K(x) ((T)(x))
#define U(x) ((UNSIGNED)(x))

/* One expression serves types of every width and sign. */
#pragma GCC diagnostic ignored "-Wconversion"
#pragma GCC diagnostic ignored "-Wsign-conversion"
#pragma GCC diagnostic ignored "-Wfloat-conversion"
#pragma GCC diagnostic ignored "-Wtype-limits"
#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wunused-function"

#endif

/* WIDE is the type of totals, and UNSIGNED that in which arithmetic may overflow. */
#if DTYPE == OF_FLOAT32
#define T float
#define UNSIGNED float
#elif DTYPE == OF_FLOAT64
#define T double
#define UNSIGNED double
#elif DTYPE == OF_INT64
#define T int64_t
#define UNSIGNED uint64_t
#define LOWEST INT64_MIN
#define HIGHEST INT64_MAX
#elif DTYPE == OF_INT32
#define T int32_t
#define UNSIGNED uint32_t
#define LOWEST INT32_MIN
#define HIGHEST INT32_MAX
#elif DTYPE == OF_UINT8
#define T uint8_t
#define UNSIGNED uint8_t
#define LOWEST 0
#define HIGHEST UINT8_MAX
#else
#define T uint64_t
#define UNSIGNED uint64_t
#define LOWEST 0
#define HIGHEST UINT64_MAX
#endif

#if DTYPE <= OF_FLOAT64
#define IS_FLOATING 1
#define WIDE double
#define WIDE_UNSIGNED double
#define LOWEST (-INFINITY)
#define HIGHEST INFINITY
#else
#define IS_FLOATING 0
#define WIDE_UNSIGNED uint64_t
#if DTYPE == OF_UINT64
#define WIDE uint64_t
#else
#define WIDE int64_t
#endif
#endif

#include "ops/host/simd/maps.h"
#include "ops/host/simd/sweeps.h"
#if DTYPE <= OF_INT64
#include "ops/host/simd/patch.h"
#endif
#if DTYPE == OF_FLOAT32
#include "ops/host/simd/taps.h"
#include "ops/host/simd/thin.h"
#endif

/* clang-format off */
static const fe_routines TYPED(routines) = {
    .maps = {MAP_ENTRIES},
    .along = {PASSES(ALONG_ENTRY) [FE_PASS_FIND] = TYPED(find_along)},
    .across = {PASSES(ACROSS_ENTRY) [FE_PASS_FIND] = TYPED(find_across)},
#if DTYPE <= OF_INT64
    .patch = TYPED(patch),
    .patch_columns = PATCH_VECTORS * (VECTOR_BYTES / sizeof(T)),
    .blend = TYPED(blend),
#endif
#if DTYPE == OF_FLOAT32
    .filter = TYPED(filter),
    .match = TYPED(match),
    .move_rows = TYPED(move_rows),
    .dot_columns = TYPED(dot_columns),
    .weigh_lines = TYPED(weigh_lines),
#endif
};
/* clang-format on */

#undef DTYPE
#undef T
#undef UNSIGNED
#undef WIDE
#undef WIDE_UNSIGNED
#undef LOWEST
#undef HIGHEST
#undef IS_FLOATING
