/* As much of NVML's binary interface as is stood in for. None of PyTorch's wheels has its header.
 */
#ifndef FE_NVML_H
#define FE_NVML_H

#include "ferrule/base.h"

typedef enum nvml_result {
  NVML_SUCCESS = 0,
  NVML_UNINITIALIZED = 1,
  NVML_INVALID_ARGUMENT = 2,
  NVML_NOT_SUPPORTED = 3,
  NVML_NOT_FOUND = 6,
  NVML_INSUFFICIENT_SIZE = 7,
  NVML_UNKNOWN = 999,
} nvml_result;

typedef const struct nvml_card *nvml_device;

typedef struct nvml_memory {
  uint64_t total_bytes, free_bytes, used_bytes;
} nvml_memory;

typedef struct nvml_memory_v2 {
  uint32_t version;
  uint64_t total_bytes, reserved_bytes, free_bytes, used_bytes;
} nvml_memory_v2;

typedef struct nvml_process_v1 {
  uint32_t pid;
  uint64_t used_bytes;
} nvml_process_v1;

typedef struct nvml_process {
  uint32_t pid;
  uint64_t used_bytes;
  uint32_t gpu_instance, compute_instance;
} nvml_process;

typedef struct nvml_pci {
  char short_bus_id[16];
  uint32_t domain, bus, device, device_id, subsystem_id;
  char bus_id[32];
} nvml_pci;

typedef struct nvml_process_sample {
  uint32_t pid;
  uint64_t time_us;
  uint32_t gpu_percent, memory_percent, encoder_percent, decoder_percent;
} nvml_process_sample;

typedef struct nvml_utilization {
  uint32_t gpu_percent, memory_percent;
} nvml_utilization;

FE_API nvml_result nvmlInit_v2(void);
FE_API nvml_result nvmlShutdown(void);
FE_API const char *nvmlErrorString(nvml_result result);
FE_API nvml_result nvmlSystemGetDriverVersion(char *out_text, unsigned capacity);
FE_API nvml_result nvmlSystemGetNVMLVersion(char *out_text, unsigned capacity);
FE_API nvml_result nvmlSystemGetCudaDriverVersion_v2(int *out_version);
FE_API nvml_result nvmlSystemGetProcessName(unsigned pid, char *out_text, unsigned capacity);
FE_API nvml_result nvmlDeviceGetCount_v2(unsigned *out_count);
FE_API nvml_result nvmlDeviceGetHandleByIndex_v2(unsigned index, nvml_device *out_device);
FE_API nvml_result nvmlDeviceGetHandleByUUID(const char *uuid, nvml_device *out_device);
FE_API nvml_result nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, nvml_device *out_device);
FE_API nvml_result nvmlDeviceGetIndex(nvml_device device, unsigned *out_index);
FE_API nvml_result nvmlDeviceGetName(nvml_device device, char *out_text, unsigned capacity);
FE_API nvml_result nvmlDeviceGetUUID(nvml_device device, char *out_text, unsigned capacity);
FE_API nvml_result nvmlDeviceGetPciInfo_v3(nvml_device device, nvml_pci *out_pci);
FE_API nvml_result nvmlDeviceGetCudaComputeCapability(nvml_device device, int *out_major,
                                                      int *out_minor);
FE_API nvml_result nvmlDeviceGetArchitecture(nvml_device device, uint32_t *out_architecture);
FE_API nvml_result nvmlDeviceGetComputeMode(nvml_device device, uint32_t *out_mode);
FE_API nvml_result nvmlDeviceIsMigDeviceHandle(nvml_device device, uint32_t *out_is_slice);
FE_API nvml_result nvmlDeviceGetCpuAffinity(nvml_device device, unsigned word_count,
                                            unsigned long *out_words);
FE_API nvml_result nvmlDeviceSetCpuAffinity(nvml_device device);
FE_API nvml_result nvmlDeviceGetMemoryInfo(nvml_device device, nvml_memory *out_memory);
FE_API nvml_result nvmlDeviceGetMemoryInfo_v2(nvml_device device, nvml_memory_v2 *memory);
FE_API nvml_result nvmlDeviceGetUtilizationRates(nvml_device device, nvml_utilization *out_rates);
FE_API nvml_result nvmlDeviceGetProcessUtilization(nvml_device device,
                                                   nvml_process_sample *out_samples,
                                                   unsigned *count, uint64_t since_us);
FE_API nvml_result nvmlDeviceGetComputeRunningProcesses(nvml_device device, unsigned *count,
                                                        nvml_process_v1 *out_processes);
FE_API nvml_result nvmlDeviceGetComputeRunningProcesses_v3(nvml_device device, unsigned *count,
                                                           nvml_process *out_processes);
FE_API nvml_result nvmlDeviceGetGraphicsRunningProcesses_v3(nvml_device device, unsigned *count,
                                                            nvml_process *out_processes);
FE_API nvml_result nvmlDeviceGetGpuFabricInfoV(nvml_device device, uint32_t *versioned);

#endif
