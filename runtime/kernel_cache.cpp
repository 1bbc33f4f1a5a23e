#include "runtime/kernel_cache.h"

#include <map>

#include "runtime/disk_cache.h"
#include "runtime/lru_cache.h"
#include "runtime/stats.h"

namespace fusewright::runtime {
namespace {

// Has its own lock, so that a kernel compiles once and blocks only those who wait for it.
struct Entry {
  std::mutex mutex;
  std::string code;  ///< For other devices of the same kind.
  std::map<int, std::shared_ptr<const Kernel>> by_device;
};

Digest recipe_of(const Target& target) { return digest_of(backend_for(target.is_cuda()).recipe(target)); }

Digest code_key(Digest recipe, const std::string& source) {
  recipe.mix(digest_of(source));
  return recipe;
}

void read_or_compile(Digest key, const std::string& source, const Target& target,
                     const std::function<void(const std::string& code)>& load) {
  std::optional<DiskCache> disk = DiskCache::of_user();
  try {
    if (std::optional<std::string> code = disk ? disk->find(key) : std::nullopt) {
      load(*code);
      return count(Counter::disk_cache_hits);
    }
  } catch (const Error&) {
    // If the entry was not the cause, fresh code fails in the same way.
  }
  std::string code = backend_for(target.is_cuda()).compile(source, target);
  count(Counter::compilations);
  load(code);
  if (disk) disk->store(key, code);
}

}  // namespace

KernelLoader::KernelLoader(const Target& target, Device device)
    : target_(target), device_(device), recipe_(recipe_of(target)) {}

std::shared_ptr<const Kernel> KernelLoader::kernel_for(const Launch& launch) const {
  static Lazy<LruCache<Entry>> lazy_cache;
  LruCache<Entry>& cache = lazy_cache.get([] { return LruCache<Entry>(kMaxCachedKernels); });
  Digest key = code_key(recipe_, launch.source);
  std::shared_ptr<Entry> entry = cache.find(key);
  if (!entry) entry = cache.insert(key, std::make_shared<Entry>());

  ForkDelay delay;
  std::lock_guard lock(entry->mutex);
  std::shared_ptr<const Kernel>& kernel = entry->by_device[device_.index];
  auto load = [&](const std::string& code) {
    kernel = backend_for(device_.is_cuda()).load(code, launch.name, device_);
  };
  if (entry->code.empty()) {
    read_or_compile(key, launch.source, target_,
                    [&](const std::string& code) { load(code), entry->code = code; });
  } else {
    if (!kernel) load(entry->code);
    count(Counter::kernel_cache_hits);
  }
  return kernel;
}

void load_code(const std::string& source, const Target& target,
               const std::function<void(const std::string& code)>& load) {
  read_or_compile(code_key(recipe_of(target), source), source, target, load);
}

}  // namespace fusewright::runtime
