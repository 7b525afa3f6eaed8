#include "runtime/memory_settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "memory/allocator.h"
#include "memory/shortage.h"
#include "runtime/runtime.h"

#define MAX_OBSERVERS 256

typedef struct observer {
  fe_shortage_observer notify;
  void *context;
} observer;

static fe_mutex lock = FE_MUTEX_INIT;
static fe_allocator_settings settings;
static bool has_settings;
static int release = FE_DEFAULT_RELEASE;
static fe_auto_growth auto_growth;
static atomic_bool follows_torch, follows_paddle;
static int attached_count;
/* An entry is complete before it is counted, so reading needs no lock. */
static observer observers[MAX_OBSERVERS];
static atomic_size_t observer_count;

/* The first variable that is set wins, even if it is empty, as in PyTorch. */
static fe_status read_environment(void) {
  static const char *const variables[] = {"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"};
  if (has_settings) return FE_OK;
  settings = FE_DEFAULT_SETTINGS;
  for (size_t i = 0; i < FE_COUNT_OF(variables); i++) {
    const char *text = getenv(variables[i]);
    if (!text) continue;
    const fe_status status = fe_settings_parse(text, &settings);
    return status == FE_OK ? FE_OK : fe_fail_within(status, "%s", variables[i]);
  }
  return FE_OK;
}

static void distribute(void) {
  settings.release = release;
  settings.auto_growth = auto_growth;
  for (int i = 0; i < attached_count; i++) {
    fe_allocator_configure(fe_runtime.devices[i].allocator, &settings);
  }
}

fe_status fe_memory_settings_attach(int device_count) {
  FE_MUTEX_HOLD(&lock);
  FE_TRY(read_environment());
  has_settings = true;
  attached_count = device_count;
  distribute();
  return FE_OK;
}

void fe_memory_settings_clear(void) {
  FE_MUTEX_HOLD(&lock);
  has_settings = false;
  release = FE_DEFAULT_RELEASE;
  auto_growth = (fe_auto_growth){0};
  follows_torch = follows_paddle = false;
  attached_count = 0;
  observer_count = 0;
}

fe_status fe_memory_configure(const char *text) {
  FE_REQUIRE_POINTER(text);
  if (fe_runtime.is_forked) return fe_runtime_reject_fork();
  FE_MUTEX_HOLD(&lock);
  FE_TRY(read_environment());
  FE_TRY(fe_settings_parse(text, &settings));
  has_settings = true;
  distribute();
  return FE_OK;
}

const char *fe_memory_settings(void) {
  static _Thread_local char text[FE_SETTINGS_TEXT_BYTES];
  if (fe_runtime.is_forked) return settings.text;
  FE_MUTEX_HOLD(&lock);
  (void)read_environment();
  memcpy(text, settings.text, sizeof text);
  return text;
}

fe_status fe_memory_follow_torch(int major, int minor) {
  if (major < 1 || major > 99 || minor < 0 || minor > 99) {
    return fe_fail(FE_INVALID_ARGUMENT, "%d.%d is not a release of PyTorch", major, minor);
  }
  if (fe_runtime.is_forked) return fe_runtime_reject_fork();
  FE_MUTEX_HOLD(&lock);
  release = 100 * major + minor;
  follows_torch = true;
  distribute();
  return FE_OK;
}

fe_status fe_memory_follow_paddle(const fe_auto_growth *flags) {
  FE_REQUIRE_POINTER(flags);
  if (flags->struct_size < sizeof *flags) {
    return fe_fail(FE_INVALID_ARGUMENT, "a struct_size of %u is too small", flags->struct_size);
  }
  if ((flags->auto_growth_chunk_size_in_mb | flags->small_pool_size_in_mb |
       flags->small_pool_auto_growth_chunk_size_in_mb |
       flags->large_pool_auto_growth_chunk_size_in_mb) > UINT32_MAX) {
    return fe_fail(FE_OUT_OF_RANGE, "a flag gives a chunk or pool of over %u MiB", UINT32_MAX);
  }
  if (fe_runtime.is_forked) return fe_runtime_reject_fork();
  FE_MUTEX_HOLD(&lock);
  auto_growth = *flags;
  follows_paddle = true;
  distribute();
  return FE_OK;
}

bool fe_memory_is_for_paddle(void) { return follows_paddle && !follows_torch; }

fe_status fe_memory_observe_shortage(fe_shortage_observer notify, void *context) {
  FE_REQUIRE_POINTER(notify);
  if (fe_runtime.is_forked) return fe_runtime_reject_fork();
  FE_MUTEX_HOLD(&lock);
  if (observer_count == MAX_OBSERVERS) {
    return fe_fail(FE_OUT_OF_RANGE, "there can be at most %d observers of shortages",
                   MAX_OBSERVERS);
  }
  observers[observer_count] = (observer){notify, context};
  observer_count++;
  return FE_OK;
}

fe_status fe_memory_announce_shortage(void) {
  static _Thread_local bool is_announcing;
  fe_memory_shortage shortage = {.struct_size = sizeof shortage};
  if (is_announcing || fe_memory_last_shortage(&shortage) != FE_OK) return FE_NO_DEVICE_MEMORY;
  char message[FE_MESSAGE_BYTES];
  snprintf(message, sizeof message, "%s", fe_last_error());
  is_announcing = true;
  for (size_t i = 0, count = observer_count; i < count; i++) {
    observers[i].notify(observers[i].context, &shortage);
  }
  is_announcing = false;
  /* An observer's own calls may have failed since. */
  return fe_fail(fe_shortage_raise(&shortage), "%s", message);
}
