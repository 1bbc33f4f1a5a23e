#include "compiler/compile.h"

#include <algorithm>
#include <map>

#include "compiler/cpu/emit.h"
#include "compiler/cuda/emit.h"
#include "compiler/cuda/sharing.h"
#include "compiler/fusion/cost.h"
#include "compiler/fusion/partition.h"
#include "compiler/ir/scalar.h"
#include "compiler/ir/shape.h"
#include "compiler/passes/calls.h"
#include "compiler/passes/local_reductions.h"
#include "compiler/passes/numerics.h"
#include "compiler/passes/seams.h"
#include "compiler/passes/small_scatters.h"
#include "compiler/passes/staging.h"
#include "compiler/passes/statistics.h"

namespace fusewright {
namespace {

using namespace fusion;

constexpr size_t kMaxNameLength = 64;
// A GPU's cache keeps only the end of a tensor this large.
constexpr int64_t kLargeBytes = 16 << 20;
// The model of time is rough, so another form of the graph must promise this much.
constexpr double kWorthRewriting = 0.9;

std::vector<passes::Layout> output_layouts(const ir::Graph& traced,
                                           const std::vector<passes::Layout>& layouts,
                                           const Request& request) {
  std::vector<passes::Layout> outputs;
  for (ir::NodeId id : traced.outputs) {
    if (request.outputs) {
      outputs.push_back({(*request.outputs)[outputs.size()].strides});
    } else if (layouts[id].view_of) {
      outputs.push_back(layouts[id]);
    } else {
      std::vector<const Strides*> models = {&layouts[id].strides};
      if (auto like = traced.laid_out_like.find(id); like != traced.laid_out_like.end())
        models.insert(models.begin(), &request.arguments[like->second].strides);
      outputs.push_back({ir::dense_like(traced[id].shape, models)});
    }
  }
  return outputs;
}

Homes input_homes(const ir::Graph& graph, const Request& request) {
  Homes homes(graph.size());
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    const auto* input = graph[id].as<ir::Input>();
    if (!input) continue;
    auto overwrites = [&](const Memory& output) {
      return std::ranges::count(output.same_as, input->argument) > 0;
    };
    const Memory& memory = request.arguments[input->argument];
    homes[id] = {input->argument, graph[id].dtype, memory.strides, memory.misalignment,
                 request.outputs && std::ranges::any_of(*request.outputs, overwrites)};
  }
  return homes;
}

std::vector<Write> output_writes(const Program& program, const ir::Graph& graph, const Request& request) {
  std::vector<Write> writes;
  for (int i = 0; i < std::ssize(program.outputs); ++i) {
    ir::NodeId id = graph.outputs[i];
    if (program.outputs[i].view_of || ir::numel(graph[id].shape) == 0) continue;
    Placement to{program.argument_count + i, graph[id].dtype, program.outputs[i].strides};
    if (request.outputs) {
      to.misalignment = (*request.outputs)[i].misalignment;
      to.same_as = (*request.outputs)[i].same_as;
      to.aliased = !to.same_as.empty();
    }
    writes.push_back({id, std::move(to)});
  }
  return writes;
}

// An output that would overwrite an input too early goes to a temporary, which is copied at the end.
Partition partition_in_place(const Program& program, const ir::Graph& graph,
                             const std::vector<passes::Layout>& layouts, const Request& request) {
  std::vector<Write> writes = output_writes(program, graph, request);
  std::vector<Temporary> detours;
  std::vector<Group> copies;
  while (true) {
    int next_buffer = program.first_temporary() + static_cast<int>(detours.size());
    Partition result =
        partition(graph, layouts, input_homes(graph, request), writes, next_buffer, request.target);
    auto is_unsafe = [&](const Write& write) {
      auto clobbers = [&](int input) { return would_clobber(result.groups, write.to.buffer, input); };
      return std::ranges::any_of(write.to.same_as, clobbers);
    };
    if (std::ranges::none_of(writes, is_unsafe)) {
      result.temporaries.insert(result.temporaries.begin(), detours.begin(), detours.end());
      result.groups.insert(result.groups.end(), copies.begin(), copies.end());
      return result;
    }
    for (Write& write : writes) {
      if (!is_unsafe(write)) continue;
      const ir::Node& node = graph[write.node];
      Placement detour{next_buffer++, node.dtype, ir::dense_like(node.shape, {&write.to.strides})};
      detours.push_back(
          {ir::numel(node.shape) * size_of(node.dtype), Cut{write.node, CutReason::input_still_read}});
      copies.push_back(copy_group(node.shape, detour, write.to));
      write.to = std::move(detour);
    }
  }
}

// A form of the graph, and the kernels that it comes to.
struct Division {
  ir::Graph graph;
  Partition parts;

  double time(const Target& target) const {
    double total = 0;
    for (const Group& group : parts.groups) total += time_of(group.body, target);
    return total;
  }
};

Division divide(const Program& program, ir::Graph graph, std::span<const Strides> strides,
                const Request& request) {
  graph = passes::unroll_local_reductions(std::move(graph), strides, request.target.batch_invariant);
  graph = passes::stage_reductions(std::move(graph), strides, request.target);
  Partition parts = partition_in_place(program, graph, passes::infer_layouts(graph, strides), request);
  return {std::move(graph), std::move(parts)};
}

Division best_division(const Program& program, ir::Graph graph, std::span<const Strides> strides,
                       const Request& request) {
  // The order of a sum would depend on the batch, as any estimate of time does.
  std::optional<ir::Graph> split =
      request.eager || request.target.batch_invariant ? std::nullopt : passes::split_at_seams(graph);
  Division whole = divide(program, std::move(graph), strides, request);
  const std::vector<Group>& groups = whole.parts.groups;
  if (!split || groups.empty() || (groups.size() == 1 && !has_crossed_layouts(groups[0].body))) return whole;
  Division in_pieces = divide(program, std::move(*split), strides, request);
  const bool gains = in_pieces.time(request.target) < kWorthRewriting * whole.time(request.target);
  return std::move(gains ? in_pieces : whole);
}

// Lowering knows a check by its node. Each gets a place of its own instead.
void number_index_checks(Program& program) {
  std::map<int64_t, int64_t> places;
  for (Group& group : program.groups) {
    for (Access& access : group.body.accesses) {
      if (access.buffer != kFaultBuffer) continue;
      const ir::Node& node = program.graph[static_cast<ir::NodeId>(access.index.offset)];
      auto [entry, is_new] = places.try_emplace(access.index.offset, std::ssize(places));
      access.index.offset = entry->second;
      auto add = [&](const auto* op) {
        if (op && is_new)
          program.index_checks.push_back(
              {op->rule.operation, program.graph[node.operands[0]].shape[op->axis]});
      };
      add(node.as<ir::Gather>());
      add(node.as<ir::Scatter>());
    }
  }
}

int64_t floor_bytes(const Program& program) {
  std::map<int, int64_t> by_buffer;
  for (const Group& group : program.groups) {
    for (const Access& access : group.body.accesses) {
      if (access.buffer < 0 || access.buffer >= program.first_temporary()) continue;
      int64_t& bytes = by_buffer[access.buffer];
      bytes = std::min(bytes + bytes_moved(group.body, access), access.capacity);
    }
  }
  int64_t sum = 0;
  for (auto [buffer, bytes] : by_buffer) sum += bytes;
  return sum;
}

std::vector<Launch> with_shared_launches(Program& program, const Request& request) {
  std::map<int, int> memory_of;  // An input that an output overwrites counts as that output.
  for (int i = 0; request.outputs && i < std::ssize(*request.outputs); ++i) {
    for (int input : (*request.outputs)[i].same_as) memory_of[input] = program.argument_count + i;
  }
  std::vector<cudagen::Task> tasks;
  for (Launch& launch : program.launches) {
    const Group& group = program.groups[launch.groups[0]];
    // Eager mode launches each operation by itself.
    cudagen::Task& task =
        tasks.emplace_back(cudagen::Task{std::move(launch), {}, {}, request.eager ? group.call : 0});
    std::set<int> known = {kFaultBuffer};
    std::map<int, int64_t> bytes_read;
    for (int id = 0; id < std::ssize(group.body.accesses); ++id) {
      const Access& access = group.body.accesses[id];
      if (access.buffer == kFaultBuffer) continue;
      known.insert(access.buffer);
      const int buffer = memory_of.try_emplace(access.buffer, access.buffer).first->second;
      if (group.body.is_stored(id)) task.writes.insert(buffer);
      if (!group.body.is_stored(id)) bytes_read[buffer] += bytes_moved(group.body, access);
      if (std::min(bytes_read[buffer], task.launch.bytes) >= kLargeBytes) task.large_reads.insert(buffer);
      // A scatter must follow the write of its base, as a reader would.
      if (!group.body.is_stored(id) || access.guard) task.reads.insert(buffer);
    }
    for (auto [kind, scratch, offset] : task.launch.parameters) {
      if (kind != Parameter::Kind::buffer || known.contains(scratch)) continue;
      task.reads.insert(scratch);
      task.writes.insert(scratch);
    }
  }
  return cudagen::share_launches(std::move(tasks), request.target);
}

// Two such passes in a row would each start at the wrong end, so a third goes forwards again.
void mark_following_passes(std::vector<Group>& groups) {
  std::set<int> just_passed;
  for (Group& group : groups) {
    Body& body = group.body;
    std::set<int> large;
    for (const Access& access : body.accesses)
      if (bytes_moved(body, access) >= kLargeBytes) large.insert(access.buffer);
    if (large.empty()) continue;
    body.follows_a_pass =
        std::ranges::any_of(large, [&](int buffer) { return just_passed.contains(buffer); });
    just_passed = body.follows_a_pass ? std::set<int>() : std::move(large);
  }
}

Target::Signature signature_of(const ir::Graph& traced) {
  constexpr size_t kFewTensors = 4;
  auto rows_of = [&](ir::NodeId id) {
    const Shape& shape = traced[id].shape;
    return std::pair(shape.size(), shape.empty() ? 0 : shape.back());
  };
  Target::Signature signature;
  size_t tensors = traced.outputs.size();
  std::pair<size_t, int64_t> widest;
  for (ir::NodeId id = 0; id < traced.size(); ++id) {
    if (!traced[id].is<ir::Input>()) continue;
    ++tensors;
    signature.is_narrow |= ir::is_narrow(traced[id].dtype);
    widest = std::max(widest, rows_of(id));
  }
  signature.is_light = tensors <= kFewTensors;
  signature.returns_rows = std::ranges::count(traced.outputs, widest, rows_of) > 0;
  return signature;
}

void add_launches(Program& program, int group, const Request& request, const Target& target) {
  const auto& [body, operation, call] = program.groups[group];
  std::string name = identifier_for(operation.empty() ? request.name : operation) + "_kernel";
  Launches launches = (target.is_cuda() ? cudagen::emit : cpugen::emit)(body, target, name);
  int scratch = program.first_temporary() + static_cast<int>(program.temporaries.size());
  if (launches.scratch_bytes > 0) program.temporaries.push_back({launches.scratch_bytes});
  for (Launch& launch : launches.list) {
    if (launch.parameters.size() > kMaxParameters) throw Error("internal error: too many kernel parameters");
    for (Parameter& parameter : launch.parameters) {
      if (parameter.index == kScratchBuffer) parameter.index = scratch;
    }
    launch.groups = {group};
    program.launches.push_back(std::move(launch));
  }
}

void assign_lifetimes(Program& program) {
  std::map<int, Launch*> last_user;
  for (Launch& launch : program.launches) {
    for (auto [kind, buffer, offset] : launch.parameters) {
      if (kind != Parameter::Kind::buffer || buffer < program.first_temporary()) continue;
      if (last_user.insert_or_assign(buffer, &launch).second) launch.allocate.push_back(buffer);
    }
  }
  for (auto [buffer, launch] : last_user) launch->release.push_back(buffer);
}

}  // namespace

std::string identifier_for(std::string_view name) {
  auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  std::string identifier(std::ranges::find_if(name, is_letter), name.end());
  identifier.resize(std::min(identifier.size(), kMaxNameLength));
  std::ranges::replace_if(identifier, [&](char c) { return !is_letter(c) && (c < '0' || c > '9'); }, '_');
  return identifier.empty() ? "fused" : identifier;
}

Program compile(const ir::Graph& traced, const Request& request) {
  std::vector<Strides> strides(request.arguments.size());
  std::ranges::transform(request.arguments, strides.begin(), &Memory::strides);
  std::vector<passes::Layout> traced_layouts = passes::infer_layouts(traced, strides);

  Program program;
  program.argument_count = static_cast<int>(request.arguments.size());
  program.outputs = output_layouts(traced, traced_layouts, request);
  ir::Graph graph = passes::fix_numerics(request.eager ? passes::store_calls(traced, traced_layouts)
                                                       : passes::erase_calls(traced));
  graph = passes::mark_statistics(passes::select_small_scatters(std::move(graph)));
  graph.anchors.clear();
  if (request.target.batch_invariant) graph = passes::store_batchless_reductions(graph);

  auto [chosen, parts] = best_division(program, std::move(graph), strides, request);
  program.graph = std::move(chosen);
  program.temporaries = std::move(parts.temporaries);
  program.groups = std::move(parts.groups);
  program.floor_bytes = floor_bytes(program);
  number_index_checks(program);
  mark_following_passes(program.groups);
  Target target = request.target;
  if (target.batch_invariant) target.signature = signature_of(traced);
  for (int group = 0; group < std::ssize(program.groups); ++group)
    add_launches(program, group, request, target);
  if (request.target.is_cuda()) program.launches = with_shared_launches(program, request);
  assign_lifetimes(program);
  return program;
}

}  // namespace fusewright
