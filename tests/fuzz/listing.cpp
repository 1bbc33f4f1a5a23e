#include "fuzz/listing.h"

#include <cmath>

#include "ops/builder.h"

namespace fusewright::fuzz {

std::string text_of(Number number) {
  if (number.dtype() == boolean) return Listing::text(number.as<bool>());
  if (number.dtype() == i64) return fmt::format("{}", number.as<int64_t>());
  auto real = number.as<double>();
  if (std::isnan(real)) return "NAN";
  if (std::isinf(real)) return real > 0 ? "INFINITY" : "-INFINITY";
  return fmt::format("{:#}", real);
}

std::string text_of(const Placement& p) {
  constexpr const char* kFills[] = {"unwritten", "normal", "positive", "fraction",
                                    "whole",     "wide",   "special"};
  return fmt::format("Placement{{{}, {}, {}, {}, Fill::{}, {}{}}}", Listing::text(p.shape), p.dtype,
                     Listing::text(p.strides), p.misalignment, kFills[static_cast<int>(p.fill)], p.seed,
                     p.same_as < 0 ? "" : fmt::format(", /*same_as=*/{}", p.same_as));
}

std::string text_of(const Input& input) {
  const auto* placement = std::get_if<Placement>(&input);
  return placement ? text_of(*placement) : fmt::format("Number({})", text_of(std::get<Number>(input)));
}

void Listing::define(const std::vector<Value>& results, const std::string& expression) {
  auto is_named = [&](Value value) { return ops::constant_of(value) || names_.contains(ops::id_of(value)); };
  if (std::ranges::all_of(results, is_named)) return;
  std::vector<std::string> names;
  for (Value result : results) {
    names.push_back(fmt::format("v{}", count_++));
    if (!is_named(result)) names_[ops::id_of(result)] = names.back();
  }
  add_line(names.size() == 1 ? fmt::format("Value {} = {};", names[0], expression)
                             : fmt::format("auto [{}] = {};", fmt::join(names, ", "), expression));
}

std::string Listing::text(Value value) const {
  std::optional<Number> number = ops::constant_of(value);
  return number ? fmt::format("Value({})", text_of(*number)) : names_.at(ops::id_of(value));
}

std::string Listing::text(const std::vector<Value>& values) const {
  std::vector<std::string> names;
  for (Value value : values) names.push_back(text(value));
  return fmt::format("std::vector<Value>{{{}}}", fmt::join(names, ", "));
}

std::string Listing::text(const std::vector<int>& axes) { return text(Shape(axes.begin(), axes.end())); }
std::string Listing::text(const Shape& shape) { return fmt::format("{{{}}}", fmt::join(shape, ", ")); }
std::string Listing::text(int64_t number) { return fmt::format("{}", number); }

std::string Listing::text(ScanSchedule schedule) {
  constexpr const char* kNames[] = {"automatic", "recurrent", "chunk"};
  return fmt::format("ScanSchedule::{}", kNames[static_cast<int>(schedule)]);
}

std::string Listing::text(Activation activation) {
  constexpr const char* kNames[] = {"none", "relu", "leaky_relu", "gelu", "squared_relu", "smelu"};
  return fmt::format("Activation::{}", kNames[static_cast<int>(activation)]);
}

}  // namespace fusewright::fuzz
