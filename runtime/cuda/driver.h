#pragma once

// The part of the CUDA driver API that we use. The driver is opened at run time, so that one build works
// with or without it, and needs no toolkit. A test holds these declarations against the real header.

#include <fusewright/device.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

struct CUctx_st;
struct CUevent_st;
struct CUfunc_st;
struct CUgraph_st;
struct CUgraphExec_st;
struct CUgraphNode_st;

struct CUmemPoolHandle_st;
struct CUmod_st;
struct CUuserObject_st;

namespace fusewright::runtime::gpu {

using Context = CUctx_st*;
using Event = CUevent_st*;
using Func = CUfunc_st*;
using Graph = CUgraph_st*;
using GraphExec = CUgraphExec_st*;
using GraphNode = CUgraphNode_st*;
using Module = CUmod_st*;
using Pool = CUmemPoolHandle_st*;
using UserObject = CUuserObject_st*;
using Address = unsigned long long;
/// Tells a GPU's context from the one that `cudaDeviceReset` ended, whose handle it keeps.
using ContextId = unsigned long long;

inline Address address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

enum class Result {
  success = 0,
  invalid_value = 1,
  out_of_memory = 2,
  no_device = 100,
  invalid_device = 101,
  invalid_image = 200,
  invalid_context = 201,
  ecc_uncorrectable = 214,
  invalid_handle = 400,
  not_found = 500,
  illegal_address = 700,
  launch_timeout = 702,
  context_is_destroyed = 709,
  failed_assert = 710,
  hardware_stack_error = 714,
  misaligned_address = 716,
  launch_failed = 719,
  capture_unsupported = 900,
  capture_invalidated = 901,
  capture_implicit = 906,
};

enum class Attribute {
  multiprocessors = 16,
  l2_bytes = 38,
  major = 75,
  minor = 76,
  cooperative_launch = 95,
  most_shared_bytes = 97,
  memory_pools = 115,
  clusters = 120,
  shared_by_mps = 133,
};
enum class FunctionAttribute { most_dynamic_shared_bytes = 8 };
enum class CaptureMode { global = 0, thread_only = 1, relaxed = 2 };
enum class CaptureStatus { none = 0, active = 1, invalidated = 2 };
enum class PoolAttribute { release_threshold = 4 };

inline constexpr int kOldestCudaMajor = 12;
inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventDisableTiming = 2;
inline constexpr unsigned kUserObjectNoDestructorSync = 1;
inline constexpr unsigned kUserObjectMove = 1;

struct PoolProperties {
  int allocation_type = 1;  ///< Pinned.
  int handle_types = 0;
  int location_type = 1;  ///< A device.
  int device = 0;
  uint64_t reserved[9] = {};
};

/// The one launch attribute that is used: programmatic stream serialisation.
struct EarlyStart {
  int id = 6;
  alignas(8) int is_allowed = 1;
  int reserved[15] = {};
};

struct LaunchConfig {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes = 0;
  Stream stream = nullptr;
  EarlyStart* attributes = nullptr;
  unsigned attribute_count = 0;
};

// Each row is our name, the symbol with its explicit version, and the parameters.
#define FUSEWRIGHT_DRIVER_FUNCTIONS(X)                                                                     \
  X(init, cuInit, unsigned)                                                                                \
  X(get_version, cuDriverGetVersion, int*)                                                                 \
  X(get_error_string, cuGetErrorString, Result, const char**)                                              \
  X(device_count, cuDeviceGetCount, int*)                                                                  \
  X(device_get, cuDeviceGet, int*, int)                                                                    \
  X(device_name, cuDeviceGetName, char*, int, int)                                                         \
  X(device_attribute, cuDeviceGetAttribute, int*, Attribute, int)                                          \
  X(device_total_memory, cuDeviceTotalMem_v2, size_t*, int)                                                \
  X(primary_context_retain, cuDevicePrimaryCtxRetain, Context*, int)                                       \
  X(context_get_current, cuCtxGetCurrent, Context*)                                                        \
  X(context_id, cuCtxGetId, Context, ContextId*)                                                           \
  X(context_push, cuCtxPushCurrent_v2, Context)                                                            \
  X(context_pop, cuCtxPopCurrent_v2, Context*)                                                             \
  X(module_load, cuModuleLoadData, Module*, const void*)                                                   \
  X(module_unload, cuModuleUnload, Module)                                                                 \
  X(module_get_function, cuModuleGetFunction, Func*, Module, const char*)                                  \
  X(launch_kernel, cuLaunchKernel, Func, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,       \
    unsigned, Stream, void**, void**)                                                                      \
  X(launch_cooperative, cuLaunchCooperativeKernel, Func, unsigned, unsigned, unsigned, unsigned, unsigned, \
    unsigned, unsigned, Stream, void**)                                                                    \
  X(launch_with_attributes, cuLaunchKernelEx, const LaunchConfig*, Func, void**, void**)                   \
  X(function_set_attribute, cuFuncSetAttribute, Func, FunctionAttribute, int)                              \
  X(max_cluster_size, cuOccupancyMaxPotentialClusterSize, int*, Func, const LaunchConfig*)                 \
  X(mem_get_info, cuMemGetInfo_v2, size_t*, size_t*)                                                       \
  X(mem_alloc, cuMemAlloc_v2, Address*, size_t)                                                            \
  X(mem_alloc_host, cuMemAllocHost_v2, void**, size_t)                                                     \
  X(mem_free, cuMemFree_v2, Address)                                                                       \
  X(pool_create, cuMemPoolCreate, Pool*, const PoolProperties*)                                            \
  X(pool_set_attribute, cuMemPoolSetAttribute, Pool, PoolAttribute, void*)                                 \
  X(pool_trim, cuMemPoolTrimTo, Pool, size_t)                                                              \
  X(pool_alloc_async, cuMemAllocFromPoolAsync, Address*, size_t, Pool, Stream)                             \
  X(mem_free_async, cuMemFreeAsync, Address, Stream)                                                       \
  X(copy_to_device_async, cuMemcpyHtoDAsync_v2, Address, const void*, size_t, Stream)                      \
  X(copy_to_host_async, cuMemcpyDtoHAsync_v2, void*, Address, size_t, Stream)                              \
  X(copy_on_device_async, cuMemcpyDtoDAsync_v2, Address, Address, size_t, Stream)                          \
  X(memset_async, cuMemsetD8Async, Address, unsigned char, size_t, Stream)                                 \
  X(stream_create, cuStreamCreate, Stream*, unsigned)                                                      \
  X(stream_destroy, cuStreamDestroy_v2, Stream)                                                            \
  X(stream_synchronize, cuStreamSynchronize, Stream)                                                       \
  X(stream_wait_event, cuStreamWaitEvent, Stream, Event, unsigned)                                         \
  X(event_create, cuEventCreate, Event*, unsigned)                                                         \
  X(event_destroy, cuEventDestroy_v2, Event)                                                               \
  X(event_record, cuEventRecord, Event, Stream)                                                            \
  X(event_synchronize, cuEventSynchronize, Event)                                                          \
  X(event_elapsed_ms, cuEventElapsedTime, float*, Event, Event)                                            \
  X(begin_capture, cuStreamBeginCapture_v2, Stream, CaptureMode)                                           \
  X(end_capture, cuStreamEndCapture, Stream, Graph*)                                                       \
  X(capture_status, cuStreamIsCapturing, Stream, CaptureStatus*)                                           \
  X(capture_info, cuStreamGetCaptureInfo_v2, Stream, CaptureStatus*, uint64_t*, Graph*, const GraphNode**, \
    size_t*)                                                                                               \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, CaptureMode*)                                \
  X(graph_instantiate, cuGraphInstantiateWithFlags, GraphExec*, Graph, unsigned long long)                 \
  X(graph_launch, cuGraphLaunch, GraphExec, Stream)                                                        \
  X(graph_destroy, cuGraphDestroy, Graph)                                                                  \
  X(graph_exec_destroy, cuGraphExecDestroy, GraphExec)                                                     \
  X(user_object_create, cuUserObjectCreate, UserObject*, void*, void (*)(void*), unsigned, unsigned)       \
  X(graph_retain_user_object, cuGraphRetainUserObject, Graph, UserObject, unsigned, unsigned)

[[noreturn]] void throw_driver_error(const char* symbol, Result result);

/// Calling it throws an `Error` on failure. Destructors use `unchecked`, which returns the result.
template <class... Parameters>
struct DriverFunction {
  const char* symbol;
  Result (*unchecked)(Parameters...) = nullptr;

  void operator()(Parameters... arguments) const { check(unchecked(arguments...)); }
  void check(Result result) const {
    if (result != Result::success) throw_driver_error(symbol, result);
  }
};

struct Driver {
#define FUSEWRIGHT_DECLARE(name, symbol, ...) DriverFunction<__VA_ARGS__> name{#symbol};
  FUSEWRIGHT_DRIVER_FUNCTIONS(FUSEWRIGHT_DECLARE)
#undef FUSEWRIGHT_DECLARE
  int version = 0;  ///< 12080 for CUDA 12.8.
  int devices = 0;
};

/// The initialised driver. Throws, with the cause and the remedy, if there is none, and looks again next
/// time.
const Driver& driver();

/// Whether this process was forked from one that had started the driver, which then does not work here.
bool is_driver_inherited();

struct Properties {
  std::string name;  ///< "emulator" for the tests' stand-in, whose timings mean nothing.
  int sm;            ///< The compute capability, times ten.
  int multiprocessors;
  int l2_bytes;
  size_t memory_bytes;
  bool has_memory_pools;
  bool has_clusters;
  int grid_shared_bytes;  ///< As `Target` has it.
};

/// Throws if there is no such GPU. It creates no context.
const Properties& properties(Device device);

/// Makes the GPU's primary context current while it lives, and then restores the caller's.
class ContextGuard {
 public:
  explicit ContextGuard(Device device);
  ~ContextGuard();
  ContextGuard(const ContextGuard&) = delete;
  ContextGuard& operator=(const ContextGuard&) = delete;

  ContextId id() const { return id_; }

 private:
  ContextId id_ = 0;
  bool pushed_ = false;
};

/// Whether no reset has ended this context of the GPU, as far as the last `ContextGuard` saw.
bool is_live(Device device, ContextId id);

/// The GPUs on which a `ContextGuard` has been made. Asking does not open the driver.
std::vector<Device> devices_in_use();

}  // namespace fusewright::runtime::gpu
