#pragma once

#include <fusewright/spec.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

struct CUstream_st;

namespace fusewright {

/// The first GPU if it is usable, else the CPU.
Device default_device();

/// A `CUstream` or a `cudaStream_t`.
using Stream = CUstream_st*;

/// Where the calling thread queues GPU work: the legacy default stream unless a guard says otherwise.
Stream current_stream();

/// Makes `stream` the calling thread's current stream while it lives. The stream must outlive the guard,
/// but not the tensors made under it.
class StreamGuard {
 public:
  explicit StreamGuard(Stream stream);
  ~StreamGuard();
  StreamGuard(const StreamGuard&) = delete;
  StreamGuard& operator=(const StreamGuard&) = delete;

 private:
  Stream previous_;
};

/// Waits for the work queued on the current stream.
void synchronize();

/// Returns `bytes` of memory aligned to 16 bytes, for use on `stream`. The pointer's deleter frees it.
using Allocator = std::function<std::shared_ptr<void>(size_t bytes, Device device, Stream stream)>;

/// Takes all later tensors and temporaries from `allocator`; an empty one restores the default.
void set_allocator(Allocator allocator);

/// Sets how many threads CPU kernels may use. The default is `FUSEWRIGHT_THREADS`, else `OMP_NUM_THREADS`,
/// else one for each core that the process may use; in a forked child it is 1.
void set_threads(int count);
int threads();

/// Counts since the process started.
struct Stats {
  int64_t compilations = 0;
  int64_t launches = 0;
  int64_t plan_cache_hits = 0;    ///< Calls that found their launch list ready.
  int64_t kernel_cache_hits = 0;  ///< Kernels that a new plan found compiled.
  int64_t disk_cache_hits = 0;    ///< Kernels that were read from disk instead of being compiled.
};

Stats stats();

}  // namespace fusewright
