#include <fstream>
#include <map>

#include "runtime/backend.h"
#include "runtime/overlap.h"
#include "runtime/plan_impl.h"
#include "runtime/tensor_impl.h"

namespace fusewright {

namespace {

std::string buffer_name(const Program& program, int buffer) {
  if (buffer == kFaultBuffer) return "the report of a bad index";
  if (buffer < program.argument_count) return fmt::format("argument {}", buffer);
  if (buffer < program.first_temporary()) return fmt::format("output {}", buffer - program.argument_count);
  return fmt::format("temporary %{}", program.temporary(buffer).cut->node);
}

std::string describe(const Program& program, const fusion::Body& body) {
  std::span extents(body.extents);
  std::string text = fmt::format("  over [{}]", fmt::join(extents.first(body.kept), ","));
  if (!body.is_map()) text += fmt::format(", reducing [{}]", fmt::join(extents.subspan(body.kept), ","));
  text += "\n";
  for (int i = 0; i < std::ssize(body.accesses); ++i) {
    const fusion::Access& access = body.accesses[i];
    text +=
        fmt::format("  {}: {}, {}, strides [{}]\n", access_name(body, i), buffer_name(program, access.buffer),
                    access.dtype, fmt::join(access.index.strides, ","));
  }
  for (const std::string& line : summarize(body)) text += fmt::format("  {}\n", line);
  return text;
}

std::vector<Plan::Impl::Operand> operands_of(const Program& program, const runtime::Call& call) {
  std::vector<Plan::Impl::Operand> operands;
  for (const detail::ArgumentRef& argument : call.arguments) {
    if (argument.tensor) {
      operands.push_back({argument.tensor->spec(), false, runtime::misalignment_of(argument.tensor->data())});
    } else if (argument.spec) {
      operands.push_back({runtime::checked_spec(call.name(), *argument.spec)});
    } else {
      operands.push_back({{.dtype = argument.number.dtype()}, true});
    }
  }
  for (size_t i = 0; i < program.outputs.size(); ++i) {
    const ir::Node& node = program.graph[program.graph.outputs[i]];
    const passes::Layout& layout = program.outputs[i];
    Plan::Impl::Operand output{.spec = {node.shape, node.dtype, cpu, layout.strides},
                               .is_view = layout.view_of.has_value()};
    if (layout.view_of)
      output.same_as = fmt::format("a view of in{} from element {}", *layout.view_of, layout.offset);
    if (call.outputs) {
      const Tensor& given = (*call.outputs)[i];
      output.misalignment = runtime::misalignment_of(given.data());
      for (size_t j = 0; j < call.arguments.size(); ++j) {
        const Tensor* input = call.arguments[j].tensor;
        if (input && given.data() && runtime::is_same_view(given.impl(), input->impl()))
          output.same_as = fmt::format("the same memory as in{}", j);
      }
    }
    operands.push_back(std::move(output));
  }
  return operands;
}

/// Gives each temporary the lowest place that is free for as long as it lives.
void lay_out_scratch(const Program& program, Plan::Impl& plan) {
  std::map<int64_t, int64_t> taken;  // Each place's end, by its start.
  if (!program.index_checks.empty()) {
    // Kernels leave a bad index there. An export never looks, and so skips it.
    plan.scratch_offsets[kFaultBuffer] = 0;
    plan.scratch_block_bytes = taken[0] =
        ir::round_up(std::ssize(program.index_checks) * size_of(i64), kMaxAlignment);
  }
  for (const Launch& launch : program.launches) {
    for (int buffer : launch.allocate) {
      const int64_t bytes =
          ir::round_up(std::max<int64_t>(program.temporary(buffer).bytes, 1), kMaxAlignment);
      int64_t start = 0;
      for (auto next = taken.begin(); next != taken.end() && next->first < start + bytes; ++next)
        start = next->second;
      plan.scratch_offsets[buffer] = start;
      plan.scratch_block_bytes = std::max(plan.scratch_block_bytes, taken[start] = start + bytes);
    }
    for (int buffer : launch.release) taken.erase(plan.scratch_offsets[buffer]);
  }
}

/// All that it takes to launch the kernel by hand.
std::string describe(const Program& program, const Plan::Impl& plan, const Launch& launch) {
  std::vector<std::string> values;
  for (const auto& [kind, buffer, value] : launch.parameters) {
    if (kind == Parameter::Kind::fixed) {
      values.push_back(fmt::to_string(value));
    } else if (auto found = plan.scratch_offsets.find(buffer); found != plan.scratch_offsets.end()) {
      values.push_back(fmt::format("scratch + {}", found->second + value));
    } else {
      const bool is_offset = kind == Parameter::Kind::buffer && value != 0;
      values.push_back(buffer_name(program, buffer) + (is_offset ? fmt::format(" + {}", value) : ""));
    }
  }
  std::string grid = fmt::format("{} block{}", launch.blocks, launch.blocks == 1 ? "" : "s");
  if (plan.target.is_cuda()) grid += fmt::format(" of {} threads", launch.threads);
  if (launch.shared_bytes > 0)
    grid += fmt::format(", {} bytes of dynamic shared memory", launch.shared_bytes);
  return fmt::format("{}{}; ({})", grid, launch.cooperative ? ", cooperative" : "", fmt::join(values, ", "));
}

}  // namespace

std::string runtime::name_of(const Target& target) {
  return target.is_cuda() ? fmt::format("sm_{}", target.sm)
                          : fmt::format("cpu, {}-byte vectors", target.vector_bytes);
}

void runtime::write_files(std::string_view op, const std::filesystem::path& folder,
                          const std::map<std::string, std::string>& files) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  for (auto file = files.begin(); file != files.end() && !error; ++file) {
    std::ofstream stream(folder / file->first, std::ios::binary);
    stream << file->second;
    stream.close();
    if (!stream) error.assign(errno, std::generic_category());
  }
  if (error) throw Error("{}: cannot write to '{}': {}", op, folder.string(), error.message());
}

Plan runtime::make_plan(const Program& program, const Call& call, const Target& target) {
  const std::string name(call.name());
  Plan::Impl plan{name,
                  target,
                  program.argument_count,
                  operands_of(program, call),
                  program.graph.ranges,
                  program.launches};
  lay_out_scratch(program, plan);
  std::string kernels, cuts;
  std::map<int, const Launch*> last_launch;  // Of each group.
  for (const Launch& launch : program.launches) {
    for (int group : launch.groups) last_launch[group] = &launch;
  }
  int64_t live = 0, bytes_moved = 0;
  for (const Launch& launch : program.launches) {
    kernels += fmt::format("kernel {}: {}, {} bytes, {:.0f}% of lanes busy\n  {}\n", plan.kernels.size(),
                           launch.name, launch.bytes, 100 * launch.busy_lanes, launch.schedule);
    bytes_moved += launch.bytes;
    plan.kernels.emplace_back(launch.name, launch.source, launch.schedule, launch.bytes, launch.busy_lanes);
    for (int group : launch.groups) {
      if (last_launch[group] == &launch) kernels += describe(program, program.groups[group].body);
    }
    for (int buffer : launch.allocate) {
      const auto& [bytes, cut] = program.temporary(buffer);
      if (cut) cuts += fmt::format("cut at %{} ({} bytes): {}\n", cut->node, bytes, text_of(cut->reason));
      live += bytes;
    }
    plan.scratch_bytes = std::max(plan.scratch_bytes, live);
    for (int buffer : launch.release) live -= program.temporary(buffer).bytes;
  }
  for (size_t i = 0; i < program.outputs.size(); ++i) {
    if (auto base = program.outputs[i].view_of)
      kernels += fmt::format("output {} is a view of argument {}\n", i, *base);
  }
  size_t count = plan.kernels.size();
  for (size_t i = 0; i < count; ++i)
    kernels += fmt::format("launch {}: {}\n", i, describe(program, plan, program.launches[i]));
  if (program.floor_bytes > 0)
    plan.bytes_over_floor = static_cast<double>(bytes_moved) / static_cast<double>(program.floor_bytes);
  plan.text = fmt::format(
      "{} for {}: {} kernel{}, {} bytes of scratch, {:.2f} times the floor's bytes\ngraph:\n{}{}{}", name,
      name_of(target), count, count == 1 ? "" : "s", plan.scratch_bytes, plan.bytes_over_floor,
      to_string(program.graph), kernels, cuts);
  return Plan(std::make_shared<Plan::Impl>(std::move(plan)));
}

const std::vector<Plan::Kernel>& Plan::kernels() const& { return impl_->kernels; }

int64_t Plan::scratch_bytes() const { return impl_->scratch_bytes; }

double Plan::bytes_over_floor() const { return impl_->bytes_over_floor; }

std::string to_string(const Plan& plan) { return plan.impl_->text; }

void Plan::dump(const std::string& directory) const {
  std::map<std::string, std::string> files = {{"plan.txt", impl_->text}};
  bool is_cuda = impl_->target.is_cuda();
  for (size_t i = 0; i < kernels().size(); ++i) {
    const Kernel& kernel = kernels()[i];
    std::string stem = fmt::format("{}_{}", i, kernel.name());
    files[stem + (is_cuda ? ".cu" : ".ll")] = kernel.source();
    if (auto listing = runtime::backend_for(is_cuda).listing(kernel.source(), impl_->target))
      files[stem + (is_cuda ? ".ptx" : ".s")] = *listing;
  }
  runtime::write_files("dump", directory, files);
}

}  // namespace fusewright
