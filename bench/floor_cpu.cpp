#include <fusewright/device.h>
#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <algorithm>
#include <cstring>

#include "bench/floor.h"
#include "compiler/ir/shape.h"
#include "runtime/cpu/threads.h"

namespace fusewright::bench {
namespace {

// Of reads or of writes. With more, they evict each other from the first-level cache.
constexpr int64_t kMaxStreams = 6;
// Shorter streams, such as what a long sweep leaves over, never pay for waking threads.
constexpr int64_t kMinThreadedUnits = 16;
// How far ahead one of the shapes asks for memory, in bytes.
constexpr int64_t kPrefetchLead = 2048;

enum Slot { kSource, kTarget, kReads, kWrites, kStreamBytes, kLead, kUncached };

/// One way to walk.
struct Gait {
  int64_t split = 1;  ///< How many times as many streams as the traffic needs.
  int64_t lead = 0;
  bool uncached = false;
};

/// Copies a vector straight to memory, where there is an instruction for that.
template <int kWidth>
void put_uncached(void* to, const void* from) {
  std::memcpy(to, from, kWidth);
}

#ifdef __x86_64__
template <>
void put_uncached<16>(void* to, const void* from) {
  _mm_stream_ps(static_cast<float*>(to), _mm_loadu_ps(static_cast<const float*>(from)));
}

template <>
[[gnu::target("avx2")]] void put_uncached<32>(void* to, const void* from) {
  _mm256_stream_ps(static_cast<float*>(to), _mm256_loadu_ps(static_cast<const float*>(from)));
}

template <>
[[gnu::target("avx512f")]] void put_uncached<64>(void* to, const void* from) {
  _mm512_stream_ps(static_cast<float*>(to), _mm512_loadu_ps(from));
}
#endif

/// Walks equally long streams side by side, as a kernel walks its operands. A block is a unit of each.
template <int kWidth>
[[gnu::always_inline]] inline void walk(const int64_t* slots, int64_t first_block, int64_t last_block) {
  typedef uint64_t Vector __attribute__((vector_size(kWidth), aligned(1), may_alias));
  const int64_t source = slots[kSource], target = slots[kTarget], stride = slots[kStreamBytes];
  const int64_t reads = slots[kReads], writes = slots[kWrites], lead = slots[kLead];
  const bool uncached = slots[kUncached] != 0;
  auto prefetch = [lead](const Vector* vectors) {
    for (int line = 0; lead && line < 4 * kWidth; line += 64)
      __builtin_prefetch(reinterpret_cast<const char*>(vectors) + lead + line);
  };
  Vector a = {}, b = {}, c = {}, d = {};
  for (int64_t at = first_block * kFloorUnitBytes; at < last_block * kFloorUnitBytes; at += 4 * kWidth) {
    for (int64_t stream = 0; stream < reads; ++stream) {
      const Vector* from = reinterpret_cast<const Vector*>(source + stream * stride + at);
      prefetch(from);
      a ^= from[0], b ^= from[1], c ^= from[2], d ^= from[3];
    }
    for (int64_t stream = 0; stream < writes; ++stream) {
      Vector* to = reinterpret_cast<Vector*>(target + stream * stride + at);
      if (uncached) {
        put_uncached<kWidth>(to, &a), put_uncached<kWidth>(to + 1, &b);
        put_uncached<kWidth>(to + 2, &c), put_uncached<kWidth>(to + 3, &d);
      } else {
        prefetch(to);
        to[0] = a, to[1] = b, to[2] = c, to[3] = d;
      }
    }
  }
#ifdef __x86_64__
  if (uncached) _mm_sfence();
#endif
  // Keeps the loads when there is nothing to store.
  [[maybe_unused]] volatile Vector sink = a ^ b ^ c ^ d;
}

#ifdef __x86_64__
[[gnu::target("avx2")]] void walk_avx2(const int64_t* slots, int64_t first_block, int64_t last_block) {
  walk<32>(slots, first_block, last_block);
}

[[gnu::target("avx512f")]] void walk_avx512(const int64_t* slots, int64_t first_block, int64_t last_block) {
  walk<64>(slots, first_block, last_block);
}
#endif

runtime::CpuEntry widest_walk() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return walk_avx512;
  if (__builtin_cpu_supports("avx2")) return walk_avx2;
#endif
  return walk<16>;
}

/// One run of `walk`.
struct Sweep {
  int64_t reads, writes;  ///< How many streams.
  Launch launch = {};
};

/// In about the ratio of this side's units to the other's, and `split` times as many as that needs.
int64_t streams_for(int64_t own, int64_t other, int64_t split) {
  // A side that is over in a moment, such as the result of a sum, does not set the other's pace.
  const int64_t ratio = own >= other * 2 * kMaxStreams ? 1 : (own + other / 2) / other;
  return std::min({std::max<int64_t>(ratio, 1) * split, kMaxStreams, own});
}

/// Each sweep takes as much as it can of what the earlier ones left.
std::vector<Sweep> sweeps_for(Traffic traffic, int64_t split, int workers) {
  std::vector<Sweep> sweeps;
  int64_t to_read = ir::ceil_div(traffic.read, kFloorUnitBytes);
  int64_t to_write = ir::ceil_div(traffic.written, kFloorUnitBytes);
  while (to_read + to_write > 0) {
    Sweep sweep{streams_for(to_read, to_write, split), streams_for(to_write, to_read, split)};
    int64_t length = sweep.reads > 0 ? to_read / sweep.reads : to_write;
    if (sweep.writes > 0) length = std::min(length, to_write / sweep.writes);
    sweep.launch.blocks = length;
    sweep.launch.threads = length < kMinThreadedUnits ? 1 : workers;
    to_read -= sweep.reads * length;
    to_write -= sweep.writes * length;
    sweeps.push_back(sweep);
  }
  return sweeps;
}

Mover mover_for(const std::vector<Sweep>& sweeps, Gait gait) {
  return [sweeps, gait, entry = widest_walk()](const std::byte* source, std::byte* target) {
    for (const Sweep& sweep : sweeps) {
      const int64_t stream_bytes = sweep.launch.blocks * kFloorUnitBytes;
      const int64_t slots[] = {reinterpret_cast<intptr_t>(source),
                               reinterpret_cast<intptr_t>(target),
                               sweep.reads,
                               sweep.writes,
                               stream_bytes,
                               gait.lead,
                               gait.uncached};
      runtime::run_on_threads(entry, sweep.launch, slots);
      source += sweep.reads * stream_bytes;
      target += sweep.writes * stream_bytes;
    }
  };
}

}  // namespace

std::vector<Mover> cpu_movers(Traffic traffic) {
  std::vector<Mover> movers;
  for (Gait gait : {Gait{},
                    {.split = 2},
                    {.lead = kPrefetchLead},
                    {.uncached = true},
                    {.lead = kPrefetchLead, .uncached = true}}) {
    movers.push_back(mover_for(sweeps_for(traffic, gait.split, 1), gait));
    if (threads() > 1) movers.push_back(mover_for(sweeps_for(traffic, gait.split, threads()), gait));
  }
  return movers;
}

}  // namespace fusewright::bench
