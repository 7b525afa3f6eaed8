/* Naming the CUDA library that ends the process. Many call `exit` or `abort` when they find no
 * driver, or crash on what it should have given them, and Python then shows no traceback. */
#include "binding.h"

/* After Python.h, which chooses the features. */
#include <execinfo.h>
#include <link.h>
#include <signal.h>

/* Anything that links CUDA's runtime, statically or not, or opens its driver, holds this. */
#define CUDA_MARK "libcuda"
#define MOST_FRAMES 128

static const int fatal_signals[] = {SIGABRT, SIGSEGV};
static struct sigaction earlier_actions[2];
/* How the names of the libraries that are never blamed begin: strings, and then an empty one. */
static char *trusted;
static char *explanation;
static PyObject *before_exit;

typedef struct {
  uintptr_t address;
  const char *culprit;
} search;

static bool is_trusted(const char *path) {
  const char *slash = strrchr(path, '/');
  if (!slash) return true; /* The program itself, or the kernel's own pages. */
  for (const char *start = trusted; *start; start += strlen(start) + 1) {
    if (strncmp(slash + 1, start, strlen(start)) == 0) return true;
  }
  return false;
}

static int examine(struct dl_phdr_info *library, FE_UNUSED size_t size, void *context) {
  search *wanted = context;
  const ElfW(Phdr) *first = library->dlpi_phdr, *end = first + library->dlpi_phnum;
  bool holds_address = false;
  for (const ElfW(Phdr) *each = first; each < end; each++) {
    holds_address |= each->p_type == PT_LOAD &&
                     wanted->address - (library->dlpi_addr + each->p_vaddr) < each->p_memsz;
  }
  if (!holds_address || is_trusted(library->dlpi_name)) return holds_address;
  for (const ElfW(Phdr) *each = first; each < end && !wanted->culprit; each++) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers. */
    const void *start = (const void *)(library->dlpi_addr + each->p_vaddr);
    if (each->p_type == PT_LOAD && each->p_flags & PF_R &&
        memmem(start, each->p_filesz, CUDA_MARK, strlen(CUDA_MARK))) {
      wanted->culprit = library->dlpi_name;
    }
  }
  return 1;
}

/* The innermost library on this thread's stack that uses CUDA, or null. */
static const char *find_culprit(void) {
  void *frames[MOST_FRAMES];
  search wanted = {0};
  for (int i = 0, count = backtrace(frames, MOST_FRAMES); i < count && !wanted.culprit; i++) {
    wanted.address = (uintptr_t)frames[i];
    dl_iterate_phdr(examine, &wanted);
  }
  return wanted.culprit;
}

static void blame(const char *culprit, const char *deed) {
  const char *parts[] = {"ferrule: ", culprit, deed, explanation, "\n"};
  for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
    if (write(STDERR_FILENO, parts[i], strlen(parts[i])) < 0) return;
  }
}

static void on_exit_call(void) {
  const char *culprit = find_culprit();
  if (!culprit) return;
  if (Py_IsInitialized() && PyGILState_GetThisThreadState()) {
    const PyGILState_STATE gil = PyGILState_Ensure();
    Py_XDECREF(PyObject_CallNoArgs(before_exit));
    PyErr_Clear();
    PyGILState_Release(gil);
  }
  blame(culprit, " called exit. ");
}

static void on_fatal_signal(int number, siginfo_t *info, FE_UNUSED void *context) {
  sigaction(number, &earlier_actions[number == SIGSEGV], NULL);
  const char *culprit = find_culprit();
  if (culprit) blame(culprit, number == SIGSEGV ? " crashed. " : " aborted. ");
  if (info->si_code <= 0) (void)raise(number); /* It was sent, so it will not recur. */
}

/* Lasts for the rest of the process. `trusted` is bytes: prefixes that each end in a zero. */
FE_PY_FUNCTION(watch_endings) {
  const char *prefixes, *text;
  Py_ssize_t size_bytes;
  PyObject *callback;
  FE_PY_PARSE("y#sO", &prefixes, &size_bytes, &text, &callback);
  if (before_exit) Py_RETURN_NONE;
  trusted = calloc((size_t)size_bytes + 2, 1);
  explanation = strdup(text);
  if (!trusted || !explanation || atexit(on_exit_call) != 0) return PyErr_NoMemory();
  memcpy(trusted, prefixes, (size_t)size_bytes);
  before_exit = Py_NewRef(callback);
  void *frame;
  backtrace(&frame, 1); /* The first loads a library, which a signal handler must not. */
  const struct sigaction ours = {.sa_sigaction = on_fatal_signal,
                                 .sa_flags = SA_SIGINFO | SA_ONSTACK};
  for (size_t i = 0; i < 2; i++) sigaction(fatal_signals[i], &ours, &earlier_actions[i]);
  Py_RETURN_NONE;
}
