/* What this process tells others of its devices. Nothing here can fail. */
#ifndef FE_RUNTIME_USAGE_H
#define FE_RUNTIME_USAGE_H

#include "runtime/device.h"

/* Publishes the first `device_count` devices, until `fe_registry_leave`. */
void fe_usage_publish(const uint32_t *ordinals, int device_count);

/* Changes `held_bytes`. Call under the allocator's lock. */
void fe_usage_add_held(fe_device *device, int64_t change_bytes);

/* Every process opens every device that it sees, but CUDA makes a context only on those it uses. */
void fe_usage_note_context(fe_device *device);

/* A dry run's utilisation is in predicted time: this is the host's, and that some work's. */
void fe_usage_set_clock(int64_t now_ns);
void fe_usage_add_work(fe_device *device, int64_t begin_ns, int64_t end_ns);

#endif
