#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <sstream>

#include "runtime/tensor_impl.h"
#include "support/backends.h"

namespace fusewright::test {
namespace {

using testing::Each;
using testing::ElementsAre;

constexpr int64_t kHuge = std::numeric_limits<int64_t>::max();

Tensor counting(const Shape& shape, DType dtype = f32, Device device = cpu) {
  std::vector<int> values(empty(shape).numel());
  std::iota(values.begin(), values.end(), 0);
  return tensor(values, shape, dtype, device);
}

/// Host tensors are storage even in a build without the CPU back end.
class TensorsOnDevice : public OnBackend {
  void SetUp() override {
    if (device().is_cuda()) OnBackend::SetUp();
  }
};
ON_EVERY_DEVICE(TensorsOnDevice);

TEST_P(TensorsOnDevice, HoldEveryType) {
  for (DType dtype : {u8, i8, i32, i64, f16, bf16, f32, f64}) {
    EXPECT_THAT(counting({2, 2}, dtype, device()).transpose(0, 1).to_vector<int>(), ElementsAre(0, 2, 1, 3));
    EXPECT_THAT(zeros({3}, dtype, device()).to_vector<int>(), ElementsAre(0, 0, 0));
  }
  EXPECT_THAT(tensor({2, 0}, {2}, boolean, device()).to_vector<int>(), ElementsAre(1, 0));
  EXPECT_THAT(tensor({kHuge}, {}, i64, device()).to_vector<int64_t>(), ElementsAre(kHuge));
  EXPECT_THAT(zeros({3, 0}, f32, device()).to(cpu).to_vector<int>(), ElementsAre());
}

TEST_P(TensorsOnDevice, ViewsShareMemory) {
  Tensor x = counting({3, 4}, i32, device());
  EXPECT_THAT(x.slice(-1, 1, kHuge, 2).slice(0, -2, 3).to_vector<int>(), ElementsAre(5, 7, 9, 11));
  EXPECT_THAT(x.slice(0, 1, 3, kHuge).to_vector<int>(), ElementsAre(4, 5, 6, 7));
  EXPECT_THAT(x.slice(1, 0, 1).expand({2, -1, 1}).to_vector<int>(), ElementsAre(0, 4, 8, 0, 4, 8));
  EXPECT_EQ(x.permute({-1, 0}).strides(), (Strides{1, 4}));
  x.slice(0, 0, 2).copy_from(zeros({2, 4}, i32));
  EXPECT_THAT(x.slice(1, 3, 4).to_vector<int>(), ElementsAre(0, 0, 11));
}

TEST_P(TensorsOnDevice, SelectAndReshapeShareMemoryWhereTheyCan) {
  Tensor x = counting({2, 3, 4}, i32, device());
  EXPECT_THAT(x.select(1, -1).select(-1, 2).to_vector<int>(), ElementsAre(10, 22));
  EXPECT_EQ(x.reshape({-1, 2}).select(0, 7).select(0, 1).item<int>(), 15);
  EXPECT_EQ(x.slice(2, 0, 4, 2).reshape({12}).data(), x.data());
  EXPECT_THAT(x.select(2, 0).transpose(0, 1).reshape({6}).to_vector<int>(), ElementsAre(0, 12, 4, 16, 8, 20));
  EXPECT_EQ(x.slice(0, 0, 0).reshape({5, 0}).shape(), (Shape{5, 0}));
  EXPECT_THAT([&] { x.select(0, 2); }, FailsWith("select: index 2 is outside axis 0 of i32[2,3,4]"));
  EXPECT_THAT([&] { x.reshape({5, -1}); }, FailsWith("reshape: cannot reshape i32[2,3,4] to [5,-1]"));
  EXPECT_THAT([&] { x.item(); }, FailsWith("item: needs one element, got i32[2,3,4]"));
}

TEST_P(TensorsOnDevice, TakeAndGiveValuesOfTheirOwnTypeOrAnother) {
  std::vector<float> values{1.5, -2, 300};
  Tensor same = tensor(values, {3}, f32, device()), narrow = tensor(values, {3}, i8, device());
  values[0] = 0;
  EXPECT_THAT(same.to_vector<float>(), ElementsAre(1.5, -2, 300));
  EXPECT_THAT(same.to_vector<bool>(), Each(true));
  EXPECT_THAT(narrow.to_vector<long double>(), ElementsAre(1, -2, 127));
  EXPECT_THAT([&] { tensor(values, {2}); }, FailsWith("tensor: f32[2] needs 2 values, got 3"));
  EXPECT_THAT([] { tensor(std::vector{~uint64_t{0}}, {1}, i64); }, FailsWith("does not fit in i64"));
}

TEST(View, TakesItsPointersTypeUnlessGivenOne) {
  auto type_of = []<class T>(T* data) { return view(data, {1}, {1}).dtype(); };
  struct Pair {
    float x, y;
  };
  alignas(8) std::byte memory[8] = {};
  void* data = memory;
  EXPECT_EQ(type_of(static_cast<int8_t*>(data)), i8);
  EXPECT_EQ(type_of(static_cast<const double*>(data)), f64);
  EXPECT_EQ(type_of(static_cast<long long*>(data)), i64);
  EXPECT_EQ(type_of(static_cast<int(*)[2]>(data)), i32);
  EXPECT_EQ(type_of(static_cast<bool*>(data)), boolean);
  EXPECT_EQ(type_of(static_cast<__nv_bfloat16*>(data)), bf16);
  EXPECT_THAT((std::array{type_of(data), type_of(memory), type_of(static_cast<char*>(data)),
                          type_of(static_cast<unsigned char*>(data)), type_of(static_cast<Pair*>(data))}),
              Each(f32));
  EXPECT_TRUE(view(static_cast<const int*>(data), {1}, {1}).read_only());
  EXPECT_EQ(view(static_cast<uint16_t*>(data), {1}, {1}, bf16).dtype(), bf16);
  EXPECT_THAT([&] { type_of(static_cast<uint16_t*>(data)); }, FailsWith("give a type"));
}

TEST_P(TensorsOnDevice, MovingKeepsTheOrderOfTheAxes) {
  Tensor x = counting({2, 3, 4, 5}).channels_last();
  EXPECT_EQ(x.strides(), (Strides{60, 1, 15, 3}));
  Tensor moved = x.to(device());
  EXPECT_EQ(moved.strides(), x.strides());
  EXPECT_EQ(moved.to(device()).data(), moved.data());
  EXPECT_EQ(moved.channels_last().data(), moved.data());
  EXPECT_EQ(moved.to_vector<int>(), counting({120}).to_vector<int>());
}

TEST_P(TensorsOnDevice, CopiesBetweenLayoutsLeaveTheGapsAlone) {
  for (Device from : {cpu, device()}) {
    Tensor all = zeros({3, 4}, i32, device());
    all.slice(1, 0, 4, 2).copy_from(counting({2, 3}, i32, from).transpose(0, 1));
    EXPECT_THAT(all.to_vector<int>(), ElementsAre(0, 0, 3, 0, 1, 0, 4, 0, 2, 0, 5, 0));
  }
}

TEST_P(TensorsOnDevice, ASparseViewIsReadWithoutItsGaps) {
  Tensor x = empty_strided({{2, 2}, i32, device(), {1 << 20, 1}});
  x.copy_from(counting({2, 2}, i32));
  EXPECT_THAT(x.to_vector<int>(), ElementsAre(0, 1, 2, 3));
}

TEST_P(TensorsOnDevice, AnOverlappingCopyReadsTheOldValues) {
  Tensor x = counting({5}, f32, device());
  x.slice(0, 1, 5).copy_from(x.slice(0, 0, 4));
  EXPECT_THAT(x.to_vector<int>(), ElementsAre(0, 0, 1, 2, 3));
}

TEST_P(TensorsOnDevice, NegativeStridesWalkBackwards) {
  Tensor x = counting({4}, i32, device());
  EXPECT_THAT(view(static_cast<int*>(x.data()) + 3, {4}, {-1}, i32, device()).to_vector<int>(),
              ElementsAre(3, 2, 1, 0));
  Tensor backwards = empty_strided({{4}, i32, device(), {-2}});
  backwards.copy_from(x);
  EXPECT_THAT(backwards.to_vector<int>(), ElementsAre(0, 1, 2, 3));
}

TEST_P(TensorsOnDevice, ASeedGivesTheSameValuesOnEveryDevice) {
  manual_seed(7);
  std::vector<float> first = randn({100}).to_vector<float>(), second = randn({100}).to_vector<float>();
  EXPECT_NE(first, second);
  manual_seed(7);
  EXPECT_EQ(randn({100}, f32, device()).to_vector<float>(), first);
  // Large enough to be shared among threads, which must not change the values.
  EXPECT_EQ(randn({1 << 20}, f32, device()).slice(0, 0, 100).to_vector<float>(), second);
}

TEST_P(TensorsOnDevice, PrintWithTheirTypeShapeAndDevice) {
  std::string where = to_string(device());
  EXPECT_EQ(fmt::format("{}", tensor({0.1, 2, -3, 4}, {2, 2}, f32, device())),
            "f32[2,2] on " + where + ":\n[[0.1, 2],\n [-3, 4]]");
  std::ostringstream stream;
  stream << counting({2000}, i32, device());
  EXPECT_EQ(stream.str(), "i32[2000] on " + where + ": [0, 1, 2, ..., 1997, 1998, 1999]");
}

TEST(Tensor, PrintingIsBriefWhateverTheShape) {
  EXPECT_LT(to_string(zeros({}).expand(Shape(16, 6))).size(), 20000U);
  EXPECT_EQ(to_string(empty({1 << 30, 0})), "f32[1073741824,0] on cpu: []");
  EXPECT_EQ(to_string(tensor({true}, {}, boolean)), "boolean[] on cpu: true");
}

TEST(Tensor, ALargeTransposeIsCopiedWhole) {
  std::vector<int> values = counting({70, 45}, i32).transpose(0, 1).to_vector<int>();
  for (int i = 0; i < 70 * 45; ++i) ASSERT_EQ(values[i], i % 70 * 45 + i / 70);
}

TEST(Tensor, RandIsUniformAndBelowOneInEveryType) {
  for (DType dtype : {f16, bf16, f32, f64}) {
    std::vector<double> values = rand({100000}, dtype).to_vector<double>();
    EXPECT_GE(std::ranges::min(values), 0);
    EXPECT_LT(std::ranges::max(values), 1);
    EXPECT_NEAR(std::accumulate(values.begin(), values.end(), 0.0) / 100000, 0.5, 0.007);
  }
}

TEST(Tensor, RandnFollowsTheNormalDistributionIntoItsTails) {
  constexpr int kCount = 2'000'000;
  manual_seed(1);
  Tensor x = randn({kCount}, f64);
  const auto* values = static_cast<const double*>(x.data());
  for (double bound : {-4.0, -3.0, -1.0, -0.1, 0.0, 0.5, 2.0, 3.8}) {
    double share = std::erfc(-bound / std::sqrt(2)) / 2;
    auto below = std::count_if(values, values + kCount, [&](double value) { return value < bound; });
    EXPECT_NEAR(below, share * kCount, 4 * std::sqrt(kCount * share * (1 - share))) << bound;
  }
}

TEST(Tensor, AViewKeepsItsOwnerAndItsConstness) {
  auto owner = std::make_shared<const std::vector<float>>(4, 1.0F);
  std::weak_ptr<const void> alive = owner;
  Tensor part = view(owner->data(), {4}, {1}, f32, cpu, owner).slice(0, 1, 3);
  owner.reset();
  EXPECT_THAT(part.to_vector<int>(), Each(1));
  EXPECT_THAT([&] { part.copy_from(zeros({2})); }, FailsWith("read-only"));
  part = {};
  EXPECT_TRUE(alive.expired());
}

TEST(Tensor, TheLayoutDigestTellsApartAllThatAPlanDependsOn) {
  Tensor x = empty({8, 8});
  EXPECT_EQ(x.impl().layout, empty({8, 8}).impl().layout);
  std::vector<Tensor> all = {x,
                             x.transpose(0, 1),
                             x.slice(1, 0, 4),
                             x.slice(1, 1, 5),
                             empty({8, 8}, i32),
                             empty({64}),
                             view(x.data(), {8, 8}, {8, 1}, f32, cuda()),
                             view(x.data(), {8, 8}, {8, 1}, f32, cuda(1))};
  for (size_t i = 0; i < all.size(); ++i) {
    for (size_t j = 0; j < i; ++j) EXPECT_NE(all[i].impl().layout, all[j].impl().layout) << i << ", " << j;
  }
}

TEST(Tensor, BadInputIsRefusedByName) {
  Tensor x = zeros({2, 3});
  auto* bytes = static_cast<char*>(x.data());
  const std::pair<std::function<void()>, std::string> cases[] = {
      {[] { Tensor().shape(); }, "default-constructed"},
      {[] { empty({2, -1}); }, "empty: shape [2,-1] has a negative extent"},
      {[] { zeros({kHuge, kHuge}); }, "zeros: shape"},
      {[] { empty({1}, f32, cuda(-1)); }, "empty: -1 is not a device's index"},
      {[] { rand({1}, i32); }, "rand: needs a floating type"},
      {[] { tensor({1, 2}, {3}); }, "tensor: f32[3] needs 3 values, got 2"},
      {[&] { view(bytes, {2, 3}, {1}); }, "view: f32[2,3] needs 2 strides"},
      {[] { view(static_cast<void*>(nullptr), {2}, {1}); }, "is null"},
      {[&] { view(bytes + 2, {1}, {1}); }, "not aligned to the 4 bytes"},
      {[&] { view(bytes, {3, 3}, {kHuge, 1}); }, "spans more than"},
      {[&] { view(bytes, {3}, {-kHuge - 1}); }, "spans more than"},
      {[&] { x.transpose(0, 2); }, "transpose: axis 2 is out of range"},
      {[&] { x.permute({0}); }, "permute: f32[2,3] needs 2 axes"},
      {[&] { x.permute({0, 0}); }, "named twice"},
      {[&] { x.slice(0, 0, 1, 0); }, "slice: the step must be positive"},
      {[&] { x.expand({4, 3}); }, "expand: cannot expand"},
      {[] { zeros({3}).channels_last(); }, "channels_last: f32[3] has no axis 1"},
      {[&] { x.copy_from(zeros({2, 3}, i32)); }, "copy_from: cannot copy i32[2,3] into f32[2,3]"},
      {[&] { zeros({3}).expand({2, 3}).copy_from(x); }, "is broadcast along axis 0"},
  };
  for (const auto& [call, message] : cases) EXPECT_THAT(call, FailsWith(message));
}

}  // namespace
}  // namespace fusewright::test
