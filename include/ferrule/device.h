/* Devices. Their handles last until `fe_shutdown`. */
#ifndef FERRULE_DEVICE_H
#define FERRULE_DEVICE_H

#include "ferrule/base.h"

FE_BEGIN_C

#define FE_MAX_DEVICES 64

typedef struct fe_device fe_device;

/* Counts the devices that CUDA_VISIBLE_DEVICES leaves. Does not start the runtime, so the caller
 * can still fork, or change that variable. */
FE_API FE_NODISCARD fe_status fe_device_count(int *out_count);

FE_API FE_NODISCARD fe_status fe_device_get(int index, fe_device **out_device);

/* Finds a device by any spelling: "1", "cuda", "gpu:1", "xpu:0", "npu:0" or the driver's name, in
 * any letter case. Null, empty text or a name without an index means the current device. */
FE_API FE_NODISCARD fe_status fe_device_parse(const char *text, fe_device **out_device);

/* Each thread has a current device: the first, until it sets another. */
FE_API FE_NODISCARD fe_status fe_device_current(fe_device **out_device);
FE_API FE_NODISCARD fe_status fe_device_set_current(fe_device *device);

/* These return -1 or null if `device` is not one. */
FE_API int fe_device_index(const fe_device *device);
FE_API const fe_device_info *fe_device_properties(const fe_device *device);
FE_API const char *fe_device_driver_name(const fe_device *device);

/* Whether it passes for a GPU that has TF32, and NVIDIA_TF32_OVERRIDE=0 does not forbid that. */
FE_API bool fe_device_has_tf32(const fe_device *device);

/* Memory that the allocator has cached counts as used. */
FE_API FE_NODISCARD fe_status fe_device_memory(fe_device *device, uint64_t *out_free_bytes,
                                               uint64_t *out_total_bytes);

/* Waits for all of the device's streams, and reports any failure of their work. */
FE_API FE_NODISCARD fe_status fe_device_synchronize(fe_device *device);

/* Called on a waiting thread about every 50 ms. Returning false ends the wait with FE_NOT_READY;
 * the work carries on, and still borrows whatever it did. */
typedef bool (*fe_wait_poll)(void *context);

/* `fe_device_synchronize` that can be given up, as for Ctrl-C. It may return later by a thirtieth
 * of the wait, or a millisecond at most. A null `poll` never gives up. */
FE_API FE_NODISCARD fe_status fe_device_await(fe_device *device, fe_wait_poll poll, void *context);

/* Lets work on `device` read and write the memory of `owner`, until `fe_shutdown`. Copies between
 * devices work without it, but may be slower. FE_UNSUPPORTED if the two are not linked. */
FE_API FE_NODISCARD fe_status fe_device_enable_peer(fe_device *device, fe_device *owner);

FE_END_C

#endif
