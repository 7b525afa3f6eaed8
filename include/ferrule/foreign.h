/* For stand-ins for a vendor's libraries, which describe the machine and manage its memory
 * themselves. */
#ifndef FERRULE_FOREIGN_H
#define FERRULE_FOREIGN_H

#include "ferrule/device.h"

FE_BEGIN_C

/* Counts that much more of the device's memory as taken, or as much less if it is negative. Returns
 * FE_NO_DEVICE_MEMORY, and takes nothing, if there is no room. */
FE_API fe_status fe_foreign_claim(fe_device *device, int64_t change_bytes);

/* Addresses that take none of the device's memory. FE_UNSUPPORTED without virtual memory. */
FE_API FE_NODISCARD fe_status fe_foreign_reserve(fe_device *device, size_t size_bytes,
                                                 fe_addr *out_address);
FE_API fe_status fe_foreign_release(fe_device *device, fe_addr address, size_t size_bytes);

/* The driver's number for the device, whatever CUDA_VISIBLE_DEVICES says; -1 if it is not one. */
FE_API int fe_device_ordinal(const fe_device *device);

/* An emulated machine, whose devices are all alike. */
typedef struct fe_machine {
  uint32_t struct_size;
  uint32_t device_count; /* Before CUDA_VISIBLE_DEVICES chooses among them. */
  fe_device_info info;
} fe_machine;

/* Does not start the runtime. FE_UNSUPPORTED on a driver of real hardware. */
FE_API FE_NODISCARD fe_status fe_machine_describe(fe_machine *out_machine);

/* How the emulated device of that ordinal identifies itself. It answers to a UUID that is in its
 * place in CUDA_VISIBLE_DEVICES. */
typedef struct fe_card_place {
  uint8_t uuid[16];
  uint8_t pci_bus;
} fe_card_place;

FE_API fe_card_place fe_machine_place(int ordinal);

/* A process of this run that has a context on a card. */
typedef struct fe_card_user {
  int32_t pid;
  uint64_t used_bytes; /* With the context's. */
  double busy_share;   /* Of the last half second. In a dry run, that is predicted time. */
} fe_card_user;

/* Lists as many as fit. Other runs have machines of their own. Does not start the runtime. */
FE_API FE_NODISCARD fe_status fe_machine_list_users(const fe_machine *machine, int ordinal,
                                                    size_t capacity, fe_card_user *out_users,
                                                    size_t *out_count);

FE_END_C

#endif
