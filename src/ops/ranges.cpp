#include "ops/ranges.h"

#include "ops/builder.h"

namespace fusewright::ops {

bool require_within(Value value, double low, double high, std::string_view requirement) {
  ir::NumberRange range{low, high, fmt::format("{}: {}", Operation::name(), requirement)};
  if (std::optional<Number> number = constant_of(value)) {
    range.check(*number);
    return true;
  }
  const auto* scalar = node_of(value).as<ir::Scalar>();
  if (scalar) graph().ranges.emplace_back(scalar->argument, std::move(range));
  return scalar != nullptr;
}

}  // namespace fusewright::ops
