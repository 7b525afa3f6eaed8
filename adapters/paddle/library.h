/* Calls into Paddle's library, which is loaded after this one, and raising Paddle's errors. */
#ifndef PD_LIBRARY_H
#define PD_LIBRARY_H

#include "abi.h"
#include "ferrule/ferrule.h"

/* Paddle then spells the devices as its CUDA build does, and reads FLAGS_selected_gpus. */
#define PD_DEVICE_TYPE "gpu"

#define PD_SELECT_KERNEL_SYMBOL                                                                  \
  "_ZNK3phi13KernelFactory24SelectKernelOrThrowErrorERKNSt7__cxx1112basic_stringIcSt11char_trai" \
  "tsIcESaIcEEERKNS_9KernelKeyEb"

typedef struct pd_library {
  void *(*kernel_factory)(void);
  const pd_registered_kernel *(*find_kernel)(void *factory, const pd_string *name,
                                             const pd_kernel_key *key);
  pd_kernel_choice (*select_kernel)(void *factory, const pd_string *name, const pd_kernel_key *key,
                                    bool allows_strides);
  void (*register_kernel)(const char *name, const char *backend, int dtype, int layout,
                          size_t input_count, const int *inputs, size_t attribute_count,
                          const int *attributes, size_t output_count, const int *outputs,
                          void (*adjust)(const pd_kernel_key *, pd_registered_kernel *),
                          void (*static_entry)(pd_kernel_context *), void (*eager_entry)(void));
  void *(*context_pool)(void);
  const pd_context *(*find_context)(void *pool, const pd_place *place);
  void (*share_tensor)(pd_tensor *out_tensor, const pd_tensor *original);
  void (*destroy_tensor)(pd_tensor *tensor);
  void (*resize)(pd_tensor *tensor, int64_t rank, const int64_t *sizes, pd_status *out_status);
  void *(*allocate)(const pd_context *context, pd_tensor *tensor, pd_dtype dtype, size_t size_bytes,
                    bool is_pinned, bool is_fake);
  fe_stream *(*stream)(const pd_context *context);
  void *(*generator)(const pd_context *context);
  fe_philox (*advance_generator)(void *generator, uint64_t words);
  fe_communicator *(*find_communicator)(const pd_place *place, int group);

  void *(*allocate_exception)(size_t size_bytes);
  void (*construct_exception)(void *exception, const pd_error_summary *summary, const char *file,
                              int line);
  void (*destroy_exception)(void *exception);
  void *exception_type;
  void (*throw_exception)(void *exception, void *type, void (*destroy)(void *));
} pd_library;

extern pd_library paddle;

/* Fills in `paddle`. `bindings_path` is that of Paddle's Python extension. */
FE_NODISCARD fe_status pd_library_bind(const char *bindings_path);

/* Throws Paddle's C++ exception, which Python shows as the error of that kind. Never call it, nor
 * `pd_check`, on behalf of a destructor. */
_Noreturn void pd_throw(pd_error code, const char *format, ...) FE_PRINTF(2);

/* Throws this thread's last error, unless `status` is FE_OK. */
void pd_check(fe_status status);

/* Borrows `text`, for a function that takes a constant string. */
pd_string pd_string_view(const char *text);

#endif
