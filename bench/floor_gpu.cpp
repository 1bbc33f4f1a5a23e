#include <algorithm>
#include <map>
#include <mutex>

#include "bench/floor.h"
#include "compiler/ir/shape.h"
#include "runtime/cuda/driver.h"
#include "runtime/kernel_cache.h"

namespace fusewright::bench {
namespace {

namespace gpu = runtime::gpu;

constexpr int64_t kVectorBytes = 16;

struct LaunchShape {
  int accesses;  ///< Of 16 bytes, in flight for each thread.
  int threads;
};
constexpr LaunchShape kLaunchShapes[] = {{1, 128}, {1, 256}, {1, 512}, {2, 128}, {2, 256},
                                         {2, 512}, {4, 128}, {4, 256}, {8, 256}};

// Each block takes an equal share of the reads and of the writes, so the two mix evenly in any ratio.
constexpr char kFloorKernel[] = R"(struct __align__(16) Vector {{ unsigned x, y, z, w; }};

extern "C" __global__ void move_bytes(const Vector* __restrict__ source, Vector* __restrict__ target,
                                      long long reads, long long writes, int block_reads, int block_writes) {{
  const long long first_read = (long long)blockIdx.x * block_reads;
  const long long first_write = (long long)blockIdx.x * block_writes;
  Vector loaded[{0}];
#pragma unroll
  for (int k = 0; k < {0}; ++k) {{
    const int i = k * blockDim.x + threadIdx.x;
    loaded[k] = Vector{{0, 0, 0, 0}};
    if (i < block_reads && first_read + i < reads) loaded[k] = source[first_read + i];
  }}
  Vector mixed = loaded[0];
#pragma unroll
  for (int k = 1; k < {0}; ++k) {{
    mixed.x ^= loaded[k].x;
    mixed.y ^= loaded[k].y;
    mixed.z ^= loaded[k].z;
    mixed.w ^= loaded[k].w;
  }}
#pragma unroll
  for (int k = 0; k < {0}; ++k) {{
    const int i = k * blockDim.x + threadIdx.x;
    if (i < block_writes && first_write + i < writes) target[first_write + i] = mixed;
  }}
  // All but never true. It keeps the loads of a thread that has nothing to store.
  if ((mixed.x ^ mixed.y) == 0x9e3779b9u && (mixed.z ^ mixed.w) == 0x7f4a7c15u) target[0] = mixed;
}}
)";

/// Stays loaded for the life of the context.
gpu::Func kernel_for(int accesses, Device device) {
  static std::mutex mutex;
  static std::map<std::pair<gpu::ContextId, int>, gpu::Func> kernels;
  const std::lock_guard lock(mutex);
  gpu::Func& kernel = kernels[{gpu::ContextGuard(device).id(), accesses}];
  if (kernel) return kernel;
  const Target target = runtime::cuda_backend().target(device);
  runtime::load_code(fmt::format(kFloorKernel, accesses), target, [&](const std::string& code) {
    gpu::Module module = nullptr;
    gpu::driver().module_load(&module, code.c_str());
    gpu::driver().module_get_function(&kernel, module, "move_bytes");
  });
  return kernel;
}

Mover mover_for(LaunchShape shape, Traffic traffic, Device device) {
  constexpr int64_t kUnitVectors = kFloorUnitBytes / kVectorBytes;
  const int64_t read_units = ir::ceil_div(traffic.read, kFloorUnitBytes);
  const int64_t write_units = ir::ceil_div(traffic.written, kFloorUnitBytes);
  const int64_t blocks = ir::ceil_div(std::max({read_units, write_units, int64_t{1}}) * kUnitVectors,
                                      shape.accesses * shape.threads);
  int64_t reads = read_units * kUnitVectors;
  int64_t writes = write_units * kUnitVectors;
  int block_reads = ir::ceil_div(read_units, blocks) * kUnitVectors;
  int block_writes = ir::ceil_div(write_units, blocks) * kUnitVectors;
  // Straight to the driver, so that the floor's host time is that of a bare launch.
  return [=, kernel = kernel_for(shape.accesses, device), launch = gpu::driver().launch_kernel,
          stream = current_stream()](const std::byte* source, std::byte* target) mutable {
    void* parameters[] = {&source, &target, &reads, &writes, &block_reads, &block_writes};
    launch(kernel, blocks, 1, 1, shape.threads, 1, 1, 0, stream, parameters, nullptr);
  };
}

}  // namespace

std::vector<Mover> gpu_movers(Traffic traffic, Device device) {
  std::vector<Mover> movers;
  for (LaunchShape shape : kLaunchShapes) movers.push_back(mover_for(shape, traffic, device));
  return movers;
}

}  // namespace fusewright::bench
