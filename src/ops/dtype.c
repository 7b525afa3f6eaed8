#include "ops/dtype.h"

#include <math.h>
#include <string.h>

#include "base/status.h"
#include "ops/math/arithmetic.h"

static const struct {
  const char *name;
  uint8_t size_bytes;
  uint8_t digits; /* Binary ones, that a whole number may have and be exact. */
  bool is_signed;
} facts[FE_DTYPE_COUNT] = {
    [FE_BOOL] = {"bool", 1, 1, false},        [FE_INT8] = {"int8", 1, 7, true},
    [FE_INT16] = {"int16", 2, 15, true},      [FE_INT32] = {"int32", 4, 31, true},
    [FE_INT64] = {"int64", 8, 63, true},      [FE_UINT8] = {"uint8", 1, 8, false},
    [FE_UINT16] = {"uint16", 2, 16, false},   [FE_UINT32] = {"uint32", 4, 32, false},
    [FE_UINT64] = {"uint64", 8, 64, false},   [FE_FLOAT16] = {"float16", 2, 11, true},
    [FE_BFLOAT16] = {"bfloat16", 2, 8, true}, [FE_FLOAT32] = {"float32", 4, 24, true},
    [FE_FLOAT64] = {"float64", 8, 53, true},
};

size_t fe_dtype_size(fe_dtype dtype) {
  return (unsigned)dtype < FE_DTYPE_COUNT ? facts[dtype].size_bytes : 0;
}

const char *fe_dtype_name(fe_dtype dtype) {
  return (unsigned)dtype < FE_DTYPE_COUNT ? facts[dtype].name : NULL;
}

fe_status fe_dtype_check(fe_dtype dtype) {
  if ((unsigned)dtype < FE_DTYPE_COUNT) return FE_OK;
  return fe_fail(FE_INVALID_ARGUMENT, "there is no dtype %d", (int)dtype);
}

bool fe_dtype_holds(fe_dtype to, fe_dtype from) {
  if (to == from) return true;
  if (fe_dtype_is_floating(from)) return to >= FE_FLOAT32 && to > from;
  return facts[to].digits >= facts[from].digits && facts[to].is_signed >= facts[from].is_signed;
}

static bool is_wide_unsigned(fe_dtype dtype) { return dtype >= FE_UINT16 && dtype <= FE_UINT64; }

fe_status fe_dtype_promote(fe_dtype a, fe_dtype b, fe_dtype *out_dtype) {
  FE_REQUIRE_POINTER(out_dtype);
  FE_TRY(fe_dtype_check(a));
  FE_TRY(fe_dtype_check(b));
  if (a == b) {
    *out_dtype = a;
  } else if (fe_dtype_is_half(a) && fe_dtype_is_half(b)) {
    *out_dtype = FE_FLOAT32;
  } else if (fe_dtype_is_floating(a) || fe_dtype_is_floating(b)) {
    *out_dtype = a > b ? a : b;
  } else if (is_wide_unsigned(a) || is_wide_unsigned(b)) {
    return fe_fail(FE_UNSUPPORTED, "there is no promotion of %s with %s", facts[a].name,
                   facts[b].name);
  } else {
    *out_dtype = fe_dtype_holds(a, b) ? a : fe_dtype_holds(b, a) ? b : FE_INT16;
  }
  return FE_OK;
}

double fe_value_real(const fe_tensor *value) {
  if (fe_dtype_is_floating(value->dtype)) return value->real;
  return value->dtype == FE_UINT64 ? (double)(uint64_t)value->integer : (double)value->integer;
}

/* An integer goes to float directly: by way of double it could be rounded twice. */
static float value_as_float(const fe_tensor *value) {
  if (fe_dtype_is_floating(value->dtype)) return (float)value->real;
  return value->dtype == FE_UINT64 ? (float)(uint64_t)value->integer : (float)value->integer;
}

static int64_t truncate_real(const fe_tensor *value, fe_dtype dtype) {
  const double real = value->real;
  const bool is_double = value->dtype == FE_FLOAT64;
  switch (fe_dtype_saturated(dtype)) {
    case FE_INT32:
      return FE_INT32_OF(real, is_double);
    case FE_UINT32:
      return FE_UINT32_OF(real, is_double);
    case FE_UINT64:
      return (int64_t)FE_UINT64_OF(real);
    default:
      return FE_INT64_OF(real);
  }
}

static int64_t wrap(int64_t integer, fe_dtype dtype) {
  const int spare_bits = 64 - 8 * facts[dtype].size_bytes;
  const uint64_t raised = (uint64_t)integer << spare_bits;
  return facts[dtype].is_signed ? (int64_t)raised >> spare_bits : (int64_t)(raised >> spare_bits);
}

fe_tensor fe_value_cast(const fe_tensor *value, fe_dtype dtype) {
  fe_tensor cast = {.kind = FE_NUMBER, .dtype = dtype};
  if (dtype == FE_BOOL) {
    cast.integer = fe_value_real(value) != 0;
  } else if (dtype == FE_FLOAT16) {
    cast.real = fe_from_float16(fe_to_float16(value_as_float(value)));
  } else if (dtype == FE_BFLOAT16) {
    cast.real = fe_from_bfloat16(fe_to_bfloat16(value_as_float(value)));
  } else if (fe_dtype_is_floating(dtype)) {
    cast.real = dtype == FE_FLOAT32 ? value_as_float(value) : fe_value_real(value);
  } else {
    const bool is_real = fe_dtype_is_floating(value->dtype);
    cast.integer = wrap(is_real ? truncate_real(value, dtype) : value->integer, dtype);
  }
  return cast;
}

void fe_value_store(const fe_tensor *value, void *element) {
  union {
    uint16_t half;
    int64_t whole;
    float single;
  } bits = {.whole = value->integer};
  if (value->dtype == FE_FLOAT16) {
    bits.half = fe_to_float16((float)value->real);
  } else if (value->dtype == FE_BFLOAT16) {
    bits.half = fe_to_bfloat16((float)value->real);
  } else if (value->dtype == FE_FLOAT32) {
    bits.single = (float)value->real;
  }
  _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a narrow integer is the low bytes");
  memcpy(element, &bits, facts[value->dtype].size_bytes);
}

fe_tensor fe_tensor_real(double value) {
  return (fe_tensor){.kind = FE_NUMBER, .dtype = FE_FLOAT64, .real = value};
}

fe_tensor fe_tensor_integer(int64_t value) {
  return (fe_tensor){.kind = FE_NUMBER, .dtype = FE_INT64, .integer = value};
}

fe_tensor fe_tensor_boolean(bool value) {
  return (fe_tensor){.kind = FE_NUMBER, .dtype = FE_BOOL, .integer = value};
}

fe_tensor fe_tensor_number(fe_dtype dtype, const void *element) {
  if (!element || !fe_dtype_size(dtype)) return (fe_tensor){.kind = FE_ABSENT};
  fe_tensor number = {.kind = FE_NUMBER, .dtype = dtype};
  memcpy(&number.integer, element, facts[dtype].size_bytes);
  const uint32_t bits = (uint32_t)number.integer;
  if (!fe_dtype_is_floating(dtype)) {
    number.integer = dtype == FE_BOOL ? bits != 0 : wrap(number.integer, dtype);
  } else if (dtype != FE_FLOAT64) {
    number.real = dtype == FE_FLOAT16    ? fe_from_float16(bits)
                  : dtype == FE_BFLOAT16 ? fe_from_bfloat16(bits)
                                         : fe_float_of(bits);
  }
  return number;
}
