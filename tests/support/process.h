#pragma once

// For tests that change the process, or need one of their own.

#include <functional>
#include <optional>
#include <string>

namespace fusewright::test {

/// Sets an environment variable until the end of the scope.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value);
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable();

 private:
  const char* name_;
  std::optional<std::string> before_;
};

/// Runs the current test from its start in `count` new processes at once, and expects it to pass in each.
void run_again(const std::string& step, int count = 1);
/// What `run_again` was given, in a process that it started; otherwise empty.
std::string current_step();

/// True in a new process, which runs the rest of the test; false, once that is over, in the first.
bool in_new_process();

/// Forks, and expects `body` to pass in the child without hanging.
void expect_in_fork(const std::function<void()>& body);

/// Whether AddressSanitizer or ThreadSanitizer is in the process, though the tests may be built without.
bool is_sanitized();

}  // namespace fusewright::test
