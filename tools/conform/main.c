/* ferrule-conform: the conformance suite for drivers. See docs/drivers.md. */
#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "supervisor.h"

static const char help[] =
    "Checks that a driver's memory, streams, events and ops behave as Ferrule promises.\n\n"
    "  --driver NAME|PATH  default: $FERRULE_DRIVER, else host\n"
    "  --device N          default: 0\n"
    "  --part LIST         memory, streams, events, faults, graphs, ops\n"
    "  --op LIST           such as ne,layer_norm or '*_backward'\n"
    "  --dtype LIST        such as float32,int64\n"
    "  --route LIST        best, driver, kernel, widened, lowered, host; default: all on offer\n"
    "  --case LIST         names of cases, their leading folders, or patterns with * and ?\n"
    "  --skip LIST         the same, to leave out\n"
    "  --sample N          only N of the ops' cases, spread evenly over the ops\n"
    "  --seed N            for the data, shapes and sample; default: 0\n"
    "  --timeout SECONDS   after which a case counts as hung; default: 300\n"
    "  --fail-fast         stop at the first failure\n"
    "  --list              print the cases' names, and run nothing\n"
    "  --json              report in JSON\n\n"
    "A LIST is separated by commas. The exit status is 0 if nothing failed, 1 if something did,\n"
    "and 2 if the suite could not run.\n";

static const struct option flags[] = {
    {"driver", required_argument, NULL, 'D'},  {"device", required_argument, NULL, 'd'},
    {"part", required_argument, NULL, 'p'},    {"op", required_argument, NULL, 'o'},
    {"dtype", required_argument, NULL, 't'},   {"route", required_argument, NULL, 'r'},
    {"case", required_argument, NULL, 'c'},    {"skip", required_argument, NULL, 'x'},
    {"sample", required_argument, NULL, 'n'},  {"seed", required_argument, NULL, 's'},
    {"timeout", required_argument, NULL, 'T'}, {"fail-fast", no_argument, NULL, 'f'},
    {"list", no_argument, NULL, 'l'},          {"json", no_argument, NULL, 'j'},
    {"help", no_argument, NULL, 'h'},          {0}};

static _Noreturn void refuse(const char *format, ...) FE_PRINTF(1);
static void refuse(const char *format, ...) {
  fputs("ferrule-conform: ", stderr);
  va_list arguments;
  va_start(arguments, format);
  vfprintf(stderr, format, arguments);
  va_end(arguments);
  fputc('\n', stderr);
  exit(EXIT_COULD_NOT_RUN);
}

static uint64_t parse_number(const char *flag, const char *word, uint64_t low, uint64_t high) {
  char *end;
  errno = 0;
  const uint64_t number = strtoull(word, &end, 10);
  if (errno || end == word || *end || strchr(word, '-') || number < low || number > high) {
    refuse("--%s takes a whole number from %" PRIu64 " to %" PRIu64 ", not '%s'", flag, low, high,
           word);
  }
  return number;
}

static void parse_list(const char *flag, char *words, patterns *list) {
  const size_t count_before = list->count;
  for (char *rest, *word = strtok_r(words, ", ", &rest); word; word = strtok_r(NULL, ", ", &rest)) {
    if (list->count == MAX_PATTERNS) refuse("--%s takes at most %d names", flag, MAX_PATTERNS);
    list->each[list->count++] = word;
  }
  if (list->count == count_before) refuse("--%s needs a name", flag);
}

static uint32_t parse_set(const char *flag, char *words, const char *(*name_of)(unsigned)) {
  patterns list = {0};
  parse_list(flag, words, &list);
  uint32_t set = 0;
  for (size_t i = 0; i < list.count; i++) {
    text known = {""};
    unsigned member = 0;
    for (; name_of(member) && strcasecmp(name_of(member), list.each[i]) != 0; member++) {
      append(&known, "%s%s", member ? ", " : "", name_of(member));
    }
    if (!name_of(member))
      refuse("there is no %s '%s'; they are %s", flag, list.each[i], known.chars);
    set |= BIT(member);
  }
  return set;
}

static const char *dtype_name(unsigned index) { return fe_dtype_name(index); }

static void check_ops(const patterns *ops) {
  for (size_t i = 0; i < ops->count; i++) {
    fe_op op = 0;
    while (fe_op_name(op) && fnmatch(ops->each[i], fe_op_name(op), 0) != 0) op++;
    if (!fe_op_name(op)) refuse("there is no op '%s'; ferrule/ops.h lists them", ops->each[i]);
  }
}

static void apply_flag(int key, char *argument, settings *chosen) {
  switch (key) {
    case 'D':
      chosen->driver = argument;
      break;
    case 'd':
      chosen->device_index = (int)parse_number("device", argument, 0, FE_MAX_DEVICES - 1);
      break;
    case 'p':
      chosen->parts |= parse_set("part", argument, part_name);
      break;
    case 'o':
      parse_list("op", argument, &chosen->ops);
      break;
    case 't':
      chosen->dtypes |= parse_set("dtype", argument, dtype_name);
      break;
    case 'r':
      chosen->routes |= parse_set("route", argument, route_name);
      break;
    case 'c':
      parse_list("case", argument, &chosen->included);
      break;
    case 'x':
      parse_list("skip", argument, &chosen->excluded);
      break;
    case 'n':
      chosen->sample_size = parse_number("sample", argument, 1, UINT32_MAX);
      break;
    case 's':
      chosen->seed = parse_number("seed", argument, 0, UINT64_MAX);
      break;
    case 'T':
      chosen->timeout_s = (int)parse_number("timeout", argument, 1, 86400);
      break;
    case 'f':
      chosen->stops_at_failure = true;
      break;
    case 'l':
      chosen->wants_list = true;
      break;
    case 'j':
      chosen->wants_json = true;
      break;
    case 'h':
      printf("usage: %s [options]\n\n%s", chosen->program, help);
      exit(EXIT_PASSED);
    default:
      break;
  }
}

/* How many letters must be added, dropped or changed to make `name` of the start of `word`. */
static size_t count_edits(const char *word, size_t length, const char *name) {
  size_t costs[32] = {0};
  const size_t count = strnlen(name, sizeof costs / sizeof *costs - 1);
  for (size_t k = 0; k <= count; k++) costs[k] = k;
  for (size_t i = 0; i < length; i++) {
    size_t diagonal = costs[0]++;
    for (size_t k = 1; k <= count; k++) {
      const size_t changed = diagonal + (tolower((unsigned char)word[i]) != name[k - 1]);
      diagonal = costs[k];
      costs[k] = fe_min_size(changed, 1 + fe_min_size(costs[k], costs[k - 1]));
    }
  }
  return costs[count];
}

static _Noreturn void refuse_flag(const char *word) {
  const char *bare = word + strspn(word, "-"), *nearest = NULL;
  const size_t length = strcspn(bare, "=");
  size_t fewest = (length + 1) / 2 + (length == 4); /* Two swapped letters are two edits. */
  for (const struct option *flag = flags; flag->name; flag++) {
    const size_t edit_count = count_edits(bare, length, flag->name);
    if (edit_count >= fewest) continue;
    fewest = edit_count;
    nearest = flag->name;
  }
  const int shown = (int)strcspn(word, "=");
  if (!nearest) refuse("there is no option '%.*s'; --help lists what there is", shown, word);
  if (!fewest && word[shown] && bare == word + 2) refuse("--%s takes no value", nearest);
  refuse("there is no option '%.*s'; did you mean --%s?", shown, word, nearest);
}

__attribute__((visibility("default"))) int main(int argc, char **argv) {
  settings chosen = {.program = argv[0], .timeout_s = 300};
  for (int key, at = 1; (key = getopt_long(argc, argv, "+:h", flags, NULL)) != -1; at = optind) {
    if (key == '?') refuse_flag(argv[at]);
    if (key == ':') refuse("%s needs a value", argv[at]);
    apply_flag(key, optarg, &chosen);
  }
  if (optind < argc) refuse("'%s' is not an option; --help lists them", argv[optind]);
  check_ops(&chosen.ops);

  const case_list cases = choose_cases(&chosen);
  int status = EXIT_PASSED;
  if (!cases.count) {
    fputs("ferrule-conform: no case matches; --list prints their names\n", stderr);
    status = EXIT_COULD_NOT_RUN;
  } else if (chosen.wants_list) {
    for (size_t i = 0; i < cases.count; i++) puts(cases.each[i].name);
  } else {
    status = supervise(&chosen, &cases);
  }
  free(cases.each);
  return status;
}
