// Works on the caller's own buffers without a copy: interleaved 8-bit pixels become planar floats.

#include <fusewright/fusewright.h>

#include <cstdint>
#include <iostream>
#include <vector>

namespace fw = fusewright;

int main() try {
  constexpr int64_t kHeight = 2, kWidth = 2, kChannels = 3;
  const std::vector<uint8_t> pixels = {255, 0, 0,   0,   255, 0,
                                       0,   0, 255, 255, 255, 255};  // Red, green, blue, white.
  std::vector<float> planes(pixels.size());

  // Both views are [channel, row, column]; only their strides differ. The const one is read-only.
  fw::Shape shape = {kChannels, kHeight, kWidth};
  fw::Tensor image = fw::view(pixels.data(), shape, {1, kWidth * kChannels, kChannels}, fw::u8);
  fw::Tensor result = fw::view(planes.data(), shape, {kHeight * kWidth, kWidth, 1}, fw::f32);

  auto normalise = fw::jit([](fw::Value x) { return x / 127.5 - 1; });
  normalise.into(result, image);

  std::cout << result << '\n';
  return planes == std::vector<float>{1, -1, -1, 1, -1, 1, -1, 1, -1, -1, 1, 1} ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
