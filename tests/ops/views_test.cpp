#include "support/ops.h"

namespace fusewright::test {
namespace {

class Views : public OpsTest {
 protected:
  // [[0, 1, 2], [3, 4, 5]]
  static Tensor counting() { return tensor({0, 1, 2, 3, 4, 5}, {2, 3}, i32, device()); }

  static void expect(const Tensor& actual, const Shape& shape, const Integers& values) {
    EXPECT_EQ(actual.shape(), shape);
    EXPECT_EQ(integers(actual), values);
  }
};
ON_EVERY_BACKEND(Views);

TEST_P(Views, RearrangeElementsAsPyTorchDoes) {
  Tensors y = run({counting()}, [](Value x) {
    auto [left, right] = chunk<2>(x, -1);
    return Values{transpose(x, 0, -1),
                  permute(unsqueeze(x, 1), {2, 0, 1}),
                  reshape(x, {3, -1}),
                  slice(x, 1, -3, 99, 2),
                  expand(squeeze(slice(x, 0, 1, 2)), {2, -1}),
                  left,
                  right};
  });
  expect(y[0], {3, 2}, {0, 3, 1, 4, 2, 5});
  expect(y[1], {3, 2, 1}, {0, 3, 1, 4, 2, 5});
  expect(y[2], {3, 2}, {0, 1, 2, 3, 4, 5});
  expect(y[3], {2, 2}, {0, 2, 3, 5});
  expect(y[4], {2, 3}, {3, 4, 5, 3, 4, 5});
  expect(y[5], {2, 2}, {0, 1, 3, 4});
  expect(y[6], {2, 1}, {2, 5});
}

TEST_P(Views, FlipReversesTheAxesNamed) {
  Tensors y = run({counting()}, [](Value x) { return Values{flip(x, -1), flip(x, {0, 1})}; });
  expect(y[0], {2, 3}, {2, 1, 0, 5, 4, 3});
  expect(y[1], {2, 3}, {5, 4, 3, 2, 1, 0});
}

TEST_P(Views, PadStartsFromTheLastAxisAndCropsWhereNegative) {
  Tensors y = run({counting(), Number(9)},
                  [](Value x, Value n) { return Values{pad(x, {1, -1, 0, 1}, {.value = n})}; });
  expect(y[0], {3, 3}, {9, 0, 1, 9, 3, 4, 9, 9, 9});
}

TEST_P(Views, WhatAPadCropsGetsNoGradient) {
  Tensors y = run({tensor({1, 2, 3, 4}, {1, 4}, f32, device())}, [](Value x) {
    Value padded = pad(x, {1, -2}, {.value = 7});
    return Values{padded, grad(padded, x, padded)};
  });
  expect(y[0], {1, 3}, {7, 1, 2});
  expect(y[1], {1, 4}, {1, 2, 0, 0});
}

TEST_P(Views, AConvolutionsStateIsCarriedOnEvenInPlace) {
  Function step = define([](Value x, Value weight, Value state) {
    auto [y, last] = causal_conv1d(x, weight, {.initial = state});
    return Values{y, last};
  });
  Tensor x = tensor({4}, {1, 1, 1}, f32, device()),
         weight = tensor({1, 10, 100, 1000}, {1, 4}, f32, device());
  Tensor state = tensor({1, 2, 3}, {1, 1, 3}, f32, device());
  Tensors y = check(step, {x, weight, state});
  expect(y[0], {1, 1, 1}, {4321});
  expect(y[1], {1, 1, 3}, {2, 3, 4});
  step.into({x, state}, x, weight, state);
  expect(x, {1, 1, 1}, {4321});
  expect(state, {1, 1, 3}, {2, 3, 4});
}

TEST_P(Views, CatPromotesAndSkipsEmptyPieces) {
  Tensors y = run({counting(), tensor({7, 8}, {2, 1}, f32, device())}, [](Value x, Value column) {
    return Values{cat({column, slice(x, 1, 0, 0), x, column}, -1)};
  });
  EXPECT_EQ(y[0].dtype(), f32);
  expect(y[0], {2, 5}, {7, 0, 1, 2, 7, 8, 3, 4, 5, 8});
}

TEST_P(Views, SelectSplitAndStackTakeApartAndPutTogether) {
  Tensors y = run({counting()}, [](Value x) {
    auto [one, none, two] = split<3>(x, {1, 0, 2}, -1);
    return Values{select(x, 1, -1), two, split(x, 2, 1).back(),
                  stack({select(x, 0, 1), select(x, 0, 0)}, -1)};
  });
  expect(y[0], {2}, {2, 5});
  expect(y[1], {2, 2}, {1, 2, 4, 5});
  expect(y[2], {2, 1}, {2, 5});
  expect(y[3], {3, 2}, {3, 0, 4, 1, 5, 2});
  EXPECT_THAT([] { run({counting()}, [](Value x) { return split(x, {1, 1}, 1); }); },
              FailsWith("split: pieces of [1,1] do not make up axis 1 of i32[2,3]"));
  EXPECT_THAT([] { run({counting()}, [](Value x) { return Values{select(x, 0, 2)}; }); },
              FailsWith("select: index 2 is out of range"));
}

TEST_P(Views, MaterializeStoresAValueInItsTypeAndPassesItsGradient) {
  Function f = define([](Value x) {
    Value y = materialize(x + 1) - x;
    return Values{y, grad(y * x, x, x)};
  });
  Tensor x = list({256, 2}, bf16);
  Tensors y = check(f, {x});
  EXPECT_TRUE(Exactly(y[0], {0, 1}));
  EXPECT_TRUE(Exactly(y[1], {0, 2}));
  EXPECT_TRUE(is_eager() || f.plan(x).kernels().size() == 2);
}

TEST_P(Views, ContiguousAndAnUnevenReshapeCopyInRowMajorOrder) {
  Tensors y =
      run({counting().transpose(0, 1)}, [](Value x) { return Values{contiguous(x), reshape(x, {2, 3})}; });
  EXPECT_EQ(y[0].strides(), (Strides{2, 1}));
  expect(y[0], {3, 2}, {0, 3, 1, 4, 2, 5});
  expect(y[1], {2, 3}, {0, 3, 1, 4, 2, 5});
}

TEST_P(Views, ComposeWithArithmetic) {
  run({sample({3, 5, 16}, bf16), sample({5, 16})}, [](Value x, Value angle) {
    auto [a, b] = chunk<2>(x, -1);
    Value rotated = x * cos(angle) + cat({-b, a}, -1) * sin(angle);
    return Values{pad(flip(rotated, 1), {0, 0, 2, 1}, {.value = -1}) * 2};
  });
}

TEST_P(Views, OfNoElementsAreEmpty) {
  Tensors y = run({sample({0, 3})},
                  [](Value x) { return Values{flip(x, 0) + 1, reshape(x, {3, 0}), pad(x, {0, 0, 1, 0})}; });
  expect(y[0], {0, 3}, {});
  expect(y[1], {3, 0}, {});
  expect(y[2], {1, 3}, {0, 0, 0});
}

}  // namespace
}  // namespace fusewright::test
