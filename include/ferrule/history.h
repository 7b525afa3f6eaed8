/* What the allocators have done, and who asked them to. See docs/save-memory.md. */
#ifndef FERRULE_HISTORY_H
#define FERRULE_HISTORY_H

#include "ferrule/pool.h"

FE_BEGIN_C

typedef struct fe_frame {
  const char *filename, *name;
  int32_t line;
} fe_frame;

/* Names a call stack for the life of the process; 0 is none. */
typedef uint32_t fe_stack_id;

/* Copies what it needs of `frame`, and returns whether it wants the next. */
typedef bool (*fe_frame_visitor)(void *sink, const fe_frame *frame);

/* Shows `visit` the frames of a stack, innermost first. */
typedef void (*fe_stack_walker)(void *context, fe_frame_visitor visit, void *sink);

/* Supplies the calling thread's stack to history and reports; null for none. It runs, with a null
 * context, on any thread that allocates or frees, and with none of the runtime's locks held. */
FE_API void fe_stack_set_walker(fe_stack_walker walker);

/* Walks only as far as the innermost frame of the user's own code, which is all that replays and
 * reports show. The result has no frames to list. */
FE_API fe_stack_id fe_stack_find_site(fe_stack_walker walker, void *context);

/* Until it is called with false, reports charge this thread's present line for what threads with no
 * user's code on their stacks allocate. For a call that hands its work to other threads. */
FE_API void fe_stack_lend(bool is_lending);

/* Gets the frame `depth` calls out from the innermost, whose strings last for ever; false past the
 * outermost. */
FE_API bool fe_stack_frame(fe_stack_id stack, size_t depth, fe_frame *out_frame);

/* The actions of PyTorch's snapshots. */
typedef enum fe_action {
  FE_ACTION_ALLOC,
  FE_ACTION_FREE_REQUESTED,
  FE_ACTION_FREE_COMPLETED,
  FE_ACTION_SEGMENT_ALLOC,
  FE_ACTION_SEGMENT_FREE,
  FE_ACTION_SEGMENT_MAP,
  FE_ACTION_SEGMENT_UNMAP,
  FE_ACTION_SNAPSHOT,
  FE_ACTION_OOM, /* The address is the device's free memory. */
  FE_ACTION_ANNOTATE,
} fe_action;

/* Where stacks are kept. Each level includes those before it. */
typedef enum fe_history_stacks {
  FE_STACKS_NONE,
  FE_STACKS_BLOCKS,
  FE_STACKS_ALLOCATIONS, /* A free shows the stack that allocated. */
  FE_STACKS_ALL,
} fe_history_stacks;

typedef struct fe_history_options {
  uint32_t struct_size;
  fe_history_stacks stacks;
  uint64_t max_events;      /* Each device keeps its latest: at least 1, and at most 2^24. */
  uint32_t skipped_actions; /* Bit n set leaves out the fe_action n. */
  bool must_clear;          /* Forgets the events so far. */
} fe_history_options;

/* Starts recording on every device, or changes how. Null stops, and forgets the events. */
FE_API FE_NODISCARD fe_status fe_history_record(const fe_history_options *options);

FE_API bool fe_history_is_recording(void);

/* Labels the events that this thread causes from now on. Null is empty. */
FE_API FE_NODISCARD fe_status fe_history_set_label(const char *label);

/* This thread's label; valid until it sets another. */
FE_API const char *fe_history_label(void);

/* Records an FE_ACTION_ANNOTATE event for the live block at `address`, or returns FE_NOT_FOUND. */
FE_API FE_NODISCARD fe_status fe_history_annotate(fe_device *device, fe_addr address,
                                                  const char *label);

/* The stack that allocated the live block at `address`, or FE_NOT_FOUND. */
FE_API FE_NODISCARD fe_status fe_history_origin(fe_device *device, fe_addr address,
                                                fe_stack_id *out_stack);

/* The next three structs come in arrays, and never change. */
typedef struct fe_snapshot_event {
  fe_action action;
  fe_stack_id stack;
  fe_addr address;
  uint64_t size_bytes; /* For a block, as requested. */
  uint64_t stream;     /* A native handle. */
  fe_pool_id pool;
  int64_t time_us;   /* Since 1970. */
  const char *label; /* Null for none. */
} fe_snapshot_event;

/* Runs under the allocator's lock, so it must not call that device's allocator. It hears of a whole
 * segment after that is allocated and before it is freed. An event has no time, stack or label. */
typedef void (*fe_history_listener)(void *context, int device_index,
                                    const fe_snapshot_event *event);

/* Until `fe_shutdown`, tells `listener` what every allocator does, whether or not history is being
 * recorded. At most 64 listeners, called in the order given. */
FE_API FE_NODISCARD fe_status fe_history_listen(fe_history_listener listener, void *context);

typedef struct fe_snapshot_block {
  fe_addr address;
  uint64_t size_bytes, requested_bytes;
  fe_stack_id stack;
  bool is_active;    /* Not yet free for reuse. */
  bool is_allocated; /* Not yet freed by its owner. */
} fe_snapshot_block;

typedef struct fe_snapshot_segment {
  fe_addr address;
  uint64_t size_bytes;
  uint64_t stream;
  fe_pool_id pool;
  size_t block_count; /* Its blocks follow those of the segment before. */
  bool is_small, is_expandable;
} fe_snapshot_segment;

/* One device's memory at one instant, and the events that led up to it. */
typedef struct fe_snapshot {
  uint32_t struct_size;
  int32_t device_index;
  fe_snapshot_segment *segments;
  fe_snapshot_block *blocks;
  fe_snapshot_event *events; /* Oldest first. */
  size_t segment_count, block_count, event_count;

  /* The allocator's settings: the text last parsed, and what was in force. */
  const char *settings;
  uint64_t max_split_bytes; /* 0 without a limit. */
  double garbage_threshold;
  uint64_t rounding_divisions[16];
  bool is_expandable;
} fe_snapshot;

/* Works whether or not history is being recorded. */
FE_API FE_NODISCARD fe_status fe_snapshot_take(fe_device *device, bool wants_events,
                                               fe_snapshot **out_snapshot);

/* For what `fe_snapshot_take` gave. Accepts null. */
FE_API void fe_snapshot_destroy(fe_snapshot *snapshot);

/* Brings the page that the option `report` asks for up to date, and gives its path, which lasts
 * until `fe_shutdown`. The path is null if this process keeps no report. The runtime writes the
 * page unasked too, but only this call can say that it could not. */
FE_API FE_NODISCARD fe_status fe_report_write(const char **out_path);

/* Says how the run ended. `exit` and `fe_shutdown` do so unasked; without any of them, a report
 * says that its run was killed. */
FE_API void fe_run_end(int exit_status);

FE_END_C

#endif
