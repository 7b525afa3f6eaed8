/* Each dtype is a type that stores it, `read_`, which gives its value, and `write_`, which takes a
 * value of any type. T is the type that the kernel computes in. */
#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)

typedef short i16;
typedef int i32;
typedef unsigned char b8, u8;
typedef unsigned short u16, f16, bf16;
typedef unsigned int u32;
typedef float f32;
#if HAS_FLOAT64
typedef double f64;
#endif

#define read_b8(raw) (raw)
#define read_i8(raw) (raw)
#define read_i16(raw) (raw)
#define read_i32(raw) (raw)
#define read_i64(raw) (raw)
#define read_u8(raw) (raw)
#define read_u16(raw) (raw)
#define read_u32(raw) (raw)
#define read_u64(raw) (raw)
#define read_bf16(raw) f32_of_bits((u32)(raw) << 16)
#define read_f32(raw) (raw)
#define read_f64(raw) (raw)

#define write_b8(value) ((b8)((value) != 0))
#define write_i8(value) ((i8)(i64)(value))
#define write_i16(value) ((i16)(i64)(value))
#define write_i32(value) ((i32)(i64)(value))
#define write_i64(value) ((i64)(value))
#define write_u8(value) ((u8)(i64)(value))
#define write_u16(value) ((u16)(i64)(value))
#define write_u32(value) ((u32)(i64)(value))
#define write_u64(value) ((u64)(value))
#define write_f32(value) ((f32)(value))
#define write_f64(value) ((f64)(value))

/* As FE_INT32_OF and the like, in ops/math/arithmetic.h. */
#define DEFINE_TRUNCATIONS(real)                                                                \
  INLINE i32 i32_of_##real(real x) {                                                            \
    const real low = x == x || sizeof x == 8 ? -2147483648.0f : 0;                              \
    return x >= 2147483648.0f ? 0x7FFFFFFF : (i32)(x > -2147483648.0f ? x : low);               \
  }                                                                                             \
  INLINE u32 u32_of_##real(real x) {                                                            \
    return x >= 4294967296.0f ? ~(u32)0 : x > 0 ? (u32)x : (u32)(x != x && sizeof x == 8) << 31; \
  }                                                                                             \
  INLINE i64 i64_of_##real(real x) {                                                            \
    const real edge = 9223372036854775808.0f;                                                   \
    return x >= edge ? (i64)(~(u64)0 >> 1) : (i64)(x > -edge ? x : -edge);                      \
  }                                                                                             \
  INLINE u64 u64_of_##real(real x) {                                                            \
    return x >= 18446744073709551616.0f ? ~(u64)0 : x > 0 ? (u64)x : (u64)(x != x) << 63;       \
  }
DEFINE_TRUNCATIONS(f32)
#if HAS_FLOAT64
DEFINE_TRUNCATIONS(f64)
#endif

INLINE bf16 write_bf16(f32 value) {
  const u32 bits = bits_of_f32(value);
  return (value != value ? 0x7FC00000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

/* For ops/float_functions.h. */
#define FE_IS_GENERATED
#define FE_INLINE INLINE
#define uint32_t u32
#define int32_t i32
#define UINT32_MAX 0xFFFFFFFFU
#define fe_bits_of(value) ((u32)bits_of_f32(value))
#define fe_float_of f32_of_bits
#define fabsf fabs
#define copysignf copysign

/* A key is an integer that sorts as its value does. */
#if T_BYTES == 8
typedef i64 signed_word;
typedef u64 unsigned_word;
#else
typedef i32 signed_word;
typedef u32 unsigned_word;
#endif
#define U(x) ((unsigned_word)(x))
#define HIGHEST_KEY ((signed_word)(U(-1) >> 1))
#define LOWEST_KEY (-HIGHEST_KEY - 1)

#if IS_FLOAT
#if T_BYTES == 8
#define K(x) x
#else
#define K(x) x##f
#endif
#define bits_of JOIN(bits_of_, T)
#define value_of_bits JOIN(T, _of_bits)
INLINE signed_word flip_negative(signed_word bits) { return bits < 0 ? bits ^ HIGHEST_KEY : bits; }
INLINE signed_word key_of(T value, signed_word of_nan) {
  return value != value ? of_nan : flip_negative(bits_of(value));
}
INLINE T value_of_key(signed_word key) { return value_of_bits(flip_negative(key)); }
#else
#define KEY_BIAS ((T)-1 > 0 ? U(LOWEST_KEY) : U(0))
#define value_of_bits(bits) ((T)(bits))
INLINE signed_word key_of(T value, signed_word of_nan) { return U(value) ^ KEY_BIAS; }
INLINE T value_of_key(signed_word key) { return (T)(U(key) ^ KEY_BIAS); }
#endif

/* A sum that makes up for what each addition rounds away (Kahan's). */
typedef struct {
  T value, excess;
} careful_sum;

INLINE void add_carefully(careful_sum *sum, T term) {
#if IS_FLOAT
  const T addend = term - sum->excess, value = sum->value + addend;
  sum->excess = fabs(value) < (T)INFINITY ? value - sum->value - addend : 0;
  sum->value = value;
#else
  sum->value = (T)(U(sum->value) + U(term));
#endif
}
