// The warm call: find the launcher for the arguments, allocate the outputs, and launch.

#include "arguments.h"

namespace fusewright::python {
namespace {

int64_t launcher_hits = 0;  // Guarded by the GIL.
PyObject *error_type = nullptr, *bad_index_type = nullptr, *launcher_type = nullptr;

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
    const auto& outputs = prepared_.outputs();
    size_t first_output = arrays.size();
    for (size_t i = 0; i < makers_.size(); ++i) {
      std::optional<int> base = outputs[i].view_of;
      arrays.push_back(base ? call(makers_[i], arrays.at(*base)) : call(makers_[i]));
      arguments.slots.push_back({base ? nullptr : address_of_new(arrays.back())});
    }
    launch(arguments.slots);
    return pack_.is_none() ? arrays.back() : call(pack_, to_tuple(std::span(arrays).subspan(first_output)));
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
      HeldGil gil;
      nb::object array = call(scratch_, nb::int_(bytes));
      return std::shared_ptr<void>(share(array), address_of_new(array));
    };
    ReleasedGil released;
    StreamGuard guard(stream);
    prepared_.run(slots, allocator, Prepared::BadIndex::device_assert);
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

// `self._state` is (cache, roles, markers). A marker rewrites the arguments. An entry of the cache is a
// `Launcher`, or any callable that takes the leaves. `outputs` is None but for an `into`, which returns no
// object if it is left to Python.
nb::object call_cached(nb::handle self, nb::handle args, nb::handle kwargs, nb::handle outputs) {
  static PyObject* const state_name = PyUnicode_InternFromString("_state");
  const nb::object state = checked(PyObject_GetAttr(self.ptr(), state_name));
  auto part = [&](int position) { return nb::handle(PyTuple_GET_ITEM(state.ptr(), position)); };
  auto ask = [&](const char* method, const auto&... given) {
    return call(nb::getattr(self, method), given...);
  };
  const nb::handle cache = part(0), markers = part(2);
  nb::handle marked_args = args, marked_kwargs = kwargs;
  nb::object marked;
  if (PyList_GET_SIZE(markers.ptr()) > 0) {
    marked = call(PyList_GET_ITEM(markers.ptr(), 0), args, kwargs);
    marked_args = PyTuple_GET_ITEM(marked.ptr(), 0);
    marked_kwargs = PyTuple_GET_ITEM(marked.ptr(), 1);
  }

  Arguments arguments(part(1));
  nb::object key, entry;
  try {
    arguments.read(marked_args);
    if (PyDict_GET_SIZE(marked_kwargs.ptr()) > 0) arguments.read(marked_kwargs);
    if (!outputs.is_none()) arguments.read_outputs(outputs);
    key = arguments.key();
    entry = nb::borrow(PyDict_GetItemWithError(cache.ptr(), key.ptr()));
    if (!entry && PyErr_Occurred()) throw nb::python_error();
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    arguments.indirect = true;
  }
  if (!outputs.is_none() && (arguments.traced || arguments.indirect)) return {};
  if (arguments.traced) return ask("_inline", args, kwargs);
  if (arguments.indirect) return ask("_indirect", args, kwargs);
  if (entry) {
    ++launcher_hits;
  } else {
    entry = ask("_specialize", marked_args, marked_kwargs, outputs);
    if (entry.is_none())
      return call_cached(self, args, kwargs, outputs);  // The trace has changed the marker.
    cache[key] = entry;
  }
  if (!outputs.is_none()) arguments.before_writing();
  if (arguments.profiled) return ask("_profiled", entry, to_tuple(arguments.leaves));
  if (entry.type().is(launcher_type)) return nb::inst_ptr<Launcher>(entry)->run(arguments);
  return call(entry, to_tuple(arguments.leaves));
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
    return call_cached(self, args, kwargs ? kwargs : no_kwargs, Py_None).release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const BadIndexError& error) {
    PyErr_SetString(bad_index_type, error.what());
  } catch (const std::exception& error) {
    PyErr_SetString(error_type, error.what());
  }
  return nullptr;
}

bool call_into(nb::handle self, const nb::tuple& args, const nb::dict& kwargs, nb::handle outputs) {
  DynamoPause pause;
  return call_cached(self, args, kwargs, outputs).is_valid();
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
  bad_index_type = nb::object(module.attr("BadIndexError")).release().ptr();
  launcher_type = nb::type<Launcher>().ptr();
  static PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void*>(call_slot)}, {}};
  static PyType_Spec spec = {"fusewright._core.Dispatcher", 0, 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
                             slots};
  module.attr("Dispatcher") = nb::steal(PyType_FromSpec(&spec));
  // Dynamo reads a `__call__` that is written in Python, and everyone else is spared it.
  module.def("bypass_call_method",
             [](nb::type_object type) { reinterpret_cast<PyTypeObject*>(type.ptr())->tp_call = call_slot; });
  module.def("call_into", call_into);
  module.def("counters", counters);
}

}  // namespace fusewright::python
