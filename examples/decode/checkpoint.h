#pragma once

// A model's folder as Hugging Face's `save_pretrained` writes it: config.json, and weights in safetensors.

#include <fusewright/fusewright.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>

namespace decode {

namespace fw = fusewright;

struct Config {
  int64_t vocabulary, width, hidden, layers, heads, key_heads, head_width;
  double norm_eps, rotary_base;
};

inline Config read_config(const std::filesystem::path& folder) try {
  std::ifstream file(folder / "config.json");
  if (!file) throw fw::Error("cannot read {}", (folder / "config.json").string());
  nlohmann::json json = nlohmann::json::parse(file);
  // Versions of Transformers differ in where they put the rotary embedding's settings.
  for (const char* group : {"rope_scaling", "rope_parameters"}) {
    if (nlohmann::json settings = json.value(group, nlohmann::json()); settings.is_object())
      json.update(settings);
  }
  const nlohmann::json supported = {{"model_type", "llama"},   {"hidden_act", "silu"},
                                    {"rope_type", "default"},  {"type", "default"},
                                    {"attention_bias", false}, {"mlp_bias", false}};
  for (const auto& [key, value] : supported.items()) {
    if (json.value(key, value) != value)
      throw fw::Error("config.json: {} must be {}, not {}", key, value.dump(), json[key].dump());
  }
  auto count = [&](const char* key, std::optional<int64_t> usual = {}) {
    const int64_t value = usual && json[key].is_null() ? *usual : json.at(key).get<int64_t>();
    if (value < 1 || value > 1 << 24) throw fw::Error("config.json: {} cannot be {}", key, value);
    return value;
  };
  const int64_t width = count("hidden_size"), heads = count("num_attention_heads");
  return {.vocabulary = count("vocab_size"),
          .width = width,
          .hidden = count("intermediate_size"),
          .layers = count("num_hidden_layers"),
          .heads = heads,
          .key_heads = count("num_key_value_heads", heads),
          .head_width = count("head_dim", width / heads),
          .norm_eps = json.at("rms_norm_eps"),
          .rotary_base = json.value("rope_theta", 1e4)};
} catch (const nlohmann::json::exception& error) {
  throw fw::Error("config.json: {}", error.what());
}

/// The tensors of every .safetensors file in a folder. Such a file is the length of a JSON header, that
/// header, and then the bytes to which it points.
class Checkpoint {
 public:
  explicit Checkpoint(const std::filesystem::path& folder) {
    for (const std::filesystem::path& path : std::filesystem::directory_iterator(folder)) {
      if (path.extension() == ".safetensors") read_header(path);
    }
  }

  bool has(const std::string& name) const { return entries_.contains(name); }

  /// On the CPU, in the type in which it was saved.
  fw::Tensor read(const std::string& name, const fw::Shape& shape) const {
    if (!has(name)) throw fw::Error("no .safetensors file holds {}", name);
    const Entry& entry = entries_.at(name);
    const std::map<std::string, fw::DType> types = {{"F32", fw::f32}, {"F16", fw::f16}, {"BF16", fw::bf16}};
    if (!types.contains(entry.type)) throw fw::Error("{} is {}, not F32, F16 or BF16", name, entry.type);
    if (entry.shape != shape)
      throw fw::Error("{} is [{}], not [{}]", name, fmt::join(entry.shape, ","), fmt::join(shape, ","));
    fw::Tensor tensor = fw::empty(shape, types.at(entry.type));
    const int64_t bytes = tensor.numel() * fw::size_of(tensor.dtype());
    std::ifstream file(entry.path, std::ios::binary);
    if (!file.seekg(static_cast<std::streamoff>(entry.start)).read(static_cast<char*>(tensor.data()), bytes))
      throw fw::Error("{} ends before {} does", entry.path.string(), name);
    return tensor;
  }

 private:
  struct Entry {
    std::filesystem::path path;
    std::string type;
    fw::Shape shape;
    uint64_t start;
  };

  void read_header(const std::filesystem::path& path) try {
    std::ifstream file(path, std::ios::binary);
    uint64_t length = 0;
    if (!file.read(reinterpret_cast<char*>(&length), sizeof length) || length > file_size(path))
      throw fw::Error("{} has no safetensors header", path.string());
    std::string text(length, ' ');
    file.read(text.data(), std::ssize(text));
    const nlohmann::json header = nlohmann::json::parse(text);
    for (const auto& [name, about] : header.items()) {
      if (name == "__metadata__") continue;
      entries_[name] = {path, about.at("dtype"), about.at("shape"),
                        sizeof length + length + about.at("data_offsets").at(0).get<uint64_t>()};
    }
  } catch (const nlohmann::json::exception& error) {
    throw fw::Error("{}: {}", path.string(), error.what());
  }

  std::map<std::string, Entry> entries_;
};

}  // namespace decode
