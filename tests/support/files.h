#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace fusewright::test {

/// Empty if it cannot be read.
std::string read_file(const std::filesystem::path& path);

/// While it lives, a temporary folder is the disk cache, here and in the processes that the test starts.
class CacheFolder {
 public:
  CacheFolder();
  ~CacheFolder();
  CacheFolder(const CacheFolder&) = delete;
  CacheFolder& operator=(const CacheFolder&) = delete;

  std::vector<std::filesystem::path> files() const;

  const std::filesystem::path path;  ///< It does not exist at first.
};

}  // namespace fusewright::test
