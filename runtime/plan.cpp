#include <fmt/os.h>

#include <filesystem>
#include <map>

#include "runtime/backend.h"
#include "runtime/plan_impl.h"

namespace fusewright {

struct Plan::Impl {
  Target target;
  std::string text;
  std::vector<Kernel> kernels;
  int64_t scratch_bytes = 0;
};

namespace {

std::string name_of(const Target& target) {
  return target.is_cuda() ? fmt::format("sm_{}", target.sm)
                          : fmt::format("cpu, {}-byte vectors", target.vector_bytes);
}

std::string buffer_name(const Program& program, int buffer) {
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

void write_file(const std::filesystem::path& path, std::string_view text) {
  fmt::ostream file = fmt::output_file(path.string());
  file.print("{}", text);
  file.close();
}

}  // namespace

Plan runtime::make_plan(const Program& program, std::string_view name, const Target& target) {
  Plan::Impl plan{target, {}, {}};
  std::string kernels, cuts;
  std::map<int, const Launch*> last_launch;  // Of each group.
  for (const Launch& launch : program.launches) {
    for (int group : launch.groups) last_launch[group] = &launch;
  }
  int64_t live = 0;
  for (const Launch& launch : program.launches) {
    kernels += fmt::format("kernel {}: {}, {} bytes\n  {}\n", plan.kernels.size(), launch.name, launch.bytes,
                           launch.schedule);
    plan.kernels.emplace_back(launch.name, launch.source, launch.schedule, launch.bytes);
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
  plan.text =
      fmt::format("{} for {}: {} kernel{}, {} bytes of scratch\ngraph:\n{}{}{}", name, name_of(target), count,
                  count == 1 ? "" : "s", plan.scratch_bytes, to_string(program.graph), kernels, cuts);
  return Plan(std::make_shared<Plan::Impl>(std::move(plan)));
}

const std::vector<Plan::Kernel>& Plan::kernels() const& { return impl_->kernels; }

int64_t Plan::scratch_bytes() const { return impl_->scratch_bytes; }

std::string to_string(const Plan& plan) { return plan.impl_->text; }

void Plan::dump(const std::string& directory) const try {
  std::filesystem::path folder(directory);
  std::filesystem::create_directories(folder);
  write_file(folder / "plan.txt", impl_->text);
  bool is_cuda = impl_->target.is_cuda();
  for (size_t i = 0; i < kernels().size(); ++i) {
    const Kernel& kernel = kernels()[i];
    std::string stem = fmt::format("{}_{}", i, kernel.name());
    write_file(folder / (stem + (is_cuda ? ".cu" : ".ll")), kernel.source());
    if (auto listing = runtime::backend_for(is_cuda).listing(kernel.source(), impl_->target)) {
      write_file(folder / (stem + (is_cuda ? ".ptx" : ".s")), *listing);
    }
  }
} catch (const std::system_error& error) {
  throw Error("dump: cannot write to '{}': {}", directory, error.code().message());
}

}  // namespace fusewright
