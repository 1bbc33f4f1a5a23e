#pragma once

#include <fusewright/argument.h>
#include <fusewright/plan.h>
#include <fusewright/value.h>

#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <tuple>
#include <utility>

namespace fusewright {

/// The outputs of an untyped call. A single one converts to its element.
template <class T>
struct Results : std::vector<T> {
  operator T() const {
    if (this->size() != 1) throw Error("the function returns {} values, not one", this->size());
    return this->front();
  }
};

struct JitOptions {
  std::string name = {};  ///< Names the kernels, the dumps and the errors.
  /// Every 16-bit operation rounds its result, as in eager mode, though it stays fused.
  bool round_like_eager = false;
  /// A row's bits depend on that row alone: not on how many others share the call, its place or its
  /// alignment.
  bool batch_invariant = false;
};

namespace detail {

/// A user's lambda without its types.
struct Definition {
  static constexpr int kAnyArity = -1;

  std::function<std::vector<Value>(const std::vector<Value>&)> body;
  int arity = kAnyArity;
  std::string name;
  bool eager = false;
  bool round_like_eager = false;
  bool batch_invariant = false;
};

template <class... Args>
inline constexpr bool kTraced =
    ((std::is_same_v<Args, Value> || std::is_same_v<Args, std::vector<Value>>) || ...);

}  // namespace detail

/// A copyable handle to a compiled lambda. Each call takes tensors and numbers, one by one or in a vector.
class Function {
 public:
  struct Impl;

  /// No function; calling it is an error.
  Function() = default;
  explicit Function(detail::Definition definition);

  /// Runs into new tensors. Called with `Value`s, it is inlined into the trace in progress.
  template <class... Args>
  auto operator()(const Args&... args) const {
    if constexpr (detail::kTraced<Args...>) {
      static_assert(
          !(std::is_same_v<Args, Tensor> || ...),
          "a lambda cannot pass a captured Tensor beside Values; make it an argument of that lambda");
      return Results<Value>{inlined(std::vector<Value>{args...})};
    } else {
      return Results<Tensor>{run(detail::borrow(args...))};
    }
  }

  /// Runs into the caller's tensors. An output may be the very same view as an input.
  template <class... Args>
  void into(const Tensor& output, const Args&... args) const {
    run_into({&output, 1}, detail::borrow(args...));
  }
  template <class... Args>
  void into(std::initializer_list<Tensor> outputs, const Args&... args) const {
    run_into(outputs, detail::borrow(args...));
  }
  template <class... Args>
  void into(const std::vector<Tensor>& outputs, const Args&... args) const {
    run_into(outputs, detail::borrow(args...));
  }

  /// The plan for the arguments' device. Here and below, a `Spec` may stand for a tensor.
  template <class... Args>
  Plan plan(const Args&... args) const {
    return make_plan(std::nullopt, nullptr, detail::borrow(args...));
  }
  /// The plan for "cpu", "avx2", "avx512" or a GPU such as "sm_90", which need not be present.
  template <class... Args>
  Plan plan_for(std::string_view target, const Args&... args) const {
    return make_plan(target, nullptr, detail::borrow(args...));
  }
  /// Compiles and loads the kernels without running them.
  template <class... Args>
  void prepare(const Args&... args) const {
    load(nullptr, detail::borrow(args...));
  }

  /// The same three for `into`, whose kernels and temporaries depend on where its outputs lie.
  template <class... Args>
  Plan plan_into(const OutputList& outputs, const Args&... args) const {
    return make_plan(std::nullopt, &outputs, detail::borrow(args...));
  }
  template <class... Args>
  Plan plan_into_for(std::string_view target, const OutputList& outputs, const Args&... args) const {
    return make_plan(target, &outputs, detail::borrow(args...));
  }
  template <class... Args>
  void prepare_into(const OutputList& outputs, const Args&... args) const {
    load(&outputs, detail::borrow(args...));
  }

  /// For the library's own use.
  const detail::Definition& definition() const;

 private:
  Impl& impl() const;
  std::vector<Value> inlined(const std::vector<Value>& arguments) const;
  std::vector<Tensor> run(detail::Arguments arguments) const;
  void run_into(std::span<const Tensor> outputs, detail::Arguments arguments) const;
  Plan make_plan(std::optional<std::string_view> target, const OutputList* outputs,
                 detail::Arguments arguments) const;
  void load(const OutputList* outputs, detail::Arguments arguments) const;

  std::shared_ptr<Impl> impl_;
};

}  // namespace fusewright
