/* Part of template.h, after patch.h: a filter's taps along a row, for depthwise convolutions. */
#define TAP_LANES (VECTOR_BYTES / (int64_t)sizeof(T))
#define EACH_VECTOR _Pragma("GCC unroll 4") for (int j = 0; j < 4; j++)

static void TYPED(filter)(const fe_taps *taps, const float *weights, float start, float *results) {
  for (int64_t i = 0; i < taps->length; i += 4 * TAP_LANES) {
    TYPED(vector) sums[4];
    EACH_VECTOR sums[j] = (TYPED(vector)){0} + start;
    for (int64_t tap = 0; tap < taps->count; tap++) {
      const TYPED(vector) *row = (const TYPED(vector) *)(taps->row + taps->offsets[tap] + i);
      EACH_VECTOR sums[j] += weights[tap] * row[j];
    }
    EACH_VECTOR((TYPED(vector) *)(results + i))[j] = sums[j];
  }
}

static void TYPED(match)(const fe_taps *taps, const float *other, float (*totals)[FE_TAP_LANES]) {
  for (int64_t tap = 0; tap < taps->count; tap++) {
    TYPED(vector) sums[4];
    EACH_VECTOR sums[j] = (TYPED(vector)){0};
    for (int64_t i = 0; i < taps->length; i += 4 * TAP_LANES) {
      const TYPED(vector) *row = (const TYPED(vector) *)(taps->row + taps->offsets[tap] + i);
      EACH_VECTOR sums[j] += ((const TYPED(vector) *)(other + i))[j] * row[j];
    }
    *(TYPED(vector) *)totals[tap] += (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }
}

static void TYPED(move_rows)(const float *from, const int64_t *from_strides, float *to,
                             const int64_t *to_strides, const int64_t *sizes) {
  const int64_t width = sizes[1], gap = from_strides[1], to_gap = to_strides[1];
  for (int64_t row = 0; row < sizes[0]; row++, from += from_strides[0], to += to_strides[0]) {
    int64_t i = 0;
    if (gap == 1 && to_gap == 1 && width >= 4) {
      /* The last move of a row overlaps the one before it. */
      for (; i + 16 <= width; i += 16) memcpy(to + i, from + i, 16 * sizeof *to);
      for (; i + 4 < width; i += 4) memcpy(to + i, from + i, 4 * sizeof *to);
      memcpy(to + width - 4, from + width - 4, 4 * sizeof *to);
      continue;
    }
    if (gap == 2 && to_gap == 1) {
      for (; i + 8 < width; i += 8) {
        INDEPENDENT for (int j = 0; j < 8; j++) to[i + j] = from[2 * (i + j)];
      }
    }
#pragma GCC unroll 4
    for (; i < width; i++) to[i * to_gap] = from[i * gap];
  }
}
