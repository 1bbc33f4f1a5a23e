// Lookups beside the arithmetic that follows them, and the sums that are their gradients.

#include "case.h"

namespace fusewright::cli {
namespace {

Value lookup(Value tokens, Value table) { return embedding(tokens, table); }

Value embedding_layer_norm(Value tokens, Value table, Value positions, Value weight, Value bias) {
  return layer_norm(embedding(tokens, table) + positions, {.weight = weight, .bias = bias});
}

/// Each token takes a weighted sum of the rows that its experts made for it.
Value expert_rows(Value rows, Value chosen, Value weights) {
  return sum(index_select(rows, 0, chosen) * unsqueeze(weights, -1), 1);
}

Value token_logprobs(Value logits, Value tokens) {
  return gather(log_softmax(cast(logits, f32), -1), -1, tokens);
}

/// An embedding's gradient. The negative tokens all name row 0, as padding does.
auto sum_into_rows(int64_t rows) {
  return [=](Value values, Value tokens) {
    return index_add(full({rows, values.shape()[1]}, 0, values.dtype()), 0, maximum(tokens, 0), values);
  };
}

Value histogram(Value bins, Value counts) { return scatter_add(counts, 0, bins, 1); }

}  // namespace

std::vector<Case> indexed_suite() {
  constexpr int64_t kWords = 30522, kTokens = 32768, kWidth = 768, kClasses = 151936;
  const Random tokens{{64, 512}, i64, distinct(kWords)}, table{{kWords, kWidth}, bf16},
      weight{{kWidth}, bf16};
  const Random embedded{{64, 512, kWidth}, bf16}, rows{{kTokens, kWidth}, bf16};
  auto indexed = [](const std::string& op, const auto& body, const std::vector<Input>& inputs) {
    return case_of("indexed", op, body, inputs);
  };
  const Case norm = indexed("embedding_layer_norm", embedding_layer_norm,
                            {tokens, table, Random{{512, kWidth}, bf16}, weight, weight});
  const Case logprobs =
      indexed("token_logprobs", token_logprobs,
              {Random{{2048, kClasses}, bf16}, Random{{2048, 1}, i64, uniform(0, kClasses)}});
  std::vector<Case> cases{
      indexed("embedding", lookup, {tokens, table}),
      norm,
      with_backward(norm, {embedded}),
      indexed("expert_rows", expert_rows,
              {Random{{kTokens, 2048}, bf16}, Random{{kTokens / 8, 8}, i32, distinct(kTokens)},
               Random{{kTokens / 8, 8}, bf16}}),
      logprobs,
      with_backward(logprobs, {Random{{2048, 1}}}),
      indexed("index_add", sum_into_rows(kWords), {rows, Random{{kTokens}, i64, uniform(0, kWords)}}),
      indexed("index_add_hot", sum_into_rows(kWords),
              {rows, Random{{kTokens}, i64, uniform(-0.5 * kWords, kWords)}}),
      indexed("histogram", histogram, {Random{{1 << 22}, i32, uniform(0, 256)}, Random{{256}, i32}}),
  };
  cases.front().quick = true;
  return cases;
}

}  // namespace fusewright::cli
