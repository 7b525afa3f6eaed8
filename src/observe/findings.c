#include "observe/findings.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "ferrule/testing.h"
#include "os/process.h"
#include "os/thread.h"

#define MAX_HELD 16

_Atomic uint64_t fe_finding_count, fe_finding_round;

static fe_mutex lock = FE_MUTEX_INIT;
static bool is_holding;
static fe_message held[MAX_HELD];
static size_t held_count;

void fe_finding_say(const fe_message *message) {
  FE_MUTEX_HOLD(&lock);
  if (is_holding && held_count < MAX_HELD) {
    held[held_count++] = *message;
  } else {
    fe_message_say(message);
  }
}

void fe_test_hold_findings(bool is_held) {
  FE_MUTEX_HOLD(&lock);
  is_holding = is_held;
  if (is_held) return;
  for (size_t i = 0; i < held_count; i++) fe_message_say(&held[i]);
  held_count = 0;
}

char *fe_test_take_findings(void) {
  FE_MUTEX_HOLD(&lock);
  const size_t capacity = held_count * sizeof *held;
  char *text = held_count ? malloc(capacity) : NULL;
  if (!text) return NULL;
  fe_writer writer = fe_writer_of(text, capacity);
  for (size_t i = 0; i < held_count; i++) {
    fe_write(&writer, "%s%.*s", i ? "\n" : "", (int)held[i].length, held[i].text);
  }
  held_count = 0;
  fe_finding_count = 0;
  fe_finding_round++;
  return text;
}

static void enter_child(void) {
  lock = (fe_mutex)FE_MUTEX_INIT;
  is_holding = false;
  held_count = 0;
  fe_finding_count = 0;
}

__attribute__((constructor)) static void watch_forks(void) {
  fe_process_watch_forks(NULL, NULL, enter_child);
}
