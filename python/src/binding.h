#pragma once

// The extension holds what must be C++: the library's entry points and the warm call. Everything that runs
// once per shape is Python. The library takes no lock while it calls back, and is entered without the GIL
// wherever it may wait, so the two cannot deadlock.

#include <fusewright/argument.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <utility>

namespace fusewright::python {

namespace nb = nanobind;

/// At exit, Python ends a daemon thread that asks for the GIL by unwinding it. Our destructors would then
/// abort the process or touch objects without the GIL, so such a thread stops here instead.
template <class Action>
auto stopping_at_exit(Action action) noexcept {
  try {
    return action();
  } catch (...) {
    while (true) pause();
  }
}

inline nb::object checked(PyObject* result) {
  if (!result) throw nb::python_error();
  return nb::steal(result);
}

/// Calls Python code, which may give up the GIL and ask for it again.
template <class... Args>
nb::object call(nb::handle callable, const Args&... args) {
  PyObject* stack[] = {nullptr, nb::handle(args).ptr()...};
  size_t count = sizeof...(args) | PY_VECTORCALL_ARGUMENTS_OFFSET;
  return checked(
      stopping_at_exit([&] { return PyObject_Vectorcall(callable.ptr(), stack + 1, count, nullptr); }));
}

/// Set while this thread is in the library without the GIL.
inline thread_local PyThreadState* suspended_thread = nullptr;

inline void release_gil() { suspended_thread = PyEval_SaveThread(); }
inline void regain_gil() {
  stopping_at_exit([] { PyEval_RestoreThread(std::exchange(suspended_thread, nullptr)); });
}

/// Releases the GIL while it lives.
struct ReleasedGil {
  ReleasedGil() { release_gil(); }
  ReleasedGil(const ReleasedGil&) = delete;
  ~ReleasedGil() { regain_gil(); }
};

/// Holds the GIL while it lives, in a callback from the library on the thread that entered it.
class HeldGil {
 public:
  HeldGil() {
    if (was_released_) regain_gil();
  }
  HeldGil(const HeldGil&) = delete;
  ~HeldGil() {
    if (was_released_) release_gil();
  }

 private:
  bool was_released_ = suspended_thread != nullptr;
};

/// A reference that the library may copy and drop without the GIL.
inline std::shared_ptr<nb::object> share(nb::object object) {
  return {new nb::object(std::move(object)), [](nb::object* held) {
            HeldGil gil;
            delete held;
          }};
}

inline nb::object to_tuple(std::span<const nb::object> items) {
  nb::object tuple = nb::steal(PyTuple_New(std::ssize(items)));
  if (!tuple) throw nb::python_error();
  for (size_t i = 0; i < items.size(); ++i) PyTuple_SET_ITEM(tuple.ptr(), i, items[i].inc_ref().ptr());
  return tuple;
}

/// From a `bool`, an `int` or a `float`.
inline Number to_number(nb::handle number) {
  if (PyBool_Check(number.ptr())) return number.ptr() == Py_True;
  if (PyFloat_Check(number.ptr())) return PyFloat_AS_DOUBLE(number.ptr());
  int overflow = 0;
  int64_t integer = PyLong_AsLongLongAndOverflow(number.ptr(), &overflow);
  if (overflow) throw Error("the number {} does not fit in i64", nb::repr(number).c_str());
  if (integer == -1 && PyErr_Occurred()) throw nb::python_error();
  return integer;
}

/// In Python a device is a GPU's index, or None for the CPU.
using DeviceIndex = std::optional<int>;
inline Device to_device(DeviceIndex index) { return index ? cuda(*index) : cpu; }

/// An argument as planning sees it. It owns no memory.
struct Layout {
  Argument argument;
};

inline std::vector<Argument> to_arguments(const std::vector<Layout>& layouts) {
  std::vector<Argument> arguments;
  for (const Layout& layout : layouts) arguments.push_back(layout.argument);
  return arguments;
}

void bind_operations(nb::module_& module);
void bind_functions(nb::module_& module);
void bind_arguments(nb::module_& module);
void bind_calls(nb::module_& module);

}  // namespace fusewright::python
