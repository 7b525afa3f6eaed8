/* Where the checks' reports go. */
#ifndef FE_OBSERVE_FINDINGS_H
#define FE_OBSERVE_FINDINGS_H

#include "base/message.h"

/* A check adds to this for each fault that it reports, and the process then fails. */
extern _Atomic uint64_t fe_finding_count;

/* Rises when a runner of tests has taken reports. A check then forgets what it has said. */
extern _Atomic uint64_t fe_finding_round;

void fe_finding_say(const fe_message *message);

#endif
