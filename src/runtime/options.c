#include "runtime/options.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/link_speed.h"
#include "base/status.h"
#include "base/text.h"
#include "memory/policy.h"
#include "os/thread.h"
#include "runtime/part.h"

#define MAX_RANKS 4096

fe_status fe_options_keep_text(fe_text text, char *out_text, size_t capacity) {
  if (text.length >= capacity)
    return fe_fail(FE_OUT_OF_RANGE, "it must be under %zu bytes long", capacity);
  memset(out_text, 0, capacity);
  memcpy(out_text, text.start, text.length);
  return FE_OK;
}

static fe_status parse_driver(const char *value, fe_options *options) {
  return fe_options_keep_text(fe_text_of(value), options->driver, sizeof options->driver);
}

static fe_status parse_number(const char *value, const char *what, uint32_t least, uint32_t most,
                              uint32_t *out_number) {
  const fe_text text = fe_text_of(value);
  uint64_t number;
  if (!fe_text_to_count(text, &number) || number < least || number > most) {
    return fe_fail(FE_INVALID_ARGUMENT, "'%.*s' is not %s from %u to %u", FE_TEXT_ARGS(text), what,
                   least, most);
  }
  *out_number = (uint32_t)number;
  return FE_OK;
}

static fe_status parse_devices(const char *value, fe_options *options) {
  return parse_number(value, "a count of devices", 1, FE_MAX_DEVICES, &options->device_count);
}

static fe_status parse_dry(const char *value, fe_options *options) {
  return fe_text_to_switch(fe_text_of(value), &options->is_dry);
}

static fe_status parse_ranks(const char *value, fe_options *options) {
  return parse_number(value, "a count of ranks", 1, MAX_RANKS, &options->rank_count);
}

static fe_status parse_rank(const char *value, fe_options *options) {
  return parse_number(value, "a rank", 0, MAX_RANKS - 1, &options->rank);
}

static fe_status parse_network(const char *value, fe_options *options) {
  return fe_text_to_link_speed(fe_text_of(value), &options->network_bytes_per_second);
}

static fe_status parse_gpu(const char *value, fe_options *options) {
  return fe_gpu_profile_read(value, &options->gpu);
}

static fe_status parse_memory(const char *value, fe_options *options) {
  return fe_text_to_memory(fe_text_of(value), &options->memory_bytes);
}

fe_status fe_policy_find(const char *name, const fe_policy **out_policy) {
  static const fe_policy *const policies[] = {&fe_torch_policy, &fe_compact_policy,
                                              &fe_paddle_policy};
  const fe_text text = fe_text_of(name);
  for (size_t i = 0; i < FE_COUNT_OF(policies); i++) {
    if (fe_text_is(text, policies[i]->name)) {
      *out_policy = policies[i];
      return FE_OK;
    }
  }
  return fe_fail(FE_INVALID_ARGUMENT,
                 "'%.*s' is not an allocator policy; choose torch, paddle or compact",
                 FE_TEXT_ARGS(text));
}

static fe_status parse_allocator(const char *value, fe_options *options) {
  return fe_policy_find(value, &options->policy);
}

static fe_status parse_device_name(const char *value, fe_options *options) {
  static const char *const taken[] = {"cpu",           "fpga", "hip",    "hpu",    "ideep",
                                      "ipu",           "lazy", "maia",   "meta",   "metal",
                                      "mkldnn",        "mps",  "mtia",   "opencl", "opengl",
                                      "privateuseone", "ve",   "vulkan", "xla",    "xpu"};
  const fe_text text = fe_text_of(value);
  char name[sizeof options->device_name] = "";
  bool is_word = text.length < sizeof name;
  for (size_t i = 0; is_word && i < text.length; i++) {
    const char letter = text.start[i];
    name[i] = (char)(letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter);
    is_word = (name[i] >= 'a' && name[i] <= 'z') || (i && letter == '_');
  }
  if (!is_word) {
    return fe_fail(FE_INVALID_ARGUMENT,
                   "'%.*s' cannot name a device: use up to %zu letters and underscores, as in npu",
                   FE_TEXT_ARGS(text), sizeof name - 1);
  }
  for (size_t i = 0; i < FE_COUNT_OF(taken); i++) {
    if (strcmp(name, taken[i]) == 0) {
      return fe_fail(FE_INVALID_ARGUMENT,
                     "PyTorch has a device named '%s' already; use cuda or a new name, such as npu",
                     name);
    }
  }
  if (strcmp(name, "cuda") == 0) memset(name, 0, sizeof name);
  memcpy(options->device_name, name, sizeof name);
  return FE_OK;
}

static fe_status parse_no_fallback(const char *value, fe_options *options) {
  return fe_text_to_switch(fe_text_of(value), &options->forbids_fallback);
}

static const fe_option_row option_rows[] = {
    {{"driver", "FERRULE_DRIVER", "NAME|PATH", "the driver, by name or path (default: host)",
      "device"},
     parse_driver},
    {{"devices", "FERRULE_DEVICES", "N",
      "how many devices (default on host: 1, or as CUDA_VISIBLE_DEVICES needs)", "device"},
     parse_devices},
    {{"gpu", "FERRULE_GPU", "PROFILE",
      "the card to pass as, such as t4, l4, rtx4090, a100-80gb or h100, or a profile's path",
      "predict"},
     parse_gpu},
    {{"memory", "FERRULE_MEMORY", "SIZE",
      "each device's memory, such as 16GiB (default: the profile's, else on host this machine's)",
      "memory"},
     parse_memory},
    {{"dry", "FERRULE_DRY", "", "count memory as the card would, but compute and save nothing",
      "predict"},
     parse_dry},
    {{"ranks", "FERRULE_RANKS", "N", "in a dry run, have one process stand for one rank of N",
      "predict"},
     parse_ranks},
    {{"rank", "FERRULE_RANK", "K", "which of those ranks (default: 0)", "predict"}, parse_rank},
    {{"network", "FERRULE_NETWORK", "SPEED",
      "in a dry run, each GPU's link to other nodes, such as 400Gb or 50GB/s (default: by card)",
      "predict"},
     parse_network},
    {{"as", "FERRULE_AS", "NAME", "PyTorch's name for the device, such as npu (default: cuda)",
      "device"},
     parse_device_name},
    {{"allocator", "FERRULE_ALLOCATOR", "POLICY",
      "the allocator's policy, torch, paddle or compact (default: the framework's on host, else "
      "compact)",
      "memory"},
     parse_allocator},
    {{"no_fallback", "FERRULE_NO_FALLBACK", "", "make an op that falls back to the host an error",
      "device"},
     parse_no_fallback},
    {{0}, NULL},
};

#define MAX_OPTIONS 64

const fe_part *fe_parts[FE_MAX_PARTS + 1];
static const fe_option_row *table[MAX_OPTIONS];
static size_t option_count;

void fe_part_add(const fe_part *part) {
  static size_t part_count;
  assert(part_count < FE_MAX_PARTS);
  fe_parts[part_count++] = part;
  for (const fe_option_row *row = part->options; row && row->parse; row++) {
    assert(option_count < MAX_OPTIONS);
    table[option_count++] = row;
  }
}

FE_PART(FE_PART_SERVES - 1, .options = option_rows)

static fe_mutex lock = FE_MUTEX_INIT;
static char *overrides[MAX_OPTIONS];
static fe_options frozen;
static bool is_frozen;

const fe_option_info *fe_option_at(size_t index) {
  return index < option_count ? &table[index]->info : NULL;
}

/* An empty value means unset, as it does for most variables. */
static fe_status parse(size_t row, const char *value, fe_options *options) {
  return fe_text_of(value).length ? table[row]->parse(value, options) : FE_OK;
}

static fe_status check_change(size_t row, const char *value) {
  fe_options changed;
  memcpy(&changed, &frozen, sizeof changed);
  FE_TRY(parse(row, value, &changed));
  /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): the padding was copied too. */
  if (is_frozen && memcmp(&changed, &frozen, sizeof changed) != 0) {
    return fe_fail(FE_BAD_STATE, "the option '%s' cannot change once the runtime has started",
                   table[row]->info.name);
  }
  return FE_OK;
}

fe_status fe_option_set(const char *name, const char *value) {
  FE_REQUIRE_POINTER(name);
  size_t row = 0;
  while (row < option_count && strcmp(table[row]->info.name, name) != 0) row++;
  if (row == option_count) return fe_fail(FE_NOT_FOUND, "there is no option '%.80s'", name);
  FE_MUTEX_HOLD(&lock);
  FE_TRY(check_change(row, value));
  char *copy = value ? strdup(value) : NULL;
  if (value && !copy) return fe_fail(FE_NO_HOST_MEMORY, "no memory for the option '%s'", name);
  free(overrides[row]);
  overrides[row] = copy;
  return FE_OK;
}

fe_status fe_options_read(fe_options *out_options) {
  memset(out_options, 0, sizeof *out_options);
  FE_MUTEX_HOLD(&lock);
  for (size_t row = 0; row < option_count; row++) {
    const char *variable = table[row]->info.variable;
    const fe_status status =
        parse(row, overrides[row] ? overrides[row] : getenv(variable), out_options);
    if (status != FE_OK) return fe_fail_within(status, "%s", variable);
  }
  return FE_OK;
}

bool fe_options_is_device_name(fe_text name) {
  FE_MUTEX_HOLD(&lock);
  return is_frozen && name.length && fe_text_is(name, frozen.device_name);
}

void fe_options_freeze(const fe_options *options) {
  FE_MUTEX_HOLD(&lock);
  is_frozen = options != NULL;
  if (options) memcpy(&frozen, options, sizeof frozen);
}

void fe_options_clear(void) {
  FE_MUTEX_HOLD(&lock);
  for (size_t row = 0; row < option_count; row++) {
    free(overrides[row]);
    overrides[row] = NULL;
  }
}
