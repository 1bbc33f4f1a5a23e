// An entry is the file `ab/ab….kernel`, named for its key. It holds a checksum and then the code.

#include "runtime/disk_cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <memory>
#include <vector>

#include "compiler/ir/shape.h"
#include "runtime/environment.h"

namespace fusewright::runtime {
namespace {

// No other file is ever removed, whatever folder the user names.
constexpr std::string_view kEntrySuffix = ".kernel";
// What even the smallest file takes on most disks.
constexpr int64_t kDiskBlockBytes = 4096;

thread_local int bypasses = 0;

/// An open file or folder. Its code will run, so it is true only if no other user can have written it.
class PrivateFile {
 public:
  PrivateFile(int folder, const std::string& name, int flags)
      : descriptor_(
            openat(folder, name.c_str(), flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, S_IRUSR | S_IWUSR)) {}
  ~PrivateFile() {
    if (descriptor_ >= 0) close(descriptor_);
  }
  PrivateFile(const PrivateFile&) = delete;
  PrivateFile& operator=(const PrivateFile&) = delete;

  explicit operator bool() const {
    struct stat status;
    return fstat(descriptor_, &status) == 0 && status.st_uid == geteuid() &&
           (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
  }
  int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
};

struct CachedFile {
  std::pair<int64_t, int64_t> used_at;
  std::string name;
  int64_t bytes;
};

std::string hex_of(Digest key) { return fmt::format("{:016x}{:016x}", key.high, key.low); }
std::string entry_name(Digest key) { return fmt::format("{}{}", hex_of(key), kEntrySuffix); }
std::string shard_path(const std::string& folder, uint64_t shard) {
  return fmt::format("{}/{:02x}", folder, shard);
}
uint64_t shard_of(Digest key) { return key.high >> 56; }
PrivateFile open_shard(const std::string& path) { return {AT_FDCWD, path, O_RDONLY | O_DIRECTORY}; }

/// It covers the key, so that an entry under another's name is damaged too.
std::string checksum_of(Digest key, std::string_view code) {
  key.mix(digest_of(code));
  return hex_of(key);
}

void make_private_folders(const std::string& path) {
  for (size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    mkdir(path.substr(0, end).c_str(), S_IRWXU);
  }
}

/// Writing past this would end the process with a signal.
rlim_t file_size_limit() {
  rlimit limit = {};
  getrlimit(RLIMIT_FSIZE, &limit);
  return limit.rlim_cur;
}

std::vector<CachedFile> files_in(const PrivateFile& shard) {
  std::vector<CachedFile> files;
  dirent** found = nullptr;
  int count = scandirat(shard.descriptor(), ".", &found, nullptr, nullptr);
  for (int i = 0; i < count; ++i) {
    std::string name = found[i]->d_name;
    std::free(found[i]);
    struct stat status;
    if (!name.ends_with(kEntrySuffix) || fstatat(shard.descriptor(), name.c_str(), &status, 0) != 0) continue;
    files.push_back({{status.st_mtim.tv_sec, status.st_mtim.tv_nsec},
                     name,
                     ir::round_up(status.st_size, kDiskBlockBytes)});
  }
  std::free(found);
  return files;
}

/// This also clears away, in time, what a process that was killed left half written.
void keep_newest(const PrivateFile& shard, int64_t room) {
  std::vector<CachedFile> files = files_in(shard);
  std::ranges::sort(files, std::greater(), &CachedFile::used_at);
  for (const CachedFile& file : files) {
    room -= file.bytes;
    if (room < 0) unlinkat(shard.descriptor(), file.name.c_str(), 0);
  }
}

}  // namespace

std::optional<DiskCache> DiskCache::of_user() {
  std::string chosen = setting_of("FUSEWRIGHT_CACHE_DIR");
  if (bypasses > 0 || chosen == "off") return std::nullopt;
  if (!chosen.empty()) return DiskCache(chosen);
  if (std::string xdg = setting_of("XDG_CACHE_HOME"); xdg.starts_with('/'))
    return DiskCache(xdg + "/fusewright");
  if (std::string home = setting_of("HOME"); home.starts_with('/'))
    return DiskCache(home + "/.cache/fusewright");
  return std::nullopt;
}

std::optional<std::string> DiskCache::find(Digest key) const {
  PrivateFile shard = open_shard(shard_path(folder_, shard_of(key)));
  if (!shard) return std::nullopt;
  PrivateFile file(shard.descriptor(), entry_name(key), O_RDONLY);
  if (!file) return std::nullopt;
  off_t bytes = lseek(file.descriptor(), 0, SEEK_END);
  if (bytes < 0 || bytes > capacity_ / kShards) return std::nullopt;
  std::string entry(bytes, '\0');
  if (pread(file.descriptor(), entry.data(), bytes, 0) != bytes) return std::nullopt;

  std::string checksum = entry.substr(0, hex_of(key).size());
  entry.erase(0, checksum.size());
  if (checksum != checksum_of(key, entry)) return std::nullopt;
  futimens(file.descriptor(), nullptr);
  return entry;
}

void DiskCache::store(Digest key, std::string_view code) const {
  std::string entry = checksum_of(key, code).append(code);
  if (std::ssize(entry) > capacity_ / kShards || entry.size() > file_size_limit()) return;
  std::string path = shard_path(folder_, shard_of(key));
  make_private_folders(path);
  PrivateFile shard = open_shard(path);
  if (!shard) return;

  // Renaming shows readers all of it or none. It is not flushed, since the checksum catches a lost write.
  std::string partial = fmt::format(
      "partial.{}.{}{}", gettid(), std::chrono::system_clock::now().time_since_epoch().count(), kEntrySuffix);
  PrivateFile file(shard.descriptor(), partial, O_WRONLY | O_CREAT | O_EXCL);
  if (!file || write(file.descriptor(), entry.data(), entry.size()) != std::ssize(entry) ||
      renameat(shard.descriptor(), partial.c_str(), shard.descriptor(), entry_name(key).c_str()) != 0) {
    unlinkat(shard.descriptor(), partial.c_str(), 0);
  }
  keep_newest(shard, capacity_ / kShards);
}

std::string DiskCache::describe() const {
  int64_t count = 0, bytes = 0;
  for (int index = 0; index < kShards; ++index) {
    PrivateFile shard = open_shard(shard_path(folder_, index));
    if (!shard) continue;
    for (const CachedFile& file : files_in(shard)) ++count, bytes += file.bytes;
  }
  std::string text = fmt::format("{}, {} kernel{}, {:.1f} of {} MiB", folder_, count, count == 1 ? "" : "s",
                                 static_cast<double>(bytes) / (1 << 20), capacity_ >> 20);
  if (access((folder_ + "/.").c_str(), W_OK) == 0 || errno == ENOENT) return text;
  return fmt::format("{}; it cannot be written ({}), so set FUSEWRIGHT_CACHE_DIR", text,
                     std::strerror(errno));
}

DiskCacheBypass::DiskCacheBypass() { ++bypasses; }
DiskCacheBypass::~DiskCacheBypass() { --bypasses; }

}  // namespace fusewright::runtime
