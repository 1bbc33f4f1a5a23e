// Tensors whose positions do not fit in 32 bits. They are filled on the device, and read back a row at a
// time.

#include <unistd.h>

#include "compiler/reference/philox.h"
#include "runtime/cuda/driver.h"
#include "support/ops.h"

namespace fusewright::test {
namespace {

class HugeTensors : public OpsTest {
 protected:
  static constexpr int64_t kColumns = 1024, kRows = (int64_t{1} << 22) + 3;
  // Either side of 2^31 and of 2^32 elements, and both ends.
  static constexpr int64_t kSampledRows[] = {0, (1 << 21) - 1, 1 << 21, (1 << 22) - 1, 1 << 22, kRows - 1};

  void SetUp() override {
    OnBackend::SetUp();
    if (IsSkipped() || HasFailure()) return;
    // A test holds 16 GiB, and several may share the host.
    if (device().is_cuda()) {
      const auto& gpu = runtime::gpu::properties(device());
      if (gpu.name == "emulator" || gpu.memory_bytes >> 30 < 20)
        GTEST_SKIP() << "needs a real GPU with 20 GiB";
    } else if (sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) >> 30 < 100) {
      GTEST_SKIP() << "needs 100 GiB of memory";
    }
  }

  // Exact in bf16. No power of two is a period, so a position that wraps finds another value.
  static double element(int64_t row, int64_t column) { return static_cast<double>(row % 127 + column % 7); }

  static Tensor filled() {
    Function fill = jit([](Value rows, Value columns) { return cast(unsqueeze(rows, 1) + columns, bf16); });
    return fill(tabulated(kRows, [](int64_t row) { return element(row, 0); }),
                tabulated(kColumns, [](int64_t column) { return element(0, column); }));
  }

  static Reals table(int64_t count, const std::function<double(int64_t)>& value_at) {
    Reals values(count);
    for (int64_t i = 0; i < count; ++i) values[i] = value_at(i);
    return values;
  }

  static Tensor tabulated(int64_t count, const std::function<double(int64_t)>& value_at) {
    return tensor(table(count, value_at), {count}, f32, device());
  }

  static void expect_rows(const Tensor& y, const std::function<double(int64_t, int64_t)>& expected,
                          double relative = 0) {
    for (int64_t row : kSampledRows) {
      Reals values = table(kColumns, [&](int64_t column) { return expected(row, column); });
      EXPECT_TRUE(Near(y.slice(0, row, row + 1), values, relative, 0)) << "row " << row;
    }
  }

  static Tensor apply(const Lambda& lambda, const Tensor& x) { return define(lambda)(x); }
};
ON_EVERY_DEVICE(HugeTensors);

TEST_P(HugeTensors, AMapReachesEveryElement) {
  Tensor x = filled();
  expect_rows(x, element);
  expect_rows(apply([](Value x) { return Values{100 - x}; }, x),
              [](int64_t row, int64_t column) { return 100 - element(row, column); });
  expect_rows(apply([](Value x) { return Values{flip(x, 0)}; }, x),
              [](int64_t row, int64_t column) { return element(kRows - 1 - row, column); });
}

TEST_P(HugeTensors, AReductionCountsEveryElementOnce) {
  Tensor x = filled();
  double first_row = 0;
  for (int64_t column = 0; column < kColumns; ++column) first_row += element(0, column);
  auto along_row = [&](int64_t row) { return first_row + kColumns * element(row, 0); };
  double down_first_column = 0, total = 0;
  for (int64_t row = 0; row < kRows; ++row) down_first_column += element(row, 0), total += along_row(row);
  auto down_column = [&](int64_t column) { return down_first_column + kRows * element(0, column); };

  EXPECT_TRUE(
      Exactly(apply([](Value x) { return Values{sum(cast(x, f32), 1)}; }, x), table(kRows, along_row)));
  EXPECT_TRUE(
      Exactly(apply([](Value x) { return Values{sum(cast(x, f64), 0)}; }, x), table(kColumns, down_column)));
  EXPECT_TRUE(Exactly(apply([](Value x) { return Values{sum(cast(x, f64))}; }, x), {total}));

  x.slice(0, kRows - 1, kRows).slice(1, 5, 6).copy_from(tensor({1000}, {1, 1}, bf16, device()));
  EXPECT_TRUE(Exactly(apply([](Value x) { return Values{argmax(x)}; }, x), {(kRows - 1) * kColumns + 5}));
}

TEST_P(HugeTensors, AScanMayHaveMoreThanFourBillionSteps) {
  // With a gate of a half, steps further back than this are lost in the rounding to bf16.
  constexpr int64_t kRemembered = 32;
  auto state = [=](int64_t row, int64_t column) {
    int64_t step = row * kColumns + column;
    double h = 0;
    for (int64_t at = std::max<int64_t>(step - kRemembered, 0); at <= step; ++at)
      h = h / 2 + element(at / kColumns, at % kColumns);
    return h;
  };
  auto flat = [](Value x) { return Values{reshape(linear_scan(0.5, reshape(x, {-1}), 0).h, x.shape())}; };
  expect_rows(apply(flat, filled()), state, /*relative=*/0x1p-7);
}

TEST_P(HugeTensors, DropoutDrawsForEveryPosition) {
  constexpr int64_t kSeed = 42;
  expect_rows(apply([=](Value x) { return Values{dropout(x, 0.5, kSeed)}; }, filled()),
              [](int64_t row, int64_t column) {
                bool kept = reference::random_bits(row * kColumns + column, kSeed, 0, /*fine=*/false) < 0;
                return kept ? 2 * element(row, column) : 0;
              });
}

TEST_P(HugeTensors, AScanCarriesAcrossEveryElement) {
  Tensor x = filled();
  expect_rows(
      apply([](Value x) { return Values{linear_scan(-1, x, 1).h}; }, x),
      [](int64_t row, int64_t column) {
        double state = 0;
        for (int64_t at = 0; at <= column; ++at) state = element(row, at) - state;
        return state;
      },
      0x1p-8);
  Reals down_first_column(kRows);
  for (int64_t row = 1; row < kRows; ++row)
    down_first_column[row] = element(row, 0) - down_first_column[row - 1];
  expect_rows(
      apply([](Value x) { return Values{linear_scan(-1, x, 0).h}; }, x),
      [&](int64_t row, int64_t column) {
        return down_first_column[row] + (row % 2 == 0 ? element(0, column) : 0);
      },
      0x1p-8);
}

class HugeNorms : public HugeTensors {};
ON_EVERY_BACKEND(HugeNorms);

TEST_P(HugeNorms, ReachRowsPastTwoBillionElements) {
  constexpr int64_t kLast = (int64_t{1} << 23) + 15;
  Tensor x = zeros({kLast + 1, 256}, bf16, device());
  x.slice(0, kLast, kLast + 1).copy_from(tensor(Reals(256, 1), {1, 256}, bf16, device()));
  Tensor y = apply([](Value x) { return Values{rms_norm(x)}; }, x);
  EXPECT_TRUE(Exactly(y.slice(0, kLast, kLast + 1), Reals(256, 1)));
  EXPECT_TRUE(Exactly(jit([](Value y) { return amax(abs(y)); })(y.slice(0, 0, kLast)), {0}));
}

}  // namespace
}  // namespace fusewright::test
