#include "library.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "ferrule/testing.h"

pd_library paddle;

#define SYMBOL(field, name) {offsetof(pd_library, field), name}

static const struct {
  size_t offset;
  const char *name;
} symbols[] = {
    SYMBOL(kernel_factory, "_ZN3phi13KernelFactory8InstanceEv"),
    SYMBOL(find_kernel,
           "_ZNK3phi13KernelFactory12SelectKernelERKNSt7__cxx1112basic_stringIcSt11char_traitsIcES"
           "aIcEEERKNS_9KernelKeyE"),
    SYMBOL(select_kernel, PD_SELECT_KERNEL_SYMBOL),
    SYMBOL(register_kernel, "PD_RegisterPhiKernel"),
    SYMBOL(context_pool, "_ZN6paddle12experimental17DeviceContextPool8InstanceEv"),
    SYMBOL(find_context, "_ZN6paddle12experimental17DeviceContextPool3GetERKN3phi5PlaceE"),
    SYMBOL(share_tensor, "_ZN3phi11DenseTensorC1ERKS0_"),
    SYMBOL(destroy_tensor, "_ZN3phi11DenseTensorD1Ev"),
    SYMBOL(resize, "PD_TensorSetDims"),
    SYMBOL(allocate, "_ZNK3phi13DeviceContext5AllocEPNS_10TensorBaseENS_8DataTypeEmbb"),
    SYMBOL(stream, "_ZNK3phi13CustomContext6streamEv"),
    SYMBOL(generator, "_ZNK3phi13DeviceContext12GetGeneratorEv"),
    SYMBOL(advance_generator, "_ZN3phi9Generator15IncrementOffsetEm"),
    SYMBOL(find_communicator, "_ZN3phi6detail10GetCCLCommERKNS_5PlaceEi"),
    SYMBOL(allocate_exception, "__cxa_allocate_exception"),
    SYMBOL(construct_exception, "_ZN6common7enforce13EnforceNotMetC1ERKNS_12ErrorSummaryEPKci"),
    SYMBOL(destroy_exception, "_ZN6common7enforce13EnforceNotMetD1Ev"),
    SYMBOL(exception_type, "_ZTIN6common7enforce13EnforceNotMetE"),
    SYMBOL(throw_exception, "__cxa_throw"),
};

fe_status pd_library_bind(const char *bindings_path) {
  void *library = dlopen("libphi_core.so", RTLD_NOW | RTLD_NOLOAD);
  void *bindings = dlopen(bindings_path, RTLD_NOW | RTLD_NOLOAD);
  if (!library || !bindings) {
    return fe_fail(FE_UNSUPPORTED, "it has not loaded %s",
                   library ? bindings_path : "libphi_core.so");
  }
  fe_status status = FE_OK;
  for (size_t i = 0; i < sizeof symbols / sizeof *symbols; i++) {
    void *address = dlsym(library, symbols[i].name);
    if (!address) address = dlsym(bindings, symbols[i].name);
    if (!address) status = fe_fail(FE_UNSUPPORTED, "its library lacks %s", symbols[i].name);
    memcpy((char *)&paddle + symbols[i].offset, (void *)&address, sizeof address);
  }
  return status;
}

pd_string pd_string_view(const char *text) {
  const size_t length = strlen(text);
  return (pd_string){text, length, length, 0};
}

static _Noreturn void throw_message(pd_error code, const char *message) {
  const pd_error_summary summary = {code, pd_string_view(message)};
  void *exception = paddle.allocate_exception(PD_EXCEPTION_BYTES);
  paddle.construct_exception(exception, &summary, "Ferrule", 0);
  paddle.throw_exception(exception, paddle.exception_type, paddle.destroy_exception);
  __builtin_unreachable();
}

void pd_throw(pd_error code, const char *format, ...) {
  char message[1024];
  va_list values;
  va_start(values, format);
  vsnprintf(message, sizeof message, format, values);
  va_end(values);
  if (code == PD_UNIMPLEMENTED) fe_test_note_refusal(message);
  throw_message(code, message);
}

void pd_check(fe_status status) {
  if (status == FE_OK) return;
  if (status == FE_NO_HOST_MEMORY || status == FE_NO_DEVICE_MEMORY) {
    pd_throw(PD_RESOURCE_EXHAUSTED, "Out of memory error: %s", fe_last_error());
  }
  const pd_error code = status == FE_INVALID_ARGUMENT ? PD_INVALID_ARGUMENT
                        : status == FE_OUT_OF_RANGE   ? PD_OUT_OF_RANGE
                        : status == FE_UNSUPPORTED    ? PD_UNIMPLEMENTED
                        : status == FE_BAD_STATE      ? PD_PRECONDITION_NOT_MET
                                                      : PD_EXTERNAL;
  throw_message(code, fe_last_error()); /* The runtime refuses much that CUDA does too. */
}
