#include "bench/floor.h"

#include <algorithm>

#include "bench/buffers.h"
#include "bench/gpu.h"
#include "compiler/ir/shape.h"

namespace fusewright::bench {
namespace {

// The winner is timed afresh beside the contestants, so luck here does not flatter it.
constexpr int kTrialRounds = 3;

/// One allocation that holds a buffer for each set.
class Buffers {
 public:
  Buffers(int64_t bytes, const Rotation& rotation)
      : stride_(ir::round_up(std::max<int64_t>(bytes, 1), kFloorUnitBytes)),
        memory_(empty({stride_ * rotation.sets}, u8, rotation.device)) {
    // Memory moves zeros faster than it moves data.
    std::vector<uint32_t> noise(1021);
    uint32_t state = 1;
    for (uint32_t& word : noise) word = state = state * 1664525 + 1013904223;
    tile(memory_, view(noise.data(), {std::ssize(noise)}, {1}, i32));
  }

  std::byte* operator[](int set) const { return data_ + set * stride_; }

 private:
  int64_t stride_;
  Tensor memory_;
  std::byte* data_ = static_cast<std::byte*>(memory_.data());
};

}  // namespace

Work best_floor(Traffic traffic, const Rotation& rotation) {
  const Buffers sources(traffic.read, rotation);
  // A CPU fetches a line before writing to it, which work in place has already done. A GPU does not.
  const bool in_place = traffic.in_place && !rotation.device.is_cuda();
  const Buffers targets = in_place ? sources : Buffers(traffic.written, rotation);
  std::vector<Work> shapes;
  for (Mover& mover :
       rotation.device.is_cuda() ? gpu_movers(traffic, rotation.device) : cpu_movers(traffic)) {
    shapes.emplace_back([=, mover = std::move(mover)](int set) { mover(sources[set], targets[set]); });
  }
  if (is_emulated(rotation.device)) return shapes.front();
  const std::vector<Result> trials = time_interleaved(shapes, rotation, kTrialRounds);
  return shapes[std::ranges::min_element(trials, {}, &Result::time) - trials.begin()];
}

}  // namespace fusewright::bench
