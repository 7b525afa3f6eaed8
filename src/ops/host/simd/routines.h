/* The innermost loops, over elements in the cache. simd/ compiles them for each instruction set,
 * and for only the few dtypes that arithmetic is done in. */
#ifndef FE_OPS_HOST_SIMD_ROUTINES_H
#define FE_OPS_HOST_SIMD_ROUTINES_H

#include "ops/job.h"
#include "ops/math/isa.h"

/* A map does a whole number of these, so that no element takes a scalar path. */
#define FE_GRAIN 32

/* Powers that need no `pow`, numbered on from the ops. */
enum { FE_OP_SQUARE = FE_OP_COUNT, FE_OP_CUBE, FE_OP_INVERSE_SQUARE, FE_OP_ROOT, FE_MAP_COUNT };

/* An elementwise op on dense inputs and then outputs. A predicate's output is bool. An operand
 * whose bit is set in `still` has one grain, which is used again and again. An optimizer reads only
 * the first element of each of its settings, which start at `lr`. */
typedef void (*fe_map)(void *const *operands, uint32_t still, size_t grain_count);

#define FE_MAX_SLICES 1024
#define FE_MAX_READS 4

/* What a pass does with its streams a, b, c and d, given each slice's statistics s, t, u and v. It
 * adds to the slice's totals, or writes y. The first five are for integers too. */
typedef enum fe_pass {
  FE_PASS_SUM,
  FE_PASS_PRODUCT,
  FE_PASS_MAXIMUM,
  FE_PASS_MINIMUM,
  FE_PASS_FIND,    /* The first place that holds the second total, or a NaN. */
  FE_PASS_SQUARES, /* Sums (a - s)^2. */
  FE_PASS_MAGNITUDES,
  FE_PASS_POWERS, /* Sums |a|^s. */
  FE_PASS_NONZEROS,
  FE_PASS_LARGEST, /* Of the magnitudes. */
  FE_PASS_SMALLEST,
  FE_PASS_DOT,
  FE_PASS_EXP_SUM,   /* Sums exp(a - s). */
  FE_PASS_EXP_KEEP,  /* The same, which is also y. */
  FE_PASS_EXP_SCALE, /* y = exp(a - s) t */
  FE_PASS_AFFINE,    /* y = (a - s) t + u */
  FE_PASS_WEIGH,     /* y = a t b */
  FE_PASS_NORMALIZE, /* y = (a - s) t b + c */
  FE_PASS_SOFTMAX_BACKWARD,
  FE_PASS_LOG_SOFTMAX_BACKWARD,
  FE_PASS_NORM_SUMS,     /* Sums a c (b - s) t, and a c. */
  FE_PASS_NORM_BACKWARD, /* y = t (a c - u - (b - s) t v) */
  FE_PASS_WEIGHT_SUMS,   /* Sums a (b - c) d, and a. */
  FE_PASS_COUNT
} fe_pass;

/* A value for each slice: a double where the elements are floating, otherwise a 64-bit integer. */
typedef union fe_totals {
  double reals[FE_MAX_SLICES];
  int64_t integers[FE_MAX_SLICES];
} fe_totals;

/* Some places of some slices. Each row is dense: along, it is one slice; across, one place. */
typedef struct fe_tile {
  int64_t rows, columns, first_place;
  int64_t joined_rows; /* Across: this many have no gaps between them, and are taken as one. */
  int64_t next_bytes;  /* Along: from a stream's tile to that of the next panel, or about. */
  void *streams[FE_MAX_READS + 1]; /* The last is y. */
  int64_t pitches[FE_MAX_READS + 1];
  const fe_totals *statistics;
  fe_totals *totals;
} fe_tile;

typedef void (*fe_sweep)(const fe_tile *tile);

#define FE_PATCH_ROWS 6

/* sums[i][j] += a[rows[i] + steps[k]] * b[k][j], over k, for FE_PATCH_ROWS rows of `patch_columns`.
 * Offsets and the pitch are in elements. */
typedef void (*fe_patch)(const void *a, const int64_t *rows, const int64_t *steps, const void *b,
                         int64_t depth, void *sums, int64_t pitch);

#define FE_THIN_COLUMNS 3
#define FE_THIN_DEPTH 4

/* The few rows of a product's left factor, and their sums. `length` is that of each line of b. */
typedef struct fe_thin_rows {
  const float *a;
  float *sums;
  int64_t a_pitch, pitch, length;
  int count;
} fe_thin_rows;

#define FE_TAP_GRAIN 64
#define FE_TAP_LANES 16

/* Shifts of a row. Each is read for `length` elements, a multiple of FE_TAP_GRAIN. */
typedef struct fe_taps {
  const float *row;
  const int64_t *offsets;
  int64_t count, length;
} fe_taps;

typedef struct fe_routines {
  fe_map maps[FE_MAP_COUNT];
  fe_sweep along[FE_PASS_COUNT], across[FE_PASS_COUNT];
  /* These three are only for float32, float64 and int64. */
  fe_patch patch;
  int64_t patch_columns;
  /* sums = alpha * sums + beta * old, where `old` may be null and the factors are held values. */
  void (*blend)(void *sums, const void *old, const fe_tensor *factors, int64_t count);
  /* These three are only for float32. The first weighs and sums the shifts. The second adds each
   * one's dot product with `other` to its totals, in parts. The third copies a matrix. */
  void (*filter)(const fe_taps *taps, const float *weights, float start, float *results);
  void (*match)(const fe_taps *taps, const float *other, float (*totals)[FE_TAP_LANES]);
  void (*move_rows)(const float *from, const int64_t *from_strides, float *to,
                    const int64_t *to_strides, const int64_t *sizes);
  /* So are these, which take FE_THIN_COLUMNS columns of b, and FE_THIN_DEPTH rows. */
  void (*dot_columns)(const fe_thin_rows *rows, const float *const *b);
  void (*weigh_lines)(const fe_thin_rows *rows, const float *const *b);
} fe_routines;

typedef void (*fe_conversion)(const void *from, void *to, size_t count);

typedef struct fe_instruction_set {
  const fe_routines *routines[FE_DTYPE_COUNT];
  fe_conversion conversions[FE_DTYPE_COUNT][FE_DTYPE_COUNT]; /* From, to. Only the common pairs. */
} fe_instruction_set;

/* AVX-512 has only what gains by it. */
extern const fe_instruction_set fe_portable_set, fe_avx2_set, fe_avx512_set;

/* The best that this build and this CPU share. */
fe_isa fe_routines_isa(void);

/* Keeps kernels to `isa` or less, so that each can be tested. */
void fe_routines_limit(fe_isa isa);

/* The dtype that arithmetic on `dtype` is done in. */
fe_dtype fe_worked_dtype(fe_dtype dtype);

const fe_routines *fe_routines_for(fe_dtype worked);

/* Between any two dtypes. */
void fe_convert(fe_dtype from, const void *source, fe_dtype to, void *target, int64_t count);

static inline int64_t fe_item_bytes(fe_dtype dtype) {
  static const int8_t sizes[FE_DTYPE_COUNT] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
  return sizes[dtype];
}

/* The dtype of totals. */
static inline fe_dtype fe_widest_dtype(fe_dtype dtype) {
  return fe_dtype_is_floating(dtype) ? FE_FLOAT64 : dtype == FE_UINT64 ? FE_UINT64 : FE_INT64;
}

#endif
