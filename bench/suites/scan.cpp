// Gated linear recurrences, as in linear RNNs, and a running sum.

#include "case.h"

namespace fusewright::cli {
namespace {

constexpr int64_t kBatch = 16, kChannels = 512;
constexpr int64_t kShortest = 128, kLongest = 16384, kTypicalLength = 4096;

template <class F>
Case scan_case(const std::string& op, const std::vector<Random>& inputs, const F& lambda) {
  return {"scan",
          op,
          shape_name(inputs[0].shape, inputs[0].dtype),
          bench::workload(lambda, {.name = op}),
          {inputs.begin(), inputs.end()}};
}

std::vector<Random> hgrn_inputs(const Shape& shape) {
  return {{shape, bf16, {Distribution::Kind::gated_normal, 0, 1}},
          {shape, bf16, {Distribution::Kind::log_gate, 0, 1}}};
}

Case hgrn_case(const std::string& op, const Shape& shape, ScanSchedule schedule = ScanSchedule::automatic) {
  return scan_case(op, hgrn_inputs(shape),
                   [=](Value x, Value g) { return hgrn(x, g, {.schedule = schedule}).h; });
}

Value gated_layer(Value x, Value forget, Value output) {
  Value gate = sigmoid(forget);
  return linear_scan(gate, (1 - gate) * x, 1).h * silu(output);
}

Value hgrn_with_time_last(Value x, Value g) {
  return transpose(hgrn(transpose(x, 1, 2), transpose(g, 1, 2)).h, 1, 2);
}

}  // namespace

std::vector<Case> scan_suite() {
  std::vector<Case> cases;
  auto add_with_backward = [&](const Case& forward) {
    const Random& x = std::get<Random>(forward.inputs[0]);
    cases.push_back(forward);
    cases.push_back(with_backward(forward, {Random{x.shape, x.dtype}}));
  };
  for (int64_t length = kShortest; length <= kLongest; length *= 2) {
    Case chunk = hgrn_case("chunk", {kBatch, length, kChannels}, ScanSchedule::chunk);
    chunk.quick = length == kShortest;
    add_with_backward(chunk);
    add_with_backward(hgrn_case("recurrent", {kBatch, length, kChannels}, ScanSchedule::recurrent));
  }
  const Random typical{{kBatch, kTypicalLength, kChannels}, bf16};
  cases.push_back(scan_case("gated_layer", {typical, typical, typical}, gated_layer));
  add_with_backward(hgrn_case("one_sequence", {1, 65536, kChannels}));
  add_with_backward(
      scan_case("time_last", hgrn_inputs({kBatch, kChannels, kTypicalLength}), hgrn_with_time_last));
  cases.push_back(scan_case("cumsum", {{{kBatch, 4194304}}}, [](Value x) { return cumsum(x, -1); }));
  return cases;
}

}  // namespace fusewright::cli
