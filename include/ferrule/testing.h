/* For a runner of tests, which blames each fault on the test that caused it, and leaves the next
 * one a working device. Nothing here starts the runtime. */
#ifndef FERRULE_TESTING_H
#define FERRULE_TESTING_H

#include "ferrule/device.h"

FE_BEGIN_C

/* While they are held, the checks' reports are kept instead of printed. Any that have not been
 * taken are printed when that ends, or at exit. */
FE_API void fe_test_hold_findings(bool is_held);

/* The held reports, for the caller to `free`; null if there are none, or no memory for them. They
 * no longer fail the process, and the same lines can be reported again. */
FE_API char *fe_test_take_findings(void);

/* Waits for the device, and returns a failure of its work that no call has returned before. */
FE_API FE_NODISCARD fe_status fe_test_find_unheard_fault(fe_device *device);

/* Withdraws the faults of `fe_inject` that have not happened, and returns how many there were. */
FE_API size_t fe_test_withdraw_faults(void);

/* Between these, each device's allocated bytes are counted from what they are at the first,
 * whatever the program does to the allocator's own peaks. A request that would take them past the
 * budget runs out of memory. UINT64_MAX is no budget. */
FE_API void fe_test_start_meter(uint64_t budget_bytes);
FE_API void fe_test_stop_meter(void);

typedef struct fe_meter_reading {
  uint64_t peak_bytes;
  uint64_t refused_bytes; /* What the last request past the budget would have brought it to. */
} fe_meter_reading;

/* Zeroes, for an index that is no device's. */
FE_API fe_meter_reading fe_test_read_meter(int device_index);

/* Keeps this process from printing a verdict, unless a summary is asked for. A suite is no job, and
 * may run out of memory on purpose. */
FE_API void fe_test_withhold_verdict(void);

/* Call it with the message of an error for what CUDA can do and Ferrule cannot. The message and its
 * terminator are appended to the file that FERRULE_REFUSALS names, if any. By that a runner knows
 * such an error from one that CUDA gives too, whichever process or language has passed it on. */
FE_API void fe_test_note_refusal(const char *message);

FE_END_C

#endif
