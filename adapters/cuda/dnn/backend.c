/* cuDNN's graph API, which serves convolutions and attention. A graph has one engine, with no
 * knobs, but a convolution that can use TF32 has a second, which does not: a caller says what it
 * allows by its choice. A descriptor keeps the descriptors that it names alive. */
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "dnn/dnn.h"

typedef struct attribute {
  struct attribute *next;
  cudnnBackendAttributeName_t name;
  cudnnBackendAttributeType_t type;
  int64_t count;
  _Alignas(max_align_t) char values[];
} attribute;

struct descriptor {
  cudnnBackendDescriptorType_t type;
  atomic_int holder_count;
  attribute *attributes; /* The latest first. */
};

/* The types that are not listed are enumerations, and as large as an int. */
static size_t value_bytes(cudnnBackendAttributeType_t type) {
  switch (type) {
    case CUDNN_TYPE_BOOLEAN:
    case CUDNN_TYPE_CHAR:
      return 1;
    case CUDNN_TYPE_HANDLE:
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_DOUBLE:
    case CUDNN_TYPE_VOID_PTR:
    case CUDNN_TYPE_BACKEND_DESCRIPTOR:
      return 8;
    case CUDNN_TYPE_FRACTION:
      return sizeof(cudnnFraction_t);
    default:
      return sizeof(int);
  }
}

static descriptor **children_of(attribute *it, int64_t *out_count) {
  *out_count = it->type == CUDNN_TYPE_BACKEND_DESCRIPTOR ? it->count : 0;
  return (descriptor **)(void *)it->values;
}

cudnnBackendDescriptorType_t descriptor_type(const descriptor *it) { return it->type; }

static attribute *find(const descriptor *it, cudnnBackendAttributeName_t name) {
  attribute *found = it ? it->attributes : NULL;
  while (found && found->name != name) found = found->next;
  return found;
}

const void *find_values(const descriptor *it, cudnnBackendAttributeName_t name,
                        int64_t *out_count) {
  const attribute *found = find(it, name);
  *out_count = found ? found->count : 0;
  return *out_count ? found->values : NULL;
}

const descriptor *find_child(const descriptor *it, cudnnBackendAttributeName_t name) {
  int64_t count;
  const descriptor *const *children = (const descriptor *const *)find_values(it, name, &count);
  return children ? *children : NULL;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t *out_descriptor) {
  descriptor *created = malloc(sizeof *created);
  if (!created) return CUDNN_STATUS_ALLOC_FAILED;
  *created = (descriptor){type, 1, NULL};
  *out_descriptor = created;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t handle) {
  descriptor *it = handle;
  if (!it || --it->holder_count) return CUDNN_STATUS_SUCCESS;
  for (attribute *each = it->attributes, *next; each; each = next) {
    int64_t count;
    descriptor **children = children_of(each, &count);
    while (count--) cudnnBackendDestroyDescriptor(children[count]);
    next = each->next;
    free(each);
  }
  free(it);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t handle,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void *values) {
  descriptor *it = handle;
  if (!it || count < 0 || (count && !values)) return CUDNN_STATUS_BAD_PARAM;
  const size_t size_bytes = (size_t)count * value_bytes(type);
  attribute *added = malloc(sizeof *added + size_bytes);
  if (!added) return CUDNN_STATUS_ALLOC_FAILED;
  *added = (attribute){it->attributes, name, type, count};
  if (count) memcpy(added->values, values, size_bytes);
  descriptor **children = children_of(added, &count);
  while (count--) {
    if (children[count]) children[count]->holder_count++;
  }
  it->attributes = added;
  return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t set_number(descriptor *it, cudnnBackendAttributeName_t name, int64_t number) {
  return cudnnBackendSetAttribute(it, name, CUDNN_TYPE_INT64, 1, &number);
}

/* Hands `child` over to `it`, whatever it returns. */
static cudnnStatus_t adopt(descriptor *it, cudnnBackendAttributeName_t name, descriptor *child,
                           cudnnStatus_t status) {
  if (!status) {
    status = cudnnBackendSetAttribute(it, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, (void *)&child);
  }
  cudnnBackendDestroyDescriptor(child);
  return status;
}

static const descriptor *graph_of(const descriptor *configuration) {
  return find_child(find_child(configuration, CUDNN_ATTR_ENGINECFG_ENGINE),
                    CUDNN_ATTR_ENGINE_OPERATION_GRAPH);
}

static int engine_count(const descriptor *graph) {
  if (convolves_integers(graph)) return 0;
  fe_model_convolution it;
  return 1 + (find_convolution(graph, &it) &&
              precision_of(it.element_bytes, true) == FE_PRECISION_TF32);
}

static bool uses_tf32(const descriptor *engine) {
  int64_t count;
  const int64_t *index = find_values(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, &count);
  return index && !*index &&
         engine_count(find_child(engine, CUDNN_ATTR_ENGINE_OPERATION_GRAPH)) > 1;
}

static cudnnStatus_t add_engine(descriptor *configuration, const descriptor *graph, int index) {
  cudnnBackendDescriptor_t engine;
  TRY(cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine));
  return adopt(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, engine,
               set_number(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, index)
                   ?: cudnnBackendSetAttribute(engine, CUDNN_ATTR_ENGINE_OPERATION_GRAPH,
                                               CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, (void *)&graph)
                   ?: cudnnBackendFinalize(engine));
}

static int64_t workspace_of(const descriptor *configuration) {
  return (int64_t)estimated(WORKSPACES, estimate_graph(graph_of(configuration)));
}

static cudnnStatus_t add_results(descriptor *heuristics) {
  const descriptor *graph = find_child(heuristics, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
  const int count = engine_count(graph);
  cudnnBackendDescriptor_t results[2] = {0};
  cudnnStatus_t status = CUDNN_STATUS_SUCCESS;
  for (int i = 0; i < count && !status; i++) {
    status = cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, &results[i])
                 ?: add_engine(results[i], graph, i) ?: cudnnBackendFinalize(results[i]);
  }
  if (!status) {
    status = cudnnBackendSetAttribute(heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                      CUDNN_TYPE_BACKEND_DESCRIPTOR, count, (void *)results);
  }
  for (size_t i = 0; i < COUNT_OF(results); i++) cudnnBackendDestroyDescriptor(results[i]);
  return status;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle) {
  descriptor *it = handle;
  if (!it) return CUDNN_STATUS_BAD_PARAM;
  switch (it->type) {
    case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR:
      return set_number(it, CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT, engine_count(it));
    case CUDNN_BACKEND_ENGINE_DESCRIPTOR:
      return cudnnBackendSetAttribute(
          it, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, uses_tf32(it),
          &(cudnnBackendNumericalNote_t){CUDNN_NUMERICAL_NOTE_TENSOR_CORE});
    case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
      return add_results(it);
    case CUDNN_BACKEND_ENGINECFG_DESCRIPTOR:
      TRY(cudnnBackendSetAttribute(it, CUDNN_ATTR_ENGINECFG_SHARED_MEMORY_USED, CUDNN_TYPE_INT32, 1,
                                   &(int32_t){0}));
      return set_number(it, CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE, workspace_of(it));
    case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
      return set_number(it, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                        workspace_of(find_child(it, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)));
    default:
      return CUDNN_STATUS_SUCCESS;
  }
}

/* The caller supplies empty descriptors, to be filled. */
static cudnnStatus_t copy_attributes(descriptor *to, const attribute *from) {
  if (!from) return CUDNN_STATUS_SUCCESS;
  TRY(copy_attributes(to, from->next));
  return cudnnBackendSetAttribute(to, from->name, from->type, from->count, from->values);
}

static bool is_empty_list(cudnnBackendAttributeName_t name) {
  return name == CUDNN_ATTR_ENGINE_KNOB_INFO || name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE ||
         name == CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE || name == CUDNN_ATTR_ENGINECFG_KNOB_CHOICES;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t handle,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t capacity,
                                       int64_t *out_count, void *out_values) {
  attribute *found = find(handle, name);
  if (!found && !is_empty_list(name)) {
    char what[64];
    snprintf(what, sizeof what, "cudnnBackendGetAttribute of attribute %d", (int)name);
    return fe_dry_refuse(what, CUDNN_STATUS_NOT_SUPPORTED);
  }
  if (out_count) *out_count = found ? found->count : 0;
  if (out_count && out_values && capacity > 0 && *out_count > capacity) *out_count = capacity;
  if (!found || !out_values) return CUDNN_STATUS_SUCCESS;
  if (type != found->type) return CUDNN_STATUS_BAD_PARAM;
  int64_t count;
  descriptor **children = children_of(found, &count);
  for (int64_t i = 0; i < count && i < capacity; i++) {
    TRY(copy_attributes(((descriptor **)out_values)[i], children[i]->attributes));
  }
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) return CUDNN_STATUS_SUCCESS;
  count = capacity < found->count ? capacity : found->count;
  memcpy(out_values, found->values, (size_t)count * value_bytes(type));
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t operands) {
  const descriptor *configuration = find_child(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
  fe_model_convolution it;
  if (!handle || !find_convolution(graph_of(configuration), &it))
    return STATUS_OF(queue_on_handle(handle));
  fe_forecast_pause();
  const bool allows_tf32 = uses_tf32(find_child(configuration, CUDNN_ATTR_ENGINECFG_ENGINE));
  const fe_cost cost =
      fe_cost_convolution(fe_forecast_rates(), &it, precision_of(it.element_bytes, allows_tf32));
  fe_forecast_resume();
  const char *name = it.makes_filter_gradient  ? "convolution, to the filter's gradient"
                     : it.makes_input_gradient ? "convolution, to the input's gradient"
                                               : "convolution";
  return STATUS_OF(
      queue_costed_kernel(((library_handle *)handle)->stream, FE_CALL_DNN, name, cost));
}
