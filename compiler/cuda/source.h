#pragma once

// A kernel's text as it is written: its statements, and the parameters that they ask for.

#include <fmt/format.h>

#include <map>

#include "compiler/cuda/terms.h"
#include "compiler/launch.h"

namespace fusewright::cudagen {

class Source {
 public:
  explicit Source(bool wide_indices) : wide_(wide_indices) {}

  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    statements_.append(2 * depth_, ' ');
    fmt::format_to(std::back_inserter(statements_), format, std::forward<Args>(args)...);
    statements_ += '\n';
  }
  void blank_line() { statements_ += '\n'; }
  /// Writes `header { ... }` around what `write` writes, or only that if there is no header.
  template <class Write>
  void block(std::string_view header, Write write) {
    if (header.empty()) return write();
    line("{} {{", header);
    ++depth_;
    write();
    --depth_;
    line("}}");
  }

  /// Declares an array in static shared memory.
  void shared(std::string_view declaration, int bytes);

  int shared_bytes() const { return shared_bytes_; }

  /// The C type of positions and offsets.
  std::string_view index_type() const { return wide_ ? "i64" : "int"; }

  /// Declares a parameter unless it exists, and returns its name.
  std::string parameter(std::string_view type, std::string name, Parameter value);
  std::string index_parameter(std::string name, int64_t value);
  /// A parameter of its own for each distinct `key`, named `prefix` and a number.
  std::string numbered(std::string_view prefix, const std::vector<int64_t>& key);

  /// `n / divisor`, for an n that is not negative.
  std::string quotient(std::string_view n, int64_t divisor, const std::string& divisor_name);
  /// The value of `terms` at `first + lane`, where `first` is a multiple of `width` and `lane` is below it.
  std::string evaluate(const Terms& terms, std::string_view first, std::string_view lane, int width);

  /// The kernel's text, and the launch's own numbers.
  Launch finish(const std::string& name, const std::vector<std::string>& comment, const Schedule& schedule,
                bool may_share_a_launch, bool runs_backwards = false) &&;

 private:
  bool wide_;
  int depth_ = 1, shared_bytes_ = 0;
  std::string statements_;
  std::string definitions_;  // Come before the statements.
  std::vector<std::string> names_, declarations_;
  std::vector<Parameter> parameters_;
  std::map<std::string, std::map<std::vector<int64_t>, size_t>, std::less<>> numbers_;
  std::map<Terms, std::string> functions_;
};

/// Makes the launch's text into a whole translation unit.
void write_source(Launch& launch, const Target& target);

/// A list of parameters, broken into lines.
std::string wrapped(const std::vector<std::string>& declarations);

/// `term * factor`, or only the term if the factor is 1.
std::string times(std::string_view term, int64_t factor);
/// The header of an unrolled loop, or nothing if it would run once.
std::string unrolled(std::string_view variable, int count);

}  // namespace fusewright::cudagen
