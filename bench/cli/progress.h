#pragma once

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <string>

namespace fusewright::cli {

/// While it lives, a bar on standard error, if that is a terminal.
class ProgressBar {
 public:
  ProgressBar(size_t done, size_t total, const std::string& label) {
    if (!shown_) return;
    constexpr size_t kCells = 20;
    winsize window{};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    const std::string line =
        fmt::format("[{:<{}}] {}/{} {}", std::string(kCells * done / total, '#'), kCells, done, total, label);
    // A line that wrapped could not be erased.
    fmt::print(stderr, "\r{}", line.substr(0, window.ws_col > 0 ? window.ws_col - 1 : line.size()));
  }
  ~ProgressBar() {
    if (shown_) std::fputs("\r\033[K", stderr);
  }
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

 private:
  bool shown_ = isatty(STDERR_FILENO) != 0;
};

}  // namespace fusewright::cli
