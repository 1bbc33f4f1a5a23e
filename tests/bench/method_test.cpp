// The parts of the timing method: byte counts, quantiles, turns, buffers and floors.

#include <algorithm>

#include "bench/buffers.h"
#include "bench/floor.h"
#include "bench/gpu.h"
#include "support/backends.h"

namespace fusewright::test {
namespace {

using bench::touched_bytes;
using testing::Each;
using testing::ElementsAre;

TEST(Traffic, DenseTensorsCountTheirSizeInAnyAxisOrder) {
  EXPECT_EQ(touched_bytes({{5, 7}, f32, cpu, {7, 1}}), 140);
  EXPECT_EQ(touched_bytes({{5, 7}, bf16, cpu, {1, 5}}), 70);
  EXPECT_EQ(touched_bytes({{5, 7}, f32, cpu, {-7, -1}}), 140);
  EXPECT_EQ(touched_bytes({{}, f64, cpu, {}}), 8);
  EXPECT_EQ(touched_bytes({{5, 0}, f32, cpu, {1, 1}}), 0);
}

TEST(Traffic, RepeatedElementsCountOnce) {
  EXPECT_EQ(touched_bytes({{1000, 7}, f32, cpu, {0, 1}}), 28);
  EXPECT_EQ(touched_bytes({{10, 3}, f32, cpu, {1, 1}}), 48);
}

TEST(Traffic, GapsCountTheLinesOrSectorsThatAreTouched) {
  EXPECT_EQ(touched_bytes({{1000}, f32, cpu, {2}}), 1999 * 4);
  EXPECT_EQ(touched_bytes({{1000}, f32, cpu, {1024}}), 1000 * 64);
  EXPECT_EQ(touched_bytes({{1000}, f32, cuda(), {1024}}), 1000 * 32);
  EXPECT_EQ(touched_bytes({{100, 64}, f32, cpu, {128, 1}}), 100 * 256);
}

TEST(Traffic, UnalignedRowsCountTheLinesThatTheyStraddle) {
  int64_t lines = 0;
  for (int64_t row = 0; row < 160; ++row) lines += (row * 404 + 39) / 64 - row * 404 / 64 + 1;
  EXPECT_EQ(touched_bytes({{160, 10}, f32, cpu, {101, 1}}), lines * 64);
}

TEST(Traffic, AnInputCountsOnceHoweverOftenItIsPassed) {
  const Tensor a = empty({100}), b = empty({100});
  const bench::Traffic traffic = bench::traffic_of({a, Number(2), a, b}, {a});
  EXPECT_EQ(traffic.read, 800);
  EXPECT_EQ(traffic.written, 400);
}

TEST(Traffic, IsInPlaceOnlyIfEveryOutputIsAnInput) {
  const Tensor a = empty({100}), b = empty({100});
  EXPECT_TRUE(bench::traffic_of({a, b}, {b, a}).in_place);
  EXPECT_FALSE(bench::traffic_of({a}, {a, b}).in_place);
}

TEST(Timing, QuantilesInterpolateBetweenSortedValues) {
  EXPECT_DOUBLE_EQ(bench::quantile({4, 1, 3, 2}, 0.5), 2.5);
  EXPECT_DOUBLE_EQ(bench::quantile({60, 10, 50, 20, 40, 30}, 0.2), 20);
  EXPECT_DOUBLE_EQ(bench::quantile({60, 10, 50, 20, 40, 30}, 1), 60);
  EXPECT_DOUBLE_EQ(bench::quantile({7}, 0.8), 7);
}

TEST(Timing, ContestantsWarmUpAndThenTakeTurnsInAChangingOrder) {
  std::string turns;
  const std::vector<bench::Work> works{[&](int) { turns += 'a'; }, [&](int) { turns += 'b'; }};
  const bench::Rotation uncached{cpu, int64_t{1} << 40};
  EXPECT_EQ(bench::time_interleaved(works, uncached, 3).size(), 2);
  EXPECT_EQ(turns, "ababbaab");
}

class GpuTiming : public OnBackend {};
INSTANTIATE_TEST_SUITE_P(, GpuTiming, testing::Values(Backend{cuda(), false}), backend_name);

TEST_P(GpuTiming, CallsAreCapturedOnceAndRotateThroughTheSets) {
  const bench::PrivateStream stream(device());
  const bench::Rotation rotation{device(), 8192, 3, 6};
  const bench::Work floor = bench::best_floor({4096, 4096}, rotation);
  std::vector<int> sets;
  const bench::Work noted = [&](int set) { sets.push_back(set), floor(set); };
  EXPECT_EQ(bench::time_interleaved({noted, floor}, rotation, 4).size(), 2);
  EXPECT_THAT(sets, ElementsAre(0, 0, 1, 2, 0, 1, 2));
}

TEST_P(GpuTiming, AnErrorDuringCaptureLeavesTheStreamUsable) {
  const bench::PrivateStream stream(device());
  const bench::Work failing = [](int set) {
    if (set == 1) throw Error("the second set fails");
  };
  EXPECT_THAT([&] { bench::gpu_batch(failing, {device(), 1, 2, 2}); }, FailsWith("the second set"));
  EXPECT_THAT(zeros({2}, i32, device()).to_vector<int>(), ElementsAre(0, 0));
}

class Buffers : public OnBackend {};
ON_EVERY_DEVICE(Buffers);

TEST_P(Buffers, TilingRepeatsThePatternToTheVeryEnd) {
  const Tensor filled = empty({8}, i32, device());
  bench::tile(filled, tensor({1, 2, 3}, {3}, i32));
  EXPECT_THAT(filled.to_vector<int>(), ElementsAre(1, 2, 3, 1, 2, 3, 1, 2));
}

TEST_P(Buffers, PoisonIsNanInEveryFloatType) {
  for (DType dtype : {f16, bf16, f32, f64}) {
    const Tensor output = zeros({3, 5}, dtype, device());
    bench::poison(output);
    EXPECT_THAT(output.to_vector<double>(), Each(testing::IsNan()));
  }
}

TEST_P(Buffers, ACloneKeepsValuesStridesAndAlignment) {
  const Tensor original = sample({6, 10}).slice(1, 1, 10, 2).transpose(0, 1);
  const Tensor copy = bench::clone(original, device());
  EXPECT_NE(copy.data(), original.data());
  EXPECT_EQ(reinterpret_cast<uintptr_t>(copy.data()) % 128,
            reinterpret_cast<uintptr_t>(original.data()) % 128);
  EXPECT_EQ(copy.strides(), original.strides());
  EXPECT_EQ(copy.to_vector<float>(), original.to_vector<float>());
}

class Floor : public OnBackend {
 protected:
  static constexpr int64_t kUnitWords = bench::kFloorUnitBytes / 4;

  /// What each mover leaves in a target of `written` units and one more, which starts as -1.
  static std::vector<std::vector<int>> targets_after(const std::vector<int>& words, int64_t written) {
    std::optional<bench::PrivateStream> stream;
    if (device().is_cuda()) stream.emplace(device());
    const Tensor source = tensor(words, {std::ssize(words)}, i32, device());
    const bench::Traffic traffic{4 * std::ssize(words), written * bench::kFloorUnitBytes};
    std::vector<std::vector<int>> targets;
    for (const auto& mover : device().is_cuda() ? gpu_movers(traffic, device()) : cpu_movers(traffic)) {
      const Tensor target = empty({(written + 1) * kUnitWords}, i32, device());
      bench::poison(target);
      mover(static_cast<std::byte*>(source.data()), static_cast<std::byte*>(target.data()));
      targets.push_back(target.to_vector<int>());
    }
    return targets;
  }
};
ON_EVERY_DEVICE(Floor);

TEST_P(Floor, WritesAllOfItsBytesAndNoMoreInAnyMix) {
  for (auto [read, written] : {std::pair{37, 37}, {75, 37}, {11, 37}, {0, 9}, {37, 0}, {100, 1}}) {
    for (const std::vector<int>& target : targets_after(std::vector<int>(read * kUnitWords), written)) {
      EXPECT_EQ(std::ranges::find(target, -1) - target.begin(), written * kUnitWords) << read;
      EXPECT_EQ(std::ranges::count(target, -1), kUnitWords) << read;
    }
  }
}

TEST_P(Floor, ReadsItsFirstMiddleAndLastBytes) {
  constexpr int64_t kWords = 64 * kUnitWords;
  for (int64_t marked : {int64_t{0}, kWords / 2, kWords - 1}) {
    std::vector<int> words(kWords);
    words[marked] = 5;
    for (const std::vector<int>& target : targets_after(words, 64)) {
      EXPECT_GT(std::ranges::count(target, 5), 0) << marked;
    }
  }
}

}  // namespace
}  // namespace fusewright::test
