/* nvidia-smi's summary, list and queries, laid out as scripts expect to find them. */
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "smi.h"

#define MAX_PROCESSES 256
#define ABSENT "[N/A]"
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* One card, or one process on it. */
typedef struct row {
  unsigned index, card_count;
  char name[256], uuid[48], driver[32], capability[16], time[48], process_name[4096];
  nvml_pci pci;
  nvml_memory memory;
  nvml_utilization rates;
  nvml_process process;
} row;

typedef struct column {
  const char *names; /* Between spaces. The first is its heading. */
  const char *unit;
  const char *text; /* Null for a number. */
  uint64_t number;
} column;

typedef struct cell {
  char heading[128], text[4096];
  const char *unit;
  bool is_number;
} cell;

static void write_time(const char *format, bool has_milliseconds, char *out_text, size_t capacity) {
  struct timespec now;
  struct tm parts;
  clock_gettime(CLOCK_REALTIME, &now);
  const size_t length = strftime(out_text, capacity, format, localtime_r(&now.tv_sec, &parts));
  if (has_milliseconds)
    snprintf(out_text + length, 8, ".%03d", (int)(now.tv_nsec / 1000000 % 1000));
}

static nvml_result describe(nvml_device card, row *it) {
  int major = 0, minor = 0;
  nvmlDeviceGetCount_v2(&it->card_count);
  nvmlDeviceGetIndex(card, &it->index);
  nvmlDeviceGetName(card, it->name, sizeof it->name);
  nvmlDeviceGetUUID(card, it->uuid, sizeof it->uuid);
  nvmlSystemGetDriverVersion(it->driver, sizeof it->driver);
  nvmlDeviceGetCudaComputeCapability(card, &major, &minor);
  snprintf(it->capability, sizeof it->capability, "%d.%d", major, minor);
  write_time("%Y/%m/%d %H:%M:%S", true, it->time, sizeof it->time - 8);
  nvmlDeviceGetPciInfo_v3(card, &it->pci);
  return nvmlDeviceGetMemoryInfo(card, &it->memory)
             ?: nvmlDeviceGetUtilizationRates(card, &it->rates);
}

static bool is_among(const char *word, size_t length, const char *names) {
  for (size_t span; *names; names += span + !!names[span]) {
    span = strcspn(names, " ");
    if (span == length && !strncmp(names, word, length)) return true;
  }
  return false;
}

static bool choose(const column *columns, size_t count, const char *field, cell *out) {
  for (const column *each = columns; each < columns + count; each++) {
    if (!is_among(field, strlen(field), each->names)) continue;
    snprintf(out->heading, sizeof out->heading, "%.*s", (int)strcspn(each->names, " "),
             each->names);
    snprintf(out->text, sizeof out->text, "%llu", (unsigned long long)each->number);
    if (each->text) snprintf(out->text, sizeof out->text, "%s", each->text);
    out->unit = each->unit;
    out->is_number = !each->text;
    return true;
  }
  return false;
}

static bool find_process_cell(const row *it, const char *field, cell *out) {
  const column columns[] = {
      {"timestamp", .text = it->time},
      {"gpu_name", .text = it->name},
      {"gpu_bus_id", .text = it->pci.bus_id},
      {"gpu_serial", .text = ABSENT},
      {"gpu_uuid", .text = it->uuid},
      {"pid", .number = it->process.pid},
      {"process_name name", .text = it->process_name},
      {"used_gpu_memory used_memory", "MiB", .number = it->process.used_bytes >> 20},
  };
  return choose(columns, COUNT_OF(columns), field, out);
}

/* What only real hardware has is known by the first part of its name. */
static bool find_absent_cell(const char *field, cell *out) {
  static const struct {
    const char *families, *unit;
  } kinds[] = {{"clocks", "MHz"},
               {"enforced power", "W"},
               {"fan utilization", "%"},
               {"accounting addressing_mode c2c clocks_event_reasons clocks_throttle_reasons "
                "display_active display_attached display_mode driver_model ecc encoder fabric gom "
                "gpu_operation_mode gsp inforom mig pci pcie persistence_mode pstate reset_status "
                "retired_pages temperature vbios_version",
                NULL}};
  for (size_t i = 0; i < COUNT_OF(kinds); i++) {
    if (is_among(field, strcspn(field, "."), kinds[i].families)) {
      return choose(&(column){field, kinds[i].unit, ABSENT, 0}, 1, field, out);
    }
  }
  return false;
}

static bool find_card_cell(const row *it, const char *field, cell *out) {
  const column columns[] = {
      {"timestamp", .text = it->time},
      {"driver_version", .text = it->driver},
      {"count", .number = it->card_count},
      {"name gpu_name", .text = it->name},
      {"serial gpu_serial", .text = ABSENT},
      {"uuid gpu_uuid", .text = it->uuid},
      {"pci.bus_id gpu_bus_id", .text = it->pci.bus_id},
      {"index", .number = it->index},
      {"compute_cap", .text = it->capability},
      {"compute_mode", .text = "Default"},
      {"memory.total", "MiB", .number = it->memory.total_bytes >> 20},
      {"memory.reserved", "MiB", .number = 0},
      {"memory.used", "MiB", .number = it->memory.used_bytes >> 20},
      {"memory.free", "MiB", .number = it->memory.free_bytes >> 20},
      {"utilization.gpu", "%", .number = it->rates.gpu_percent},
      {"utilization.memory", "%", .number = it->rates.memory_percent},
  };
  return choose(columns, COUNT_OF(columns), field, out) || find_absent_cell(field, out);
}

static bool find_cell(smi_view view, const row *it, const char *field, cell *out) {
  return (view == SMI_QUERY_PROCESSES ? find_process_cell : find_card_cell)(it, field, out);
}

bool smi_has_field(smi_view view, const char *field) {
  return find_cell(view, &(row){0}, field, &(cell){0});
}

static void print_csv(const smi_request *asked, const row *it, bool is_header) {
  for (size_t i = 0; i < asked->field_count; i++) {
    cell found = {0};
    find_cell(asked->view, it, asked->fields[i], &found);
    printf("%s%s", i ? ", " : "", is_header ? found.heading : found.text);
    if (found.unit && is_header) printf(" [%s]", found.unit);
    if (found.unit && found.is_number && !is_header && asked->has_units) printf(" %s", found.unit);
  }
  putchar('\n');
}

static void print_csv_row(const smi_request *asked, const row *it) { print_csv(asked, it, false); }

static void print_name(const smi_request *asked, const row *it) {
  (void)asked;
  printf("GPU %u: %s (UUID: %s)\n", it->index, it->name, it->uuid);
}

/* `joints` has a rule's corner, its stroke, and its crossing if it has columns. */
static void print_rule(const char *joints) {
  for (int i = 0; i <= 90; i++) {
    putchar(i % 90 == 0 ? joints[0] : (i == 42 || i == 67) && joints[2] ? joints[2] : joints[1]);
  }
  putchar('\n');
}

static void print_columns(const char *left, const char *middle, const char *right) {
  printf("| %-39s | %22s | %20s |\n", left, middle, right);
}

static void print_card_box(const smi_request *asked, const row *it) {
  (void)asked;
  char name[64], bus[64], memory[64], load[32];
  snprintf(name, sizeof name, "%3u  %-30.30s N/A", it->index, it->name);
  snprintf(bus, sizeof bus, "%s N/A", it->pci.bus_id);
  snprintf(memory, sizeof memory, "%lluMiB / %6lluMiB",
           (unsigned long long)it->memory.used_bytes >> 20,
           (unsigned long long)it->memory.total_bytes >> 20);
  snprintf(load, sizeof load, "%u%%      Default", it->rates.gpu_percent);
  print_columns(name, bus, "N/A");
  print_columns("N/A   N/A   N/A             N/A /   N/A", memory, load);
  print_columns("", "", "N/A");
  print_rule("+-+");
}

static void print_process_line(const smi_request *asked, const row *it) {
  (void)asked;
  const size_t length = strlen(it->process_name), hidden = length > 36 ? length - 33 : 0;
  printf("| %4u   N/A  N/A %15u      C   %s%-*s%7lluMiB |\n", it->index, it->process.pid,
         hidden ? "..." : "", hidden ? 33 : 36, it->process_name + hidden,
         (unsigned long long)it->process.used_bytes >> 20);
}

typedef void (*row_printer)(const smi_request *asked, const row *it);

static nvml_result print_cards(const smi_request *asked, row_printer print) {
  for (unsigned i = 0; i < asked->card_count; i++) {
    row it = {0};
    const nvml_result result = describe(asked->cards[i], &it);
    if (result) return result;
    print(asked, &it);
  }
  return NVML_SUCCESS;
}

static nvml_result print_processes(const smi_request *asked, row_printer print, unsigned *total) {
  for (unsigned i = 0; i < asked->card_count; i++) {
    row it = {0};
    nvml_process processes[MAX_PROCESSES];
    unsigned count = MAX_PROCESSES;
    const nvml_result result =
        describe(asked->cards[i], &it)
            ?: nvmlDeviceGetComputeRunningProcesses_v3(asked->cards[i], &count, processes);
    if (result) return result;
    for (unsigned k = 0; k < count; k++, ++*total) {
      it.process = processes[k];
      if (nvmlSystemGetProcessName(it.process.pid, it.process_name, sizeof it.process_name)) {
        snprintf(it.process_name, sizeof it.process_name, "[Not Found]");
      }
      print(asked, &it);
    }
  }
  return NVML_SUCCESS;
}

typedef struct versions {
  char driver[32], library[32], cuda[32];
} versions;

static versions read_versions(void) {
  versions read = {0};
  int cuda = 0;
  nvmlSystemGetDriverVersion(read.driver, sizeof read.driver);
  nvmlSystemGetNVMLVersion(read.library, sizeof read.library);
  nvmlSystemGetCudaDriverVersion_v2(&cuda);
  snprintf(read.cuda, sizeof read.cuda, "%d.%d", cuda / 1000, cuda % 1000 / 10);
  return read;
}

void smi_print_version(void) {
  const versions read = read_versions();
  printf("NVIDIA-SMI version  : %s (Ferrule's stand-in)\nNVML version        : %s\n", read.driver,
         read.library);
  printf("DRIVER version      : %s\nCUDA Version        : %s\n", read.driver, read.cuda);
}

static nvml_result print_summary(const smi_request *asked) {
  const versions read = read_versions();
  char now[48];
  write_time("%a %b %e %H:%M:%S %Y", false, now, sizeof now);
  puts(now);
  print_rule("+-");
  printf("| NVIDIA-SMI %-22s Driver Version: %-14s CUDA Version: %-8s |\n", "(Ferrule's stand-in)",
         read.driver, read.cuda);
  print_rule("+-+");
  print_columns("GPU  Name                 Persistence-M", "Bus-Id          Disp.A",
                "Volatile Uncorr. ECC");
  print_columns("Fan  Temp   Perf          Pwr:Usage/Cap", "Memory-Usage", "GPU-Util  Compute M.");
  print_columns("", "", "MIG M.");
  print_rule("|=+");
  nvml_result result = print_cards(asked, print_card_box);
  if (result) return result;
  putchar('\n');
  print_rule("+-");
  printf("| %-87s |\n", "Processes:");
  printf("| %-76s %10s |\n", " GPU   GI   CI              PID   Type   Process name", "GPU Memory");
  printf("| %-76s %-10s |\n", "       ID   ID", "Usage");
  print_rule("|=");
  unsigned total = 0;
  result = print_processes(asked, print_process_line, &total);
  if (!total) printf("| %-87s |\n", " No running processes found");
  print_rule("+-");
  return result;
}

nvml_result smi_print(const smi_request *asked, bool is_first) {
  if (asked->view == SMI_SUMMARY) return print_summary(asked);
  if (asked->view == SMI_LIST) return print_cards(asked, print_name);
  if (is_first && asked->has_header) print_csv(asked, &(row){0}, true);
  if (asked->view == SMI_QUERY_CARDS) return print_cards(asked, print_csv_row);
  return print_processes(asked, print_csv_row, &(unsigned){0});
}
