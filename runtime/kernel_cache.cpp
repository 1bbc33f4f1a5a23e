#include "runtime/kernel_cache.h"

#include <fusewright/prepared.h>

#include <future>
#include <map>
#include <set>

#include "runtime/cpu/cores.h"
#include "runtime/disk_cache.h"
#include "runtime/float_mode.h"
#include "runtime/lru_cache.h"
#include "runtime/stats.h"

namespace fusewright::runtime {
namespace {

// Each compile may take hundreds of megabytes, and beyond this they mostly wait for the compiler's locks.
constexpr int kMaxCompilingThreads = 16;

std::atomic<void (*)()> interrupt_check = nullptr;

void check_for_interrupt() {
  if (auto* check = interrupt_check.load()) check();
}

// Has its own lock, so that a kernel compiles once and blocks only those who wait for it.
struct Entry {
  std::mutex mutex;
  std::string code;  ///< It is kept for other devices of the same kind.
  bool was_loaded = false;
  std::map<int, std::shared_ptr<const Kernel>> by_device;
};

Digest recipe_of(const Target& target) { return digest_of(backend_for(target.is_cuda()).recipe(target)); }

Digest code_key(Digest recipe, const std::string& source) {
  recipe.mix(digest_of(source));
  return recipe;
}

std::string compile_code(const std::string& source, const Target& target) {
  const StandardFloatMode mode;
  std::string code = backend_for(target.is_cuda()).compile(source, target);
  count(Counter::compilations);
  return code;
}

/// `code` is empty unless it was compiled ahead.
void read_or_compile(Digest key, const std::string& source, const Target& target, std::string code,
                     const std::function<void(const std::string& code)>& load) {
  std::optional<DiskCache> disk = DiskCache::of_user();
  try {
    if (std::optional<std::string> kept = disk && code.empty() ? disk->find(key) : std::nullopt) {
      load(*kept);
      return count(Counter::disk_cache_hits);
    }
  } catch (const Error&) {
    // If the entry was not the cause, fresh code fails in the same way.
  }
  if (code.empty()) code = compile_code(source, target);
  load(code);
  if (disk) disk->store(key, code);
}

/// A kernel that a plan needs.
struct Wanted {
  const Launch* launch;
  Digest key;
  std::shared_ptr<Entry> entry;
};

bool may_lack_code(Entry& entry) {
  ForkDelay delay;
  std::unique_lock lock(entry.mutex, std::try_to_lock);
  return !lock || entry.code.empty();
}

/// The caller compiles too, and holds off no `fork` while it waits for the others.
void compile_side_by_side(std::vector<Wanted> missing, const Target& target) {
  std::ranges::sort(missing, std::greater(),
                    [](const Wanted& kernel) { return kernel.launch->source.size(); });
  std::atomic<size_t> next = 0;
  auto compile_the_rest = [&](void (*between_kernels)()) {
    try {
      for (size_t i; (i = next++) < missing.size();) {
        between_kernels();
        ForkDelay delay;
        Entry& entry = *missing[i].entry;
        std::lock_guard lock(entry.mutex);
        if (entry.code.empty()) entry.code = compile_code(missing[i].launch->source, target);
      }
    } catch (...) {
      next = missing.size();
      throw;
    }
  };
  std::vector<std::future<void>> helpers;
  for (int64_t i = std::min<int64_t>({std::ssize(missing), usable_cores(), kMaxCompilingThreads}); i > 1; --i)
    helpers.push_back(std::async(compile_the_rest, +[] {}));
  compile_the_rest(check_for_interrupt);
  for (std::future<void>& helper : helpers) helper.get();
}

std::shared_ptr<const Kernel> load_kernel(const Wanted& wanted, const Target& target, Device device) {
  Entry& entry = *wanted.entry;
  ForkDelay delay;
  std::lock_guard lock(entry.mutex);
  std::shared_ptr<const Kernel>& kernel = entry.by_device[device.index];
  auto load = [&](const std::string& code) {
    kernel = backend_for(device.is_cuda()).load(code, wanted.launch->name, device);
  };
  if (entry.was_loaded) {
    if (!kernel) load(entry.code);
    count(Counter::kernel_cache_hits);
  } else {
    read_or_compile(wanted.key, wanted.launch->source, target, entry.code,
                    [&](const std::string& code) { load(code), entry.code = code; });
    entry.was_loaded = true;
  }
  return kernel;
}

}  // namespace

std::vector<std::shared_ptr<const Kernel>> kernels_for(std::span<const Launch> launches, const Target& target,
                                                       Device device) {
  static Lazy<LruCache<Entry>> lazy_cache;
  LruCache<Entry>& cache = lazy_cache.get([] { return LruCache<Entry>(kMaxCachedKernels); });
  const std::optional<DiskCache> disk = DiskCache::of_user();
  const Digest recipe = recipe_of(target);
  std::vector<Wanted> wanted, missing;
  std::set<const Entry*> seen;
  for (const Launch& launch : launches) {
    Digest key = code_key(recipe, launch.source);
    std::shared_ptr<Entry> entry = cache.find(key);
    if (!entry) entry = cache.insert(key, std::make_shared<Entry>());
    wanted.push_back({&launch, key, entry});
    if (launches.size() > 1 && seen.insert(entry.get()).second && may_lack_code(*entry) &&
        !(disk && disk->find(key))) {
      missing.push_back(wanted.back());
    }
  }
  if (missing.size() > 1) compile_side_by_side(std::move(missing), target);

  std::vector<std::shared_ptr<const Kernel>> kernels;
  for (const Wanted& kernel : wanted) {
    check_for_interrupt();
    kernels.push_back(load_kernel(kernel, target, device));
  }
  return kernels;
}

void load_code(const std::string& source, const Target& target,
               const std::function<void(const std::string& code)>& load) {
  read_or_compile(code_key(recipe_of(target), source), source, target, {}, load);
}

}  // namespace fusewright::runtime

void fusewright::set_interrupt_check(void (*check)()) { runtime::interrupt_check = check; }
