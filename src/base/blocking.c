#include "base/blocking.h"

#include <stddef.h>

static void *(*_Atomic on_begin)(void);
static void (*_Atomic on_end)(void *token);

void fe_blocking_watch(void *(*begin)(void), void (*end)(void *token)) {
  on_end = end;
  on_begin = begin;
}

void *fe_blocking_begin(void) { return on_begin ? on_begin() : NULL; }

void fe_blocking_end(void *token) {
  if (token) on_end(token);
}
