/* `tl.device_print`, in the form that it has on a GPU. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "kernel.h"
#include "numbers.h"

static void print_index(size_t position, size_t count, int rank, const int *sizes) {
  fputs(" idx (", stdout);
  for (int dim = 0; dim < rank; dim++) {
    count /= (size_t)sizes[dim];
    printf("%s%*zu", dim ? ", " : "", (int)ceil(log10(sizes[dim])),
           position / count % (size_t)sizes[dim]);
  }
  fputs(")", stdout);
}

static void print_item(char conversion, const void *item, size_t item_bytes) {
  uint64_t bits = 0;
  memcpy(&bits, item, item_bytes);
  const size_t unused = 64 - 8 * item_bytes;
  if (conversion == 'f') printf("%f", unused ? fe_float_of((uint32_t)bits) : tt_double_of(bits));
  if (conversion == 'i') printf("%" PRIi64, (int64_t)(bits << unused) >> unused);
  if (conversion == 'u') printf("%" PRIu64, bits);
  if (conversion == 'x') printf("0x%0*" PRIx64, 2 * (int)item_bytes, bits);
  if (conversion == 'p') printf("0x%" PRIx64, bits);
}

void tt_print(const tt_program *program, const char *prefix, char conversion, const void *items,
              size_t item_bytes, int rank, const int *sizes) {
  size_t count = 1;
  for (int dim = 0; dim < rank; dim++) count *= (size_t)sizes[dim];
  flockfile(stdout);
  for (size_t i = 0; i < count; i++) {
    printf("pid (%u, %u, %u)", program->id[0], program->id[1], program->id[2]);
    if (items) print_index(i, count, rank, sizes);
    fputs(prefix, stdout);
    if (items) print_item(conversion, (const char *)items + i * item_bytes, item_bytes);
    putchar('\n');
  }
  fflush(stdout);
  funlockfile(stdout);
}
