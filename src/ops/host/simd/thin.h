/* Part of template.h, for float32: products of a few rows with a matrix that is read in place. */

#define THIN_LANES (VECTOR_BYTES / (int)sizeof(T))
#define DOT_ROWS 4
#define UP_TO(index, count) _Pragma("GCC unroll 4") for (int index = 0; index < (count); index++)

static inline __attribute__((always_inline)) void TYPED(dot_some)(const fe_thin_rows *rows,
                                                                  int first, int count,
                                                                  const float *const *b) {
  const float *a = rows->a + first * rows->a_pitch;
  TYPED(vector) parts[DOT_ROWS][FE_THIN_COLUMNS] = {0};
  int64_t k = 0;
  for (; k + THIN_LANES <= rows->length; k += THIN_LANES) {
    TYPED(vector) columns[FE_THIN_COLUMNS];
    UP_TO(j, FE_THIN_COLUMNS) columns[j] = *(const TYPED(vector) *)(b[j] + k);
    UP_TO(i, count) {
      const TYPED(vector) row = *(const TYPED(vector) *)(a + i * rows->a_pitch + k);
      UP_TO(j, FE_THIN_COLUMNS) parts[i][j] += row * columns[j];
    }
  }
  UP_TO(i, count) UP_TO(j, FE_THIN_COLUMNS) {
    const TYPED(vector) part = parts[i][j];
    float sum = 0;
    for (int lane = 0; lane < THIN_LANES; lane++) sum += part[lane];
    for (int64_t rest = k; rest < rows->length; rest++)
      sum += a[i * rows->a_pitch + rest] * b[j][rest];
    rows->sums[(first + i) * rows->pitch + j] += sum;
  }
}

static void TYPED(dot_columns)(const fe_thin_rows *rows, const float *const *b) {
  int i = 0;
  for (; i + DOT_ROWS <= rows->count; i += DOT_ROWS) TYPED(dot_some)(rows, i, DOT_ROWS, b);
  for (; i + 2 <= rows->count; i += 2) TYPED(dot_some)(rows, i, 2, b);
  if (i < rows->count) TYPED(dot_some)(rows, i, 1, b);
}

static inline __attribute__((always_inline)) void TYPED(weigh_some)(const fe_thin_rows *rows,
                                                                    int first, int count,
                                                                    const float *const *b) {
  float weights[2][FE_THIN_DEPTH], *sums[2];
  const float *lines[FE_THIN_DEPTH];
  UP_TO(k, FE_THIN_DEPTH) lines[k] = b[k];
  UP_TO(i, count) {
    sums[i] = rows->sums + (first + i) * rows->pitch;
    UP_TO(k, FE_THIN_DEPTH) weights[i][k] = rows->a[(first + i) * rows->a_pitch + k];
  }
  const int64_t length = rows->length;
  int64_t j = 0;
  for (; j + THIN_LANES <= length; j += THIN_LANES) {
    TYPED(vector) values[FE_THIN_DEPTH];
    UP_TO(k, FE_THIN_DEPTH) values[k] = *(const TYPED(vector) *)(lines[k] + j);
    UP_TO(i, count) {
      TYPED(vector) sum = *(TYPED(vector) *)(sums[i] + j);
      UP_TO(k, FE_THIN_DEPTH) sum += weights[i][k] * values[k];
      *(TYPED(vector) *)(sums[i] + j) = sum;
    }
  }
  for (; j < length; j++) {
    UP_TO(i, count) UP_TO(k, FE_THIN_DEPTH) sums[i][j] += weights[i][k] * lines[k][j];
  }
}

static void TYPED(weigh_lines)(const fe_thin_rows *rows, const float *const *b) {
  int i = 0;
  for (; i + 2 <= rows->count; i += 2) TYPED(weigh_some)(rows, i, 2, b);
  if (i < rows->count) TYPED(weigh_some)(rows, i, 1, b);
}
