#include <cmath>
#include <numeric>

#include "support/ops.h"

namespace fusewright::test {
namespace {

constexpr ScanSchedule kForcedSchedules[] = {ScanSchedule::recurrent, ScanSchedule::chunk};

class Scans : public OpsTest {
 protected:
  static Tensor filled(const Shape& shape, double value, DType dtype = f32) {
    return tensor(Reals(std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies()), value), shape,
                  dtype, device());
  }
  static Tensor every(int64_t period, const Shape& shape) {
    std::vector<int> mask(std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies()));
    for (size_t i = 0; i < mask.size(); i += period) mask[i] = 1;
    return tensor(mask, shape, boolean, device());
  }
};
class FusedScans : public Scans {};

Values both(const Scanned& scanned) { return {scanned.h, scanned.last}; }
Value log_gate(Value z) { return -softplus(-z); }

Reals counting(int64_t count, double first, double step) {
  Reals values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = first + static_cast<double>(i) * step;
  return values;
}

TEST_P(Scans, FollowTheRecurrence) {
  Tensors out = run({list({2, 0, -1, 0.5}), list({1, 2, 3, 4})}, [](Value a, Value b) {
    Scanned forward = linear_scan(a, b, 0, {.initial = 10});
    return Values{forward.h, forward.last, linear_scan(a, b, -1, {.reverse = true}).h};
  });
  EXPECT_TRUE(Exactly(out[0], {21, 2, 1, 4.5}));
  EXPECT_TRUE(Exactly(out[1], {4.5}));
  EXPECT_EQ(out[1].shape(), Shape{});
  EXPECT_TRUE(Exactly(out[2], {5, 2, -1, 4}));
}

TEST_P(Scans, CumulativeSumsAndProductsOfIntegersAreExact) {
  constexpr int64_t kBig = (int64_t{1} << 53) + 1;
  Tensors out = run({list({kBig, 2, -3}, i64), list({true, false, true}, boolean)}, [](Value x, Value flags) {
    return Values{cumsum(x, 0), cumprod(x, 0), cumsum(flags, 0)};
  });
  EXPECT_EQ(integers(out[0]), (Integers{kBig, kBig + 2, kBig - 1}));
  EXPECT_EQ(integers(out[1]), (Integers{kBig, 2 * kBig, -6 * kBig}));
  EXPECT_EQ(integers(out[2]), (Integers{1, 1, 2}));
  EXPECT_EQ(out[2].dtype(), i64);
}

TEST_P(Scans, AnIntegerScanSeesItsInputAsItWasRounded) {
  Tensors out = run({list({-1e-9, -1e-9})}, [](Value x) { return Values{cumsum(cast(x + 32, i32), 0)}; });
  EXPECT_EQ(integers(out[0]), (Integers{32, 64}));
}

TEST_P(Scans, CumprodKeepsZerosAndInfinities) {
  Reals doubling(600, 2), infinite(600, 1);
  doubling[0] = 0, infinite[0] = kInf;
  auto product = [](Value x) { return Values{cumprod(x, 0)}; };
  EXPECT_TRUE(Exactly(run({tensor(doubling, {600}, f32, device())}, product)[0], Reals(600, 0)));
  EXPECT_TRUE(Exactly(run({tensor(infinite, {600}, f32, device())}, product)[0], Reals(600, kInf)));
  Tensors slope = run({list({2, 0, 3})}, [](Value x) { return grad(sum(cumprod(x, 0)), Values{x}); });
  EXPECT_TRUE(Near(slope[0], {1, 8, 0}));
}

TEST_P(Scans, TheStateIsNeverRoundedTo16Bits) {
  Tensors out = run({filled({1, 16384, 1}, 1, bf16), filled({1, 16384, 1}, -0.001, bf16)},
                    [](Value x, Value g) { return both(hgrn(x, g)); });
  EXPECT_EQ(out[0].dtype(), bf16);
  EXPECT_EQ(out[1].dtype(), f32);
  EXPECT_NEAR(reals(out[0]).back(), 1000, 4);
  EXPECT_NEAR(reals(out[1]).back(), 1001, 1);
  EXPECT_EQ(reals(run({filled({1000}, 1, bf16)}, [](Value x) { return Values{cumsum(x, 0)}; })[0]).back(),
            1000);
}

TEST_P(Scans, TinyGatesLeaveNoNan) {
  Tensors out = run({filled({1, 64, 1}, 1), filled({1, 64, 1}, -20)}, [](Value x, Value g) {
    Value h = hgrn(x, g).h;
    return Values{h, grad(sum(h), Values{x})[0]};
  });
  for (const Tensor& ones : out) EXPECT_TRUE(Near(ones, Reals(64, 1)));
}

TEST_P(Scans, NothingPastTheEndIsRead) {
  Reals padded(66, 1);
  padded.back() = kNan;
  Tensor ones = tensor(padded, {66}, f32, device()).slice(0, 0, 65);
  Tensors out = run({ones, ones}, [](Value a, Value x) {
    Value h = linear_scan(a, x, 0).h;
    auto [da, dx] = grad(sum(h), {a, x});
    return Values{h, dx, da};
  });
  EXPECT_TRUE(Exactly(out[0], counting(65, 1, 1)));
  EXPECT_TRUE(Exactly(out[1], counting(65, 65, -1)));
  EXPECT_EQ(reals(out[2]).back(), 64);
}

TEST_P(FusedScans, GatesWhoseProductOverflowsLeaveAZeroStateZero) {
  for (ScanSchedule schedule : kForcedSchedules) {
    Tensors out = run({filled({512}, 2), filled({512}, 0)},
                      [=](Value a, Value b) { return both(linear_scan(a, b, 0, {.schedule = schedule})); });
    EXPECT_TRUE(Exactly(out[0], Reals(512, 0)));
    EXPECT_TRUE(Exactly(out[1], {0}));
    Reals closing(512, 2);
    closing[0] = 0;
    out = run({tensor(closing, {512}, f32, device()), filled({512}, 0)}, [=](Value a, Value b) {
      return both(linear_scan(a, b, 0, {.initial = 5, .schedule = schedule}));
    });
    EXPECT_TRUE(Exactly(out[0], Reals(512, 0)));
    EXPECT_TRUE(Exactly(out[1], {0}));
  }
}

TEST_P(FusedScans, NothingCrossesAReset) {
  constexpr int64_t kLength = 600, kHalf = kLength / 2;
  Reals early_nan(kLength, 1), late_nan(kLength, 1);
  early_nan[kHalf - 1] = late_nan[kHalf] = kNan;
  for (ScanSchedule schedule : kForcedSchedules) {
    Tensors out = run(
        {tensor(early_nan, {kLength}, f32, device()), tensor(late_nan, {kLength}, f32, device()),
         every(kHalf, {kLength})},
        [=](Value b, Value a_and_dy, Value reset) {
          Value h = linear_scan(a_and_dy, b, 0, {.initial = kNan, .reset = reset, .schedule = schedule}).h;
          return Values{h, grad(h, Values{b}, a_and_dy)[0]};
        });
    EXPECT_TRUE(Exactly(out[0].slice(0, kHalf, kLength), counting(kHalf, 1, 1)));
    EXPECT_TRUE(Exactly(out[1].slice(0, 0, kHalf), counting(kHalf, kHalf, -1)));
  }
}

TEST_P(FusedScans, HgrnAndItsGradientsMatchTheReferenceAtAwkwardLengths) {
  for (ScanSchedule schedule : kForcedSchedules) {
    Function forward = define([=](Value x, Value g, Value initial) {
      return both(hgrn(x, g, {.initial = initial, .schedule = schedule}));
    });
    Function backward = vjp(forward).flattened(3);
    Function gates = define([](Value z) { return Values{log_gate(z + 3)}; });
    for (int64_t channels : {1, 500}) {
      for (int64_t length : {0, 1, 63, 64, 65, 1000, 16384}) {
        // The longest and widest takes the reference and the emulator too long for every run.
        if (length * channels > 1'000'000 && !std::getenv("FUSEWRIGHT_LARGE_TESTS")) continue;
        SCOPED_TRACE(fmt::format("schedule {}, T = {}, D = {}", int(schedule), length, channels));
        const Shape shape = {length * channels < 100'000 ? 2 : 1, length, channels},
                    state = {shape[0], channels};
        Tensor x = sample(shape, bf16), g = gates(sample(shape, bf16)), initial = sample(state);
        Tensors out = check(forward, {x, g, initial});
        check(backward, {x, g, initial, sample(shape, bf16), sample(state), out[0], out[1]});
      }
    }
  }
}

// Every operand is an f64 scalar's multiple of a direction, so one scalar's slope tests a whole gradient.
TEST_P(Scans, GradientsMatchFiniteDifferences) {
  constexpr double kStep = 1e-6;
  const Shape shape = {2, 9, 3};
  for (bool reverse : {false, true}) {
    auto loss = [=](Value a, Value b, Value initial, Value reset) {
      auto [h, last] = linear_scan(a, b, 1, {.initial = initial, .reset = reset, .reverse = reverse});
      return sum(sin(h)) + sum(square(last));
    };
    Tensors out =
        run({sample({9, 1}, f64), sample(shape, f64), sample({2, 3}, f64), every(7, shape)},
            [=](const Values& v) {
              Values slopes = grad(loss(v[0], v[1], v[2], v[3]), Values{v[0], v[1], v[2]}), results;
              for (int i = 0; i < 3; ++i) {
                Values up = v, down = v;
                up[i] += kStep * cos(v[i]), down[i] -= kStep * cos(v[i]);
                results.push_back(sum(slopes[i] * cos(v[i])));
                results.push_back((loss(up[0], up[1], up[2], v[3]) - loss(down[0], down[1], down[2], v[3])) /
                                  (2 * kStep));
              }
              return results;
            });
    for (size_t i = 0; i < out.size(); i += 2) EXPECT_TRUE(Near(out[i], reals(out[i + 1]), 1e-6));
  }
}

TEST_P(FusedScans, SecondDerivativesGoThroughTheReverseScan) {
  // sum(cumprod(x)) = x0 + x0 x1 + x0 x1 x2, so these are the row sums of its Hessian.
  Tensors out = run({list({2, 3, 5})},
                    [](Value x) { return grad(sum(grad(sum(cumprod(x, 0)), Values{x})[0]), Values{x}); });
  EXPECT_TRUE(Near(out[0], {9, 8, 5}));
}

TEST_P(FusedScans, TwoPiecesEqualTheWhole) {
  Tensors out = run({sample({2, 100, 8}), sample({2, 100, 8})}, [](Value x, Value z) {
    auto piece = [&](int64_t from, int64_t to, const HgrnOptions& options) {
      return hgrn(slice(x, 1, from, to), log_gate(slice(z, 1, from, to)), options);
    };
    Scanned first = piece(0, 50, {}), second = piece(50, 99, {.initial = first.last});
    Scanned step = piece(99, 100, {.initial = second.last}), whole = piece(0, 100, {});
    return Values{cat({first.h, second.h, step.h}, 1), whole.h, step.last, whole.last};
  });
  EXPECT_TRUE(Near(out[0], reals(out[1])));
  EXPECT_TRUE(Near(out[2], reals(out[3])));
}

TEST_P(FusedScans, RunAlongAnyAxisInAnyLayout) {
  Tensor x = sample({40, 72, 8}).permute({1, 2, 0});
  for (int axis = 0; axis < 3; ++axis) {
    Tensors out = run({x, sample({72, 8, 40}), every(11, {72, 8, 40})}, [=](Value b, Value a, Value reset) {
      return both(linear_scan(tanh(a), b, axis, {.reset = reset, .reverse = axis == 1}));
    });
    EXPECT_EQ(run({x}, [=](Value b) { return Values{cumsum(b, axis)}; })[0].strides(), x.strides());
  }
}

TEST_P(FusedScans, NeighboursThatCannotShareTheKernelAreCut) {
  run({sample({6, 6})}, [](Value x) {
    auto [h, last] = linear_scan(0.5, x, 0);
    return Values{h - last, h + transpose(h, 0, 1), softmax(cumsum(layer_norm(h), 0), 1), slice(h, 0, 1, 4)};
  });
  run({sample({2, 3, 4, 5}), sample({2, 3, 1, 5})},
      [](Value x, Value per_frame) { return Values{cumsum(reshape(x * per_frame, {2, 12, 5}), 1)}; });
}

TEST_P(FusedScans, SurroundingsJoinTheScansKernel) {
  const Spec x{{2, 256, 64}, bf16, device()}, state{{2, 64}, f32, device()},
      reset{{2, 256}, boolean, device()};
  Function packed =
      define([](const Values& v) { return both(hgrn(v[0], v[1], {.initial = v[2], .reset = v[3]})); });
  EXPECT_EQ(packed.plan(x, x, state, reset).kernels().size(), 1);
  EXPECT_EQ(vjp(packed).plan({x, x, state, reset}, {x, state}, {x, state}).kernels().size(), 1);
  EXPECT_EQ(vjp(packed).reads(x, x, state, reset).inputs, (std::vector{false, true, true, true}));

  Function layer = define([](Value v, Value forget, Value output) {
    return Values{linear_scan(sigmoid(forget), (1 - sigmoid(forget)) * v, 1).h * silu(output)};
  });
  EXPECT_EQ(layer.plan(x, x, x).kernels().size(), 1);
  check(layer, {sample(x.shape, bf16), sample(x.shape, bf16), sample(x.shape, bf16)});

  Function suffix_sums =
      define([](Value v) { return Values{flip(cumsum(flip(reshape(v, {2, -1}), 1), 1), 1)}; });
  EXPECT_EQ(suffix_sums.plan(Spec{{2, 6, 7}, f32, device()}).kernels().size(), 1);
  check(suffix_sums, {sample({2, 6, 7})});
}

TEST_P(FusedScans, RunInPlace) {
  Tensor x = filled({3, 5000}, 1);
  define([](Value v) { return Values{cumsum(v, 1)}; }).into(x, x);
  EXPECT_TRUE(Exactly(x.slice(0, 2, 3), counting(5000, 1, 1)));
}

TEST_P(FusedScans, BadArgumentsNameTheShapes) {
  auto planning = [](const Lambda& lambda) {
    return [=] { define(lambda).plan(Spec{{2, 5, 3}, f32, device()}); };
  };
  EXPECT_THAT(planning([](Value x) { return both(linear_scan(x, x, 3)); }),
              FailsWith("linear_scan: axis 3 is out of range for f32[2,5,3]"));
  EXPECT_THAT(planning([](Value x) { return Values{cumsum(x, -4)}; }), FailsWith("cumsum: axis -4"));
  EXPECT_THAT(
      planning([](Value x) { return both(hgrn(x, x, {.initial = sum(x, 2)})); }),
      FailsWith("hgrn: the initial state of f32[2,5,3] along axis 1 must broadcast to [2,3], got f32[2,5]"));
  EXPECT_THAT(planning([](Value x) { return both(hgrn(x, x, {.reset = any(x, 1)})); }),
              FailsWith("[B,T] of f32[2,5,3], got boolean[2,3]"));
  EXPECT_THAT(planning([](Value x) { return both(linear_scan(x, x, 1, {.reset = x})); }),
              FailsWith("must be boolean and broadcast to it, got f32[2,5,3]"));
  EXPECT_THAT(planning([](Value x) { return both(hgrn(sum(x, 0), x)); }),
              FailsWith("got f32[5,3] and f32[2,5,3]"));
}

ON_EVERY_BACKEND(Scans);
ON_EVERY_DEVICE(FusedScans);

}  // namespace
}  // namespace fusewright::test
