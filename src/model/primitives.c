/* The scratch of CUB 3's sorts, scans and selections. Each splits its items into tiles, whose size
 * CUB tunes by generation of card and by type, and keeps a few words for each. */
#include "base/units.h"
#include "ferrule/model.h"

#define ALIGNMENT_BYTES 256
#define WARP 32
#define OFFSET_BYTES 8

/* The generations that have tunings of their own. Cards of capability 8.6 and 8.9 have none. */
typedef enum generation { UNTUNED, AMPERE, HOPPER, BLACKWELL, GENERATION_COUNT } generation;

static generation generation_of(const fe_device_info *card) {
  if (card->capability_major >= 9) return card->capability_major == 9 ? HOPPER : BLACKWELL;
  return card->capability_major == 8 && card->capability_minor == 0 ? AMPERE : UNTUNED;
}

static uint64_t part(uint64_t size_bytes) { return fe_round_up(size_bytes, ALIGNMENT_BYTES); }

/* Parts are cut from a block that may begin anywhere. */
static uint64_t block_of(uint64_t parts_bytes) { return parts_bytes + ALIGNMENT_BYTES - 1; }

static uint64_t groups_of(uint64_t count, uint64_t size) { return (count + size - 1) / size; }

/* A tile looks back at the words of those before it, and the first at a warp's worth of padding. */
static uint64_t words_bytes(uint64_t count, uint64_t tile, uint64_t word_bytes) {
  return part((groups_of(count, tile) + WARP) * word_bytes);
}

static uint64_t look_back_bytes(uint64_t count, uint64_t tile, uint64_t word_bytes) {
  return block_of(part(block_of(words_bytes(count, tile, word_bytes))));
}

/* Five blocks are queued for each that the card can hold. */
static uint64_t grid_size(const fe_device_info *card, uint64_t thread_count) {
  return 5 * (uint64_t)card->multiprocessor_count *
         ((uint64_t)card->max_threads_per_multiprocessor / thread_count);
}

/* A type that the hardware knows shares one word with its tile's status. */
static uint64_t scan_bytes(const fe_model_primitive *it) {
  const uint64_t tile = 128 * fe_min_size(30, 60 / it->value_bytes);
  if (!it->is_class) return look_back_bytes(it->count, tile, fe_max_size(4, 2 * it->value_bytes));
  return block_of(part(block_of(words_bytes(it->count, tile, 4) +
                                2 * words_bytes(it->count, tile, it->value_bytes))));
}

static uint64_t unique_tile(generation age, const fe_model_primitive *it) {
  static const uint16_t tiles[GENERATION_COUNT][4] = {
      [UNTUNED] = {1280, 1280, 1280, 640},
      [AMPERE] = {19840, 8064, 4608, 1920},
      [HOPPER] = {5632, 5632, 6528, 4224},
      [BLACKWELL] = {8448, 5632, 5760, 4224},
  };
  const int width = (it->key_bytes > 1) + (it->key_bytes > 2) + (it->key_bytes > 4);
  return tiles[it->is_class ? UNTUNED : age][width];
}

/* A thread's items are given for four bytes each. Wider ones take their share of its registers. */
static uint64_t sort_tile(const fe_model_primitive *it, uint64_t threads, uint64_t items) {
  return threads * (items * 4 / fe_max_size(4, fe_max_size(it->key_bytes, it->value_bytes)));
}

static uint64_t sweep_tile(const fe_device_info *card, const fe_model_primitive *it) {
  const uint64_t key = it->key_bytes, value = it->value_bytes;
  if (card->capability_major < 8) return sort_tile(it, 256, key == 4 && value == 4 ? 46 : 23);
  if (card->capability_major == 8) return sort_tile(it, 384, key == 4 && value ? 17 : 21);
  if (key == 8) return sort_tile(it, 384, value < 8 ? 30 : 24);
  if (key == 4) return sort_tile(it, 384, !value ? 19 - it->is_floating : value < 8 ? 17 : 29);
  if (!value) return sort_tile(it, 512, 19);
  return key == 1 ? sort_tile(it, 384, 18) : sort_tile(it, 512, 23);
}

static uint64_t copies_bytes(const fe_model_primitive *it) {
  return part(it->count * it->key_bytes) + part(it->count * it->value_bytes);
}

/* One sweep for each byte of the key, between the output and a third copy. Before Hopper, narrow
 * keys take an older way, with a histogram for each block. */
static uint64_t sort_bytes(const fe_device_info *card, const fe_model_primitive *it) {
  if (it->count <= sort_tile(it, 256, 19)) return 1;
  if (card->capability_major < 9 && it->key_bytes < 4) {
    const uint64_t counts =
        it->key_bytes == 1 ? grid_size(card, 128) * 32 : grid_size(card, 256) * 128;
    return block_of(part((counts + UINT64_C(512) * 11) * OFFSET_BYTES) + copies_bytes(it));
  }
  const uint64_t tile = sweep_tile(card, it), portion = ((UINT64_C(1) << 28) - 1) / tile * tile;
  const uint64_t sweeps = it->key_bits ? groups_of(it->key_bits, 8) : it->key_bytes;
  const uint64_t launches = groups_of(it->count, portion) * sweeps;
  return block_of(launches * 256 * OFFSET_BYTES + part(launches * 4) +
                  groups_of(fe_min_size(it->count, portion), tile) * 256 * 4 +
                  (sweeps > 1 ? copies_bytes(it) : 0));
}

uint64_t fe_model_primitive_bytes(const fe_device_info *card, const fe_model_primitive *it) {
  static const uint16_t count_tiles[GENERATION_COUNT] = {1920, 3840, 3072, 3072},
                        flag_tiles[GENERATION_COUNT] = {640, 2304, 4224, 3520},
                        pair_tiles[GENERATION_COUNT][2] = {
                            {704, 320}, {2816, 1344}, {7168, 4928}, {7168, 4928}};
  const generation age = generation_of(card);
  switch (it->kind) {
    case FE_PRIMITIVE_COUNT:
      return it->count <= 4096 ? 1 : block_of(part(grid_size(card, 256) * 4));
    case FE_PRIMITIVE_RUNNING_COUNT:
      return look_back_bytes(it->count, count_tiles[age], 8);
    case FE_PRIMITIVE_SCAN:
      return scan_bytes(it);
    case FE_PRIMITIVE_SCAN_BY_KEY: /* Its tunings are many, so this is one of the smallest. */
      return block_of(words_bytes(it->count, 1536, 16) +
                      part(groups_of(it->count, 1536) * it->key_bytes));
    case FE_PRIMITIVE_SELECT:
      return look_back_bytes(it->count, flag_tiles[age], 8);
    case FE_PRIMITIVE_UNIQUE:
      return look_back_bytes(it->count, unique_tile(age, it), 8);
    case FE_PRIMITIVE_UNIQUE_BY_KEY:
      return look_back_bytes(it->count, pair_tiles[age][it->key_bytes > 4], 16);
    case FE_PRIMITIVE_RUN_LENGTHS:
      return block_of(words_bytes(it->count, 768, 16));
    case FE_PRIMITIVE_SORT:
      return sort_bytes(card, it);
    case FE_PRIMITIVE_SORT_SEGMENTS:
      return block_of(copies_bytes(it));
  }
  return 0;
}
