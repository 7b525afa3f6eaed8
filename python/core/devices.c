/* Devices, by index, and the converters of arguments. */
#include "binding.h"
#include "ferrule/foreign.h"

int fe_py_to_device(PyObject *index, void *out_device) {
  int number;
  if (!PyArg_Parse(index, "i", &number)) return 0;
  const fe_status status = fe_device_get(number, (fe_device **)out_device);
  return status == FE_OK || fe_py_raise(status);
}

/* A pair of a device's index and a handle, which is 0 for the default stream. */
int fe_py_to_stream(PyObject *pair, void *out_stream) {
  fe_device *device;
  fe_stream *stream;
  if (!PyArg_Parse(pair, "(O&O&)", fe_py_to_device, &device, fe_py_to_pointer, &stream)) return 0;
  fe_status status = stream ? FE_OK : fe_stream_default(device, &stream);
  if (status == FE_OK && fe_stream_device(stream) != device) {
    status = fe_fail(FE_INVALID_ARGUMENT, "%p is not a stream of device %d", (void *)stream,
                     fe_device_index(device));
  }
  *(fe_stream **)out_stream = stream;
  return status == FE_OK || fe_py_raise(status);
}

int fe_py_to_pointer(PyObject *number, void *out_pointer) {
  *(void **)out_pointer = PyLong_AsVoidPtr(number);
  return !PyErr_Occurred();
}

int fe_py_to_address(PyObject *number, void *out_address) {
  *(fe_addr *)out_address = PyLong_AsUnsignedLongLong(number);
  return !PyErr_Occurred();
}

int fe_py_to_text(PyObject *string, void *out_text) { return PyArg_Parse(string, "s", out_text); }

FE_PY_NULLARY(device_count) {
  int count;
  FE_PY_TRY(fe_device_count(&count));
  return PyLong_FromLong(count);
}

FE_PY_OF_DEVICE(device_properties) {
  const fe_device_info *info = fe_device_properties(device);
  const fe_card_place place = fe_machine_place(fe_device_ordinal(device));
#define FIELD(name) #name, (unsigned long long)info->name
  return Py_BuildValue(
      "{ss ss sy# si sN sK sK sK sK sK sK sK sK sK sK}", "name", info->name, "driver",
      fe_device_driver_name(device), "uuid", place.uuid, (Py_ssize_t)sizeof place.uuid, "pci_bus",
      place.pci_bus, "is_host_addressable", PyBool_FromLong(info->is_host_addressable),
      FIELD(total_bytes), FIELD(capability_major), FIELD(capability_minor),
      FIELD(multiprocessor_count), FIELD(max_threads_per_multiprocessor),
      FIELD(blas_workspace_bytes), FIELD(l2_cache_bytes), FIELD(shared_bytes_per_block),
      FIELD(shared_bytes_per_block_optin), FIELD(shared_bytes_per_multiprocessor));
#undef FIELD
}

FE_PY_OF_DEVICE(device_memory) {
  uint64_t free_bytes, total_bytes;
  FE_PY_TRY(fe_device_memory(device, &free_bytes, &total_bytes));
  return Py_BuildValue("KK", free_bytes, total_bytes);
}

FE_PY_OF_TEXT(device_parse, text) {
  fe_device *device;
  FE_PY_TRY(fe_device_parse(text, &device));
  return PyLong_FromLong(fe_device_index(device));
}

FE_PY_NULLARY(device_current) {
  fe_device *device;
  FE_PY_TRY(fe_device_current(&device));
  return PyLong_FromLong(fe_device_index(device));
}

FE_PY_OF_DEVICE(device_set_current) {
  return fe_py_result(FE_WITHOUT_GIL(fe_device_set_current(device)));
}

FE_PY_OF_DEVICE(device_reset_fault) {
  return fe_py_result(FE_WITHOUT_GIL(fe_device_reset_fault(device)));
}

FE_PY_OF_DEVICE(device_synchronize) { return FE_PY_AWAIT(fe_device_await, device); }
