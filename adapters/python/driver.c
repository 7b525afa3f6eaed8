/* The driver ABI, over a `ferrule.drivers.Driver`. The core supplies the streams. */
#include "buffers.h"
#include "calls.h"

/* After Python.h, which chooses the features. */
#include <limits.h>

#define MAX_OPS 512

struct fe_drv_device {
  PyObject *driver;
  /* For each op, a bit for each dtype. Asked once, since `op_support` has no way to fail. */
  uint32_t dtype_sets[MAX_OPS];
};

/* The core enters a driver, and then counts and opens its devices, under one lock. */
static char script[PATH_MAX];
static char name[64];

static fe_status enumerate(const fe_driver_request *request, uint32_t *out_count) {
  (void)request;
  const fe_status status = interpreter_enter();
  if (status != FE_OK) return status;
  PyObject *count = interpreter_call("count_devices", Py_BuildValue("(y)", script));
  if (count && !PyArg_Parse(count, "I", out_count)) Py_CLEAR(count);
  return interpreter_leave(count);
}

static bool describe(PyObject *opened, fe_device_info *info, fe_drv_device *device) {
  PyObject *driver;
  const char *title, *sets;
  unsigned long long total_bytes;
  Py_ssize_t sets_bytes;
  if (!PyArg_ParseTuple(opened, "OsKy#", &driver, &title, &total_bytes, &sets, &sets_bytes) ||
      !interpreter_watch_endings()) {
    return false;
  }
  snprintf(info->name, sizeof info->name, "%s", title);
  info->total_bytes = total_bytes;
  const size_t room_bytes = sizeof device->dtype_sets;
  memcpy(device->dtype_sets, sets,
         (size_t)sets_bytes < room_bytes ? (size_t)sets_bytes : room_bytes);
  device->driver = Py_NewRef(driver);
  return true;
}

static fe_status open_device(const fe_driver_request *request, uint32_t ordinal,
                             fe_device_info *info, fe_drv_device **out_device) {
  (void)request;
  fe_drv_device *device = calloc(1, sizeof *device);
  if (!device) return core->fail(FE_NO_HOST_MEMORY, "no memory to describe a device");
  fe_status status = interpreter_enter();
  if (status == FE_OK) {
    PyObject *opened = interpreter_call("open_device", Py_BuildValue("yI", script, ordinal));
    if (opened && !describe(opened, info, device)) Py_CLEAR(opened);
    status = interpreter_leave(opened);
  }
  if (status == FE_OK) {
    *out_device = device;
  } else {
    free(device);
  }
  return status;
}

static void close_device(fe_drv_device *device) {
  if (interpreter_enter() == FE_OK) interpreter_leave(device->driver);
  free(device);
}

static fe_status allocate(fe_drv_device *device, size_t size_bytes, fe_addr *out_address) {
  if (size_bytes >= BUFFER_MAX_BYTES) {
    return core->fail(FE_NO_DEVICE_MEMORY, "a buffer cannot have %zu bytes", size_bytes);
  }
  const fe_status status = interpreter_enter();
  if (status != FE_OK) return status;
  PyObject *buffer = PyObject_CallMethod(device->driver, "allocate", "n", (Py_ssize_t)size_bytes);
  if (buffer && !buffer_add(buffer, out_address)) Py_CLEAR(buffer);
  return interpreter_leave(buffer);
}

static void free_buffer(fe_drv_device *device, fe_addr address, size_t size_bytes) {
  (void)device, (void)size_bytes;
  if (interpreter_has_ended() || interpreter_enter() != FE_OK) return;
  buffer_remove(address);
  interpreter_leave(Py_NewRef(Py_None));
}

/* Work that is still queued at exit is dropped. Nothing can tell, since downloads fail. */
static fe_status unless_exiting(fe_status refusal) {
  return interpreter_has_ended() ? FE_OK : refusal;
}

static PyObject *transfer(const fe_drv_device *device, const char *method, fe_addr address,
                          uint64_t host, Py_ssize_t size_bytes, int access) {
  /* NOLINTNEXTLINE(performance-no-int-to-ptr): it came from one. */
  PyObject *bytes = PyMemoryView_FromMemory((char *)(uintptr_t)host, size_bytes, access);
  return PyObject_CallMethod(device->driver, method, "OKN", buffer_at(address),
                             buffer_offset_bytes(address), bytes);
}

static fe_status copy(fe_drv_device *device, fe_copy_kind kind, uint64_t dst, uint64_t src,
                      size_t size_bytes) {
  /* PyBUF_READ and PyBUF_WRITE, which the limited API names only from 3.11 on. */
  enum { READS = 0x100, WRITES = 0x200 };
  const Py_ssize_t size = (Py_ssize_t)size_bytes;
  const fe_status status = interpreter_enter();
  if (status != FE_OK) return kind == FE_COPY_DOWNLOAD ? status : unless_exiting(status);
  if (kind == FE_COPY_UPLOAD) {
    return interpreter_leave(transfer(device, "upload", dst, src, size, READS));
  }
  if (kind == FE_COPY_DOWNLOAD) {
    return interpreter_leave(transfer(device, "download", src, dst, size, WRITES));
  }
  return interpreter_leave(interpreter_call(
      "copy", Py_BuildValue("OOKOKn", device->driver, buffer_at(dst), buffer_offset_bytes(dst),
                            buffer_at(src), buffer_offset_bytes(src), size)));
}

static fe_op_support op_support(fe_drv_device *device, fe_op op, fe_dtype dtype) {
  const bool is_offered = (unsigned)op < MAX_OPS && device->dtype_sets[op] >> dtype & 1;
  return is_offered ? FE_SUPPORT_STRIDED : FE_SUPPORT_NONE;
}

static fe_status op_run(fe_drv_device *device, fe_drv_stream *stream, const fe_op_call *call,
                        fe_dtype dtype) {
  (void)stream;
  const fe_status status = interpreter_enter();
  if (status != FE_OK) return unless_exiting(status);
  return interpreter_leave(interpreter_call("run", call_arguments(device->driver, call, dtype)));
}

/* `ferrule_NAME.py` is the driver NAME. Any other goes by its file's name. */
static void name_after(const char *path) {
  static const char prefix[] = "ferrule_";
  const char *slash = strrchr(path, '/'), *file = slash ? slash + 1 : path;
  const bool has_prefix = strncmp(file, prefix, strlen(prefix)) == 0;
  if (has_prefix) file += strlen(prefix);
  snprintf(name, sizeof name, "%.*s", (int)(has_prefix ? strcspn(file, ".") : strlen(file)), file);
}

const fe_driver_api *fe_driver_entry_for_script(const fe_driver_services *services,
                                                const char *path) {
  static const fe_driver_api api = {
      .struct_size = sizeof api,
      .abi_major = FE_DRIVER_ABI_MAJOR,
      .abi_minor = FE_DRIVER_ABI_MINOR,
      .name = name,
      .enumerate = enumerate,
      .open = open_device,
      .close = close_device,
      .allocate = allocate,
      .free = free_buffer,
      .copy = copy,
      .op_support = op_support,
      .op_run = op_run,
      .block_begin = interpreter_release,
      .block_end = interpreter_retake,
  };
  core = services;
  snprintf(script, sizeof script, "%s", path);
  name_after(path);
  return &api;
}
