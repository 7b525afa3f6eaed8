/* What nvidia-smi's stand-in has been asked for, and printing that. */
#ifndef FE_NVML_SMI_H
#define FE_NVML_SMI_H

#include "ferrule/device.h"
#include "nvml.h"

#define SMI_MAX_FIELDS 128

typedef enum smi_view { SMI_SUMMARY, SMI_LIST, SMI_QUERY_CARDS, SMI_QUERY_PROCESSES } smi_view;

typedef struct smi_request {
  smi_view view;
  char *fields[SMI_MAX_FIELDS];
  size_t field_count;
  bool is_csv, has_header, has_units;
  unsigned card_count;
  nvml_device cards[FE_MAX_DEVICES];
  long period_ms; /* 0 prints once. */
} smi_request;

bool smi_has_field(smi_view view, const char *field);

void smi_print_version(void);

/* A query's header is printed only the first time. */
nvml_result smi_print(const smi_request *asked, bool is_first);

#endif
