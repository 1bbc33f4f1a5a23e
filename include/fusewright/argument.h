#pragma once

#include <fusewright/tensor.h>

#include <array>
#include <type_traits>
#include <variant>
#include <vector>

namespace fusewright {

/// One argument of a call, for lists that are built at run time. A `Spec` can be planned but not run.
using Argument = std::variant<Tensor, Number, Spec>;

/// A braced list or a vector of tensors, numbers and specs.
struct ArgumentList : std::vector<Argument> {
  ArgumentList() = default;
  ArgumentList(std::initializer_list<Argument> arguments) : std::vector<Argument>(arguments) {}
  template <class T>
  ArgumentList(const std::vector<T>& arguments) : std::vector<Argument>(arguments.begin(), arguments.end()) {}
};

/// What `into` will be given, for planning: a tensor or a spec, or a braced list or a vector of them.
struct OutputList : ArgumentList {
  using ArgumentList::ArgumentList;
  OutputList(const Tensor& output) : ArgumentList{output} {}
  OutputList(const Spec& output) : ArgumentList{output} {}
};

namespace detail {

/// An argument that is only borrowed, so that a warm call copies nothing.
struct ArgumentRef {
  ArgumentRef(const Tensor& tensor) : tensor(&tensor) {}
  ArgumentRef(const Spec& spec) : spec(&spec) {}
  ArgumentRef(Number number) : number(number) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  ArgumentRef(T number) : number(number) {}
  ArgumentRef(const Argument& argument)
      : ArgumentRef(std::visit([](const auto& held) { return ArgumentRef(held); }, argument)) {}

  const Tensor* tensor = nullptr;
  const Spec* spec = nullptr;
  Number number;
};

using Arguments = std::span<const ArgumentRef>;

/// Arguments are given one by one, or as a single vector.
template <class... Args>
auto borrow(const Args&... args) {
  constexpr bool kAreArguments = (std::is_constructible_v<ArgumentRef, const Args&> && ...);
  static_assert(kAreArguments,
                "an argument must be a Tensor, a number or a Spec; fw::tensor(values, shape) copies a "
                "container into a Tensor, and fw::view wraps one");
  if constexpr (kAreArguments) return std::array<ArgumentRef, sizeof...(Args)>{ArgumentRef(args)...};
}

template <class T>
std::vector<ArgumentRef> borrow(const std::vector<T>& args) {
  return {args.begin(), args.end()};
}

/// A list that is borrowed already, which lets a loop of calls allocate nothing.
inline Arguments borrow(Arguments args) { return args; }

}  // namespace detail
}  // namespace fusewright
