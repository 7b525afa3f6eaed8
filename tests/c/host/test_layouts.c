/* Sizes and strides that take the kernels' special paths, against plain loops. */
#include <math.h>
#include <string.h>

#include "host/jobs.h"

static float *at(fe_tensor tensor, int64_t i, int64_t j, int64_t k) {
  const int64_t *strides = tensor.strides, *sizes = tensor.sizes;
  return (float *)elements(tensor) + i % sizes[0] * strides[0] + j % sizes[1] * strides[1] +
         k % sizes[2] * strides[2];
}

#define EACH_PLACE(tensor)                          \
  for (int64_t i = 0; i < (tensor).sizes[0]; i++)   \
    for (int64_t j = 0; j < (tensor).sizes[1]; j++) \
      for (int64_t k = 0; k < (tensor).sizes[2]; k++)

static fe_tensor every_other(fe_tensor x) {
  assert_ok(fe_tensor_slice(&x, -1, 0, (x.sizes[x.rank - 1] + 1) / 2, 2, &x));
  return x;
}

DEFINE_TEST(transposing_copies_move_items_of_every_size) {
  const fe_dtype dtypes[] = {FE_UINT8, FE_INT16, FE_INT32, FE_INT64};
  for (size_t d = 0; d < COUNT_OF(dtypes); d++) {
    const int64_t item = (int64_t)fe_dtype_size(dtypes[d]);
    const fe_tensor x = block(dtypes[d], SHAPE(147, 83));
    uint8_t *bytes = elements(x);
    for (int64_t i = 0; i < item * 147 * 83; i++) bytes[i] = (uint8_t)(i * 31 + i / 251);
    const uint8_t *moved = elements(converted(transposed(x, 0, 1), dtypes[d]));
    const uint8_t *taken = elements(converted(every_other(x), dtypes[d]));
    for (int64_t i = 0; i < 147; i++) {
      for (int64_t j = 0; j < 83; j++) {
        const uint8_t *source = bytes + (i * 83 + j) * item;
        require(!memcmp(moved + (j * 147 + i) * item, source, (size_t)item));
        require(j % 2 || !memcmp(taken + (i * 42 + j / 2) * item, source, (size_t)item));
      }
    }
  }
}

DEFINE_TEST(maps_follow_rows_columns_and_transposes) {
  for (int isa = -1; next_isa(&isa);) {
    for (int64_t width = 1056; width <= 1057; width++) {
      const fe_tensor a = seeded(FE_FLOAT32, 1, SHAPE(2, 32, width));
      const fe_tensor y = block(FE_FLOAT32, SHAPE(2, 32, width));
      const fe_tensor others[] = {seeded(FE_FLOAT32, 2, SHAPE(1, 1, width)),
                                  seeded(FE_FLOAT32, 3, SHAPE(2, 32, 1)),
                                  transposed(seeded(FE_FLOAT32, 4, SHAPE(2, width, 32)), 1, 2)};
      for (size_t n = 0; n < COUNT_OF(others); n++) {
        KERNEL(.op = FE_OP_SUB, IN(a, others[n]), OUT(y));
        EACH_PLACE(y) require(*at(y, i, j, k) == *at(a, i, j, k) - *at(others[n], i, j, k));
      }
    }
  }
}

static void check_slices(fe_tensor x, uint32_t dims) {
  int64_t sizes[3], steps[3];
  for (int64_t d = 2, step = 1; d >= 0; d--) {
    sizes[d] = dims >> d & 1 ? 1 : x.sizes[d];
    steps[d] = dims >> d & 1 ? step : 0;
    if (steps[d]) step *= x.sizes[d];
  }
  const fe_tensor sums = block(FE_FLOAT64, 3, sizes), powers = block(FE_FLOAT64, 3, sizes);
  const fe_tensor places = block(FE_INT64, 3, sizes), peaks = block(FE_FLOAT32, 3, sizes);
  const fe_tensor shares = block(FE_FLOAT32, 3, x.sizes), reduced = block(FE_FLOAT32, 3, sizes);
  const fe_tensor found = block(FE_INT64, 3, sizes), y = block(FE_FLOAT32, 3, x.sizes);
  EACH_PLACE(x) {
    const float value = *at(x, i, j, k);
    float *peak = at(peaks, i, j, k);
    const int64_t slice = peak - (float *)elements(peaks);
    const int64_t place = i * steps[0] + j * steps[1] + k * steps[2];
    ((double *)elements(sums))[slice] += value;
    ((double *)elements(powers))[slice] += expf(value);
    if (place && value <= *peak) continue;
    *peak = value;
    ((int64_t *)elements(places))[slice] = place;
  }
  const fe_tensor totals = converted(powers, FE_FLOAT32);
  EACH_PLACE(x) * at(shares, i, j, k) = expf(*at(x, i, j, k)) / *at(totals, i, j, k);
  const double length = (double)fe_tensor_count(&x) / (double)fe_tensor_count(&sums);
  for (int isa = -1; next_isa(&isa);) {
    KERNEL(.op = FE_OP_SUM, .dims = dims, IN(x), OUT(reduced));
    assert_true(distance(reduced, sums) < 1e-6 * sqrt(length));
    KERNEL(.op = FE_OP_ARGMAX, .dims = dims, IN(x), OUT(found, reduced));
    assert_true(distance(found, places) == 0 && distance(reduced, peaks) == 0);
    KERNEL(.op = FE_OP_SOFTMAX, .dims = dims, IN(x), OUT(y));
    assert_true(distance(y, shares) < 4e-6 / length);
  }
  free_blocks(NULL);
}

DEFINE_TEST(slices_are_taken_along_across_and_in_pieces) {
  check_slices(seeded(FE_FLOAT32, 1, SHAPE(1, 1, 140001)), FE_DIM(2));
  check_slices(seeded(FE_FLOAT32, 2, SHAPE(1, 14001, 10)), FE_DIM(1));
  check_slices(seeded(FE_FLOAT32, 3, SHAPE(2, 19, 1100)), FE_DIM(1));
  check_slices(seeded(FE_FLOAT32, 4, SHAPE(9, 3, 600)), FE_DIM(0) | FE_DIM(2));
  check_slices(seeded(FE_FLOAT32, 5, SHAPE(70, 3, 65)), FE_DIM(0) | FE_DIM(2));
  check_slices(seeded(FE_FLOAT32, 6, SHAPE(3, 700, 5)), FE_DIM(2));
  check_slices(transposed(seeded(FE_FLOAT32, 7, SHAPE(40, 9, 40)), 0, 2), FE_DIM(0) | FE_DIM(1));
}

DEFINE_TEST(a_long_sort_is_stable_and_top_k_is_its_start) {
  const fe_tensor x = seeded(FE_BFLOAT16, 1, SHAPE(5000)), y = block(FE_BFLOAT16, SHAPE(5000));
  const fe_tensor index = block(FE_INT64, SHAPE(5000));
  KERNEL(.op = FE_OP_SORT, .dims = 1, .flags = FE_OP_DESCENDING, IN(x), OUT(y, index));
  const float *xs = elements(converted(x, FE_FLOAT32)), *ys = elements(converted(y, FE_FLOAT32));
  const int64_t *places = elements(index);
  for (int i = 1; i < 5000; i++) {
    require(ys[i] == xs[places[i]]);
    require(ys[i - 1] > ys[i] || (ys[i - 1] == ys[i] && places[i - 1] < places[i]));
  }
  const fe_tensor top = block(FE_BFLOAT16, SHAPE(70)), top_index = block(FE_INT64, SHAPE(70));
  KERNEL(.op = FE_OP_TOPK, .dims = 1, .flags = FE_OP_DESCENDING, IN(x, fe_tensor_integer(70)),
         OUT(top, top_index));
  assert_memory_equal(elements(top_index), places, 70 * sizeof *places);
}

/* Each is larger than a block of the product in rows or depth, and no multiple of a patch. */
DEFINE_TEST(a_convolution_and_its_gradients_span_blocks) {
  const fe_window window = {.rank = 1,
                            .groups = 1,
                            .stride = {2},
                            .dilation = {1},
                            .padding_before = {3},
                            .padding_after = {1}};
  const fe_tensor x = seeded(FE_FLOAT32, 1, SHAPE(2, 53, 80));
  const fe_tensor weight = seeded(FE_FLOAT32, 2, SHAPE(19, 53, 5));
  const fe_tensor grad = seeded(FE_FLOAT32, 3, SHAPE(2, 19, 40));
  fe_tensor exact[3], results[3];
  for (int n = 0; n < 3; n++) {
    const int64_t *sizes = (n == 0 ? &grad : n == 1 ? &x : &weight)->sizes;
    exact[n] = block(FE_FLOAT32, 3, sizes);
    results[n] = block(FE_FLOAT32, 3, sizes);
  }
  EACH_PLACE(grad) {
    for (int64_t n = 0; n < INT64_C(53) * 5; n++) {
      const int64_t channel = n / 5, tap = n % 5, place = 2 * k + tap - 3;
      if (place < 0 || place >= 80) continue;
      const float input = *at(x, i, channel, place), factor = *at(weight, j, channel, tap);
      *at(exact[0], i, j, k) += input * factor;
      *at(exact[1], i, channel, place) += *at(grad, i, j, k) * factor;
      *at(exact[2], j, channel, tap) += *at(grad, i, j, k) * input;
    }
  }
  for (int isa = -1; next_isa(&isa);) {
    KERNEL(.op = FE_OP_CONVOLUTION, .window = &window, IN(x, weight), OUT(results[0]));
    KERNEL(.op = FE_OP_CONVOLUTION_INPUT_BACKWARD, .window = &window, IN(grad, weight),
           OUT(results[1]));
    KERNEL(.op = FE_OP_CONVOLUTION_WEIGHT_BACKWARD, .window = &window, IN(grad, x),
           OUT(results[2]));
    for (int n = 0; n < 3; n++) assert_true(distance(results[n], exact[n]) < 1e-4);
  }
}

static void check_thin_product(fe_dtype dtype, int64_t m, int64_t k, int64_t n, bool flips_b) {
  const fe_tensor a = seeded(dtype, 1, SHAPE(2, m, k)), c = seeded(dtype, 3, SHAPE(2, m, n));
  const fe_tensor b = flips_b ? transposed(seeded(dtype, 2, SHAPE(2, n, k)), 1, 2)
                              : seeded(dtype, 2, SHAPE(2, k, n));
  const double *as = elements(converted(a, FE_FLOAT64)), *bs = elements(converted(b, FE_FLOAT64));
  const double *old = elements(converted(c, FE_FLOAT64));
  KERNEL(.op = FE_OP_GEMM, IN(a, b, fe_tensor_real(0.5), fe_tensor_real(-2)), OUT(c));
  const double *cs = elements(converted(c, FE_FLOAT64));
  const double rounding = dtype == FE_FLOAT32 ? 0 : dtype == FE_FLOAT16 ? 0x1p-11 : 0x1p-8;
  for (int64_t place = 0; place < 2 * m * n; place++) {
    const double *row = as + place / n * k, *column = bs + place / n / m * k * n + place % n;
    double wanted = -2 * old[place];
    for (int64_t i = 0; i < k; i++) wanted += 0.5 * row[i] * column[i * n];
    require(fabs(cs[place] - wanted) < 1e-4 + rounding * fabs(wanted));
  }
}

DEFINE_TEST(products_of_a_few_rows_are_rounded_once) {
  static const int64_t shapes[][3] = {{1, 2051, 65}, {7, 66, 1031}, {16, 69, 67}, {17, 64, 64}};
  static const fe_dtype dtypes[] = {FE_FLOAT32, FE_FLOAT16, FE_BFLOAT16};
  for (int isa = -1; next_isa(&isa);) {
    for (size_t i = 0; i < 2 * COUNT_OF(shapes); i++) {
      const int64_t *shape = shapes[i / 2];
      check_thin_product(dtypes[(i + (size_t)isa) % 3], shape[0], shape[1], shape[2], i & 1);
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      KERNEL_TEST(transposing_copies_move_items_of_every_size),
      KERNEL_TEST(maps_follow_rows_columns_and_transposes),
      KERNEL_TEST(slices_are_taken_along_across_and_in_pieces),
      KERNEL_TEST(a_long_sort_is_stable_and_top_k_is_its_start),
      KERNEL_TEST(a_convolution_and_its_gradients_span_blocks),
      KERNEL_TEST(products_of_a_few_rows_are_rounded_once),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
