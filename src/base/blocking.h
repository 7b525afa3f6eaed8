/* Telling a driver whenever a thread blocks, so that it can let go of a lock of the program's that
 * its own work needs. See `block_begin` in driver.h. Every wait of the library's is between these.
 */
#ifndef FE_BASE_BLOCKING_H
#define FE_BASE_BLOCKING_H

/* For the rest of the process, since a driver is never unloaded. */
void fe_blocking_watch(void *(*begin)(void), void (*end)(void *token));

void *fe_blocking_begin(void);
void fe_blocking_end(void *token);

#endif
