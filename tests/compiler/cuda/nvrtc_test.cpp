// The emulator compiles kernels as host code, so only NVRTC shows that they are CUDA for each generation.

#include "runtime/backend.h"
#include "support/ops.h"

namespace fusewright::test {
namespace {

struct Sample {
  std::vector<Spec> arguments;
  Lambda lambda;
};

std::vector<Sample> samples() {
  std::vector<Sample> list = {
      {{{{1001}, bf16}, {{1001}, f16}},
       [](Value a, Value b) {
         return Values{gelu(a), mish(b), maximum(a, 0), cast(a, f16) * b, cast(b, i8)};
       }},
      {{{{9, 7}, i64}, {{7}, f64}},
       [](Value a, Value b) { return Values{floor_divide(a, 3), pow(a, a), a >> 2, remainder(b, 2) + a}; }},
      {{{{64, 4096}, f32}, {{64, 4096}, f32, cpu, {1, 64}}},
       [](Value a, Value b) { return Values{softmax(a + b, -1)}; }},
      {{{{512, 131072}, bf16}}, [](Value x) { return Values{softmax(x, -1), var(x, -1), argmax(x, -1)}; }},
      {{{{8192, 512}, f64}}, [](Value x) { return Values{log_softmax(x, 0), prod(x, 0)}; }},
      {{{{1 << 20, 4096}, f16}}, [](Value x) { return Values{rms_norm(x), sum(rms_norm(x), 0)}; }},
      {{{{2, 65536, 64}, bf16}, {{2, 65536}, boolean}},
       [](Value x, Value reset) { return Values{hgrn(x, -abs(x), {.reset = reset}).h}; }},
      {{{{900, 256}, bf16}, {{4000}, i64}},
       [](Value x, Value i) { return Values{index_add(x, 0, i, embedding(i, x))}; }},
  };
  return list;
}

TEST(GeneratedCuda, CompilesToCubinsForTuringAndHopper) {
  const runtime::Backend& backend = runtime::cuda_backend();
  if (!backend.listing("", {.kind = Target::Kind::cuda})) GTEST_SKIP() << "NVRTC is not installed";
  for (const Sample& sample : samples()) {
    for (int sm : {75, 90}) {
      for (const Plan::Kernel& kernel :
           jit(sample.lambda.body).plan_for(fmt::format("sm_{}", sm), sample.arguments).kernels()) {
        EXPECT_THAT(backend.compile(kernel.source(), {.kind = Target::Kind::cuda, .sm = sm}),
                    testing::StartsWith("\x7f"
                                        "ELF"));
      }
    }
  }
}

}  // namespace
}  // namespace fusewright::test
