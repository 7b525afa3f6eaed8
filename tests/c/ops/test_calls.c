/* What `fe_op_run` refuses, and when it runs. The conformance suite checks what ops compute. */
#include <math.h>

#include "ops/arrays.h"

DEFINE_TEST(a_bad_call_names_the_op_and_the_operand) {
  const fe_tensor x = noise(SHAPE(2, 3)), y = noise(SHAPE(2, 3)), other = noise(SHAPE(4));
  const fe_tensor one = fe_tensor_integer(1);
  const fe_status bad = FE_INVALID_ARGUMENT;
  assert_fails(bad, "add: the input `b`: it is missing", RUN(FE_OP_ADD, IN(x), OUT(y)));
  assert_fails(bad, "the output `y`: it is not an array", RUN(FE_OP_NEG, IN(x), OUT(one)));
  assert_fails(bad, "`b` has the shape [4], which does not broadcast to [2, 3]",
               RUN(FE_OP_ADD, IN(x, other), OUT(y)));
  assert_fails(bad, "sum: `y` has the shape [2, 3], not [2, 1]",
               RUN(FE_OP_SUM, IN(x), OUT(y), .dims = FE_DIM(1)));
  assert_fails(bad, "cannot multiply [2, 3]", RUN(FE_OP_MATMUL, IN(x, x), OUT(y)));
  assert_fails(bad, "integer dtype, not float32", RUN(FE_OP_GATHER, IN(x, x), OUT(y), .dims = 1));
  assert_fails(bad, "has 2 dimensions, but must have 1", RUN(FE_OP_SORT, IN(x), OUT(y), .dims = 3));
  assert_fails(bad, "needs a window", RUN(FE_OP_MAX_POOL, IN(x), OUT(y)));
  assert_fails(bad, "takes 1 inputs", RUN(FE_OP_NEG, IN(x, x), OUT(y)));
  assert_fails(bad, "unknown bits", RUN(FE_OP_NEG, IN(x), OUT(y), .flags = 64));
  /* NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): on purpose. */
  assert_fails(bad, "no op 9999", RUN((fe_op)9999, IN(x), OUT(y)));
  assert_fails(FE_OUT_OF_RANGE, "dimension 2",
               RUN(FE_OP_SOFTMAX, IN(x), OUT(y), .dims = FE_DIM(2)));
  assert_fails(FE_UNSUPPORTED, "not defined for float32", RUN(FE_OP_BITWISE_NOT, IN(x), OUT(y)));
  assert_fails(FE_UNSUPPORTED, "no driver route",
               RUN(FE_OP_NEG, IN(x), OUT(y), .route = FE_ROUTE_DRIVER));
}

DEFINE_TEST(arrays_must_lie_in_the_devices_memory) {
  fe_tensor x = noise(SHAPE(8)), far = x, foreign = x;
  far.strides[0] = (int64_t)GIB;
  foreign.address = allocate(default_stream(1), KIB);
  assert_fails(FE_OUT_OF_RANGE, "neg: `a`: ", RUN(FE_OP_NEG, IN(far), OUT(x)));
  assert_fails(FE_INVALID_ARGUMENT, "`y`: it is on device 1", RUN(FE_OP_NEG, IN(x), OUT(foreign)));
}

DEFINE_TEST(an_output_may_be_an_input_but_not_part_of_one) {
  const fe_tensor x = noise(SHAPE(8));
  assert_ok(RUN(FE_OP_NEG, IN(x), OUT(x)));
  assert_fails(FE_INVALID_ARGUMENT, "partly overlaps",
               RUN(FE_OP_NEG, IN(slice(x, 0, 1, 7)), OUT(slice(x, 0, 0, 7))));
}

DEFINE_TEST(an_expanded_output_can_only_be_filled) {
  const fe_tensor row = noise(SHAPE(3)), whole = noise(SHAPE(2, 3));
  fe_tensor rows;
  assert_ok(fe_tensor_expand(&row, SHAPE(2, 3), &rows));
  assert_fails(FE_INVALID_ARGUMENT, "share places", RUN(FE_OP_COPY, IN(whole), OUT(rows)));
  assert_ok(RUN(FE_OP_COPY, IN(fe_tensor_real(7)), OUT(rows)));
  assert_true(read_floats(row)[2] == 7);
}

DEFINE_TEST(a_refused_concatenation_writes_nothing) {
  const fe_tensor a = noise(SHAPE(2, 3)), b = noise(SHAPE(2, 1)),
                  y = array(FE_FLOAT64, SHAPE(2, 4));
  fe_stream *stream = default_stream(0);
  assert_ok(fe_op_concatenate(stream, (fe_tensor[]){a, b}, 2, -1, &y));
  assert_fails(FE_INVALID_ARGUMENT, "input 2, of shape [2, 3]",
               fe_op_concatenate(stream, (fe_tensor[]){b, b, a}, 3, 1, &y));
  assert_fails(FE_INVALID_ARGUMENT, "fill 1 of the output's 4",
               fe_op_concatenate(stream, &b, 1, 1, &y));
  assert_close(slice(y, 1, 0, 3), a, 0);
  assert_close(slice(y, 1, 3, 1), b, 0);
}

DEFINE_TEST(exhaustion_within_a_lowering_frees_its_scratch) {
  fe_tensor x = noise(SHAPE(1, 1));
  assert_ok(fe_tensor_expand(&x, SHAPE(1 << 20, 1 << 10), &x));
  const fe_tensor y = array(FE_FLOAT32, SHAPE(1, 1));
  const int64_t before = stats_of(0).allocated_bytes.all.current;
  assert_fails(
      FE_NO_DEVICE_MEMORY, "",
      RUN(FE_OP_NORM, IN(x, fe_tensor_real(3)), OUT(y), .dims = 3, .route = FE_ROUTE_LOWERED));
  assert_int_equal(stats_of(0).allocated_bytes.all.current, before);
}

DEFINE_TEST(a_graph_is_not_launched_on_memory_that_has_gone) {
  const fe_tensor x = array(FE_FLOAT32, SHAPE(8 << 20));
  fe_stream *stream = new_stream(0);
  fe_graph *graph, *outer;
  assert_ok(fe_graph_begin(stream, (fe_pool_id){0}, &graph));
  assert_ok(fe_op_run(stream, CALL(FE_OP_NEG, IN(x), OUT(x))));
  assert_ok(fe_graph_end(graph));
  assert_ok(fe_graph_begin(stream, (fe_pool_id){0}, &outer));
  assert_fails(FE_NOT_CAPTURABLE, "launch a graph of ops", fe_graph_launch(graph, stream));
  assert_ok(fe_graph_destroy(outer));
  assert_ok(fe_memory_free(device_at(0), x.address));
  assert_ok(fe_memory_empty_cache(device_at(0)));
  assert_fails(FE_OUT_OF_RANGE, "has been released", fe_graph_launch(graph, stream));
}

static void run_on_the_host_driver(void) {
  fe_shutdown();
  setenv("FERRULE_DRIVER", "host", 1);
}

DEFINE_TEST(an_op_waits_its_turn_on_a_busy_stream) {
  run_on_the_host_driver();
  const fe_tensor y = array(FE_FLOAT32, SHAPE(1));
  assert_ok(RUN(FE_OP_COPY, IN(fe_tensor_real(1)), OUT(y)));
  sem_t *gate = close_gate(default_stream(0));
  assert_ok(RUN(FE_OP_ADD, IN(y, y), OUT(y)));
  float seen = 0;
  fe_stream *other = new_stream(0);
  assert_ok(fe_stream_download(other, &seen, y.address, sizeof seen));
  assert_ok(fe_stream_synchronize(other));
  assert_true(seen == 1);
  open_gate(gate);
  assert_true(*read_floats(y) == 2);
}

DEFINE_TEST(an_op_runs_on_the_hosts_own_memory) {
  float x[] = {1, 1, 0, -INFINITY}, y[4];
  fe_tensor in = {
      .kind = FE_ARRAY, .dtype = FE_FLOAT32, .rank = 2, .sizes = {2, 2}, .strides = {2, 1}};
  fe_tensor out = in;
  in.address = (uintptr_t)x;
  out.address = (uintptr_t)y;
  assert_ok(fe_op_run_on_host(CALL(FE_OP_SOFTMAX, IN(in), OUT(out), .dims = FE_DIM(1))));
  assert_memory_equal(y, ((float[]){0.5F, 0.5F, 1, 0}), sizeof y);
  assert_fails(FE_INVALID_ARGUMENT, "it is missing",
               fe_op_run_on_host(CALL(FE_OP_ADD, IN(in), OUT(out))));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(a_bad_call_names_the_op_and_the_operand),
      TEST(arrays_must_lie_in_the_devices_memory),
      TEST(an_output_may_be_an_input_but_not_part_of_one),
      TEST(an_expanded_output_can_only_be_filled),
      TEST(a_refused_concatenation_writes_nothing),
      TEST(exhaustion_within_a_lowering_frees_its_scratch),
      TEST(a_graph_is_not_launched_on_memory_that_has_gone),
      TEST(an_op_waits_its_turn_on_a_busy_stream),
      TEST(an_op_runs_on_the_hosts_own_memory),
  };
  use_driver("minimal");
  return cmocka_run_group_tests(tests, NULL, NULL);
}
