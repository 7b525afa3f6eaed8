/* How watchers name ops, operands, streams and lines. */
#ifndef FE_OBSERVE_OUTPUT_H
#define FE_OBSERVE_OUTPUT_H

#include "base/message.h"
#include "base/text.h"
#include "observe/findings.h"
#include "runtime/watch.h"

/* "float32[2, 3]", or a held value. */
void fe_message_add_operand(fe_message *message, const fe_debug_operand *operand);

/* "(self=float32[2], alpha=1) -> float32[2]" */
void fe_message_add_operands(fe_message *message, const fe_debug_op *op);

/* "train.py:12 in main" */
void fe_message_add_site(fe_message *message, fe_site_id site);

/* "stream 2 of device 0" */
typedef struct fe_stream_label {
  char text[48];
} fe_stream_label;

fe_stream_label fe_stream_format(int device_index, uint32_t number);

/* As `fe_route_name`, but "framework" for an op that took none of the routes. */
const char *fe_watched_route_name(fe_route route);

/* Matches a shell pattern, in any case, against the name or what follows its last colon. */
bool fe_op_name_matches(fe_text pattern, const char *name);

#endif
