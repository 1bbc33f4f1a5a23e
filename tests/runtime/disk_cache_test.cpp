#include "runtime/disk_cache.h"

#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "runtime/kernel_cache.h"
#include "support/files.h"
#include "support/ops.h"
#include "support/process.h"

namespace fusewright::test {
namespace {

namespace fs = std::filesystem;
using runtime::Digest;
using runtime::DiskCache;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Optional;
using testing::SizeIs;
using testing::StartsWith;

constexpr Digest kEntryKey{1, 0};
constexpr uid_t kNobody = 65534;

TEST(DiskCacheSetting, IsOffInTests) { EXPECT_FALSE(DiskCache::of_user()); }

TEST(DiskCacheSetting, ComesFromItsVariableThenXdgThenHome) {
  expect_in_fork([] {
    auto place = [] { return DiskCache::of_user().value().describe(); };
    setenv("FUSEWRIGHT_CACHE_DIR", "/absent/chosen", 1);
    setenv("XDG_CACHE_HOME", "/absent/xdg", 1);
    setenv("HOME", "/absent/home", 1);
    EXPECT_EQ(place(), "/absent/chosen, 0 kernels, 0.0 of 1024 MiB");
    unsetenv("FUSEWRIGHT_CACHE_DIR");
    EXPECT_THAT(place(), StartsWith("/absent/xdg/fusewright,"));
    setenv("XDG_CACHE_HOME", "relative", 1);
    EXPECT_THAT(place(), StartsWith("/absent/home/.cache/fusewright,"));
    unsetenv("HOME");
    EXPECT_FALSE(DiskCache::of_user());
  });
}

class DiskEntries : public testing::Test {
 protected:
  /// The file of a sound entry.
  fs::path stored() const {
    cache.store(kEntryKey, "code");
    EXPECT_THAT(cache.find(kEntryKey), Optional(std::string("code")));
    return folder.files().at(0);
  }

  CacheFolder folder;
  DiskCache cache{folder.path};
};

TEST_F(DiskEntries, AnyDamageIsAMissUntilTheNextStore) {
  for (int size = fs::file_size(stored()), at = 0; at < size; ++at) {
    fs::resize_file(stored(), at);
    EXPECT_FALSE(cache.find(kEntryKey)) << at;
    std::fstream(stored()).seekp(at).put('!');
    EXPECT_FALSE(cache.find(kEntryKey)) << at;
  }
  fs::resize_file(stored(), int64_t{1} << 36);
  EXPECT_FALSE(cache.find(kEntryKey));
}

TEST_F(DiskEntries, OneUnderAnotherKeysNameIsAMiss) {
  fs::path file = stored();
  fs::rename(file, file.parent_path() / fmt::format("{:032x}.kernel", 2));
  EXPECT_FALSE(cache.find({2, 0}));
}

TEST_F(DiskEntries, ArePrivateAndDistrustedIfOthersCanWriteThem) {
  fs::path file = stored();
  EXPECT_EQ(fs::status(folder.path).permissions(), fs::perms::owner_all);
  for (const fs::path& path : {file, file.parent_path()}) {
    EXPECT_EQ(fs::status(path).permissions() & ~fs::perms::owner_all, fs::perms::none);
    fs::permissions(path, fs::perms::group_write, fs::perm_options::add);
    EXPECT_FALSE(cache.find(kEntryKey));
    fs::permissions(path, fs::perms::group_write, fs::perm_options::remove);
    EXPECT_TRUE(cache.find(kEntryKey));
  }
}

TEST_F(DiskEntries, AnotherUsersAreDistrusted) {
  if (chown(stored().c_str(), kNobody, kNobody) != 0) GTEST_SKIP() << "only root can give a file away";
  EXPECT_FALSE(cache.find(kEntryKey));
}

TEST_F(DiskEntries, TheLeastRecentlyUsedMakeRoomAndOtherFilesStay) {
  constexpr int kRoom = 3, kBlock = 4096;
  DiskCache small(folder.path, DiskCache::kShards * kRoom * kBlock);
  fs::path notes = stored().parent_path() / "notes.txt";
  std::ofstream(notes) << "mine";
  for (uint64_t key = 2; key <= 6; ++key) {
    for (const fs::path& file : folder.files())
      fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(1));
    EXPECT_TRUE(small.find(kEntryKey));
    small.store({key, 0}, "code");
  }
  small.store({7, 0}, std::string(kRoom * kBlock, 'x'));
  for (uint64_t key = 1; key <= 7; ++key)
    EXPECT_EQ(small.find({key, 0}).has_value(), key == 1 || key == 5 || key == 6) << key;
  EXPECT_TRUE(fs::exists(notes));
  EXPECT_THAT(small.describe(), HasSubstr(", 3 kernels,"));
}

TEST_F(DiskEntries, AFailedWriteLeavesNothingBehind) {
  fs::path file = stored();
  fs::remove(file);
  expect_in_fork([&] {
    rlimit nearly_full = {10, 10};
    setrlimit(RLIMIT_FSIZE, &nearly_full);
    cache.store(kEntryKey, "code");
  });
  fs::create_directory(file);
  cache.store(kEntryKey, "code");
  EXPECT_FALSE(cache.find(kEntryKey));
  EXPECT_THAT(folder.files(), IsEmpty());
}

class CachedKernels : public OpsTest {
 protected:
  static void run_named(const std::string& name) {
    EXPECT_TRUE(Exactly(jit([](Value x) { return x + 1; }, {.name = name})(list({1, 2})), {2, 3}));
  }
  static std::string new_name() {
    static int serial = 0;
    return fmt::format("cached{}", serial++);
  }

  CacheFolder folder;
};
ON_EVERY_DEVICE(CachedKernels);

TEST_P(CachedKernels, EightProcessesShareAnEmptyFolderAndAnEntryCutShortIsReplaced) {
  if (std::string step = current_step(); !step.empty()) {
    run_named("shared");
    EXPECT_EQ(stats().compilations + stats().disk_cache_hits, 1);
    if (step == "racing") return;
    EXPECT_EQ(stats().compilations, step == "compiling");
    return;
  }
  run_again("racing", 8);
  ASSERT_THAT(folder.files(), SizeIs(1));
  run_again("reading");
  fs::resize_file(folder.files()[0], fs::file_size(folder.files()[0]) - 1);
  run_again("compiling");
  run_again("reading");
}

TEST_P(CachedKernels, AFolderThatCannotBeWrittenCostsOnlyTheCompile) {
  fs::create_directories(folder.path);
  fs::permissions(folder.path, fs::perms::owner_write, fs::perm_options::remove);
  run_named(new_name());
  // Permissions do not bind root, but a file in the way does.
  fs::remove_all(folder.path);
  std::ofstream(folder.path) << "in the way";
  run_named(new_name());
  EXPECT_THAT(DiskCache::of_user()->describe(), HasSubstr("cannot be written"));
}

TEST_P(CachedKernels, SoundEntriesThatWillNotLoadAreReplaced) {
  const runtime::Backend& backend = runtime::backend_for(device().is_cuda());
  Plan::Kernel kernel = jit([](Value x) { return -x; }).plan(list({1, 2})).kernels()[0];
  auto compilations = [&] {
    int64_t before = stats().compilations;
    runtime::load_code(kernel.source(), backend.target(device()),
                       [&](const std::string& code) { backend.load(code, kernel.name(), device()); });
    return stats().compilations - before;
  };
  EXPECT_EQ(compilations(), 1);
  std::string name = folder.files().at(0).stem();
  DiskCache(folder.path)
      .store({std::stoull(name.substr(16), nullptr, 16), std::stoull(name.substr(0, 16), nullptr, 16)},
             "junk");
  ASSERT_THAT(folder.files(), SizeIs(1));
  EXPECT_EQ(compilations(), 1);
  EXPECT_EQ(compilations(), 0);
}

// It also prints how long that takes, for the docs.
TEST_P(CachedKernels, SmallAndLargeOnesLoadWithoutCompiling) {
  const runtime::Backend& backend = runtime::backend_for(device().is_cuda());
  Target target = backend.target(device());
  Function add = jit([](Value x) { return x + 1; }, {.name = "add"});
  Function norm = jit([](Value x) { return grad(gelu(layer_norm(x)), {x}, x); }, {.name = "norm_backward"});
  for (const Function& function : {add, norm}) {
    Plan::Kernel kernel = function.plan(Spec{{4096, 3072}, bf16, device()}).kernels()[0];
    runtime::load_code(kernel.source(), target, [](const std::string&) {});
    std::shared_ptr<const runtime::Kernel> loaded;
    Tensor started = zeros({1}, f32, device());  // So that starting the GPU is not timed.
    Stats before = stats();
    auto start = std::chrono::steady_clock::now();
    runtime::load_code(kernel.source(), target, [&](const std::string& code) {
      loaded = backend.load(code, kernel.name(), device());
    });
    std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
    fmt::print("{} was read and loaded in {:.2f} ms\n", kernel.name(), taken.count());
    EXPECT_EQ(stats().compilations, before.compilations);
    EXPECT_EQ(stats().disk_cache_hits, before.disk_cache_hits + 1);
  }
}

TEST_P(CachedKernels, EachTargetHasItsOwnEntry) {
  const runtime::Backend& backend = runtime::backend_for(device().is_cuda());
  Target target = backend.target(device()), other = target;
  if (!target.is_cuda() && target.vector_bytes == 16) GTEST_SKIP() << "the CPU runs only one width";
  other.vector_bytes = 16;
  other.sm = target.sm == 75 ? 80 : 75;
  const Function negated = jit([](Value x) { return -x; });
  std::string source = (target.is_cuda() ? negated.plan_for("sm_75", Spec{{2}}) : negated.plan(list({1, 2})))
                           .kernels()[0]
                           .source();
  for (const Target& next : {target, other, target})
    runtime::load_code(source, next, [](const std::string&) {});
  EXPECT_THAT(folder.files(), SizeIs(2));
}

TEST_P(CachedKernels, TheBenchmarkUsesThemOnlyIfItDoesNotTimeCompiles) {
  auto measure = [](bool time_compiles) {
    return bench::measure(bench::workload([](Value x) { return -x; }, {.name = new_name()}), {list({1, 2})},
                          {.repeat = 1, .time_compiles = time_compiles});
  };
  EXPECT_EQ(measure(true).fused.compilations, 1);
  EXPECT_THAT(folder.files(), IsEmpty());
  EXPECT_EQ(measure(false).fused.compile_ms, 0);
  EXPECT_THAT(folder.files(), Not(IsEmpty()));
}

}  // namespace
}  // namespace fusewright::test
