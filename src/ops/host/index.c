/* Gathering, scattering and counting. */
#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>

#include "base/status.h"
#include "ops/host/ops.h"
#include "ops/host/walk.h"
#include "ops/table.h"

#define BLOCK 512
/* Where the indices stay the same for this long, whole rows are moved. */
#define LONG_ROW 8

/* The indexed operand is the table, and the other is the list. Indices come between them. */
typedef struct lookup {
  fe_op op;
  fe_dtype worked;
  int index_count;
  bool wraps;
  int dims[FE_MAX_INDICES];
  const fe_tensor *indexed;
  int64_t row_length; /* 1, unless rows are moved. */
  fe_array table, list, indices[FE_MAX_INDICES];
  fe_walk table_walk, list_walk, table_row, list_row, index_walks[FE_MAX_INDICES];
  atomic_bool has_failed;
  int64_t bad_index;
  int bad_dim;
} lookup;

static bool find_offsets(lookup *plan, int64_t first, int64_t count, int64_t *out_offsets) {
  fe_places_offsets(&(fe_places){&plan->table_walk, first, count}, out_offsets);
  for (int k = 0; k < plan->index_count; k++) {
    int64_t buffer[BLOCK];
    const int64_t *indices =
        fe_array_read(&plan->indices[k], &(fe_places){&plan->index_walks[k], first, count}, buffer);
    const int dim = plan->dims[k];
    const int64_t size = plan->indexed->sizes[dim], stride = plan->indexed->strides[dim];
    const int64_t wrap = plan->wraps && plan->indices[k].stored != FE_UINT64 ? size : 0;
    for (int64_t i = 0; i < count; i++) {
      const int64_t index = indices[i] < 0 ? indices[i] + wrap : indices[i];
      if ((uint64_t)index >= (uint64_t)size) {
        if (!atomic_exchange(&plan->has_failed, true)) {
          plan->bad_index = indices[i];
          plan->bad_dim = dim;
        }
        return false;
      }
      out_offsets[i] += index * stride;
    }
  }
  return true;
}

FE_INLINE void move_items(int64_t item, bool is_gather, char *table, const int64_t *offsets,
                          char *list, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    char *listed = list + i * item, *indexed = table + offsets[i] * item;
    memcpy(is_gather ? listed : indexed, is_gather ? indexed : listed, (size_t)item);
  }
}

static void move_elements(const fe_array *table, bool is_gather, const int64_t *offsets, void *list,
                          int64_t count) {
  const int64_t item = fe_item_bytes(table->stored);
  if (item == 1) move_items(1, is_gather, table->base, offsets, list, count);
  if (item == 2) move_items(2, is_gather, table->base, offsets, list, count);
  if (item == 4) move_items(4, is_gather, table->base, offsets, list, count);
  if (item == 8) move_items(8, is_gather, table->base, offsets, list, count);
}

/* Adds `values`, of the worked dtype, to places of the table that are all different. */
static void add_row(const lookup *plan, const fe_array *table, const fe_places *places,
                    void *values) {
  _Alignas(64) int64_t sums[BLOCK];
  fe_array_load(table, FE_ONE_ROW, places, sums, places->count);
  fe_pad_to_grains(plan->worked, sums, places->count);
  const size_t grains = fe_pad_to_grains(plan->worked, values, places->count);
  fe_routines_for(plan->worked)->maps[FE_OP_ADD]((void *[]){sums, values, sums}, 0, grains);
  fe_array_store(table, FE_ONE_ROW, places, sums, places->count);
}

static void add_elements(const lookup *plan, const int64_t *offsets, const char *values,
                         int64_t count) {
  char *base = plan->table.base;
  const int64_t item = fe_item_bytes(plan->worked);
  const bool is_plain = fe_array_is_plain(&plan->table);
  for (int64_t i = 0; i < count; i++) {
    if (is_plain && plan->worked == FE_FLOAT32) {
      ((float *)base)[offsets[i]] += ((const float *)values)[i];
    } else if (is_plain && plan->worked == FE_FLOAT64) {
      ((double *)base)[offsets[i]] += ((const double *)values)[i];
    } else if (is_plain && item == 8) {
      ((uint64_t *)base)[offsets[i]] += ((const uint64_t *)values)[i];
    } else if (is_plain && item == 4) {
      ((uint32_t *)base)[offsets[i]] += ((const uint32_t *)values)[i];
    } else {
      int64_t value[FE_GRAIN];
      memcpy(value, values + i * item, (size_t)item);
      const fe_array element = fe_array_at(plan->table, offsets[i]);
      add_row(plan, &element, FE_ONE_ROW, value);
    }
  }
}

static void visit_row(const lookup *plan, int64_t place, int64_t offset) {
  const fe_array table = fe_array_at(plan->table, offset);
  const fe_array list = fe_array_at(plan->list, fe_walk_offset(&plan->list_walk, place));
  _Alignas(64) int64_t buffer[BLOCK];
  for (int64_t first = 0; first < plan->row_length; first += BLOCK) {
    const int64_t count = fe_least(BLOCK, plan->row_length - first);
    const fe_places indexed = {&plan->table_row, first, count};
    const fe_places listed = {&plan->list_row, first, count};
    if (plan->op == FE_OP_GATHER) {
      fe_array_store(&list, FE_ONE_ROW, &listed, fe_array_read(&table, &indexed, buffer), count);
    } else if (plan->op == FE_OP_SCATTER) {
      fe_array_store(&table, FE_ONE_ROW, &indexed, fe_array_read(&list, &listed, buffer), count);
    } else {
      fe_array_load(&list, FE_ONE_ROW, &listed, buffer, count);
      add_row(plan, &table, &indexed, buffer);
    }
  }
}

static void visit_places(void *context, int64_t first, int64_t end) {
  lookup *plan = context;
  _Alignas(64) int64_t offsets[BLOCK], buffer[BLOCK];
  for (; first < end; first += BLOCK) {
    const fe_places places = {&plan->list_walk, first, fe_least(BLOCK, end - first)};
    if (!find_offsets(plan, first, places.count, offsets)) return;
    if (plan->row_length > 1) {
      for (int64_t i = 0; i < places.count; i++) visit_row(plan, first + i, offsets[i]);
    } else if (plan->op == FE_OP_GATHER) {
      move_elements(&plan->table, true, offsets, buffer, places.count);
      fe_array_store(&plan->list, FE_ONE_ROW, &places, buffer, places.count);
    } else {
      void *values = (void *)fe_array_read(&plan->list, &places, buffer);
      if (plan->op == FE_OP_SCATTER) {
        move_elements(&plan->table, false, offsets, values, places.count);
      } else {
        add_elements(plan, offsets, values, places.count);
      }
    }
  }
}

/* Takes the innermost loop out of `loops` if no index changes along it. */
static void split_rows(lookup *plan, fe_loops *loops, int table, int list) {
  plan->row_length = 1;
  for (int k = 1; k <= plan->index_count; k++) {
    if (loops->strides[0][k]) return;
  }
  if (loops->sizes[0] < LONG_ROW || !loops->strides[0][table]) return;
  plan->row_length = loops->sizes[0];
  plan->table_row = (fe_walk){1, {plan->row_length}, {loops->strides[0][table]}};
  plan->list_row = (fe_walk){1, {plan->row_length}, {loops->strides[0][list]}};
  loops->count /= plan->row_length;
  loops->sizes[0] = 1;
}

fe_status fe_host_index(const fe_job *job) {
  const bool is_gather = job->op == FE_OP_GATHER;
  const int last = job->input_count, table = is_gather ? 0 : last, list = is_gather ? last : 0;
  lookup plan = {
      .op = job->op, .wraps = job->flags & FE_OP_WRAP_INDICES, .indexed = &job->operands[table]};
  fe_tensor operands[FE_MAX_INDICES + 2];
  memcpy(operands, job->operands, (size_t)(last + 1) * sizeof *operands);
  for (uint32_t dims = job->dims; dims; dims &= dims - 1) {
    const int dim = plan.dims[plan.index_count++] = __builtin_ctz(dims);
    operands[table].sizes[dim] = 1;
  }
  fe_loops loops;
  fe_loops_over(&job->shape, FE_DIM(job->shape.rank) - 1, operands, last + 1, is_gather ? list : -1,
                &loops);
  split_rows(&plan, &loops, table, list);

  plan.worked = job->op == FE_OP_SCATTER_ADD
                    ? fe_worked_dtype(job->dtype)
                    : fe_array_of(plan.indexed, job->dtype, job->dtype).stored;
  plan.table = fe_array_of(plan.indexed, job->op == FE_OP_SCATTER_ADD ? job->dtype : plan.worked,
                           plan.worked);
  plan.list = fe_array_for(job, list, plan.worked);
  fe_walk_of(&loops, table, &plan.table_walk);
  fe_walk_of(&loops, list, &plan.list_walk);
  for (int k = 0; k < plan.index_count; k++) {
    plan.indices[k] = fe_array_of(&job->operands[1 + k], FE_INT64, FE_INT64);
    fe_walk_of(&loops, 1 + k, &plan.index_walks[k]);
  }
  /* One thread scatters, so that repeated indices are settled the same way every time. */
  fe_parallel(loops.count, is_gather ? fe_grain_for(plan.row_length) : loops.count, visit_places,
              &plan);
  if (!plan.has_failed) return FE_OK;
  return fe_fail(FE_DEVICE_FAULT,
                 "index %" PRId64 " is out of range for dimension %d, of size %" PRId64,
                 plan.bad_index, plan.bad_dim, plan.indexed->sizes[plan.bad_dim]);
}

enum { START, STEP, Y, COUNTER };

typedef struct counting {
  fe_array arrays[COUNTER];
  fe_walk walks[COUNTER + 1];
} counting;

static void count_places(void *context, int64_t first, int64_t end) {
  const counting *plan = context;
  const fe_dtype wide = plan->arrays[Y].worked;
  _Alignas(64) int64_t blocks[COUNTER + 1][BLOCK];
  for (; first < end; first += BLOCK) {
    const int64_t count = fe_least(BLOCK, end - first);
    fe_places_offsets(&(fe_places){&plan->walks[COUNTER], first, count}, blocks[COUNTER]);
    fe_convert(FE_INT64, blocks[COUNTER], wide, blocks[Y], count);
    for (int i = START; i <= STEP; i++) {
      fe_array_load(&plan->arrays[i], FE_ONE_ROW, &(fe_places){&plan->walks[i], first, count},
                    blocks[i], count);
      fe_pad_to_grains(wide, blocks[i], count);
    }
    fe_routines_for(wide)->maps[FE_OP_ADD_SCALED](
        (void *[]){blocks[START], blocks[STEP], blocks[Y], blocks[Y]}, 0,
        fe_pad_to_grains(wide, blocks[Y], count));
    fe_array_store(&plan->arrays[Y], FE_ONE_ROW, &(fe_places){&plan->walks[Y], first, count},
                   blocks[Y], count);
  }
}

fe_status fe_host_iota(const fe_job *job) {
  /* The offsets of the counter are the numbers to count. */
  fe_tensor operands[] = {job->operands[START], job->operands[STEP], job->operands[Y],
                          job->operands[Y]};
  for (int i = 0; i < operands[Y].rank; i++) operands[COUNTER].strides[i] = job->dims >> i & 1;
  fe_loops loops;
  fe_loops_over(&operands[Y], FE_DIM(operands[Y].rank) - 1, operands, COUNTER + 1, Y, &loops);
  counting plan;
  for (int i = START; i <= COUNTER; i++) fe_walk_of(&loops, i, &plan.walks[i]);
  const fe_dtype worked =
      fe_dtype_is_floating(job->dtype) ? fe_dtype_widened(job->dtype) : fe_widest_dtype(job->dtype);
  for (int i = START; i <= Y; i++) plan.arrays[i] = fe_array_for(job, i, worked);
  fe_parallel(loops.count, FE_SHARE_ELEMENTS, count_places, &plan);
  return FE_OK;
}
