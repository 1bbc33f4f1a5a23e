#include <fusewright/prepared.h>

#include "support/backends.h"

namespace fusewright::test {
namespace {

using testing::ElementsAre;

TEST(Prepared, RunsOnAddressesAndNamesTheOutputsThatAreViews) {
  auto function = jit([](Value x, Value k) { return std::tuple{x * k, slice(x, 0, 1, 3)}; });
  Prepared prepared(function, {Spec{{3}}, Number(0.0)});
  EXPECT_FALSE(prepared.outputs()[0].view_of);
  EXPECT_EQ(prepared.outputs()[1].view_of, 0);
  EXPECT_EQ(prepared.outputs()[1].offset, 1);

  Tensor x = tensor({1, 2, 3}, {3}), y = empty({3});
  std::vector<Prepared::Slot> slots{{x.data()}, {.number = 2.0}, {y.data()}, {}};
  prepared.run(slots);
  EXPECT_THAT(y.to_vector<float>(), ElementsAre(2, 4, 6));
  EXPECT_THAT([&] { prepared.run({}); }, FailsWith("run: needs slots for 2 arguments and 2 outputs, got 0"));
}

TEST(Prepared, TakesTemporariesFromTheGivenAllocator) {
  Prepared prepared(eager([](Value x) { return (x + 1) * 2; }), {Spec{{2}}});
  Tensor x = tensor({1, 2}, {2}), y = empty({2}), temporary = zeros({2});
  std::vector<Prepared::Slot> slots{{x.data()}, {y.data()}};
  prepared.run(slots,
               [&](size_t, Device, Stream) { return std::shared_ptr<void>(temporary.data(), [](void*) {}); });
  EXPECT_THAT(temporary.to_vector<float>(), ElementsAre(2, 3));
  EXPECT_THAT(y.to_vector<float>(), ElementsAre(4, 6));
}

TEST(Prepared, RefusesTemporariesThatAreNullOrMisaligned) {
  Prepared prepared(eager([](Value x) { return (x + 1) * 2; }), {Spec{{2}}});
  Tensor x = tensor({1, 2}, {2}), y = empty({2}), temporary = zeros({3});
  std::vector<Prepared::Slot> slots{{x.data()}, {y.data()}};
  auto run_with = [&](void* memory) {
    prepared.run(slots, [=](size_t, Device, Stream) { return std::shared_ptr<void>(memory, [](void*) {}); });
  };
  EXPECT_THAT([&] { run_with(nullptr); }, FailsWith("allocate: the allocator returned null for 8 bytes"));
  EXPECT_THAT([&] { run_with(temporary.slice(0, 1, 3).data()); }, FailsWith("not aligned to 16 bytes"));
}

TEST(Prepared, AnAbsentCotangentAddsNothingEvenWhereTheDerivativeIsInfinite) {
  auto forward = jit([](Value x) { return std::tuple{x * 3, sqrt(x)}; });
  Tensor gradient = flat_vjp(forward, {}, 1, {false, false, true})(zeros({1}), tensor({1}, {1}), 0);
  EXPECT_THAT(gradient.to_vector<float>(), ElementsAre(3));
}

}  // namespace
}  // namespace fusewright::test
