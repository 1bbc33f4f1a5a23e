#pragma once

// The C++ text of a trace, and of everything that is passed to it.

#include <map>
#include <string>

#include "fuzz/operations.h"
#include "fuzz/trial.h"

namespace fusewright::fuzz {

std::string text_of(Number number);
std::string text_of(const Placement& placement);
std::string text_of(const Input& input);

/// The statements of a lambda, written while it is traced.
class Listing {
 public:
  /// Gives a name to each result that has none.
  void define(const std::vector<Value>& results, const std::string& expression);
  template <class... Args>
  Value define(Value result, std::string_view pattern, const Args&... args) {
    define(std::vector{result}, fmt::format(fmt::runtime(pattern), text(args)...));
    return result;
  }
  void add_line(const std::string& line) { lines_ += "    " + line + "\n"; }
  const std::string& lines() const { return lines_; }

  std::string text(Value value) const;
  std::string text(const std::optional<Value>& value) const { return value ? text(*value) : "std::nullopt"; }
  std::string text(const std::vector<Value>& values) const;
  static std::string text(const std::vector<int>& axes);
  static std::string text(const Shape& shape);
  static std::string text(int64_t number);
  static std::string text(int number) { return text(int64_t{number}); }
  static std::string text(bool flag) { return flag ? "true" : "false"; }
  static std::string text(DType dtype) { return to_string(dtype); }
  static std::string text(Activation activation);
  static std::string text(ScanSchedule schedule);

 private:
  std::map<int, std::string> names_;  ///< By node.
  int count_ = 0;
  std::string lines_;
};

}  // namespace fusewright::fuzz
