#include "support/files.h"

#include <fmt/format.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "support/process.h"

namespace fusewright::test {
namespace {

constexpr const char* kFolderVariable = "FUSEWRIGHT_TEST_CACHE";

const char* inherited_or_new_folder() {
  if (current_step().empty())
    setenv(kFolderVariable, fmt::format("{}/fusewright_{}/cache", testing::TempDir(), getpid()).c_str(), 1);
  return std::getenv(kFolderVariable);
}

}  // namespace

std::string read_file(const std::filesystem::path& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

CacheFolder::CacheFolder() : path(inherited_or_new_folder()) {
  setenv("FUSEWRIGHT_CACHE_DIR", path.c_str(), 1);
}

CacheFolder::~CacheFolder() {
  setenv("FUSEWRIGHT_CACHE_DIR", "off", 1);
  if (current_step().empty()) std::filesystem::remove_all(path.parent_path());
}

std::vector<std::filesystem::path> CacheFolder::files() const {
  std::vector<std::filesystem::path> found;
  if (!exists(path)) return found;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(path)) {
    if (entry.is_regular_file()) found.push_back(entry);
  }
  return found;
}

}  // namespace fusewright::test
