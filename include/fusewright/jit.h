#pragma once

#include <fusewright/function.h>

#include <tuple>
#include <utility>

namespace fusewright {
namespace detail {

template <class T>
concept TupleLike = requires { std::tuple_size<T>::value; };

/// A struct of two or three `Value`s, such as `Scanned`, is returned as a tuple is.
template <class T, size_t N>
concept StructOfValues = std::is_aggregate_v<T> && !TupleLike<T> && sizeof(T) == N * sizeof(Value) &&
                         requires(Value value) { T{value, value}; };

template <class Result>
auto as_tuple_if_struct(Result result) {
  if constexpr (StructOfValues<Result, 2>) {
    auto [first, second] = result;
    return std::tuple{first, second};
  } else if constexpr (StructOfValues<Result, 3>) {
    auto [first, second, third] = result;
    return std::tuple{first, second, third};
  } else {
    return result;
  }
}

inline constexpr int kMaxLambdaArity = 32;

/// How many `Value`s the lambda takes.
template <class F, class... Values>
constexpr int arity_of() {
  if constexpr (std::is_invocable_v<const F&, Values...>) {
    return sizeof...(Values);
  } else if constexpr (sizeof...(Values) < kMaxLambdaArity) {
    return arity_of<F, const Value&, Values...>();
  } else {
    static_assert(std::is_invocable_v<const F&, const std::vector<Value>&>,
                  "the lambda must not be mutable, and must take up to 32 Values or one std::vector<Value>");
    return Definition::kAnyArity;
  }
}

template <class F>
auto invoke_lambda(const F& lambda, const std::vector<Value>& arguments) {
  if constexpr (arity_of<F>() == Definition::kAnyArity) {
    return lambda(arguments);
  } else {
    return [&]<size_t... I>(std::index_sequence<I...>) {
      return lambda(arguments[I]...);
    }(std::make_index_sequence<arity_of<F>()>());
  }
}

template <class Result>
std::vector<Value> flatten(const Result& result) {
  if constexpr (TupleLike<Result>) {
    return std::apply([](const auto&... values) { return std::vector<Value>{values...}; }, result);
  } else if constexpr (std::ranges::range<Result>) {
    return {result.begin(), result.end()};
  } else {
    static_assert(std::is_constructible_v<Value, const Result&>,
                  "the lambda must return a Value, or a tuple, struct or vector of them; a Tensor enters it "
                  "only as an argument");
    return {Value(result)};
  }
}

}  // namespace detail

/// A `Function` whose calls return what the lambda returns: one tensor, a tuple, or a vector.
template <class Result>
class Jitted : public Function {
 public:
  using Function::Function;

  template <class... Args>
  auto operator()(const Args&... args) const {
    auto results = Function::operator()(args...);
    if constexpr (detail::TupleLike<Result>) {
      return [&]<size_t... I>(std::index_sequence<I...>) {
        return std::tuple{std::move(results[I])...};
      }(std::make_index_sequence<std::tuple_size_v<Result>>());
    } else if constexpr (std::ranges::range<Result>) {
      return results;
    } else {
      return std::move(results.front());
    }
  }
};

namespace detail {

template <class F>
auto define(F lambda, JitOptions options, bool eager) {
  static_assert(!std::is_base_of_v<Function, F>, "this is already a Function");
  static_assert(!std::is_void_v<decltype(invoke_lambda(lambda, {}))>,
                "the lambda must return its results; `into` writes them to memory of your own");
  using Result = decltype(as_tuple_if_struct(invoke_lambda(lambda, {})));
  auto body = [lambda = std::move(lambda)](const std::vector<Value>& arguments) {
    return flatten(as_tuple_if_struct(invoke_lambda(lambda, arguments)));
  };
  return Jitted<Result>(Definition{std::move(body), arity_of<F>(), std::move(options.name), eager,
                                   options.round_like_eager, options.batch_invariant});
}

}  // namespace detail

/// Fuses `lambda` into the fewest kernels. It is traced again for each new shape, so it must be pure.
template <class F>
auto jit(F lambda, JitOptions options = {}) {
  return detail::define(std::move(lambda), std::move(options), false);
}

/// The same calls, with one kernel for each operation: the baseline that fusion is measured against.
template <class F>
auto eager(F lambda, JitOptions options = {}) {
  return detail::define(std::move(lambda), std::move(options), true);
}

}  // namespace fusewright
