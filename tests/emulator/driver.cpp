// The emulated driver's device, context, memory and modules.

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "emulator/state.h"

struct CUfunc_st {
  CUctx_st* context = nullptr;
  const emulator::Entry* entry = nullptr;
  std::weak_ptr<void> library;
  unsigned long long context_id = context ? context->id : 0;
};

struct CUmod_st {
  CUctx_st* context;
  std::shared_ptr<void> library;
  std::map<std::string, CUfunc_st> functions = {};
  unsigned long long context_id = context->id;
};

namespace emulator {
namespace {

constexpr size_t kMemoryBytes = size_t{8} << 30;
constexpr size_t kAlignment = 256;
// Larger allocations are left untouched, so that a sparse view of one costs no memory.
constexpr size_t kMaxPoisonedBytes = 16 << 20;
constexpr int kMaxParameterBytes = 4096;
constexpr int kMaxSharedBytes = 48 << 10;

// One for each device. The devices share their memory.
CUctx_st primary_contexts[2];
// An array, since a vector would be gone by the time that static objects are destroyed.
thread_local Context context_stack[16];
thread_local size_t context_depth = 0;

size_t free_bytes() {
  size_t left = kMemoryBytes;
  for (auto [address, bytes] : allocations()) left -= bytes;
  return left;
}

Address allocate(size_t bytes) {
  require(bytes > 0, Result::invalid_value, "an allocation of no bytes");
  void* data = nullptr;
  // The slack keeps an overrun from landing in the next allocation.
  require(bytes <= free_bytes() && posix_memalign(&data, kAlignment, bytes + kAlignment) == 0,
          Result::out_of_memory, "out of memory");
  if (bytes <= kMaxPoisonedBytes) std::memset(data, 0xff, bytes);
  allocations().emplace(address_of(data), bytes);
  return address_of(data);
}

void release(Address address) {
  require(allocations().erase(address), Result::invalid_value, "a free of memory that is not allocated");
  std::free(reinterpret_cast<void*>(address));
}

void* checked(Address address, size_t bytes) {
  require(is_allocated(address, bytes), Result::invalid_value, "a copy reaches outside device memory");
  return reinterpret_cast<void*>(address);
}

/// Kernels are linked against nothing, and find this library's functions in the global scope.
void export_to_kernels() {
  Dl_info self;
  dladdr(reinterpret_cast<void*>(&state), &self);
  dlopen(self.dli_fname, RTLD_NOW | RTLD_GLOBAL);
}

std::vector<uint64_t> read_parameters(const Entry& entry, void** parameters) {
  std::vector<uint64_t> slots;
  int bytes = 0;
  for (const int* size = entry.parameter_sizes; *size != 0; ++size) {
    const int alignment = std::min(*size, 8), words = (*size + 7) / 8;
    bytes = (bytes + alignment - 1) / alignment * alignment + *size;
    slots.resize(slots.size() + words);
    std::memcpy(&slots.end()[-words], *parameters++, *size);
  }
  require(bytes <= kMaxParameterBytes, Result::invalid_value, "more than 4096 bytes of parameters");
  return slots;
}

}  // namespace

State& state() {
  static State* const instance = new State;
  return *instance;
}

Context current_context() { return context_depth > 0 ? context_stack[context_depth - 1] : nullptr; }

Result entry_point(const char* symbol, const std::function<void()>& body) {
  std::lock_guard lock(state().mutex);
  auto injected = state().injected.find(symbol);
  if (injected != state().injected.end() && injected->second.after-- <= 0 && injected->second.times-- > 0) {
    state().last_failure = {injected->second.result, "an injected fault"};
    return injected->second.result;
  }
  try {
    body();
    return Result::success;
  } catch (const Failure& failure) {
    ++state().counts.refusals;
    state().last_failure = failure;
    return failure.result;
  }
}

Result in_context(const char* symbol, const std::function<void()>& body) {
  return entry_point(symbol, [&] {
    require(context_depth > 0, Result::invalid_context, "no context is current");
    require(current_context()->id != 0, Result::context_is_destroyed, "the context was reset");
    if (state().fatal) throw Failure(*state().fatal);
    body();
  });
}

Settings* emulator_own_settings() { return &state().settings; }

void emulator_counts(Counts* counts) {
  std::lock_guard lock(state().mutex);
  *counts = state().counts;
  counts->allocations = static_cast<int>(allocations().size());
}

void emulator_inject(const char* symbol, Result result, int times, int after) {
  std::lock_guard lock(state().mutex);
  state().injected[symbol] = {result, times, after};
}

Result cuInit(unsigned) {
  return entry_point(__func__, [] {
    require(state().settings.start == Result::success, state().settings.start, "an injected fault");
    export_to_kernels();
  });
}
Result cuDriverGetVersion(int* version) {
  return entry_point(__func__, [&] { *version = state().settings.driver_version; });
}
Result cuDeviceGetCount(int* count) {
  return entry_point(__func__, [&] { *count = std::size(primary_contexts); });
}
Result cuDeviceGet(int* device, int index) {
  return entry_point(__func__, [&] { *device = index; });
}
Result cuDeviceTotalMem_v2(size_t* bytes, int) {
  return entry_point(__func__, [&] { *bytes = kMemoryBytes; });
}

Result cuGetErrorString(Result result, const char** text) {
  thread_local char copy[256];
  return entry_point(__func__, [&] {
    const Failure& last = state().last_failure;
    *fmt::format_to_n(copy, sizeof copy - 1, "{}", last.result == result ? last.cause : "an error").out =
        '\0';
    *text = copy;
  });
}

Result cuDeviceGetName(char* name, int size, int) {
  return entry_point(__func__, [&] { std::strncpy(name, "emulator", size); });
}

Result cuDeviceGetAttribute(int* value, Attribute attribute, int) {
  return entry_point(__func__, [&] {
    // An H100, so that the same schedules are chosen; but with a small L2, which benchmarks must overflow.
    switch (attribute) {
      case Attribute::multiprocessors: *value = state().settings.multiprocessors; break;
      case Attribute::l2_bytes: *value = 1 << 20; break;
      case Attribute::major: *value = 9; break;
      case Attribute::minor: *value = 0; break;
      case Attribute::memory_pools: *value = 1; break;
      case Attribute::most_shared_bytes: *value = kMaxSharedBytes; break;
      case Attribute::cooperative_launch:  // Its blocks run one at a time.
      case Attribute::shared_by_mps: *value = 0; break;
      case Attribute::clusters: *value = state().settings.largest_cluster > 0; break;
    }
  });
}

Result cuDevicePrimaryCtxRetain(Context* context, int device) {
  static ContextId contexts_started = 0;
  return entry_point(__func__, [&] {
    *context = &primary_contexts[device];
    if ((*context)->id == 0) (*context)->id = ++contexts_started;
  });
}

// What `cudaDeviceReset` does. Modules and events end with the context, and memory from a pool stays.
extern "C" Result cuDevicePrimaryCtxReset_v2(int device) {
  return entry_point(__func__, [&] {
    primary_contexts[device].id = 0;
    end_events_of(&primary_contexts[device]);
  });
}

Result cuCtxGetId(Context context, ContextId* id) {
  std::lock_guard lock(state().mutex);
  if (!context) context = current_context();
  if (!context) return Result::invalid_context;
  *id = context->id;
  return *id == 0 ? Result::context_is_destroyed : Result::success;
}

Result cuOccupancyMaxPotentialClusterSize(int* blocks, Func, const LaunchConfig*) {
  return in_context(__func__, [&] { *blocks = state().settings.largest_cluster; });
}

Result cuCtxGetCurrent(Context* context) {
  return entry_point(__func__, [&] { *context = current_context(); });
}

Result cuCtxPushCurrent_v2(Context context) {
  return entry_point(__func__, [&] {
    require(context_depth < std::size(context_stack), Result::invalid_value, "too many contexts are pushed");
    context_stack[context_depth++] = context;
  });
}

Result cuCtxPopCurrent_v2(Context* context) {
  return entry_point(__func__, [&] {
    require(context_depth > 0, Result::invalid_context, "no context is current");
    *context = context_stack[--context_depth];
  });
}

Result cuMemGetInfo_v2(size_t* free, size_t* total) {
  return in_context(__func__, [&] {
    *free = free_bytes();
    *total = kMemoryBytes;
  });
}

Result cuMemAlloc_v2(Address* address, size_t bytes) {
  return in_context(__func__, [&] {
    check_safe_during_capture();
    *address = allocate(bytes);
  });
}

// Kernels can reach pinned memory at the same address.
Result cuMemAllocHost_v2(void** pinned, size_t bytes) {
  return in_context(__func__, [&] {
    check_safe_during_capture();
    *pinned = reinterpret_cast<void*>(allocate(bytes));
  });
}

Result cuMemFree_v2(Address address) {
  return in_context(__func__, [&] {
    check_safe_during_capture();
    ++state().counts.synchronizations;
    release(address);
  });
}

Result cuMemPoolCreate(Pool* pool, const PoolProperties*) {
  return in_context(__func__, [&] {
    check_safe_during_capture();
    *pool = reinterpret_cast<Pool>(&allocations());
  });
}

Result cuMemPoolSetAttribute(Pool, PoolAttribute, void*) {
  return in_context(__func__, [] {});
}
Result cuMemPoolTrimTo(Pool, size_t) { return in_context(__func__, check_safe_during_capture); }

// The real driver would make this an allocation of the graph's own, which the library must never ask for.
Result cuMemAllocFromPoolAsync(Address* address, size_t bytes, Pool, Stream stream) {
  return in_context(__func__, [&] {
    check_uncaptured(stream);
    *address = allocate(bytes);
  });
}

Result cuMemFreeAsync(Address address, Stream stream) {
  return in_context(__func__, [&] {
    check_uncaptured(stream);
    release(address);
  });
}

Result cuMemcpyHtoDAsync_v2(Address to, const void* from, size_t bytes, Stream stream) {
  return in_context(__func__, [&] { queue(stream, [=] { std::memcpy(checked(to, bytes), from, bytes); }); });
}

Result cuMemcpyDtoHAsync_v2(void* to, Address from, size_t bytes, Stream stream) {
  return in_context(__func__, [&] { queue(stream, [=] { std::memcpy(to, checked(from, bytes), bytes); }); });
}

Result cuMemcpyDtoDAsync_v2(Address to, Address from, size_t bytes, Stream stream) {
  return in_context(__func__, [&] {
    require(std::max(to, from) - std::min(to, from) >= bytes, Result::invalid_value,
            "a copy overlaps itself");
    queue(stream, [=] { std::memcpy(checked(to, bytes), checked(from, bytes), bytes); });
  });
}

Result cuMemsetD8Async(Address to, unsigned char value, size_t bytes, Stream stream) {
  return in_context(__func__, [&] { queue(stream, [=] { std::memset(checked(to, bytes), value, bytes); }); });
}

// The emulated NVRTC's code is the path of a shared library.
Result cuModuleLoadData(Module* module, const void* code) {
  return in_context(__func__, [&] {
    check_safe_during_capture();
    void* library = dlopen(static_cast<const char*>(code), RTLD_NOW);
    if (!library) throw Failure{Result::invalid_image, dlerror()};
    *module = new CUmod_st{current_context(), {library, dlclose}};
    state().modules.insert(*module);
    ++state().counts.modules;
  });
}

Result cuModuleUnload(Module module) {
  return in_context(__func__, [&] {
    check_safe_during_capture();
    require(module->context_id == module->context->id, Result::invalid_handle, "a reset unloaded the module");
    state().modules.erase(module);
    delete module;
    --state().counts.modules;
  });
}

Result cuModuleGetFunction(Func* function, Module module, const char* name) {
  return in_context(__func__, [&] {
    std::string symbol = fmt::format("emulator_entry_{}", name);
    const auto* entry = static_cast<const Entry*>(dlsym(module->library.get(), symbol.c_str()));
    require(entry, Result::not_found, "the module has no such kernel");
    require(entry->end - entry->shared <= kMaxSharedBytes + static_cast<int>(kAlignment),
            Result::invalid_image, "more than 48 KiB of shared memory");
    *function = &(module->functions[name] = {module->context, entry, module->library});
  });
}

Result cuFuncSetAttribute(Func, FunctionAttribute, int) {
  return in_context(__func__,
                    [] { throw Failure{Result::invalid_value, "dynamic shared memory is not emulated"}; });
}

Result cuLaunchCooperativeKernel(Func, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                                 Stream, void**) {
  return in_context(__func__,
                    [] { throw Failure{Result::invalid_value, "cooperative launches are not emulated"}; });
}

Result cuLaunchKernelEx(const LaunchConfig*, Func, void**, void**) {
  return in_context(__func__,
                    [] { throw Failure{Result::invalid_value, "launch attributes are not emulated"}; });
}

Result cuLaunchKernel(Func function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
                      unsigned block_y, unsigned block_z, unsigned shared_bytes, Stream stream,
                      void** parameters, void**) {
  return in_context(__func__, [&] {
    require(grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1 && shared_bytes == 0,
            Result::invalid_value, "only 1-d launches with static shared memory are emulated");
    require(blocks > 0 && blocks < 1U << 31, Result::invalid_value, "the number of blocks is out of range");
    require(threads > 0 && threads <= std::min<unsigned>(1024, function->entry->max_threads),
            Result::invalid_value, "the number of threads is outside the launch bounds");
    check_owner(function->context, stream);
    require(function->context_id == function->context->id, Result::invalid_handle,
            "a reset unloaded the kernel");
    queue(stream, [=, kernel = *function, slots = read_parameters(*function->entry, parameters)] {
      require(!kernel.library.expired(), Result::invalid_handle, "a graph's kernel has been unloaded");
      try {
        run_kernel(*kernel.entry, blocks, threads, slots);
      } catch (const Failure& fault) {
        if (!state().settings.faults_are_fatal) throw;
        state().fatal = fault;
      }
    });
  });
}

}  // namespace emulator
