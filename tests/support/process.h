#pragma once

// For tests that need a process of their own.

#include <functional>
#include <string>

namespace fusewright::test {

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
