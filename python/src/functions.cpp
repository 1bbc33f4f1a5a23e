// Functions whose bodies are Python, their plans, and their backwards.

#include <fusewright/bench.h>
#include <fusewright/prepared.h>

#include "binding.h"

namespace fusewright::python {
namespace {

using WithoutGil = nb::call_guard<ReleasedGil>;

void define_function(Function* function, nb::object body, std::string name, bool eager, bool round_like_eager,
                     bool batch_invariant) {
  auto traced = [body = share(std::move(body))](const std::vector<Value>& arguments) {
    HeldGil gil;
    return nb::cast<std::vector<Value>>(call(*body, nb::cast(arguments, nb::rv_policy::copy)));
  };
  new (function) Function({.body = std::move(traced),
                           .name = std::move(name),
                           .eager = eager,
                           .round_like_eager = round_like_eager,
                           .batch_invariant = batch_invariant});
}

std::vector<Tensor> to_tensors(const std::vector<Layout>& layouts) {
  std::vector<Tensor> tensors;
  for (const Layout& layout : layouts) tensors.push_back(std::get<Tensor>(layout.argument));
  return tensors;
}

void bind_plans(nb::module_& module) {
  nb::class_<Plan::Kernel>(module, "Kernel", "One launch of a plan.")
      .def_prop_ro("name", &Plan::Kernel::name)
      .def_prop_ro("source", &Plan::Kernel::source, "CUDA C or LLVM IR.")
      .def_prop_ro("schedule", &Plan::Kernel::schedule)
      .def_prop_ro("bytes", &Plan::Kernel::bytes, "The bytes that it reads and writes, each counted once.")
      .def_prop_ro("busy_lanes", &Plan::Kernel::busy_lanes);
  nb::class_<Plan>(module, "Plan")
      .def_prop_ro("kernels", [](const Plan& plan) { return plan.kernels(); })
      .def_prop_ro("bytes_over_floor", &Plan::bytes_over_floor)
      .def("export_to", &Plan::export_to, WithoutGil())
      .def_prop_ro("scratch_bytes", &Plan::scratch_bytes)
      .def_prop_ro("text", [](const Plan& plan) { return to_string(plan); })
      .def("dump", &Plan::dump, WithoutGil());
}

void bind_prepared(nb::module_& module) {
  using Output = Prepared::Output;
  nb::class_<Output>(module, "Output")
      .def_prop_ro("shape", [](const Output& output) { return output.spec.shape; })
      .def_prop_ro("strides", [](const Output& output) { return output.spec.strides; })
      .def_prop_ro("dtype", [](const Output& output) { return static_cast<int>(output.spec.dtype); })
      .def_ro("view_of", &Output::view_of)
      .def_ro("offset", &Output::offset);
  nb::class_<Prepared>(module, "Prepared").def_prop_ro("outputs", [](const Prepared& prepared) {
    return prepared.outputs();
  });
}

void bind_comparisons(nb::module_& module) {
  using bench::Comparison, bench::Result;
  nb::class_<Result>(module, "Timing", "One way of doing the work. Times are in microseconds.")
      .def_ro("time", &Result::time, "The median. On a GPU it leaves out the host.")
      .def_ro("p20", &Result::p20)
      .def_ro("p80", &Result::p80)
      .def_ro("host_time", &Result::host_time)
      .def_ro("kernels", &Result::kernels);
  nb::class_<Comparison>(module, "Comparison")
      .def_ro("bytes", &Comparison::bytes)
      .def_ro("timed", &Comparison::timed)
      .def_ro("eager", &Comparison::eager)
      .def_ro("fused", &Comparison::fused)
      .def_ro("floor", &Comparison::floor)
      .def_prop_ro("text", [](const Comparison& comparison) { return to_string(comparison); });
  auto compare = [](const Function& fused, const Function& eager, const std::vector<Layout>& layouts) {
    return bench::measure({.fused = {{fused}}, .eager = {{eager}}}, to_arguments(layouts));
  };
  module.def("compare", compare, WithoutGil());
}

}  // namespace

void bind_functions(nb::module_& module) {
  using Layouts = std::vector<Layout>;
  bind_plans(module);
  bind_prepared(module);
  bind_comparisons(module);

  auto inlined = [](const Function& function, const std::vector<Value>& arguments) {
    return std::vector<Value>(function(arguments));
  };
  auto plan = [](const Function& function, const Layouts& layouts, const std::optional<std::string>& target) {
    return target ? function.plan_for(*target, to_arguments(layouts)) : function.plan(to_arguments(layouts));
  };
  auto prepare = [](const Function& function, const Layouts& layouts) {
    return Prepared(function, to_arguments(layouts));
  };
  auto prepare_into = [](const Function& function, const Layouts& layouts, const Layouts& outputs) {
    return Prepared(function, to_arguments(layouts), to_tensors(outputs));
  };
  auto plan_into = [](const Function& function, const Layouts& layouts, const Layouts& outputs) {
    return function.plan_into(to_tensors(outputs), to_arguments(layouts));
  };
  auto outputs = [](const Function& function, const Layouts& layouts) {
    return planned_outputs(function, to_arguments(layouts));
  };
  auto for_training = [](const Function& function, const std::vector<int>& wrt) {
    return Function(vjp(function, {.wrt = wrt, .saves_statistics = true}).forward());
  };
  auto reads = [](const Function& function, const std::vector<int>& wrt, const Layouts& layouts) {
    auto [inputs, outputs] =
        vjp(function, {.wrt = wrt, .saves_statistics = true}).reads(to_arguments(layouts));
    return std::pair(inputs, outputs);
  };
  auto backward = [](const Function& function, const std::vector<int>& wrt, int inputs,
                     const std::vector<bool>& absent) { return flat_vjp(function, {wrt}, inputs, absent); };
  nb::class_<Function>(module, "Function")
      .def("__init__", define_function, nb::arg("body"), nb::arg("name"), nb::arg("eager") = false,
           nb::arg("round_like_eager") = false, nb::arg("batch_invariant") = false)
      .def("inline", inlined)
      .def("plan", plan, nb::arg(), nb::arg().none(), WithoutGil())
      .def("plan_into", plan_into, WithoutGil())
      .def("prepare", prepare, WithoutGil())
      .def("prepare_into", prepare_into, WithoutGil())
      .def("outputs", outputs, WithoutGil())
      .def("for_training", for_training)
      .def("reads", reads, WithoutGil())
      .def("backward", backward);
  module.def("is_number", stands_for_number);
}

}  // namespace fusewright::python
