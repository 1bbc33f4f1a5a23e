#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace fusewright::runtime {

/// A 128-bit hash, wide enough to stand for its content in a cache key.
struct Digest {
  uint64_t low = 0;
  uint64_t high = 0;

  /// Folds in one more item, in a few cycles; the order of the items matters.
  void mix(Digest item) {
    low = std::rotl((low ^ item.low) * 0x9e3779b97f4a7c15, 29);
    high = std::rotl((high + item.high) * 0xd6e8feb86659fd93, 37);
  }
  void mix(int64_t item) { mix(Digest{static_cast<uint64_t>(item), static_cast<uint64_t>(item)}); }

  bool operator==(const Digest&) const = default;
};

Digest digest_of(std::span<const std::byte> bytes);
inline Digest digest_of(std::string_view text) { return digest_of(std::as_bytes(std::span(text))); }

}  // namespace fusewright::runtime
