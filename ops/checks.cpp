#include "ops/checks.h"

#include "ops/builder.h"

namespace fusewright::ops {

void require_arithmetic(Value x) {
  if (is_storage_only(x.dtype()))
    fail("{} is of a storage type; cast it to a wider float first", describe(x));
}

void require_floating(Value x) {
  require_arithmetic(x);
  if (!is_floating(x.dtype())) fail("needs a float type, got {}", describe(x));
}

void require_single(std::string_view role, Value value) {
  if (!value.shape().empty()) fail("{} must be a number or 0-d, got {}", role, describe(value));
}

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
