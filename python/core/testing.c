/* What the plugin for pytest needs. */
#include "ferrule/testing.h"

#include "binding.h"

FE_PY_UNARY(hold_findings, is_held) {
  fe_test_hold_findings(is_held == Py_True);
  Py_RETURN_NONE;
}

FE_PY_NULLARY(take_findings) {
  char *text = fe_test_take_findings();
  PyObject *result = fe_py_text(text ? text : "");
  free(text);
  return result;
}

FE_PY_OF_DEVICE(raise_unheard_fault) {
  return fe_py_result(FE_WITHOUT_GIL(fe_test_find_unheard_fault(device)));
}

FE_PY_NULLARY(withdraw_faults) { return PyLong_FromSize_t(fe_test_withdraw_faults()); }

FE_PY_OF(start_meter, fe_py_to_address, uint64_t, budget_bytes) {
  return fe_py_result(FE_WITHOUT_GIL((fe_test_start_meter(budget_bytes), FE_OK)));
}

FE_PY_NULLARY(stop_meter) {
  fe_test_stop_meter();
  Py_RETURN_NONE;
}

FE_PY_FUNCTION(read_meter) {
  int device_index;
  FE_PY_PARSE("i", &device_index);
  const fe_meter_reading reading = fe_test_read_meter(device_index);
  return Py_BuildValue("KK", reading.peak_bytes, reading.refused_bytes);
}

FE_PY_NULLARY(withhold_verdict) {
  fe_test_withhold_verdict();
  Py_RETURN_NONE;
}

FE_PY_OF_TEXT(parse_size, text) {
  uint64_t size_bytes;
  FE_PY_TRY(fe_size_parse(text, &size_bytes));
  return PyLong_FromUnsignedLongLong(size_bytes);
}

FE_PY_OF_TEXT(note_refusal, message) {
  fe_test_note_refusal(message);
  Py_RETURN_NONE;
}
