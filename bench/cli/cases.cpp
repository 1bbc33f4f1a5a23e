#include "bench/cli/cases.h"

#include <charconv>
#include <cmath>
#include <map>
#include <random>

#include "bench/buffers.h"

namespace fusewright::cli {
namespace {

// Inputs repeat one block of draws, which is far quicker than drawing each element. Its length is a prime
// above the longest row, so that rows differ and a wrong index still reads a wrong value.
constexpr int64_t kPeriod = 200'003;

/// Each position among a case's inputs has draws of its own.
const Tensor& block_for(const Random& input, int position) {
  static std::map<std::tuple<Distribution, DType, int>, Tensor> blocks;
  Tensor& block = blocks[{input.values, input.dtype, position}];
  if (block.defined()) return block;
  std::mt19937 engine(position), gate_engine(kPeriod);
  std::uniform_real_distribution<float> draw_uniform;
  std::normal_distribution<float> draw_normal, draw_z;
  int64_t drawn = 0;
  auto draw = [&]() -> double {
    auto gate = [&] { return 1 / (1 + std::exp(-draw_z(gate_engine))); };
    switch (input.values.kind) {
      case Distribution::Kind::uniform: return draw_uniform(engine);
      case Distribution::Kind::normal: return draw_normal(engine);
      case Distribution::Kind::log_gate: return std::log(gate());
      case Distribution::Kind::gated_normal: return (1 - gate()) * draw_normal(engine);
      // A step that is prime to the end reaches every number. The half keeps it whole through the scaling.
      case Distribution::Kind::distinct:
        return (std::fmod(drawn++ * kPeriod, input.values.scale) + 0.5) / input.values.scale;
    }
    __builtin_unreachable();
  };
  std::vector<double> values(kPeriod);
  for (double& value : values) value = input.values.offset + input.values.scale * draw();
  return block = tensor(values, {kPeriod}, input.dtype);
}

Variants variants_in(std::string_view name) {
  const std::string_view shape = name.substr(name.rfind('/') + 1);
  Variants variants{.transpose = shape.find("_transpose") != shape.npos,
                    .broadcast = shape.find("_broadcast") != shape.npos};
  int64_t size = 0;
  std::from_chars(shape.data(), shape.data() + shape.size(), size);
  if (size >= 1 && size <= kMaxSize) variants.sizes = {size};
  return variants;
}

}  // namespace

std::vector<Case> all_cases(const Variants& variants) {
  std::vector<Case> cases;
  for (const auto& suite : {pointwise_suite(), micro_suite(variants), norm_suite(), models_suite(),
                            dropout_suite(), scan_suite(), indexed_suite(), serving_suite(), sweep_suite()}) {
    cases.insert(cases.end(), suite.begin(), suite.end());
  }
  return cases;
}

std::vector<Case> cases_named(const std::string& name) {
  std::vector<Case> cases = all_cases(variants_in(name));
  std::erase_if(
      cases, [&](const Case& other) { return other.name() != name && other.suite + "/" + other.op != name; });
  if (cases.empty()) throw Error("unknown case '{}'; `fusewright bench --list` names them all", name);
  return cases;
}

std::vector<Argument> specs_of(const Case& chosen, Device device) {
  std::vector<Argument> specs;
  for (const Input& input : chosen.inputs) {
    if (const auto* random = std::get_if<Random>(&input)) {
      specs.emplace_back(Spec{random->shape, random->dtype, device, random->strides});
    } else {
      specs.emplace_back(std::get<Number>(input));
    }
  }
  return specs;
}

std::vector<Argument> arguments_of(const Case& chosen, Device device) {
  std::vector<Argument> arguments = specs_of(chosen, device);
  for (int i = 0; i < std::ssize(arguments); ++i) {
    const auto* random = std::get_if<Random>(&chosen.inputs[i]);
    if (!random) continue;
    const Spec spec = std::get<Spec>(arguments[i]);
    Tensor filled = empty_strided(spec);
    if (random->offset > 0) {
      const Tensor memory =
          empty({bench::footprint(filled) / size_of(spec.dtype) + random->offset}, spec.dtype, device);
      filled = view(memory.slice(0, random->offset, memory.numel()).data(), filled.shape(), filled.strides(),
                    spec.dtype, device, std::make_shared<Tensor>(memory));
    }
    bench::tile(filled, block_for(*random, i));
    arguments[i] = filled;
  }
  return arguments;
}

}  // namespace fusewright::cli
