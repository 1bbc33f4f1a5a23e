#include <fusewright/prepared.h>

#include "binding.h"

NB_MODULE(_core, module) {
  using namespace fusewright;
  using namespace python;

  // Functions in module globals keep their launchers until the process ends.
  nb::set_leak_warnings(false);
  nb::exception<Error> error(module, "Error", PyExc_RuntimeError);
  error.attr("__doc__") = "What the compiler refuses or fails to do. It stays usable afterwards.";
  const nb::exception<BadIndexError> bad_index(module, "BadIndexError", error);
  const nb::exception<OutputMismatchError> output_mismatch(module, "OutputMismatchError", error);

  // So that Ctrl-C ends a first call that has many kernels to compile.
  set_interrupt_check([] {
    if (!suspended_thread) return;
    HeldGil gil;
    if (stopping_at_exit(PyErr_CheckSignals) != 0) throw nb::python_error();
  });

  bind_operations(module);
  bind_arguments(module);
  bind_functions(module);
  bind_calls(module);

  module.def("set_threads", set_threads, nb::arg("count"), "Sets how many threads CPU kernels may use.");
  module.def("threads", threads, "How many threads CPU kernels may use.");
}
