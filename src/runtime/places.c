#include "runtime/places.h"

#include <stdlib.h>
#include <string.h>

#include "ferrule/foreign.h"

#define PREFIX_LENGTH 4
#define UUID_BYTES 16

static fe_card_place place_by_birth(int ordinal) {
  fe_card_place place = {"ferrule device", (uint8_t)(0x10 + ordinal)};
  place.uuid[UUID_BYTES - 1] = (uint8_t)ordinal;
  return place;
}

static bool is_uuid(fe_text entry) {
  return entry.length > PREFIX_LENGTH && (!strncmp(entry.start, "GPU-", PREFIX_LENGTH) ||
                                          !strncmp(entry.start, "MIG-", PREFIX_LENGTH));
}

/* An entry may be abbreviated, and then leaves the later digits as they are. */
static void overwrite_uuid(fe_text entry, uint8_t uuid[UUID_BYTES]) {
  static const char digits[] = "0123456789abcdef";
  for (size_t i = PREFIX_LENGTH, count = 0; i < entry.length && count / 2 < UUID_BYTES; i++) {
    const char *digit = strchr(digits, entry.start[i] | ' ');
    if (!digit) continue;
    const int shift = count % 2 ? 0 : 4;
    uint8_t *byte = &uuid[count++ / 2];
    *byte = (uint8_t)((*byte & ~(0xF << shift)) | (int)(digit - digits) << shift);
  }
}

/* -1 for another machine's. */
static int ordinal_by_birth(fe_text entry) {
  uint8_t uuid[UUID_BYTES] = {0};
  overwrite_uuid(entry, uuid);
  const int ordinal = uuid[UUID_BYTES - 1];
  return memcmp(uuid, place_by_birth(ordinal).uuid, sizeof uuid) ? -1 : ordinal;
}

bool fe_place_read_uuid(fe_text entry, uint32_t position, uint64_t *out_ordinal) {
  if (!is_uuid(entry)) return false;
  const int ordinal = ordinal_by_birth(entry);
  *out_ordinal = ordinal < 0 ? position : (uint64_t)ordinal;
  return true;
}

fe_card_place fe_machine_place(int ordinal) {
  fe_card_place place = place_by_birth(ordinal);
  fe_text rest = fe_text_of(getenv("CUDA_VISIBLE_DEVICES"));
  for (int position = 0; rest.start && position <= ordinal; position++) {
    const fe_text entry = fe_text_take(&rest, ',');
    if (position == ordinal && is_uuid(entry) && ordinal_by_birth(entry) < 0) {
      overwrite_uuid(entry, place.uuid);
    }
  }
  return place;
}
