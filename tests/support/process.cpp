#include "support/process.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

namespace fusewright::test {
namespace {

constexpr const char* kStepVariable = "FUSEWRIGHT_TEST_STEP";
constexpr int kSecondsUntilHung = 120;

}  // namespace

ScopedVariable::ScopedVariable(const char* name, const std::string& value) : name_(name) {
  if (const char* before = std::getenv(name)) before_ = before;
  setenv(name, value.c_str(), /*replace=*/1);
}

ScopedVariable::~ScopedVariable() {
  before_ ? setenv(name_, before_->c_str(), /*replace=*/1) : unsetenv(name_);
}

void run_again(const std::string& step, int count) {
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  // Freed memory is overwritten, so that using an object after its destruction at exit shows.
  std::string command = fmt::format(
      "env -u GTEST_TOTAL_SHARDS -u GTEST_SHARD_INDEX "
      "GLIBC_TUNABLES=glibc.malloc.perturb=165:glibc.malloc.tcache_count=0 {}={} timeout {} /proc/{}/exe "
      "--gtest_repeat=1 "
      "--gtest_color=no --gtest_filter={}.{} 2>&1",
      kStepVariable, step, kSecondsUntilHung, getpid(), test.test_suite_name(), test.name());
  std::vector<FILE*> children(count);
  for (FILE*& child : children) child = popen(command.c_str(), "re");
  for (FILE* child : children) {
    ASSERT_NE(child, nullptr);
    std::string output;
    for (int next; (next = std::fgetc(child)) != EOF;) output += static_cast<char>(next);
    int status = pclose(child);
    EXPECT_TRUE(status == 0 && output.find("PASSED  ] 1 test") != std::string::npos)
        << "step " << step << " ended with status " << status << ":\n"
        << output;
  }
}

std::string current_step() {
  const char* step = std::getenv(kStepVariable);
  return step ? step : "";
}

bool in_new_process() {
  if (!current_step().empty()) return true;
  run_again("alone");
  return false;
}

void expect_in_fork(const std::function<void()>& body) {
  std::fflush(stdout);
  pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    alarm(kSecondsUntilHung);
    EXPECT_NO_THROW(body());
    _exit(testing::Test::HasFailure());
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

bool is_sanitized() { return dlsym(RTLD_DEFAULT, "__asan_init") || dlsym(RTLD_DEFAULT, "__tsan_init"); }

}  // namespace fusewright::test
