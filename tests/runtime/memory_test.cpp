#include "runtime/memory.h"

#include "support/gpu.h"

namespace fusewright::test {
namespace {

using runtime::allocate;

TEST(HostMemory, StartsOnACacheLine) {
  for (size_t bytes : {0, 1, 100, 65535, 65536, 3 << 20}) {
    EXPECT_EQ(reinterpret_cast<uintptr_t>(allocate(bytes, cpu).get()) % 64, 0U) << bytes;
  }
}

TEST(HostMemory, ALargeBlockIsReusedOnlyOnceItIsFree) {
  std::shared_ptr<void> first = allocate(5'000'000, cpu);
  void* address = first.get();
  EXPECT_NE(allocate(5'000'000, cpu).get(), address);
  first.reset();
  EXPECT_EQ(allocate(5'000'100, cpu).get(), address);
}

class Memory : public OnBackend {
 protected:
  ~Memory() override { set_allocator(nullptr); }
};
ON_EVERY_DEVICE(Memory);

TEST_P(Memory, RunningOutIsAnErrorThatPasses) {
  EXPECT_THAT([] { empty({int64_t{1} << 47}, f32, device()); }, FailsWith("allocate: out of memory"));
  EXPECT_THAT(zeros({2}, f32, device()).to_vector<int>(), testing::ElementsAre(0, 0));
}

TEST_P(Memory, TheUsersAllocatorSuppliesAndFreesTensors) {
  OwnedStream stream = device().is_cuda() ? new_stream() : nullptr;
  StreamGuard guard(stream.get());
  Tensor arena = empty({6}, f32, device());
  int live = 0;
  set_allocator([&](size_t bytes, Device where, Stream on) {
    EXPECT_EQ(bytes, 24U);
    EXPECT_EQ(where, device());
    EXPECT_EQ(on, stream.get());
    ++live;
    return std::shared_ptr<void>(arena.data(), [&](void*) { --live; });
  });
  Tensor x = zeros({2, 3}, f32, device()).transpose(0, 1);
  set_allocator(nullptr);
  EXPECT_EQ(x.data(), arena.data());
  EXPECT_NE(empty({6}, f32, device()).data(), arena.data());
  EXPECT_EQ(live, 1);
  x = {};
  EXPECT_EQ(live, 0);
}

TEST_P(Memory, NullOrMisalignedMemoryFromTheUserIsRefused) {
  set_allocator([](size_t, Device, Stream) { return nullptr; });
  EXPECT_THAT([] { empty({1}, f32, device()); }, FailsWith("returned null"));
  alignas(16) static char buffer[32];
  set_allocator([](size_t, Device, Stream) { return std::shared_ptr<void>(buffer + 8, [](void*) {}); });
  EXPECT_THAT([] { empty({1}, f32, device()); }, FailsWith("not aligned to 16"));
}

}  // namespace
}  // namespace fusewright::test
