#include "runtime/cuda/transfer.h"

#include "runtime/cuda/capture.h"
#include "runtime/index_faults.h"

namespace fusewright::runtime::gpu {

void upload(void* to, const void* from, size_t bytes, Device device) {
  ContextGuard context(device);
  refuse_during_capture("copy to the GPU");
  RelaxedCapture relaxed;
  driver().copy_to_device_async(address_of(to), from, bytes, current_stream());
  driver().stream_synchronize(current_stream());
}

void download(void* to, const void* from, size_t bytes, Device device) {
  ContextGuard context(device);
  refuse_during_capture("copy from the GPU");
  RelaxedCapture relaxed;
  driver().copy_to_host_async(to, address_of(from), bytes, current_stream());
  driver().stream_synchronize(current_stream());
  throw_index_faults(device);
}

void copy(void* to, const void* from, size_t bytes, Device device) {
  ContextGuard context(device);
  driver().copy_on_device_async(address_of(to), address_of(from), bytes, current_stream());
}

void clear(void* to, size_t bytes, Device device) {
  ContextGuard context(device);
  driver().memset_async(address_of(to), 0, bytes, current_stream());
}

}  // namespace fusewright::runtime::gpu
