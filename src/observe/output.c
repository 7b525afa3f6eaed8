#include "observe/output.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "os/file.h"

#define MAX_LISTED_OPERANDS 24

void fe_message_add_operand(fe_message *message, const fe_debug_operand *operand) {
  const fe_tensor *tensor = &operand->tensor;
  if (tensor->kind != FE_ARRAY) {
    if (tensor->dtype >= FE_FLOAT16) {
      fe_message_add(message, "%g", tensor->real);
    } else if (tensor->dtype == FE_BOOL) {
      fe_message_add(message, "%s", tensor->integer ? "true" : "false");
    } else {
      fe_message_add(message, "%" PRId64, tensor->integer);
    }
    return;
  }
  if (operand->use & (FE_USE_BY_HOST | FE_USE_BORROWED)) fe_message_add(message, "host ");
  const char *name = operand->dtype_name ? operand->dtype_name : fe_dtype_name(tensor->dtype);
  const bool has_parts = fe_operand_is_complex(operand);
  fe_message_add_name(message, name);
  fe_message_add(message, "[");
  for (int i = 0; i < tensor->rank - has_parts && i < FE_MAX_RANK; i++) {
    fe_message_add(message, "%s%" PRId64, i ? ", " : "", tensor->sizes[i]);
  }
  fe_message_add(message, "]");
}

static void add_list(fe_message *message, const fe_debug_op *op, fe_debug_use use) {
  size_t count = 0;
  for (size_t i = 0; i < op->operand_count; i++) {
    const fe_debug_operand *operand = &op->operands[i];
    if (!(operand->use & use) || operand->tensor.kind == FE_ABSENT) continue;
    if (count++ >= MAX_LISTED_OPERANDS) continue;
    fe_message_add(message, "%s", count > 1 ? ", " : use == FE_USE_WRITE ? " -> " : "");
    if (use == FE_USE_READ && operand->name) {
      fe_message_add_name(message, operand->name);
      fe_message_add(message, "=");
    }
    fe_message_add_operand(message, operand);
  }
  if (count > MAX_LISTED_OPERANDS) {
    fe_message_add(message, " and %zu more", count - MAX_LISTED_OPERANDS);
  }
}

void fe_message_add_operands(fe_message *message, const fe_debug_op *op) {
  fe_message_add(message, "(");
  add_list(message, op, FE_USE_READ);
  fe_message_add(message, ")");
  add_list(message, op, FE_USE_WRITE);
}

void fe_message_add_site(fe_message *message, fe_site_id site) {
  const fe_frame frame = fe_site_frame(site);
  fe_message_add_name(message, frame.filename ? frame.filename : "an unknown line");
  if (!frame.filename) return;
  fe_message_add(message, ":%d in ", frame.line);
  fe_message_add_name(message, frame.name);
}

fe_stream_label fe_stream_format(int device_index, uint32_t number) {
  fe_stream_label label;
  if (number) {
    snprintf(label.text, sizeof label.text, "stream %u of device %d", number, device_index);
  } else {
    snprintf(label.text, sizeof label.text, "the default stream of device %d", device_index);
  }
  return label;
}

const char *fe_watched_route_name(fe_route route) {
  const char *name = fe_route_name(route);
  return name ? name : "framework";
}

bool fe_op_name_matches(fe_text pattern, const char *name) {
  char terminated[4096];
  snprintf(terminated, sizeof terminated, "%.*s", (int)pattern.length, pattern.start);
  const char *colon = strrchr(name, ':');
  return fe_name_matches(terminated, name) || (colon && fe_name_matches(terminated, colon + 1));
}
