/* What PYTORCH_ALLOC_CONF and Paddle's flags can say, and which release of PyTorch to follow. */
#ifndef FE_MEMORY_SETTINGS_H
#define FE_MEMORY_SETTINGS_H

#include "base/units.h"
#include "ferrule/auto_growth.h"

#define FE_ROUNDING_OCTAVES 16
#define FE_SETTINGS_TEXT_BYTES 1024

#define FE_DEFAULT_RELEASE 213
/* The first releases with each rule. */
#define FE_RELEASE_RESETS_ROUNDING 211 /* New text resets max_non_split_rounding_mb too. */
#define FE_RELEASE_BORROWS_FIRST 211   /* Before emptying the cache, rather than after. */
#define FE_RELEASE_RANKS_BLOCKS 212    /* Of equal free blocks, the oldest, not the lowest. */
#define FE_RELEASE_RANKS_SEGMENTS 213  /* The one in the oldest segment, then the lowest. */
#define FE_RELEASE_ROUNDS_CAP 213      /* To the nearest byte, rather than down. */
#define FE_RELEASE_MARKS_CAPTURE 213   /* A route into a pool is not, in itself, a capture. */

typedef struct fe_allocator_settings {
  int release; /* Such as 213 for PyTorch 2.13. */
  bool is_expandable;
  bool rejects_early; /* throw_on_cudamalloc_oom */
  double initial_fraction;
  size_t max_split_bytes; /* SIZE_MAX without a limit. */
  size_t max_non_split_rounding_bytes;
  size_t large_segment_bytes;
  double garbage_threshold;                       /* 0 where it is off. */
  size_t rounding_divisions[FE_ROUNDING_OCTAVES]; /* From 1 MiB up. */
  char text[FE_SETTINGS_TEXT_BYTES];              /* As last parsed. */
  fe_auto_growth auto_growth;
} fe_allocator_settings;

#define FE_DEFAULT_SETTINGS                        \
  ((fe_allocator_settings){                        \
      .release = FE_DEFAULT_RELEASE,               \
      .initial_fraction = 1,                       \
      .max_split_bytes = SIZE_MAX,                 \
      .max_non_split_rounding_bytes = 20 * FE_MIB, \
      .large_segment_bytes = 20 * FE_MIB,          \
  })

/* Applies `text` on top of `settings`, which a failure leaves alone. As in PyTorch, the split
 * limits, the rounding and garbage collection first return to their defaults. */
fe_status fe_settings_parse(const char *text, fe_allocator_settings *settings);

#endif
