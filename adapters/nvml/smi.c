/* A stand-in for nvidia-smi: its command line. */
#include "smi.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define BAD_USAGE 2
#define NO_SUCH_CARD 6
#define NO_SUCH_COMMAND 127
#define DEFAULT_PERIOD_MS 5000

static const char help[] =
    "Ferrule's stand-in for nvidia-smi shows this run's emulated GPUs, and its processes.\n\n"
    "  -L, --list-gpus               name each GPU\n"
    "  --query-gpu=FIELDS            such as name,memory.used,utilization.gpu\n"
    "  --query-compute-apps=FIELDS   such as pid,used_memory\n"
    "  --format=csv[,noheader][,nounits]\n"
    "  -i, --id=GPUS                 by index, UUID or PCI bus\n"
    "  -f, --filename=FILE           write there\n"
    "  -l, --loop=SECONDS; -lms, --loop-ms=MILLISECONDS\n"
    "  --version\n";

static _Noreturn void refuse(int status, const char *why, const char *what) {
  fprintf(stderr, "nvidia-smi (Ferrule's stand-in): %s%s\n", why, what);
  exit(status);
}

static void read_fields(smi_request *asked, smi_view view, char *list) {
  asked->view = view;
  asked->field_count = 0;
  for (char *field, *rest; (field = strtok_r(list, ", ", &rest)); list = NULL) {
    if (asked->field_count == SMI_MAX_FIELDS || !smi_has_field(view, field)) {
      refuse(BAD_USAGE, "cannot query the field ", field);
    }
    asked->fields[asked->field_count++] = field;
  }
  if (!asked->field_count) refuse(BAD_USAGE, "a query needs a field", "");
}

static void read_format(smi_request *asked, char *list) {
  for (char *word, *rest; (word = strtok_r(list, ", ", &rest)); list = NULL) {
    if (!strcmp(word, "csv")) {
      asked->is_csv = true;
    } else if (!strcmp(word, "noheader")) {
      asked->has_header = false;
    } else if (!strcmp(word, "nounits")) {
      asked->has_units = false;
    } else {
      refuse(BAD_USAGE, "there is no format ", word);
    }
  }
}

static bool find_card(const char *name, nvml_device *out_card) {
  char *end;
  const unsigned long index = strtoul(name, &end, 10);
  if (!*end)
    return index < FE_MAX_DEVICES && !nvmlDeviceGetHandleByIndex_v2((unsigned)index, out_card);
  return !nvmlDeviceGetHandleByUUID(name, out_card) ||
         !nvmlDeviceGetHandleByPciBusId_v2(name, out_card);
}

static void read_cards(smi_request *asked, char *list) {
  for (char *name, *rest; (name = strtok_r(list, ", ", &rest)); list = NULL) {
    if (asked->card_count == FE_MAX_DEVICES || !find_card(name, &asked->cards[asked->card_count])) {
      refuse(NO_SUCH_CARD, "there is no GPU ", name);
    }
    asked->card_count++;
  }
}

static long read_period_ms(const char *text, long unit_ms) {
  char *end;
  const long count = strtol(text, &end, 10);
  if (*end || count < 1 || count > INT_MAX) refuse(BAD_USAGE, "this is no period: ", text);
  return count * unit_ms;
}

/* If the next word is this option, takes it and its value, which follows a "=" or a space. */
static char *take_value(char ***words, const char *brief, const char *full) {
  char *word = **words;
  const size_t length = strcspn(word, "=");
  const bool is_brief = brief && strlen(brief) == length && !strncmp(word, brief, length);
  if (!is_brief && (strlen(full) != length || strncmp(word, full, length) != 0)) return NULL;
  if (word[length]) return word + length + 1;
  if (!*++*words) refuse(BAD_USAGE, "there is no value after ", word);
  return **words;
}

static bool is_flag(const char *word, const char *brief, const char *full) {
  return !strcmp(word, brief) || !strcmp(word, full);
}

/* Leaves `*words` at the option's last word. */
static void read_option(char ***words, smi_request *asked) {
  const char *word = **words, *next = (*words)[1];
  char *value;
  if (is_flag(word, "-h", "--help")) {
    fputs(help, stdout);
    exit(EXIT_SUCCESS);
  } else if (!strcmp(word, "--version")) {
    smi_print_version();
    exit(EXIT_SUCCESS);
  } else if (is_flag(word, "-L", "--list-gpus")) {
    asked->view = SMI_LIST;
  } else if (is_flag(word, "-l", "--loop") && (!next || *next == '-')) {
    asked->period_ms = DEFAULT_PERIOD_MS;
  } else if ((value = take_value(words, "-l", "--loop"))) {
    asked->period_ms = read_period_ms(value, 1000);
  } else if ((value = take_value(words, "-lms", "--loop-ms"))) {
    asked->period_ms = read_period_ms(value, 1);
  } else if ((value = take_value(words, "-i", "--id"))) {
    read_cards(asked, value);
  } else if ((value = take_value(words, NULL, "--query-gpu"))) {
    read_fields(asked, SMI_QUERY_CARDS, value);
  } else if ((value = take_value(words, NULL, "--query-compute-apps"))) {
    read_fields(asked, SMI_QUERY_PROCESSES, value);
  } else if ((value = take_value(words, NULL, "--format"))) {
    read_format(asked, value);
  } else if ((value = take_value(words, "-f", "--filename"))) {
    if (!freopen(value, "w", stdout)) refuse(BAD_USAGE, "cannot write to ", value);
  } else {
    refuse(BAD_USAGE, "there is no stand-in for ", word);
  }
}

static smi_request read_request(char **words) {
  smi_request asked = {.has_header = true, .has_units = true};
  for (; *words; words++) read_option(&words, &asked);
  if (asked.is_csv != (asked.view >= SMI_QUERY_CARDS)) {
    refuse(BAD_USAGE, "a query goes with ", "--format=csv");
  }
  if (asked.card_count) return asked;
  while (asked.card_count < FE_MAX_DEVICES &&
         !nvmlDeviceGetHandleByIndex_v2(asked.card_count, &asked.cards[asked.card_count])) {
    asked.card_count++;
  }
  return asked;
}

/* For a process that has the run's PATH but not its emulated devices. Returns if there is no other
 * nvidia-smi. The folder leaves PATH, so that two copies of this one cannot call each other. */
static void give_way(char **words) {
  const char *given = getenv("PATH");
  char own[PATH_MAX], resolved[PATH_MAX];
  if (!given || !realpath("/proc/self/exe", own)) return;
  *strrchr(own, '/') = '\0';
  char *path = strdup(given), *kept = calloc(strlen(given) + 2, 1), *end = kept;
  for (char *rest = kept ? path : NULL; rest;) {
    const char *folder = strsep(&rest, ":");
    if (realpath(folder, resolved) && !strcmp(resolved, own)) continue;
    end = stpcpy(stpcpy(end, ":"), folder);
  }
  /* NOLINTNEXTLINE(clang-analyzer-optin.taint.GenericTaint): the caller's own arguments. */
  if (end != kept && setenv("PATH", kept + 1, true) == 0) execvp("nvidia-smi", words);
  free(path);
  free(kept);
}

int main(int count, char **words) {
  const char *inherits = getenv("FERRULE_INHERIT");
  if (inherits && !strcmp(inherits, "0")) {
    give_way(words);
    refuse(NO_SUCH_COMMAND, "FERRULE_INHERIT is 0, and there is no other nvidia-smi", "");
  }
  nvml_result result = nvmlInit_v2();
  if (result) {
    give_way(words);
    refuse(EXIT_FAILURE, "", nvmlErrorString(result));
  }
  const smi_request asked = read_request(words + (count > 0));
  for (bool is_first = true;; is_first = false) {
    if ((result = smi_print(&asked, is_first))) refuse(EXIT_FAILURE, "", nvmlErrorString(result));
    if (fflush(stdout) != 0) refuse(EXIT_FAILURE, "cannot write: ", strerror(errno));
    if (!asked.period_ms) return EXIT_SUCCESS;
    nanosleep(&(struct timespec){asked.period_ms / 1000, asked.period_ms % 1000 * 1000000}, NULL);
  }
}
