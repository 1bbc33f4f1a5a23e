#pragma once

#include <fusewright/dtype.h>

#include <cstdint>
#include <string>
#include <vector>

namespace fusewright {

using Shape = std::vector<int64_t>;
/// In elements. Zero repeats an element, and a negative stride walks backwards.
using Strides = std::vector<int64_t>;

struct Device {
  enum class Kind : uint8_t { cpu, cuda };
  Kind kind = Kind::cpu;
  int index = 0;

  constexpr bool is_cuda() const { return kind == Kind::cuda; }
  bool operator==(const Device&) const = default;
};

inline constexpr Device cpu{};
constexpr Device cuda(int index = 0) { return {Device::Kind::cuda, index}; }

/// "cpu" or "cuda:0".
std::string to_string(Device device);
template <>
inline constexpr bool kPrintable<Device> = true;

/// A tensor's description without its memory, which is taken to be aligned.
struct Spec {
  Shape shape = {};
  DType dtype = f32;
  Device device = cpu;
  Strides strides = {};  ///< Row-major if left empty.
};

}  // namespace fusewright
