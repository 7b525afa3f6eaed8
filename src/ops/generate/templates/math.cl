/* What ops/elementwise.h needs beyond the dialects' own functions. */
#if IS_FLOAT && IS_CPU && T_BYTES == 4
/* A CPU platform's own take ten to a hundred times as long, and are not vectorised. */
INLINE T log_float(T x) {
  const bool is_tiny = x < K(1e-37);
  const T finite = fe_log(is_tiny ? x * K(16777216.0) : x) - (is_tiny ? K(16.635532) : 0);
  return x == 0 ? -INFINITY : x < 0 ? NAN : x < INFINITY ? finite : x;
}

INLINE T log1p_float(T x) {
  const T sum = 1 + x;
  return sum == 1 ? x : log_float(sum) + (sum > 0 && sum < K(1e8) ? (x - (sum - 1)) / sum : 0);
}

#undef exp
#undef expm1
#undef tanh
#undef erf
#undef log
#undef log1p
#define exp exp_float
#define expm1 expm1_float
#define tanh tanh_float
#define erf erf_float
#define log log_float
#define log1p log1p_float
#endif

#if IS_FLOAT
INLINE T floor_div(T a, T b) {
  if (b == 0) return a / b;
  const T left = fmod(a, b);
  const T near = (a - left) / b - (left != 0 && (left < 0) != (b < 0) ? 1 : 0);
  if (near == 0) return copysign(K(0.0), a / b);
  return floor(near) + (near - floor(near) > K(0.5) ? 1 : 0);
}
#else
INLINE T over_zero(T a) { return (T)((u64)a >> 32 ? ~(u64)0 : (u64)0xFFFFFFFFU); }

INLINE T power(T a, T b) {
  if (b < 0) return a == 1 || (a + 1 == 0 && !(b & 1)) ? 1 : a + 1 == 0 ? a : 0;
  unsigned_word result = 1;
  for (unsigned_word base = U(a), bits = U(b); bits; bits >>= 1, base *= base) {
    if (bits & 1) result *= base;
  }
  return (T)result;
}
#endif
