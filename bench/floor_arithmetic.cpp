#include "bench/floor_arithmetic.h"

#include <fusewright/device.h>
#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <algorithm>
#include <cmath>

#include "bench/timing.h"
#include "compiler/fusion/cost.h"
#include "compiler/ir/shape.h"
#include "runtime/cpu/threads.h"

namespace fusewright::bench {
namespace {

// Enough to cover the latency on every pipe, and few enough for AVX2's sixteen registers.
constexpr int kChains = 12;
// For each thread, which makes about 100 µs. The best of several such timings counts.
constexpr int64_t kRounds = 1 << 16;
constexpr int kRateTimings = 8;

template <class Vector>
void multiply_add(Vector& x, const Vector& k) {
  x = x * k + k;
}

#ifdef __x86_64__
[[gnu::target("fma")]] void multiply_add(__m256& x, const __m256& k) { x = _mm256_fmadd_ps(x, k, k); }
[[gnu::target("avx512f")]] void multiply_add(__m512& x, const __m512& k) { x = _mm512_fmadd_ps(x, k, k); }
#endif

/// A block is one multiply-add on each chain. The slot holds a 1 that the compiler cannot see.
template <class Vector>
[[gnu::always_inline]] inline void spin(const int64_t* slots, int64_t first_block, int64_t last_block) {
  const Vector k = Vector{} + static_cast<float>(*slots);
  Vector chains[kChains];
  for (int i = 0; i < kChains; ++i) chains[i] = k + static_cast<float>(i);
  for (int64_t block = first_block; block < last_block; ++block) {
#pragma GCC unroll kChains
    for (int i = 0; i < kChains; ++i) multiply_add(chains[i], k);
  }
  [[maybe_unused]] volatile Vector sink;
#pragma GCC unroll kChains
  for (int i = 0; i < kChains; ++i) sink = chains[i];
}

#ifdef __x86_64__
[[gnu::target("fma")]] void spin_avx2(const int64_t* slots, int64_t first_block, int64_t last_block) {
  spin<__m256>(slots, first_block, last_block);
}

[[gnu::target("avx512f")]] void spin_avx512(const int64_t* slots, int64_t first_block, int64_t last_block) {
  spin<__m512>(slots, first_block, last_block);
}
#endif

/// With its lanes.
std::pair<runtime::CpuEntry, int> widest_spin() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return {spin_avx512, 16};
  if (__builtin_cpu_supports("fma")) return {spin_avx2, 8};
#endif
  typedef float Vector __attribute__((vector_size(16)));
  return {spin<Vector>, 4};
}

}  // namespace

double instructions_in(const ir::Graph& graph) {
  constexpr int kDrawInstructions = 15, kDoubleFactor = 4;
  std::vector<bool> is_live(graph.size());
  for (ir::NodeId id : graph.outputs) is_live[id] = true;
  double total = 0;
  for (ir::NodeId id = graph.size(); id-- > 0;) {
    if (!is_live[id]) continue;
    const ir::Node& node = graph[id];
    for (ir::NodeId source : node.sources()) is_live[source] = true;
    const auto* op = node.as<ir::Pointwise>();
    const bool merges = node.is<ir::Reduce, ir::Scan>();
    const double each = op                      ? fusion::instructions_for(info(op->fn).cost)
                        : node.is<ir::Random>() ? kDrawInstructions
                                                : merges || node.is<ir::Cast>();
    total += static_cast<double>(ir::numel(merges ? graph[node.operands[0]].shape : node.shape)) * each *
             (size_of(node.dtype) == 8 ? kDoubleFactor : 1);
  }
  return total;
}

double cpu_instruction_rate() {
  const auto [entry, lanes] = widest_spin();
  Launch launch;
  launch.threads = threads();
  launch.blocks = kRounds * launch.threads;
  const int64_t one = 1;
  double best = INFINITY;
  for (int timing = 0; timing < kRateTimings; ++timing)
    best = std::min(best, microseconds_of([&] { runtime::run_on_threads(entry, launch, &one); }));
  return static_cast<double>(launch.blocks * kChains * lanes) / best;
}

}  // namespace fusewright::bench
