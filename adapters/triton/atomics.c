/* Atomic updates. All are sequentially consistent, which serves every order and scope. */
#include "launch.h"
#include "numbers.h"

/* Hosts are little-endian, so an item's bytes are the lowest of a word. */
static uint64_t item_at(const void *items, size_t position, size_t item_bytes) {
  uint64_t bits = 0;
  if (items) memcpy(&bits, (const char *)items + position * item_bytes, item_bytes);
  return bits;
}

static uint64_t add_floats(uint64_t a, uint64_t b, size_t item_bytes) {
  if (item_bytes == 8) return tt_bits_of_double(tt_double_of(a) + tt_double_of(b));
  if (item_bytes == 4) return fe_bits_of(fe_float_of((uint32_t)a) + fe_float_of((uint32_t)b));
  return fe_to_float16(fe_from_float16((uint32_t)a) + fe_from_float16((uint32_t)b));
}

static uint64_t updated(tt_update update, uint64_t old, uint64_t operand, uint64_t expected,
                        size_t item_bytes) {
  const uint64_t sign = (uint64_t)1 << (8 * item_bytes - 1);
  switch (update) {
    case TT_READ:
      break;
    case TT_AND:
      return old & operand;
    case TT_OR:
      return old | operand;
    case TT_XOR:
      return old ^ operand;
    case TT_ADD:
      return old + operand;
    case TT_ADD_FLOAT:
      return add_floats(old, operand, item_bytes);
    case TT_ADD_BFLOAT16:
      return fe_to_bfloat16(fe_from_bfloat16((uint32_t)old) + fe_from_bfloat16((uint32_t)operand));
    case TT_MAX:
      return (old ^ sign) > (operand ^ sign) ? old : operand;
    case TT_MIN:
      return (old ^ sign) < (operand ^ sign) ? old : operand;
    case TT_MAX_UNSIGNED:
      return old > operand ? old : operand;
    case TT_MIN_UNSIGNED:
      return old < operand ? old : operand;
    case TT_EXCHANGE:
      return operand;
    case TT_EXCHANGE_IF_EQUAL:
      return old == expected ? operand : old;
  }
  return old;
}

#define DEFINE_UPDATE(name, type)                                                                \
  static uint64_t name(void *item, tt_update update, uint64_t operand, uint64_t expected) {      \
    __typeof__(type) *const word = item;                                                         \
    type old = __atomic_load_n(word, __ATOMIC_SEQ_CST), wanted;                                  \
    do {                                                                                         \
      wanted = (type)updated(update, old, operand, expected, sizeof old);                        \
    } while (wanted != old && !__atomic_compare_exchange_n(word, &old, wanted, true,             \
                                                           __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)); \
    return old;                                                                                  \
  }
DEFINE_UPDATE(update_8, uint8_t)
DEFINE_UPDATE(update_16, uint16_t)
DEFINE_UPDATE(update_32, uint32_t)
DEFINE_UPDATE(update_64, uint64_t)

static uint64_t update_item(uint64_t address, size_t item_bytes, tt_update update, uint64_t operand,
                            uint64_t expected) {
  void *item = tt_memory_at(address);
  return item_bytes == 1   ? update_8(item, update, operand, expected)
         : item_bytes == 2 ? update_16(item, update, operand, expected)
         : item_bytes == 4 ? update_32(item, update, operand, expected)
                           : update_64(item, update, operand, expected);
}

void tt_atomic(tt_program *program, const tt_access *access, tt_update update, const void *operands,
               const void *expected, void *out_previous) {
  const size_t item_bytes = access->item_bytes;
  /* An update that changes nothing writes nothing, but must still publish earlier stores. */
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
  for (size_t i = 0; i < access->count; i++) {
    uint64_t previous = 0;
    if (!access->mask || access->mask[i]) {
      tt_locate(program, access, access->addresses[i], update == TT_READ ? "read" : "updated");
      previous = update_item(access->addresses[i], item_bytes, update,
                             item_at(operands, i, item_bytes), item_at(expected, i, item_bytes));
    }
    memcpy((char *)out_previous + i * item_bytes, &previous, item_bytes);
  }
}

void tt_poll(tt_program *program, const tt_access *access, const void *expected,
             uint64_t timeout_ns, uint8_t *out_is_met) {
  const uint64_t start_ns = tt_clock_ns();
  for (size_t i = 0; i < access->count; i++) {
    tt_locate(program, access, access->addresses[i], "read");
    for (;; tt_wait(program)) {
      out_is_met[i] = update_item(access->addresses[i], access->item_bytes, TT_READ, 0, 0) ==
                      item_at(expected, i, access->item_bytes);
      if (out_is_met[i] || tt_clock_ns() - start_ns >= timeout_ns) break;
    }
    tt_stop_waiting(program);
  }
}
