// The emulator is only worth having if it computes what a GPU does, and objects to what a GPU would.
// So the first fixture also runs on real hardware.

#include <cmath>

#include "support/gpu.h"

namespace fusewright::test {
namespace {

using testing::Each;
using testing::ElementsAre;

class Builtins : public OnBackend {};
ON_CUDA(Builtins);

TEST_P(Builtins, ShufflesAndSharedMemorySumABlockWhoseLastWarpLeavesEarly) {
  HandWritten kernel(R"(
    template <class T> __device__ __forceinline__ T block_sum(T value) {
      __shared__ alignas(16) T partial[3];
      #pragma unroll
      for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(0xffffffffu, value, step);
      if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
      __syncthreads();
      return partial[0] + partial[1] + partial[2];
    }
    extern "C" __global__ void __launch_bounds__(128, 2)
    kernel(long long* __restrict__ out) {
      if (threadIdx.x >= 96) return;
      long long sum = block_sum((1ll << 40) * blockIdx.x + threadIdx.x);
      int before = __shfl_up_sync(0xffffffffu, (int)threadIdx.x, 1);
      int fifth = __shfl_sync(0xffffffffu, (int)threadIdx.x, 5);
      if (threadIdx.x == 32 + blockIdx.x) {
        out[3 * blockIdx.x] = sum, out[3 * blockIdx.x + 1] = before, out[3 * blockIdx.x + 2] = fifth;
      }
    })");
  Tensor out = empty({6}, i64, device());
  kernel(2, 128, {out});
  EXPECT_THAT(out.to_vector<int64_t>(), ElementsAre(4560, 32, 37, (int64_t{96} << 40) + 4560, 32, 37));
}

TEST_P(Builtins, InlinePtxAndIntrinsicsGiveTheDocumentedBits) {
  HandWritten kernel(R"(
    extern "C" __global__ void __launch_bounds__(32) kernel(const float* in, unsigned* out) {
      uint2 pair = __ldg((const uint2*)in);
      float one = __uint_as_float(pair.x), three = __uint_as_float(pair.y), back, power;
      unsigned short half;
      asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(three));
      asm("cvt.f32.f16 %0, %1;" : "=f"(back) : "h"(half));
      asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(three));
      unsigned packed = 0x3f804040;
    #if __CUDA_ARCH__ >= 800
      asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(packed) : "f"(one), "f"(three));
    #endif
      __stcs((uint4*)out, uint4{half, (unsigned)rintf(fmaf(back, 10.0f, power)), packed,
                                __byte_perm(0x33221100, 0x77665544, 0x0527)});
      atomicAdd(out + 4, __umulhi(1u << 31, 6));
    })");
  Tensor out = zeros({5}, i32, device());
  kernel(2, 32, {tensor({1, 3}, {2}, f32, device()), out});
  EXPECT_THAT(out.to_vector<int>(), ElementsAre(0x4200, 38, 0x3f804040, 0x00552277, 64 * 3));
}

TEST_P(Builtins, AFailedCompileThrowsWithTheLog) {
  EXPECT_THAT([] { HandWritten(R"(extern "C" __global__ void kernel() { undeclared_thing(); })"); },
              FailsWith("undeclared_thing"));
}

class Checks : public OnEmulator {
 protected:
  /// Runs the statements on 32 floats.
  static std::vector<float> run(const std::string& body, int threads = 32) {
    Tensor x = zeros({32}, f32, device());
    HandWritten(R"(extern "C" __global__ void __launch_bounds__(64) kernel(float* x) {)" + body + "}")(
        1, threads, {x});
    return x.to_vector<float>();
  }
};
ON_CUDA(Checks);

TEST_P(Checks, AccessesOutsideAnAllocationFault) {
  EXPECT_THAT([] { run("x[threadIdx.x] = 1;", 33); }, FailsWith("illegal access of 4 bytes at offset 128"));
  EXPECT_THAT([] { run("x[0] = x[-1];"); }, FailsWith("illegal access"));
  EXPECT_THAT([] { run("struct V { float v[3]; }; V a = *(V*)(x + 30); x[0] = a.v[0];"); },
              FailsWith("illegal access"));
  EXPECT_THAT([] { run("__shared__ float s[16]; s[threadIdx.x] = 1;"); }, FailsWith("index 16 is outside"));
  EXPECT_THAT(run("x[threadIdx.x] = 1;"), Each(1));
}

TEST_P(Checks, MisalignedVectorsFault) {
  EXPECT_THAT([] { run("uint4 v = *(const uint4*)(x + 2); x[0] = v.x;"); }, FailsWith("misaligned"));
  EXPECT_THAT([] { run("struct alignas(16) V { float v[4]; }; V a = {}; *(V*)(x + 1) = a;"); },
              FailsWith("misaligned"));
}

TEST_P(Checks, AMissingBarrierReadsNaN) {
  auto values = run("__shared__ float s[64]; s[threadIdx.x] = 1; if (threadIdx.x == 0) x[0] = s[63];", 64);
  EXPECT_TRUE(std::isnan(values[0]));
}

TEST_P(Checks, DivergentBarriersFault) {
  EXPECT_THAT([] { run("if (threadIdx.x < 5) __syncwarp(); else __syncthreads();"); },
              FailsWith("some lanes wait"));
}

TEST_P(Checks, LaunchLimitsAreEnforced) {
  EXPECT_THAT([] { run("", 65); }, FailsWith("launch bounds"));
  EXPECT_THAT([] { run("__shared__ float s[13000]; s[0] = 1;"); }, FailsWith("48 KiB"));
  std::string source = R"(extern "C" __global__ void kernel(float*)";
  for (int i = 0; i < 512; ++i) source += ", float*";
  std::vector<Tensor> tensors(513, empty({1}, f32, device()));
  EXPECT_THAT([&] { HandWritten(source + ") {}")(1, 1, tensors); }, FailsWith("4096 bytes"));
}

TEST_P(Checks, AnUnknownOpcodeDoesNotCompile) {
  EXPECT_THAT([] { run(R"(float a = 1, b; asm("frob.f32 %0, %1;" : "=f"(b) : "f"(a));)"); },
              FailsWith("ptx_frob_f32"));
}

}  // namespace
}  // namespace fusewright::test
