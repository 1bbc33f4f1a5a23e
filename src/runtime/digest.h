#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace fusewright::runtime {

/// A 128-bit hash, wide enough to stand for its content in a cache key.
struct Digest {
  uint64_t low = 0;
  uint64_t high = 0;
  bool operator==(const Digest&) const = default;
};

Digest digest_of(std::span<const std::byte> bytes);

}  // namespace fusewright::runtime
