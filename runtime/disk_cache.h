#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "runtime/digest.h"

namespace fusewright::runtime {

/// Compiled code in a folder that any number of processes share without locks. Every failure is a miss.
class DiskCache {
 public:
  static constexpr int64_t kCapacity = int64_t{1} << 30;
  /// The top byte of a key picks one of this many subfolders. Each is kept within its own share of the
  /// capacity, so a write looks at a few hundred files rather than at all of them.
  static constexpr int kShards = 256;

  explicit DiskCache(std::string folder, int64_t capacity = kCapacity)
      : folder_(std::move(folder)), capacity_(capacity) {}

  /// The one that the environment names, unless it is turned off or this thread is bypassing it.
  static std::optional<DiskCache> of_user();

  std::optional<std::string> find(Digest key) const;
  /// Makes room by removing what was used longest ago.
  void store(Digest key, std::string_view code) const;
  /// Where it is and how full, for `fusewright info`.
  std::string describe() const;

 private:
  std::string folder_;
  int64_t capacity_;
};

/// While it lives, the calling thread neither reads nor writes the user's cache.
class DiskCacheBypass {
 public:
  DiskCacheBypass();
  ~DiskCacheBypass();
  DiskCacheBypass(const DiskCacheBypass&) = delete;
  DiskCacheBypass& operator=(const DiskCacheBypass&) = delete;
};

}  // namespace fusewright::runtime
