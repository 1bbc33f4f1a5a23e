// The real NVRTC, which needs no GPU.

#include "runtime/cuda/nvrtc.h"

#include "support/gpu.h"

namespace fusewright::test {
namespace {

using testing::HasSubstr;
using namespace runtime::gpu;

constexpr const char* kSource =
    R"(extern "C" __global__ void kernel(float* x) { x[0] = x[1] * x[2] + x[3] / x[4]; })";

TEST_F(RealNvrtc, NeitherContractsNorApproximatesNorFlushes) {
  std::string ptx = compile_to_ptx(kSource, 90);
  EXPECT_THAT(ptx, HasSubstr("mul.rn.f32"));
  EXPECT_THAT(ptx, HasSubstr("div.rn.f32"));
  EXPECT_THAT(ptx, Not(HasSubstr("ftz")));
}

TEST_F(RealNvrtc, GivesACubinForAKnownGpuAndPtxForANewerOne) {
  EXPECT_EQ(compile_to_binary(kSource, 75).substr(1, 3), "ELF");
  const bool is_first_with_hopper = nvrtc().major == 12 && nvrtc().minor == 0;
  EXPECT_EQ(makes_cubins_for(90), !is_first_with_hopper);
  EXPECT_THAT(compile_to_binary(kSource, 990), HasSubstr(".entry kernel"));
  EXPECT_THAT([] { compile_to_binary(kSource, 20); }, FailsWith("cannot compile for sm_20"));
}

TEST_F(RealNvrtc, AFailureHoldsTheLog) {
  EXPECT_THAT([] { compile_to_binary("int x = undeclared_thing;", 90); }, FailsWith("undeclared_thing"));
}

}  // namespace
}  // namespace fusewright::test
