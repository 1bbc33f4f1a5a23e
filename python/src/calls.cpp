// The warm call: find the launcher for the arguments, allocate the outputs, and launch.

#include "arguments.h"

namespace fusewright::python {
namespace {

int64_t launcher_hits = 0;  // Guarded by the GIL.
PyObject* error_type = nullptr;

/// A prepared function, and what it needs of the caller's array library.
class Launcher {
 public:
  /// Each of `makers` allocates an output, or takes the argument that the output is a view of. `pack` turns
  /// the tuple of outputs into the result; if it is None, that is the only output. `scratch` allocates bytes.
  Launcher(Prepared prepared, const Importer& importer, DeviceIndex device, std::vector<nb::object> makers,
           nb::object pack, nb::object scratch)
      : prepared_(std::move(prepared)),
        importer_(importer),
        device_(device),
        makers_(std::move(makers)),
        pack_(std::move(pack)),
        scratch_(std::move(scratch)) {}

  nb::object run(Arguments& arguments) const {
    auto& arrays = arguments.leaves;
    size_t first_output = arrays.size();
    for (size_t i = 0; i < makers_.size(); ++i) {
      std::optional<int> base = prepared_.outputs().at(i).view_of;
      arrays.push_back(base ? makers_[i](arrays.at(*base)) : makers_[i]());
      arguments.slots.push_back({base ? nullptr : address_of_new(arrays.back())});
    }
    launch(arguments.slots);
    return pack_.is_none() ? arrays.back() : pack_(to_tuple(std::span(arrays).subspan(first_output)));
  }

 private:
  void* address_of_new(nb::handle array) const {
    void* data = importer_.read(array).data();
    if (reinterpret_cast<uintptr_t>(data) % kAlignment != 0) {
      throw Error("allocate: the array library returned {}, which is not aligned to 16 bytes", data);
    }
    return data;
  }

  void launch(std::span<const Prepared::Slot> slots) const {
    Stream stream = device_ ? importer_.stream(*device_) : nullptr;
    Allocator allocator = [this](size_t bytes, Device, Stream) {
      nb::gil_scoped_acquire gil;
      nb::object array = scratch_(bytes);
      return std::shared_ptr<void>(share(array), address_of_new(array));
    };
    ReleasedGil released;
    StreamGuard guard(stream);
    prepared_.run(slots, allocator);
  }

  Prepared prepared_;
  Importer importer_;
  DeviceIndex device_;
  std::vector<nb::object> makers_;
  nb::object pack_, scratch_;
};

nb::object run_launcher(const Launcher& launcher, const nb::dict& roles, const nb::tuple& leaves) {
  Arguments arguments(roles);
  for (nb::handle leaf : leaves) arguments.read_addresses(leaf);
  return launcher.run(arguments);
}

// `self._state` is (cache, roles, what marks the static arguments or None). An entry of the cache is a
// `Launcher`, or any callable that takes the leaves.
nb::object call_cached(nb::handle self, nb::handle args, nb::handle kwargs) {
  static PyObject* const state_name = PyUnicode_InternFromString("_state");
  nb::tuple state = nb::cast<nb::tuple>(nb::getattr(self, state_name));
  nb::object cache = state[0], roles = state[1], mark_static = state[2];
  nb::object marked_args = nb::borrow(args), marked_kwargs = nb::borrow(kwargs);
  if (!mark_static.is_none()) {
    nb::object marked = mark_static(args, kwargs);
    marked_args = marked[0];
    marked_kwargs = marked[1];
  }
  auto specialize = [&] { return self.attr("_specialize")(marked_args, marked_kwargs); };

  Arguments arguments(roles);
  nb::object key, entry;
  try {
    arguments.read(marked_args);
    if (PyDict_GET_SIZE(kwargs.ptr()) > 0) arguments.read(marked_kwargs);
    key = arguments.key();
    entry = nb::borrow(PyDict_GetItemWithError(cache.ptr(), key.ptr()));
    if (!entry && PyErr_Occurred()) throw nb::python_error();
  } catch (const nb::python_error&) {
    specialize();  // It finds the argument at fault, and says what to do.
    throw;
  }
  if (arguments.traced) return self.attr("_function")(*args, **kwargs);
  if (entry) {
    ++launcher_hits;
  } else {
    entry = specialize();
    cache[key] = entry;
  }
  if (nb::isinstance<Launcher>(entry)) return nb::inst_ptr<Launcher>(entry)->run(arguments);
  return entry(to_tuple(arguments.leaves));
}

/// Under `torch.compile`, Dynamo would try to compile each Python frame that a call of ours runs.
class DynamoPause {
 public:
  DynamoPause() {
    if (_PyInterpreterState_GetEvalFrameFunc(PyInterpreterState_Get()) == _PyEval_EvalFrameDefault) return;
    nb::handle torch = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
    if (!torch || torch.is_none()) return;
    set_hook_ = torch.attr("_C").attr("_dynamo").attr("eval_frame").attr("set_eval_frame");
    hook_ = set_hook_(nb::none());
  }
  ~DynamoPause() {
    if (hook_) Py_XDECREF(PyObject_CallOneArg(set_hook_.ptr(), hook_.ptr()));
  }

 private:
  nb::object set_hook_, hook_;
};

// A bare slot, since a `__call__` in Python or through nanobind would be a quarter of the whole call.
PyObject* call_slot(PyObject* self, PyObject* args, PyObject* kwargs) {
  static PyObject* const no_kwargs = PyDict_New();
  try {
    DynamoPause pause;
    return call_cached(self, args, kwargs ? kwargs : no_kwargs).release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(error_type, error.what());
  }
  return nullptr;
}

std::vector<int64_t> counters() {
  Stats now = stats();
  return {now.compilations, now.launches, launcher_hits, now.kernel_cache_hits, now.disk_cache_hits};
}

}  // namespace

void bind_calls(nb::module_& module) {
  nb::class_<Launcher>(module, "Launcher")
      .def(
          nb::init<Prepared, const Importer&, DeviceIndex, std::vector<nb::object>, nb::object, nb::object>(),
          nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none(), nb::arg())
      .def("run", run_launcher);
  error_type = nb::object(module.attr("Error")).release().ptr();
  static PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void*>(call_slot)}, {}};
  static PyType_Spec spec = {"fusewright._core.Dispatcher", 0, 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
                             slots};
  module.attr("Dispatcher") = nb::steal(PyType_FromSpec(&spec));
  module.def("counters", counters);
}

}  // namespace fusewright::python
