/* Elementwise ops. An operand that is dense and needs no conversion is used where it lies, and the
 * others pass through buffers, a block at a time. */
#include <stdlib.h>
#include <string.h>

#include "base/status.h"
#include "ops/host/copy.h"
#include "ops/host/ops.h"
#include "ops/host/walk.h"
#include "ops/table.h"

#define BLOCK_BYTES 2048
/* Rows of this length are taken one by one, so that broadcasting copies nothing. */
#define LONG_ROW 256
/* The elements that a chain takes at a time. They fit a buffer in any dtype. */
#define CHAIN_BLOCK (BLOCK_BYTES / 8)
#define ADAM_FIRST_SETTING 5
#define SGD_FIRST_SETTING 3
/* Where an operand is transposed, the loops go by rectangles of this size. */
#define RECTANGLE_WIDTH 32
#define RECTANGLE_HEIGHT 16

/* How an operand lies within a row. */
typedef enum layout { ABSENT, STILL, IN_PLACE, DENSE, SCATTERED } layout;

typedef struct plan {
  fe_map map;
  int input_count, count;
  int first_setting; /* `input_count` if there is none. */
  uint32_t still;
  bool has_buffers;
  int64_t block, row; /* `row` is 0 if everything counts as one. */
  layout layouts[FE_MAX_OPERANDS];
  fe_array arrays[FE_MAX_OPERANDS];
  fe_walk walks[FE_MAX_OPERANDS];
} plan;

typedef char buffer[BLOCK_BYTES];

/* `starts` has the place `first` of each operand that is dense, and is moved on. */
static void map_block(const plan *p, int64_t first, int64_t count, char **starts, buffer *buffers) {
  const bool is_whole = count % FE_GRAIN == 0;
  void *blocks[FE_MAX_OPERANDS];
  for (int i = 0; i < p->count; i++) {
    const fe_array *array = &p->arrays[i];
    blocks[i] = p->layouts[i] == IN_PLACE && is_whole ? starts[i] : buffers[i];
    if (i >= p->input_count || p->layouts[i] <= STILL || blocks[i] != buffers[i]) continue;
    if (p->layouts[i] == SCATTERED) {
      fe_array_load(array, FE_ONE_ROW, &(fe_places){&p->walks[i], first, count}, buffers[i], count);
    } else {
      fe_convert(array->stored, starts[i], array->worked, buffers[i], count);
    }
    if (!is_whole) fe_pad_to_grains(array->worked, buffers[i], count);
  }
  p->map(blocks, p->still, (size_t)fe_divide_up(count, FE_GRAIN));
  for (int i = 0; i < p->count; i++) {
    const fe_array *array = &p->arrays[i];
    if (p->layouts[i] <= STILL) continue;
    const bool is_pending = i >= p->input_count && blocks[i] == buffers[i];
    if (p->layouts[i] != SCATTERED) {
      if (is_pending) fe_convert(array->worked, buffers[i], array->stored, starts[i], count);
      starts[i] += count * fe_item_bytes(array->stored);
    } else if (is_pending) {
      fe_array_store(array, FE_ONE_ROW, &(fe_places){&p->walks[i], first, count}, buffers[i],
                     count);
    }
  }
}

static void start_row(const plan *p, int64_t first, bool is_first_row, char **starts,
                      buffer *buffers) {
  for (int i = 0; i < p->count; i++) {
    const fe_walk *walk = &p->walks[i];
    if (p->layouts[i] == IN_PLACE || p->layouts[i] == DENSE) {
      starts[i] = fe_array_at(p->arrays[i], fe_walk_offset(walk, first)).base;
    } else if (p->layouts[i] == STILL && (is_first_row || walk->rank > 1)) {
      fe_array_load(&p->arrays[i], FE_ONE_ROW, &(fe_places){walk, first, 1}, buffers[i], 1);
      if (i < p->first_setting) fe_pad_to_grains(p->arrays[i].worked, buffers[i], 1);
    }
  }
}

static void map_range(void *context, int64_t first, int64_t end) {
  const plan *p = context;
  _Alignas(64) buffer buffers[FE_MAX_OPERANDS];
  char *starts[FE_MAX_OPERANDS];
  for (bool is_first_row = true; first < end; is_first_row = false) {
    start_row(p, first, is_first_row, starts, buffers);
    const int64_t row_end = first + fe_next_count(first, end, INT64_MAX, p->row);
    for (int64_t count; first < row_end; first += count) {
      count = p->has_buffers ? fe_least(row_end - first, p->block) : row_end - first;
      if (count > 2 * (int64_t)FE_GRAIN) count -= count % FE_GRAIN;
      map_block(p, first, count, starts, buffers);
    }
  }
}

/* The map of one input that a constant power is, or FE_OP_POW. */
static int simpler_power(const fe_job *job) {
  if (job->operands[1].kind == FE_ARRAY || !fe_dtype_is_floating(job->dtype)) return FE_OP_POW;
  const double power = fe_value_real(&job->operands[1]);
  if (power == 2) return FE_OP_SQUARE;
  if (power == 3) return FE_OP_CUBE;
  if (power == 0.5) return FE_OP_ROOT;
  if (power == -1) return FE_OP_RECIPROCAL;
  return power == -2 ? FE_OP_INVERSE_SQUARE : FE_OP_POW;
}

/* The worked dtype, or one of the job's own width if the sign makes no difference to the op. */
static fe_dtype choose_worked(const fe_job *job) {
  switch (job->op) {
    case FE_OP_NEG:
    case FE_OP_ADD:
    case FE_OP_SUB:
    case FE_OP_MUL:
    case FE_OP_BITWISE_NOT:
    case FE_OP_BITWISE_AND:
    case FE_OP_BITWISE_OR:
    case FE_OP_BITWISE_XOR:
    case FE_OP_EQ:
    case FE_OP_NE:
    case FE_OP_WHERE:
      if (job->dtype == FE_INT8) return FE_UINT8;
      if (job->dtype == FE_UINT32) return FE_INT32;
      break;
    default:
      break;
  }
  return fe_worked_dtype(job->dtype);
}

static fe_array array_for(const fe_job *job, int operand, fe_dtype worked) {
  const bool is_input = operand < job->input_count;
  if (!is_input && fe_job_operand(job, operand)->role == FE_ROLE_CONDITION) {
    return fe_array_for(job, operand, FE_BOOL);
  }
  fe_array array = fe_array_for(job, operand, worked);
  /* Some dtypes have the bits of the worked one, but a sum of bools may be more than 1. */
  const bool is_sum = job->op == FE_OP_ADD || job->op == FE_OP_ADD_SCALED;
  if (array.stored == job->dtype && fe_item_bytes(array.stored) == fe_item_bytes(worked) &&
      array.rounded == worked && (is_input || !is_sum || job->dtype != FE_BOOL)) {
    array.stored = worked;
  }
  return array;
}

static void add_operand(plan *p, const fe_job *job, const fe_loops *loops, int operand,
                        fe_dtype worked) {
  const int i = p->count++;
  const fe_array *array = &p->arrays[i];
  const fe_walk *walk = &p->walks[i];
  layout found = ABSENT;
  if (job->operands[operand].kind != FE_ABSENT) {
    p->arrays[i] = array_for(job, operand, worked);
    fe_walk_of(loops, operand, &p->walks[i]);
    found = SCATTERED;
    if (walk->rank == 1 || p->row) {
      if (!walk->strides[0] && operand < job->input_count) {
        found = STILL;
      } else if ((walk->strides[0] == 1 || loops->count == 1) && array->rounded == array->worked) {
        found = fe_array_is_plain(array) ? IN_PLACE : DENSE;
      }
    }
  }
  p->layouts[i] = found;
  if (found <= STILL) p->still |= 1U << i;
  if (found >= DENSE) p->has_buffers = true;
  if (i >= p->first_setting && i < p->input_count && found != STILL) {
    p->has_buffers = true;
    p->block = 1;
  }
}

/* Makes the first `size` steps of a loop a loop of their own, at `place`. */
static void split_loop(fe_loops *loops, int loop, int64_t size, int place) {
  const size_t moved = (size_t)(loops->rank++ - place);
  memmove(&loops->sizes[place + 1], &loops->sizes[place], moved * sizeof *loops->sizes);
  memmove(&loops->strides[place + 1], &loops->strides[place], moved * sizeof *loops->strides);
  loops->sizes[place] = size;
  loops->sizes[loop + 1] /= size;
  memcpy(loops->strides[place], loops->strides[loop + 1], sizeof *loops->strides);
}

/* Strides of a power of two defeat the cache, and those are the ones that rectangles divide. */
static void go_by_rectangles(fe_loops *loops, int count) {
  if (loops->sizes[0] % RECTANGLE_WIDTH || loops->rank + 2 > FE_MAX_RANK) return;
  for (int operand = 0; operand < count; operand++) {
    if (llabs(loops->strides[0][operand]) < RECTANGLE_HEIGHT) continue;
    for (int loop = 1; loop < loops->rank; loop++) {
      if (loops->strides[loop][operand] != 1 || loops->sizes[loop] % RECTANGLE_HEIGHT) continue;
      split_loop(loops, 0, RECTANGLE_WIDTH, 0);
      split_loop(loops, loop + 1, RECTANGLE_HEIGHT, 1);
      for (int i = 0; i < count; i++) {
        loops->strides[2][i] *= RECTANGLE_WIDTH;
        loops->strides[loop + 2][i] *= RECTANGLE_HEIGHT;
      }
      return;
    }
  }
}

/* Returns the number of places. */
static int64_t plan_map(const fe_job *job, plan *p) {
  const int operand_count = job->input_count + job->output_count;
  const int map = job->op == FE_OP_POW ? simpler_power(job) : (int)job->op;
  const fe_dtype worked = choose_worked(job);
  fe_loops loops;
  fe_loops_over(&job->shape, FE_DIM(job->shape.rank) - 1, job->operands, operand_count,
                job->input_count, &loops);
  go_by_rectangles(&loops, operand_count);
  p->map = fe_routines_for(worked)->maps[map];
  p->input_count = map == (int)job->op ? job->input_count : 1;
  p->first_setting = map == FE_OP_ADAM  ? ADAM_FIRST_SETTING
                     : map == FE_OP_SGD ? SGD_FIRST_SETTING
                                        : p->input_count;
  p->count = 0;
  p->still = 0;
  p->has_buffers = false;
  p->block = BLOCK_BYTES / fe_item_bytes(worked);
  p->row = loops.rank > 1 && loops.sizes[0] >= LONG_ROW ? loops.sizes[0] : 0;
  for (int i = 0; i < p->input_count; i++) add_operand(p, job, &loops, i, worked);
  for (int i = job->input_count; i < operand_count; i++) add_operand(p, job, &loops, i, worked);
  return loops.count;
}

fe_status fe_host_map(const fe_job *job) {
  plan p;
  fe_parallel(plan_map(job, &p), FE_SHARE_ELEMENTS, map_range, &p);
  return FE_OK;
}

typedef struct chain_link {
  _Alignas(64) buffer buffers[FE_MAX_OPERANDS];
  plan plan;
  char *starts[FE_MAX_OPERANDS];
  /* The arrays that it fetches ahead, so that memory is busy while all the links compute. */
  int fetched[FE_MAX_OPERANDS], fetched_count;
} chain_link;

static bool is_fetched(const chain_link *links, size_t count, const char *start) {
  for (const chain_link *each = links; each < links + count; each++) {
    for (int i = 0; i < each->fetched_count; i++) {
      if (each->starts[each->fetched[i]] == start) return true;
    }
  }
  return false;
}

fe_status fe_host_map_chain(const fe_job *jobs, size_t job_count) {
  /* A single element would be taken for a number, which is read before any link has run. */
  if (jobs->shape.sizes[0] == 1) {
    for (size_t k = 0; k < job_count; k++) FE_TRY(fe_host_map(&jobs[k]));
    return FE_OK;
  }
  void *scratch;
  FE_TRY(fe_scratch_allocate((int64_t)job_count, sizeof(chain_link), &scratch));
  chain_link *links = scratch;
  int64_t count = 0;
  for (size_t k = 0; k < job_count; k++) {
    chain_link *link = &links[k];
    count = plan_map(&jobs[k], &link->plan);
    start_row(&link->plan, 0, true, link->starts, link->buffers);
    link->fetched_count = 0;
    for (int i = 0; i < link->plan.count; i++) {
      const layout own = link->plan.layouts[i];
      if ((own == IN_PLACE || own == DENSE) && !is_fetched(links, k + 1, link->starts[i]))
        link->fetched[link->fetched_count++] = i;
    }
  }
  for (int64_t first = 0; first < count; first += CHAIN_BLOCK) {
    for (chain_link *link = links; link < links + job_count; link++) {
      for (int k = 0; k < link->fetched_count; k++) {
        const int i = link->fetched[k];
        const int64_t size_bytes = CHAIN_BLOCK * fe_item_bytes(link->plan.arrays[i].stored);
        for (int64_t at = 2 * size_bytes; at < 3 * size_bytes; at += 64) {
          /* NOLINTNEXTLINE(performance-no-int-to-ptr): the place may be outside the array. */
          __builtin_prefetch((const void *)((uintptr_t)link->starts[i] + (uintptr_t)at), 0, 2);
        }
      }
      map_block(&link->plan, first, fe_least(count - first, CHAIN_BLOCK), link->starts,
                link->buffers);
    }
  }
  free(scratch);
  return FE_OK;
}
