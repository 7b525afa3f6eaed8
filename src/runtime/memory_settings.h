/* What all of the process's allocators share: settings, and observers of shortages. */
#ifndef FE_RUNTIME_MEMORY_SETTINGS_H
#define FE_RUNTIME_MEMORY_SETTINGS_H

#include "ferrule/base.h"

/* Gives the settings, now and whenever they change, to the runtime's first `device_count` devices.
 * Fails if the environment's are bad. */
fe_status fe_memory_settings_attach(int device_count);

/* Lets go of the devices, and forgets every setting and observer. */
void fe_memory_settings_clear(void);

/* Whether Paddle's rules have been asked for, and PyTorch's have not. */
bool fe_memory_is_for_paddle(void);

/* Tells the observers of this thread's last shortage. Returns FE_NO_DEVICE_MEMORY. */
__attribute__((cold)) fe_status fe_memory_announce_shortage(void);

#endif
