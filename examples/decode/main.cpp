// A Llama model's decode loop, in which everything but the matrix products is fused. The position and the
// tokens stay on the device, so every step is the same calls on the same memory.

#include <charconv>
#include <chrono>
#include <cmath>

#include "checkpoint.h"
#include "engine.h"

namespace decode {
namespace {

using fw::Tensor;
using fw::Value;

constexpr char kUsage[] = R"(usage: decode FOLDER COUNT TEMPERATURE SEED TOKEN...
Prints COUNT more tokens after the given ones, as numbers. FOLDER holds a Llama model's config.json and
safetensors files. A temperature of 0 takes the likeliest token.
)";
constexpr int64_t kMaxCount = 1 << 20;

/// The current token's row of the table, and its norm.
const auto embed = fw::jit(
    [](Value tokens, Value position, Value table, Value weight, Value eps) {
      Value stream = fw::embedding(fw::index_select(tokens, 0, position), table);
      return std::tuple{stream, fw::rms_norm(stream, {.weight = weight, .eps = eps})};
    },
    {.name = "embed"});

const auto add_norm = fw::jit(
    [](Value stream, Value update, Value weight, Value eps) {
      Value sum = stream + update;
      return std::tuple{sum, fw::rms_norm(sum, {.weight = weight, .eps = eps})};
    },
    {.name = "add_norm"});

/// Turns the query and the key by their position, and writes the key and the value into the caches, which
/// are [heads, positions, width].
const auto rotate_and_store = fw::jit(
    [](Value projected, Value keys, Value values, Value position, Value base) {
      const int64_t heads = keys.shape()[0], width = keys.shape()[2];
      Value angles = position * fw::pow(base, fw::arange(0, width, 2, fw::f32) / -width);
      auto rotate = [&](Value x) {
        auto [a, b] = fw::chunk<2>(x, -1);
        return fw::cat({a * fw::cos(angles) - b * fw::sin(angles), b * fw::cos(angles) + a * fw::sin(angles)},
                       -1);
      };
      Value rows = fw::reshape(projected, {-1, 1, width});
      auto [q, k, v] = fw::split<3>(rows, {rows.shape()[0] - 2 * heads, heads, heads});
      return std::tuple{fw::reshape(rotate(q), {heads, -1, width}) / std::sqrt(width),
                        fw::index_copy(keys, 1, position, rotate(k)), fw::index_copy(values, 1, position, v)};
    },
    {.name = "rotate_and_store"});

const auto causal_softmax = fw::jit(
    [](Value scores, Value position) {
      return fw::softmax(fw::where(fw::arange(scores.shape()[2]) <= position, scores, -INFINITY), -1);
    },
    {.name = "causal_softmax"});

const auto swiglu = fw::jit(
    [](Value projected) {
      auto [gate, up] = fw::chunk<2>(projected, -1);
      return fw::silu(gate) * up;
    },
    {.name = "swiglu"});

/// Draws the next token and moves on to it. The greatest of the logits plus Gumbel noise is a draw from their
/// softmax. While the prompt lasts, the write goes to -1, and so is skipped.
const auto sample = fw::jit(
    [](Value logits, Value tokens, Value position, Value prompt_length, Value temperature, Value seed) {
      Value uniform = fw::maximum(fw::uniform_like(logits, seed, {.salt = fw::squeeze(position)}), 1e-20);
      Value token = fw::argmax(logits - temperature * fw::log(-fw::log(uniform)), -1);
      Value next = position + 1;
      Value slot = fw::where(next < prompt_length, -1, next);
      return std::tuple{fw::index_copy(tokens, 0, slot, token, {.skip_invalid = true}), next};
    },
    {.name = "sample"});

const auto join_as_f32 =
    fw::jit([](const std::vector<Value>& parts) { return fw::cast(fw::cat(parts), fw::f32); });

struct Request {
  std::vector<int64_t> prompt;
  int64_t count;
  double temperature;
  uint64_t seed;
};

class Decoder {
 public:
  Decoder(const Engine& engine, const std::filesystem::path& folder, const Request& request)
      : engine_(engine), request_(request), config_(read_config(folder)) {
    const Checkpoint checkpoint(folder);
    // Matrices that take the same input are stacked, and so are one product.
    auto load = [&](std::initializer_list<std::pair<std::string, fw::Shape>> parts) {
      std::vector<Tensor> saved;
      for (const auto& [name, shape] : parts)
        saved.push_back(checkpoint.read(name + ".weight", shape).to(engine.device()));
      return join_as_f32(saved);
    };
    const int64_t width = config_.width;
    table_ = load({{"model.embed_tokens", {config_.vocabulary, width}}});
    head_ = checkpoint.has("lm_head.weight") ? load({{"lm_head", table_.shape()}}) : table_;
    for (int64_t i = 0; i < config_.layers; ++i) {
      const std::string layer = fmt::format("model.layers.{}.", i);
      const fw::Shape cache = {config_.key_heads, length_, config_.head_width};
      norms_.push_back(load({{layer + "input_layernorm", {width}}}));
      norms_.push_back(load({{layer + "post_attention_layernorm", {width}}}));
      layers_.push_back({.qkv = load({{layer + "self_attn.q_proj", {query_width_, width}},
                                      {layer + "self_attn.k_proj", {key_width_, width}},
                                      {layer + "self_attn.v_proj", {key_width_, width}}}),
                         .out = load({{layer + "self_attn.o_proj", {width, query_width_}}}),
                         .gate_up = load({{layer + "mlp.gate_proj", {config_.hidden, width}},
                                          {layer + "mlp.up_proj", {config_.hidden, width}}}),
                         .down = load({{layer + "mlp.down_proj", {width, config_.hidden}}}),
                         .keys = zeros(cache),
                         .values = zeros(cache)});
    }
    norms_.push_back(load({{"model.norm", {width}}}));
    tokens_.slice(0, 0, std::ssize(request.prompt))
        .copy_from(fw::tensor(request.prompt, {std::ssize(request.prompt)}, fw::i64));
  }

  /// Takes in the token at the current position, and draws the next.
  void step() const {
    const double eps = config_.norm_eps;
    auto norm = norms_.begin();
    embed.into({stream_, normed_}, tokens_, position_, table_, *norm++, eps);
    for (const Layer& layer : layers_) {
      engine_.linear(qkv_, layer.qkv, normed_);
      rotate_and_store.into({query_, layer.keys, layer.values}, qkv_, layer.keys, layer.values, position_,
                            config_.rotary_base);
      engine_.batched(scores_, query_, layer.keys, /*transpose=*/true);
      causal_softmax.into(scores_, scores_, position_);
      engine_.batched(attended_, scores_, layer.values, /*transpose=*/false);
      engine_.linear(update_, layer.out, attended_);
      add_norm.into({stream_, normed_}, stream_, update_, *norm++, eps);

      engine_.linear(gate_up_, layer.gate_up, normed_);
      swiglu.into(gated_, gate_up_);
      engine_.linear(update_, layer.down, gated_);
      add_norm.into({stream_, normed_}, stream_, update_, *norm++, eps);
    }
    engine_.linear(logits_, head_, normed_);
    sample.into({tokens_, position_}, logits_, tokens_, position_, request_.prompt.size(),
                request_.temperature, request_.seed);
  }

  int64_t steps() const { return length_ - 1; }
  std::vector<int64_t> drawn() const {
    return tokens_.slice(0, length_ - request_.count, length_).to_vector<int64_t>();
  }

 private:
  struct Layer {
    Tensor qkv, out, gate_up, down, keys, values;
  };

  Tensor zeros(const fw::Shape& shape, fw::DType dtype = fw::f32) const {
    return fw::zeros(shape, dtype, engine_.device());
  }

  const Engine& engine_;
  const Request request_;
  const Config config_;
  const int64_t length_ = std::ssize(request_.prompt) + request_.count;
  const int64_t query_width_ = config_.heads * config_.head_width;
  const int64_t key_width_ = config_.key_heads * config_.head_width;
  const int64_t queries_per_key_ = config_.heads / config_.key_heads;

  Tensor table_, head_;
  std::vector<Tensor> norms_;  ///< Their weights, in the order of their use.
  std::vector<Layer> layers_;

  const Tensor tokens_ = zeros({length_}, fw::i64), position_ = zeros({1}, fw::i64);
  const Tensor stream_ = zeros({1, config_.width}), normed_ = zeros(stream_.shape());
  const Tensor update_ = zeros(stream_.shape()), qkv_ = zeros({query_width_ + 2 * key_width_});
  const Tensor query_ = zeros({config_.key_heads, queries_per_key_, config_.head_width});
  const Tensor scores_ = zeros({config_.key_heads, queries_per_key_, length_});
  const Tensor attended_ = zeros(query_.shape()), logits_ = zeros({1, config_.vocabulary});
  const Tensor gate_up_ = zeros({2 * config_.hidden}), gated_ = zeros({config_.hidden});
};

template <class T>
T parse(std::string_view what, std::string_view text, T least, T most = std::numeric_limits<T>::max()) {
  T value = {};
  const auto [stop, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || stop != text.end() || !(value >= least && value <= most))
    throw fw::Error("{} must be a number from {} to {}, not '{}'", what, least, most, text);
  return value;
}

void run(std::span<char*> arguments) {
  const std::filesystem::path folder = arguments[0];
  Request request{.prompt = {},
                  .count = parse<int64_t>("COUNT", arguments[1], 1, kMaxCount),
                  .temperature = parse<double>("TEMPERATURE", arguments[2], 0, 100),
                  .seed = parse<uint64_t>("SEED", arguments[3], 0)};
  const int64_t vocabulary = read_config(folder).vocabulary;
  for (const char* token : arguments.subspan(4))
    request.prompt.push_back(parse<int64_t>("TOKEN", token, 0, vocabulary - 1));

  const std::unique_ptr<Engine> engine = make_engine();
  const Decoder decoder(*engine, folder, request);
  decoder.step();  // The first one compiles, so it is not timed.
  fw::synchronize();
  const int64_t steps = decoder.steps() - 1;
  const auto start = std::chrono::steady_clock::now();
  engine->repeat(steps, [&] { decoder.step(); });
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  fmt::print("{}\n", fmt::join(decoder.drawn(), " "));
  fmt::print(stderr, "{} steps on {}, at {:.1f} tokens a second\n", steps, engine->device(),
             static_cast<double>(steps) / time.count());
}

}  // namespace
}  // namespace decode

int main(int argc, char** argv) try {
  if (argc < 6) return std::fputs(decode::kUsage, stderr), 2;
  decode::run({argv + 1, argv + argc});
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "decode: {}\n", error.what());
  return 1;
}
