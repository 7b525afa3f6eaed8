/* How emulated cards identify themselves. See also `fe_machine_place`. */
#ifndef FE_RUNTIME_PLACES_H
#define FE_RUNTIME_PLACES_H

#include "base/text.h"

/* Whether an entry of CUDA_VISIBLE_DEVICES is a UUID. If so, gives the ordinal of the card that has
 * it by birth, or else `position`: the card there takes it, as one that a scheduler has handed out.
 */
bool fe_place_read_uuid(fe_text entry, uint32_t position, uint64_t *out_ordinal);

#endif
