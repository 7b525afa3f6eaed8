#include "ops/host/thin.h"

#define DOT_DEPTH 2048

/* Where each column of `b` lies together. */
static void take_dots(const fe_product *product, const fe_places *columns, fe_thin_rows rows) {
  _Alignas(64) float buffers[FE_THIN_COLUMNS][DOT_DEPTH];
  const fe_matrix *b = &product->b;
  const float *a = rows.a;
  for (int64_t j = 0; j < columns->count; j += FE_THIN_COLUMNS, rows.sums += FE_THIN_COLUMNS) {
    for (int64_t k = 0; k < product->depth; k += DOT_DEPTH) {
      const fe_places depth = {&b->rows, k, fe_least(DOT_DEPTH, product->depth - k)};
      const float *lines[FE_THIN_COLUMNS];
      for (int i = 0; i < FE_THIN_COLUMNS; i++) {
        const int64_t column = columns->first + fe_least(j + i, columns->count - 1);
        const fe_array line = fe_array_at(b->array, column * b->columns.strides[0]);
        lines[i] = fe_array_read(&line, &depth, buffers[i]);
      }
      rows.a = a + k;
      rows.length = depth.count;
      fe_routines_for(FE_FLOAT32)->dot_columns(&rows, lines);
    }
  }
}

/* Where each row of `b` does. */
static void weigh_lines(const fe_product *product, const fe_places *columns, fe_thin_rows rows) {
  _Alignas(64) float buffers[FE_THIN_DEPTH][FE_THIN_BLOCK_COLUMNS];
  static const float zeroes[FE_THIN_BLOCK_COLUMNS];
  float last_weights[FE_THIN_ROWS][FE_THIN_DEPTH] = {0};
  const fe_matrix *b = &product->b;
  rows.length = columns->count;
  for (int64_t k = 0; k < product->depth; k += FE_THIN_DEPTH, rows.a += FE_THIN_DEPTH) {
    const int64_t count = fe_least(FE_THIN_DEPTH, product->depth - k);
    const float *lines[FE_THIN_DEPTH];
    for (int i = 0; i < FE_THIN_DEPTH; i++) {
      const fe_array line =
          fe_array_at(b->array, (k + fe_least(i, count - 1)) * b->rows.strides[0]);
      lines[i] = i < count ? fe_array_read(&line, columns, buffers[i]) : zeroes;
    }
    if (count < FE_THIN_DEPTH) {
      for (int i = 0; i < rows.count; i++) {
        for (int n = 0; n < count; n++) last_weights[i][n] = rows.a[i * rows.a_pitch + n];
      }
      rows.a = *last_weights;
      rows.a_pitch = FE_THIN_DEPTH;
    }
    fe_routines_for(FE_FLOAT32)->weigh_lines(&rows, lines);
  }
}

void fe_thin_accumulate(const fe_product *product, const fe_places *columns, float *sums,
                        int64_t pitch) {
  const fe_thin_rows rows = {.a = (const float *)product->a.array.base,
                             .a_pitch = product->a.rows.strides[0],
                             .count = (int)product->rows,
                             .sums = sums,
                             .pitch = pitch};
  (product->b.rows.strides[0] == 1 ? take_dots : weigh_lines)(product, columns, rows);
}
