#include "ops/generate/source.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/status.h"
#include "ops/generate/families.h"
#include "templates.inc"

static const char *const type_names[FE_DTYPE_COUNT] = {
    [FE_BOOL] = "b8",    [FE_INT8] = "i8",     [FE_INT16] = "i16",     [FE_INT32] = "i32",
    [FE_INT64] = "i64",  [FE_UINT8] = "u8",    [FE_UINT16] = "u16",    [FE_UINT32] = "u32",
    [FE_UINT64] = "u64", [FE_FLOAT16] = "f16", [FE_BFLOAT16] = "bf16", [FE_FLOAT32] = "f32",
    [FE_FLOAT64] = "f64"};

static const char *find_template(const fe_family *family) {
  static const struct {
    const char *name, *text;
  } templates[] = {
#define ROW(name) {#name, template_##name}
      ROW(elementwise), ROW(gemm),   ROW(index), ROW(iota), ROW(normalize),
      ROW(reduce),      ROW(sample), ROW(scan),  ROW(sort),
#undef ROW
  };
  size_t row = 0;
  while (row + 1 < FE_COUNT_OF(templates) && strcmp(templates[row].name, family->name) != 0) row++;
  return templates[row].text;
}

typedef struct function_name {
  char text[16];
} function_name;

/* What must come before `write_`, if anything: C's own casts do not saturate. */
static function_name truncation(fe_dtype from, fe_dtype to) {
  function_name name = {""};
  if (fe_dtype_is_floating(from) && !fe_dtype_is_floating(to) && to != FE_BOOL) {
    snprintf(name.text, sizeof name.text, "%s_of_%s", type_names[fe_dtype_saturated(to)],
             type_names[fe_dtype_widened(from)]);
  }
  return name;
}

/* `NAME_in` turns what is stored into a value, and `NAME_out` does the reverse. */
static void print_conversions(FILE *text, const fe_variant *variant, const char *name,
                              fe_slot slot) {
  const char *type = type_names[slot.dtype], *through = type_names[slot.through];
  const char *as = slot.role == FE_ROLE_INDEX ? "i64" : "T";
  if (slot.role == FE_ROLE_CONDITION) {
    fprintf(text, "#define %s_in(raw) ((T)(read_%s(raw) != 0))\n", name, type);
    fprintf(text, "#define %s_out(value) write_%s((value) != 0)\n", name, type);
  } else if (slot.through == slot.dtype) {
    fprintf(text, "#define %s_in(raw) ((%s)read_%s(raw))\n", name, as, type);
    const fe_dtype copied = variant->op == FE_OP_COPY ? variant->dtype : slot.dtype;
    fprintf(text, "#define %s_out(value) write_%s(%s(value))\n", name, type,
            truncation(copied, slot.dtype).text);
  } else {
    fprintf(text, "#define %s_in(raw) ((T)read_%s(write_%s(%s(read_%s(raw)))))\n", name, through,
            through, truncation(slot.dtype, slot.through).text, type);
    fprintf(text, "#define %s_out(value) write_%s(%s(read_%s(write_%s(value))))\n", name, type,
            truncation(slot.through, slot.dtype).text, through, through);
  }
}

static void print_operand(FILE *text, const fe_kernel_plan *plan, const char *name, fe_slot slot) {
  static const char *const accesses[] = {"ABSENT", "NUMBER", "FIXED", "UNIT", "PACKED", "STRIDED"};

  fprintf(text, "#define %s_access %s\n#define %s_kind %s\n", name, accesses[slot.access], name,
          fe_slot_is_array(slot) ? "ARRAY" : accesses[slot.access]);
  if (slot.access == FE_ACCESS_NUMBER) {
    fprintf(text, "#define %s_in(word) %s(word)\n", name,
            slot.role == FE_ROLE_INDEX ? "" : "value_of_bits");
  }
  if (!fe_slot_is_array(slot)) return;
  fprintf(text, "#define %s_type %s\n", name, type_names[slot.dtype]);
  print_conversions(text, &plan->variant, name, slot);
  if (slot.access != FE_ACCESS_PACKED) return;
  /* CUDA's vectors stop at four lanes, so there a pack is plain bits. */
  static const char *const by_size[] = {"u8", "u16", "u32", "uint2", "uint4"};
  static const char *const by_lane[] = {"uchar", "ushort", "uint", "ulong"};
  const size_t lane_bytes = fe_dtype_size(slot.dtype), pack = plan->variant.pack;
  if (plan->planner->target->dialect == FE_DIALECT_CUDA_C) {
    fprintf(text, "#define %s_pack_type %s\n", name, by_size[__builtin_ctzl(pack * lane_bytes)]);
  } else {
    fprintf(text, "#define %s_pack_type %s%zu\n", name, by_lane[__builtin_ctzl(lane_bytes)], pack);
  }
}

static bool is_argument(fe_slot slot) { return slot.use == FE_USE_GET; }
static bool is_result(fe_slot slot) { return slot.use == FE_USE_PUT; }
static bool is_input(fe_slot slot) { return is_argument(slot) && fe_slot_is_array(slot); }
static bool is_index(fe_slot slot) { return is_argument(slot) && slot.role == FE_ROLE_INDEX; }

static void print_list(FILE *text, const fe_kernel_plan *plan, const char *list,
                       bool (*has)(fe_slot)) {
  fprintf(text, "#define EACH_%s(X)", list);
  for (int i = 0; i < plan->variant.slot_count; i++) {
    if (has(plan->variant.slots[i])) fprintf(text, " X(%s)", plan->names[i]);
  }
  fputc('\n', text);
}

static void print_variant(FILE *text, const fe_kernel_plan *plan, const char *name) {
  const fe_variant *variant = &plan->variant;
  const fe_kernel_target *target = plan->planner->target;
  const fe_dtype computed = fe_dtype_widened(variant->dtype);
  fprintf(text, "#define NAME %s\n#define OP_", name);
  for (const char *next = fe_op_name(variant->op); *next; next++) {
    fputc(islower((unsigned char)*next) ? *next - 'a' + 'A' : *next, text);
  }
  fprintf(text, "\n#define GROUP_SIZE %u\n#define HAS_FLOAT64 %d\n", target->group_size,
          target->has_float64);
  fprintf(text, "#define T %s\n#define T_BYTES %zu\n#define IS_FLOAT %d\n", type_names[computed],
          fe_dtype_size(computed), fe_dtype_is_floating(computed));
  fprintf(text, "#define PACK %d\n#define MAX_LOOPS %d\n", variant->pack, variant->max_loops);
  fprintf(text, "#define LONGEST_RUN %d\n#define HAS_SHORT_RUNS %d\n", FE_LONGEST_RUN,
          variant->has_short_runs);
  for (int i = 0; i < variant->slot_count; i++) {
    print_operand(text, plan, plan->names[i], variant->slots[i]);
  }
  print_list(text, plan, "ARRAY", fe_slot_is_array);
  print_list(text, plan, "INPUT", is_input);
  print_list(text, plan, "ARGUMENT", is_argument);
  print_list(text, plan, "RESULT", is_result);
  print_list(text, plan, "INDEX", is_index);
  fputs("#define EACH_WORD(X)", text);
  for (int i = 0; i < plan->word_count; i++) fprintf(text, " X(%s)", plan->word_names[i]);
  fputc('\n', text);
  const char *option_macro = variant->family->option_macro;
  if (option_macro && variant->options[0]) fprintf(text, "#define %s\n", option_macro);
  if (variant->family->define) variant->family->define(variant, text);
}

fe_status fe_source_render(const fe_kernel_plan *plan, fe_source *out_source) {
  const fe_variant *variant = &plan->variant;
  snprintf(out_source->name, sizeof out_source->name, "fe_%s_%s", fe_op_name(variant->op),
           type_names[variant->dtype]);
  out_source->text = NULL;
  size_t size_bytes;
  FILE *text = open_memstream(&out_source->text, &size_bytes);
  if (text) {
    print_variant(text, plan, out_source->name);
    const bool is_cuda = plan->planner->target->dialect == FE_DIALECT_CUDA_C;
    const char *const parts[] = {is_cuda ? template_cuda : template_opencl,
                                 template_dtypes,
                                 template_float_functions,
                                 template_walk,
                                 template_math,
                                 variant->family->notes_faults ? template_fault : "",
                                 find_template(variant->family)};
    for (size_t i = 0; i < FE_COUNT_OF(parts); i++) fprintf(text, "\n%s", parts[i]);
    const bool has_failed = ferror(text);
    if (!fclose(text) && !has_failed) return FE_OK;
  }
  free(out_source->text);
  fe_fail(FE_NO_HOST_MEMORY, "no memory for the source of %s", out_source->name);
  return FE_NO_HOST_MEMORY;
}
