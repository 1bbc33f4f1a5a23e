#include "support/gpu.h"
#include "support/ops.h"

namespace fusewright::test {
namespace {

class Indexing : public OpsTest {
 protected:
  static Tensor column() { return tensor({1, 2, 3}, {3, 1}, f32, device()); }

  static void expect_error(const std::vector<Argument>& arguments, const Lambda& lambda,
                           const std::string& text) {
    EXPECT_THAT([&] { reals(define(lambda)(arguments)[0]); }, FailsWith(text));
  }
};
ON_EVERY_BACKEND(Indexing);

TEST_P(Indexing, IndicesMadeOfPositionsAreCheckedAsAnyOthers) {
  auto from = [](int64_t first, bool skips) {
    return [=](Value x) { return Values{index_select(x, 0, first - arange(4), {.skip_invalid = skips})}; };
  };
  EXPECT_TRUE(Exactly(run({column()}, from(3, true))[0], {0, 3, 2, 1}));
  EXPECT_TRUE(Exactly(run({column()}, from(1, true))[0], {2, 1, 0, 0}));
  EXPECT_TRUE(Exactly(run({column()}, from(9, true))[0], {0, 0, 0, 0}));
  expect_error({column()}, from(3, false), "index_select: index 3");
}

TEST_P(Indexing, ANegativeIndexIsAnErrorUnlessItWrapsOrIsSkipped) {
  Tensor indices = list({0, -1}, i64);
  expect_error(
      {column(), indices}, [](Value x, Value i) { return Values{embedding(i, x)}; }, "embedding: index -1");
  expect_error(
      {column(), indices}, [](Value x, Value i) { return Values{gather(x, 0, unsqueeze(i, 1))}; },
      "gather: index -1");
  Tensors y = run({column(), indices}, [](Value x, Value i) {
    return Values{index_select(x, 0, i, {.wrap = true}), index_select(x, 0, i, {.skip_invalid = true})};
  });
  EXPECT_TRUE(Exactly(y[0], {1, 3}));
  EXPECT_TRUE(Exactly(y[1], {1, 0}));
}

TEST_P(Indexing, ABadIndexTouchesNothingAndTheNextCallWorks) {
  for (auto* write : {index_copy, index_add}) {
    Function update = define([=](Value x, Value i) { return Values{write(x, 0, i, 0, {})}; });
    Tensor x = list({1, 2, 3});
    EXPECT_THAT(
        [&] {
          update.into(x, x, list({int64_t{1} << 40}, i64));
          synchronize();
        },
        FailsWith(": index 1099511627776 is out of range for an extent of 3"));
    EXPECT_TRUE(Exactly(x, {1, 2, 3}));
    update.into(x, x, list({1}, i64));
    EXPECT_TRUE(Exactly(x, {1, write == index_add ? 2.0 : 0.0, 3}));
  }
}

TEST_P(Indexing, PaddingSlotsAreSkippedInPlace) {
  Function write = define([](Value cache, Value slots, Value k) {
    return Values{index_copy(cache, 0, slots, k, {.skip_invalid = true})};
  });
  Tensor cache = list({1, 2, 3, 4}), slots = list({2, -1}, i32), k = list({70, 99});
  EXPECT_TRUE(Exactly(check(write, {cache, slots, k})[0], {1, 2, 70, 4}));
  write.into(cache, cache, slots, k);
  EXPECT_TRUE(Exactly(cache, {1, 2, 70, 4}));
}

TEST_P(Indexing, AFewIndicesIntoAComputedBaseAreSelectsThatStillReport) {
  Lambda marked = [](Value x, Value i, Value v) {
    return Values{softmax(scatter_add(scatter(x * 2, 1, i, -1, {.wrap = true}), 1, i, v, {.wrap = true}), 1)};
  };
  const std::vector<Argument> arguments = {sample({2, 5}), tensor({4, -1, 0, 2}, {2, 2}, i64, device()),
                                           sample({2, 2})};
  run(arguments, marked);
  if (!is_eager()) {
    EXPECT_EQ(define(marked).plan(arguments).kernels().size(), 1);
  }
  expect_error({arguments[0], tensor({0, 0, 5, 0}, {2, 2}, i64, device()), arguments[2]}, marked, "index 5");
}

TEST_P(Indexing, TheSumOfAOneHotRowIsItsElement) {
  Lambda centred = [](Value x, Value i, Value v) {
    Value hot = scatter(full({3, 600}, 0, f32), 1, i, v, {.skip_invalid = true});
    return Values{hot - x * sum(hot, 1, {.keepdim = true}), sum(hot, 0)};
  };
  const std::vector<Argument> arguments = {sample({3, 600}), tensor({599, -1, 0}, {3, 1}, i64, device()),
                                           sample({3, 1})};
  run(arguments, centred);
  if (!is_eager()) {
    EXPECT_EQ(to_string(define(centred).plan(arguments)).find("sum[1]"), std::string::npos);
  }
}

TEST_P(Indexing, ALookupThroughAReshapeOfStridedPagesCopiesNothing) {
  Lambda keys = [](Value pages, Value slots) {
    return Values{index_select(reshape(select(pages, 1, 0), {-1, 8}), 0, slots)};
  };
  const std::vector<Argument> arguments = {sample({5, 2, 3, 8}), list({14, 0, 7}, i32)};
  run(arguments, keys);
  if (!is_eager()) {
    EXPECT_EQ(define(keys).plan(arguments).scratch_bytes(), 0);
  }
}

class LargeTables : public OpsTest {};
ON_EVERY_DEVICE(LargeTables);

TEST_P(LargeTables, AnI32IndexReachesARowPastFourGibibytes) {
  // The rows lie far apart, and nothing touches the memory between them.
  constexpr int64_t kPitch = (int64_t{1} << 31) + 16;
  Tensor table = empty({2 * kPitch + 4}, u8, device());
  Tensor rows = view(table.data(), {3, 4}, {kPitch, 1}, u8, device()), last = list({2}, i32);
  define([](Value x, Value i) { return Values{index_copy(x, 0, i, 7)}; }).into(rows, rows, last);
  define([](Value x, Value i) { return Values{index_add(x, 0, i, 2)}; }).into(rows, rows, last);
  EXPECT_TRUE(Exactly(table.slice(0, 2 * kPitch, 2 * kPitch + 4), {9, 9, 9, 9}));
  EXPECT_TRUE(
      Exactly(define([](Value x, Value i) { return Values{embedding(i, x)}; })(rows, last)[0], {9, 9, 9, 9}));
}

TEST_P(Indexing, HalvesAreAddedUpInF32) {
  Tensors y = run({list({0, 0}, bf16), zeros({1000}, i32, device())},
                  [](Value x, Value i) { return Values{index_add(x, 0, i, full({1000}, 1, bf16))}; });
  EXPECT_TRUE(Exactly(y[0], {1000, 0}));
}

TEST_P(Indexing, AnIgnoredLabelIsNoErrorButAnyOtherOutsideTheClassesIs) {
  Lambda loss = [](Value logits, Value labels) { return Values{cross_entropy(logits, labels)}; };
  EXPECT_TRUE(Near(run({zeros({2, 4}, f32, device()), list({3, -100}, i64)}, loss)[0], {1.3862944}));
  expect_error({sample({2, 4}), list({3, 4}, i64)}, loss, "cross_entropy: index 4");
}

TEST_P(Indexing, IndicesOfTheWrongTypeOrShapeAreRefused) {
  expect_error(
      {column()}, [](Value x) { return Values{index_select(x, 0, x)}; },
      "index_select: the indices must be i32 or i64, got f32[3,1]");
  expect_error(
      {column(), list({0}, i64)}, [](Value x, Value i) { return Values{gather(x, 0, i)}; },
      "gather: the indices i64[1] must have the rank of f32[3,1]");
  expect_error(
      {column(), list({0}, i64)}, [](Value x, Value i) { return Values{index_copy(x, 0, i, x)}; },
      "index_copy: the source for f32[3,1] at the indices i64[1] must have shape [1,1]");
}

class IndexFaults : public Indexing {
 protected:
  Function lookup = define([](Value x, Value i) { return Values{embedding(i, x)}; });
};
ON_CUDA(IndexFaults);

TEST_P(IndexFaults, WaitUntilACaptureIsOverAndComeFromEveryReplay) {
  Tensor x = column(), i = list({3}, i32), y = empty({1, 1}, f32, device());
  CapturedGraph graph(
      [&] {
        lookup.into(y, x, i);
        {
          StreamGuard uncaptured(nullptr);
          lookup.into(y, x, i);
        }
        EXPECT_THAT([] { synchronize(); }, FailsWith("being captured"));
      },
      runtime::gpu::kStreamNonBlocking);
  EXPECT_THAT([] { synchronize(); }, FailsWith("embedding: index 3"));
  i.copy_from(tensor({-7}, {1}, i32));
  EXPECT_THAT(
      [&] {
        graph.replay();
        synchronize();
      },
      FailsWith("embedding: index -7"));
  i.copy_from(tensor({2}, {1}, i32));
  graph.replay();
  EXPECT_TRUE(Exactly(y, {3}));
}

TEST_P(IndexFaults, AreLeftForTheStreamThatMadeThem) {
  Tensor x = column(), i = list({3}, i32);
  OwnedStream stream = new_stream();
  StreamGuard own(stream.get());
  lookup(std::vector<Argument>{x, i});
  {
    StreamGuard other(nullptr);
    EXPECT_NO_THROW(synchronize());
  }
  EXPECT_THAT([] { synchronize(); }, FailsWith("embedding: index 3"));
}

}  // namespace
}  // namespace fusewright::test
