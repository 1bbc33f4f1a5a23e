#include "runtime/check.h"

#include "runtime/call.h"
#include "runtime/cpu/threads.h"
#include "runtime/float_mode.h"

namespace fusewright::runtime {

std::optional<std::string> find_mismatch(const Function& function, const std::vector<Argument>& arguments,
                                         const std::vector<Tensor>& outputs, int64_t max_elements,
                                         int threads, std::vector<reference::Coverage>* coverage,
                                         bool is_quick) {
  const StandardFloatMode mode;
  std::vector<detail::ArgumentRef> borrowed = detail::borrow(arguments);
  ir::Graph graph = trace({function.definition(), borrowed});
  if (outputs.size() != graph.outputs.size()) {
    return fmt::format("{} outputs where the function returns {}", outputs.size(), graph.outputs.size());
  }
  std::vector<Tensor> on_host;
  std::vector<reference::Argument> inputs;
  for (const detail::ArgumentRef& argument : borrowed) {
    if (argument.tensor) {
      const Tensor& copy = on_host.emplace_back(argument.tensor->to(cpu));
      inputs.push_back({copy.data(), copy.strides()});
    } else {
      inputs.push_back({.number = argument.number});
    }
  }
  std::vector<reference::Output> results;
  for (const Tensor& output : outputs) {
    const ir::Node& expected = graph[graph.outputs[results.size()]];
    if (output.shape() != expected.shape || output.dtype() != expected.dtype) {
      return fmt::format("output {} has the wrong shape or type", results.size());
    }
    const Tensor& copy = on_host.emplace_back(output.to(cpu));
    results.push_back({copy.data(), copy.strides()});
  }
  return reference::find_mismatch(graph, inputs, results,
                                  {function.definition().eager,
                                   max_elements,
                                   {threads, std::bind_front(for_each_on_threads, threads)},
                                   is_quick},
                                  coverage);
}

}  // namespace fusewright::runtime
