/* A stand-in for NVML. Like the real one it lists every card, whatever CUDA_VISIBLE_DEVICES says,
 * and leaves the process fit to fork. */
#include "nvml.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "ferrule/foreign.h"
#include "ferrule/runtime.h"
#include "unsupported.h"

/* A release that runs every CUDA that PyTorch is built for. */
#define DRIVER_VERSION "595.0.0"
#define CUDA_DRIVER_VERSION 13020
#define MAX_PROCESSES 256

#define TRY(call)                      \
  do {                                 \
    const nvml_result tried_ = (call); \
    if (tried_) return tried_;         \
  } while (0)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int user_count;
static fe_machine machine;
static const struct nvml_card {
  char unused;
} cards[FE_MAX_DEVICES];

/* Until the runtime starts, options and CUDA_VISIBLE_DEVICES can still change the machine. */
nvml_result nvmlInit_v2(void) {
  fe_machine present = {.struct_size = sizeof present};
  const bool is_settled = user_count && fe_is_started();
  if (!is_settled && fe_machine_describe(&present) != FE_OK) return NVML_UNKNOWN;
  pthread_mutex_lock(&lock);
  if (!is_settled) machine = present;
  user_count++;
  pthread_mutex_unlock(&lock);
  return NVML_SUCCESS;
}

nvml_result nvmlShutdown(void) {
  pthread_mutex_lock(&lock);
  const bool was_ready = user_count > 0;
  if (was_ready) user_count--;
  pthread_mutex_unlock(&lock);
  return was_ready ? NVML_SUCCESS : NVML_UNINITIALIZED;
}

const char *nvmlErrorString(nvml_result result) {
  static const char *const texts[] = {[NVML_SUCCESS] = "Success",
                                      [NVML_UNINITIALIZED] = "Uninitialized",
                                      [NVML_INVALID_ARGUMENT] = "Invalid Argument",
                                      [NVML_NOT_SUPPORTED] = "Not Supported",
                                      [NVML_NOT_FOUND] = "Not Found",
                                      [NVML_INSUFFICIENT_SIZE] = "Insufficient Size"};
  return result <= NVML_INSUFFICIENT_SIZE && texts[result] ? texts[result] : fe_last_error();
}

static nvml_result check_output(const void *output) {
  return !user_count ? NVML_UNINITIALIZED : output ? NVML_SUCCESS : NVML_INVALID_ARGUMENT;
}

static nvml_result check(nvml_device device, const void *output) {
  TRY(check_output(output));
  const bool is_card = (uintptr_t)device - (uintptr_t)cards < machine.device_count;
  return is_card ? NVML_SUCCESS : NVML_INVALID_ARGUMENT;
}

static int ordinal_of(nvml_device device) { return (int)(device - cards); }

static nvml_result give_text(const char *text, char *out_text, unsigned capacity) {
  TRY(check_output(out_text));
  const bool fits = (unsigned)snprintf(out_text, capacity, "%s", text) < capacity;
  return fits ? NVML_SUCCESS : NVML_INSUFFICIENT_SIZE;
}

nvml_result nvmlSystemGetDriverVersion(char *out_text, unsigned capacity) {
  return give_text(DRIVER_VERSION, out_text, capacity);
}

nvml_result nvmlSystemGetNVMLVersion(char *out_text, unsigned capacity) {
  char text[32];
  snprintf(text, sizeof text, "%d.%s", CUDA_DRIVER_VERSION / 1000, DRIVER_VERSION);
  return give_text(text, out_text, capacity);
}

nvml_result nvmlSystemGetCudaDriverVersion_v2(int *out_version) {
  if (out_version) *out_version = CUDA_DRIVER_VERSION;
  return out_version ? NVML_SUCCESS : NVML_INVALID_ARGUMENT;
}

nvml_result nvmlSystemGetProcessName(unsigned pid, char *out_text, unsigned capacity) {
  TRY(check_output(out_text));
  char path[64], name[4096] = "";
  snprintf(path, sizeof path, "/proc/%u/cmdline", pid);
  FILE *file = fopen(path, "re");
  if (!file) return NVML_NOT_FOUND;
  const bool is_read = fgets(name, sizeof name, file);
  fclose(file);
  snprintf(out_text, capacity, "%s", name);
  return is_read ? NVML_SUCCESS : NVML_NOT_FOUND;
}

nvml_result nvmlDeviceGetCount_v2(unsigned *out_count) {
  TRY(check_output(out_count));
  *out_count = machine.device_count;
  return NVML_SUCCESS;
}

nvml_result nvmlDeviceGetHandleByIndex_v2(unsigned index, nvml_device *out_device) {
  TRY(check_output((const void *)out_device));
  if (index >= machine.device_count) return NVML_INVALID_ARGUMENT;
  *out_device = &cards[index];
  return NVML_SUCCESS;
}

nvml_result nvmlDeviceGetHandleByUUID(const char *uuid, nvml_device *out_device) {
  TRY(check_output(uuid));
  for (unsigned i = 0; i < machine.device_count; i++) {
    char text[48];
    TRY(nvmlDeviceGetUUID(&cards[i], text, sizeof text));
    if (!strcasecmp(text, uuid)) return nvmlDeviceGetHandleByIndex_v2(i, out_device);
  }
  return NVML_NOT_FOUND;
}

nvml_result nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, nvml_device *out_device) {
  TRY(check_output(bus_id));
  const char *first = strchr(bus_id, ':'), *last = strrchr(bus_id, ':');
  const char *bus = first == last ? bus_id : first + 1; /* The domain is optional. */
  for (unsigned i = 0; last && i < machine.device_count; i++) {
    if (strtoul(bus, NULL, 16) == fe_machine_place((int)i).pci_bus) {
      return nvmlDeviceGetHandleByIndex_v2(i, out_device);
    }
  }
  return NVML_NOT_FOUND;
}

nvml_result nvmlDeviceGetIndex(nvml_device device, unsigned *out_index) {
  TRY(check(device, out_index));
  *out_index = (unsigned)ordinal_of(device);
  return NVML_SUCCESS;
}

nvml_result nvmlDeviceGetName(nvml_device device, char *out_text, unsigned capacity) {
  TRY(check(device, out_text));
  return give_text(machine.info.name, out_text, capacity);
}

nvml_result nvmlDeviceGetUUID(nvml_device device, char *out_text, unsigned capacity) {
  TRY(check(device, out_text));
  const fe_card_place place = fe_machine_place(ordinal_of(device));
  char text[48] = "GPU", *end = text + strlen(text);
  for (int i = 0; i < 16; i++) {
    const bool starts_group = i % 2 == 0 && i != 2 && i <= 10;
    end += snprintf(end, 4, "%s%02x", starts_group ? "-" : "", place.uuid[i]);
  }
  return give_text(text, out_text, capacity);
}

nvml_result nvmlDeviceGetPciInfo_v3(nvml_device device, nvml_pci *out_pci) {
  TRY(check(device, out_pci));
  const uint8_t bus = fe_machine_place(ordinal_of(device)).pci_bus;
  *out_pci = (nvml_pci){.bus = bus};
  snprintf(out_pci->short_bus_id, sizeof out_pci->short_bus_id, "0000:%02X:00.0", bus);
  snprintf(out_pci->bus_id, sizeof out_pci->bus_id, "00000000:%02X:00.0", bus);
  return NVML_SUCCESS;
}

nvml_result nvmlDeviceGetCudaComputeCapability(nvml_device device, int *out_major, int *out_minor) {
  TRY(check(device, out_major ? out_minor : NULL));
  *out_major = machine.info.capability_major;
  *out_minor = machine.info.capability_minor;
  return NVML_SUCCESS;
}

nvml_result nvmlDeviceGetArchitecture(nvml_device device, uint32_t *out_architecture) {
  /* The first capability of each, from Kepler, whose number is 2, to Blackwell. */
  static const int firsts[] = {30, 50, 60, 70, 75, 80, 89, 90, 100};
  TRY(check(device, out_architecture));
  const int capability = 10 * machine.info.capability_major + machine.info.capability_minor;
  *out_architecture = UINT32_MAX;
  for (uint32_t i = 0; i < sizeof firsts / sizeof *firsts; i++) {
    if (capability >= firsts[i]) *out_architecture = 2 + i;
  }
  return NVML_SUCCESS;
}

/* The default: any number of processes may use the card. */
nvml_result nvmlDeviceGetComputeMode(nvml_device device, uint32_t *out_mode) {
  TRY(check(device, out_mode));
  *out_mode = 0;
  return NVML_SUCCESS;
}

nvml_result nvmlDeviceIsMigDeviceHandle(nvml_device device, uint32_t *out_is_slice) {
  TRY(check(device, out_is_slice));
  *out_is_slice = false;
  return NVML_SUCCESS;
}

/* Every core that the caller may use is as near to the card as any other. */
nvml_result nvmlDeviceGetCpuAffinity(nvml_device device, unsigned word_count,
                                     unsigned long *out_words) {
  TRY(check(device, word_count ? out_words : NULL));
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0) return NVML_NOT_SUPPORTED;
  const size_t size_bytes = word_count * sizeof *out_words;
  memset(out_words, 0, size_bytes);
  memcpy(out_words, &cores, size_bytes < sizeof cores ? size_bytes : sizeof cores);
  return NVML_SUCCESS;
}

nvml_result nvmlDeviceSetCpuAffinity(nvml_device device) { return check(device, device); }

typedef struct census {
  size_t count;
  fe_card_user users[MAX_PROCESSES];
} census;

static nvml_result take_census(nvml_device device, census *out_census) {
  const fe_status status = fe_machine_list_users(&machine, ordinal_of(device), MAX_PROCESSES,
                                                 out_census->users, &out_census->count);
  return status == FE_OK ? NVML_SUCCESS : NVML_UNKNOWN;
}

/* `*count` comes as the capacity of `rows`, and goes back as how many there are. */
static nvml_result check_room(const census *found, const void *rows, unsigned *count) {
  const bool fits = found->count <= (rows ? *count : 0);
  *count = (unsigned)found->count;
  return fits ? NVML_SUCCESS : NVML_INSUFFICIENT_SIZE;
}

nvml_result nvmlDeviceGetMemoryInfo(nvml_device device, nvml_memory *out_memory) {
  TRY(check(device, out_memory));
  census found;
  TRY(take_census(device, &found));
  const uint64_t total_bytes = machine.info.total_bytes;
  uint64_t used_bytes = 0;
  for (size_t i = 0; i < found.count; i++) used_bytes += found.users[i].used_bytes;
  if (used_bytes > total_bytes) used_bytes = total_bytes; /* Each may take all of it. */
  *out_memory = (nvml_memory){total_bytes, total_bytes - used_bytes, used_bytes};
  return NVML_SUCCESS;
}

nvml_result nvmlDeviceGetMemoryInfo_v2(nvml_device device, nvml_memory_v2 *memory) {
  nvml_memory now;
  TRY(check(device, memory));
  TRY(nvmlDeviceGetMemoryInfo(device, &now));
  *memory = (nvml_memory_v2){memory->version, now.total_bytes, 0, now.free_bytes, now.used_bytes};
  return NVML_SUCCESS;
}

static uint32_t percent_of(double share) { return share < 1 ? (uint32_t)(100 * share + 0.5) : 100; }

/* Processes would take turns on a card, so their shares add. Work is taken to use memory
 * throughout.
 */
nvml_result nvmlDeviceGetUtilizationRates(nvml_device device, nvml_utilization *out_rates) {
  TRY(check(device, out_rates));
  census found;
  TRY(take_census(device, &found));
  double share = 0;
  for (size_t i = 0; i < found.count; i++) share += found.users[i].busy_share;
  *out_rates = (nvml_utilization){percent_of(share), percent_of(share)};
  return NVML_SUCCESS;
}

/* Each call takes a sample, which is so later than any that the caller has seen. */
nvml_result nvmlDeviceGetProcessUtilization(nvml_device device, nvml_process_sample *out_samples,
                                            unsigned *count, uint64_t since_us) {
  TRY(check(device, count));
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  const uint64_t now_us = (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
  census found;
  TRY(take_census(device, &found));
  if (!found.count || since_us > now_us) return NVML_NOT_FOUND;
  TRY(check_room(&found, out_samples, count));
  for (size_t i = 0; out_samples && i < found.count; i++) {
    const uint32_t percent = percent_of(found.users[i].busy_share);
    out_samples[i] =
        (nvml_process_sample){(uint32_t)found.users[i].pid, now_us, percent, percent, 0, 0};
  }
  return NVML_SUCCESS;
}

nvml_result nvmlDeviceGetComputeRunningProcesses_v3(nvml_device device, unsigned *count,
                                                    nvml_process *out_processes) {
  TRY(check(device, count));
  census found;
  TRY(take_census(device, &found));
  TRY(check_room(&found, out_processes, count));
  for (size_t i = 0; out_processes && i < found.count; i++) {
    const fe_card_user *user = &found.users[i];
    out_processes[i] =
        (nvml_process){(uint32_t)user->pid, user->used_bytes, UINT32_MAX, UINT32_MAX};
  }
  return NVML_SUCCESS;
}

nvml_result nvmlDeviceGetComputeRunningProcesses(nvml_device device, unsigned *count,
                                                 nvml_process_v1 *out_processes) {
  TRY(check(device, count));
  census found;
  TRY(take_census(device, &found));
  TRY(check_room(&found, out_processes, count));
  for (size_t i = 0; out_processes && i < found.count; i++) {
    out_processes[i] = (nvml_process_v1){(uint32_t)found.users[i].pid, found.users[i].used_bytes};
  }
  return NVML_SUCCESS;
}

nvml_result nvmlDeviceGetGraphicsRunningProcesses_v3(nvml_device device, unsigned *count,
                                                     nvml_process *out_processes) {
  (void)out_processes;
  TRY(check(device, count));
  *count = 0;
  return NVML_SUCCESS;
}

/* A version's low bits are its struct's size. All zeroes says that there is no fabric. */
nvml_result nvmlDeviceGetGpuFabricInfoV(nvml_device device, uint32_t *versioned) {
  TRY(check(device, versioned));
  const size_t size_bytes = *versioned & 0xFFFFFF;
  if (size_bytes < sizeof *versioned) return NVML_INVALID_ARGUMENT;
  memset(versioned + 1, 0, size_bytes - sizeof *versioned);
  return NVML_SUCCESS;
}

#define ALIAS(name, original) FE_API __typeof__(original)(name) __attribute__((alias(#original)));

ALIAS(nvmlInit, nvmlInit_v2)
ALIAS(nvmlInitWithFlags, nvmlInit_v2)
ALIAS(nvmlSystemGetCudaDriverVersion, nvmlSystemGetCudaDriverVersion_v2)
ALIAS(nvmlDeviceGetCount, nvmlDeviceGetCount_v2)
ALIAS(nvmlDeviceGetHandleByIndex, nvmlDeviceGetHandleByIndex_v2)
ALIAS(nvmlDeviceGetHandleByPciBusId, nvmlDeviceGetHandleByPciBusId_v2)
ALIAS(nvmlDeviceGetCpuAffinityWithinScope, nvmlDeviceGetCpuAffinity)
ALIAS(nvmlDeviceClearCpuAffinity, nvmlDeviceSetCpuAffinity)
ALIAS(nvmlDeviceGetMinorNumber, nvmlDeviceGetIndex)
ALIAS(nvmlDeviceGetComputeRunningProcesses_v2, nvmlDeviceGetComputeRunningProcesses_v3)
ALIAS(nvmlDeviceGetGraphicsRunningProcesses, nvmlDeviceGetGraphicsRunningProcesses_v3)
ALIAS(nvmlDeviceGetGraphicsRunningProcesses_v2, nvmlDeviceGetGraphicsRunningProcesses_v3)
ALIAS(nvmlDeviceGetMPSComputeRunningProcesses_v2, nvmlDeviceGetGraphicsRunningProcesses_v3)
ALIAS(nvmlDeviceGetMPSComputeRunningProcesses_v3, nvmlDeviceGetGraphicsRunningProcesses_v3)

static nvml_result refuse(void) { return user_count ? NVML_NOT_SUPPORTED : NVML_UNINITIALIZED; }

#define REFUSE_QUERY(name) ALIAS(nvmlDeviceGet##name, refuse)
#define REFUSE_CALL(name) ALIAS(nvml##name, refuse)

UNSUPPORTED_QUERIES(REFUSE_QUERY)
UNSUPPORTED_CALLS(REFUSE_CALL)
