#include "compiler/cuda/sharing.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "compiler/cuda/helpers.h"
#include "compiler/cuda/source.h"

namespace fusewright::cudagen {
namespace {

// CUDA allows 4,096 bytes of parameters, and 48 KiB of static shared memory.
constexpr size_t kMaxSlots = 512;
constexpr int kMaxSharedBytes = 48 * 1024;
// Kinds are compiled as one kernel, which takes the registers of the hungriest.
constexpr size_t kMaxKinds = 8;
constexpr size_t kMaxTextOfKinds = 32 * 1024;
// So a kernel that moves more than this shares only with its own kind. It has little to gain anyway.
constexpr int64_t kMaxBytesAmongOthers = 16 << 20;
// Looking through all earlier launches would be quadratic.
constexpr int kMaxLaunchesTried = 16;

// The tasks of one launch. Those with equal text are of one kind.
class SharedLaunch {
 public:
  explicit SharedLaunch(Task task) : family_(task.family) { add(std::move(task.launch)); }

  bool takes(const Task& task) const {
    const Launch& launch = task.launch;
    if (!launch.text->may_share_a_launch || !kinds_[0]->may_share_a_launch || task.family != family_ ||
        launch.threads != launches_[0].threads)
      return false;
    const size_t slots = std::max(slots_, 1 + launch.parameters.size());
    if ((launches_.size() + 2) * slots > kMaxSlots || blocks_ + launch.blocks > INT32_MAX) return false;
    if (kind_of(launch) < kinds_.size()) return true;
    int shared_bytes = launch.text->shared_bytes;
    size_t length = launch.text->statements.size();
    for (const KernelText* kind : kinds_)
      shared_bytes += kind->shared_bytes, length += kind->statements.size();
    return kinds_.size() < kMaxKinds && length <= kMaxTextOfKinds && shared_bytes <= kMaxSharedBytes &&
           std::max(largest_, launch.bytes) <= kMaxBytesAmongOthers;
  }

  void add(Launch launch) {
    if (kind_of(launch) == kinds_.size()) kinds_.push_back(launch.text.get());
    slots_ = std::max(slots_, 1 + launch.parameters.size());
    blocks_ += launch.blocks;
    largest_ = std::max(largest_, launch.bytes);
    launches_.push_back(std::move(launch));
  }

  Launch finish() && {
    if (launches_.size() == 1) return std::move(launches_[0]);
    // Lists of about the same length share their source. The entries after the last say where it ends.
    const size_t entries = std::min(std::bit_ceil(launches_.size() + 1), kMaxSlots / slots_);
    const Launch& first = launches_[0];
    Launch shared{.name = first.name + "_shared",
                  .source = {},
                  .schedule = {},
                  .parameters = {},
                  .blocks = 0,
                  .threads = first.threads,
                  .text = std::make_shared<KernelText>(text(entries))};
    double busy_blocks = 0;
    for (size_t i = 0; i < entries; ++i) {
      const int64_t kind = i < launches_.size() ? static_cast<int64_t>(kind_of(launches_[i])) : 0;
      shared.parameters.push_back({Parameter::Kind::fixed, 0, shared.blocks | kind << 32});
      if (i < launches_.size()) {
        const Launch& task = launches_[i];
        std::ranges::copy(task.parameters, std::back_inserter(shared.parameters));
        std::ranges::copy(task.groups, std::back_inserter(shared.groups));
        shared.blocks += task.blocks;
        shared.bytes += task.bytes;
        busy_blocks += task.busy_lanes * static_cast<double>(task.blocks);
      }
      shared.parameters.resize((i + 1) * slots_, {Parameter::Kind::fixed, 0, 0});
    }
    shared.busy_lanes = busy_blocks / static_cast<double>(shared.blocks);
    shared.schedule =
        fmt::format("{}; the first of {} tasks that share the launch", first.schedule, launches_.size());
    return shared;
  }

 private:
  size_t kind_of(const Launch& launch) const {
    return std::ranges::find_if(kinds_, [&](const KernelText* kind) { return *kind == *launch.text; }) -
           kinds_.begin();
  }

  // A kind's kernel becomes a function, whose first two parameters hide the built-in variables.
  KernelText text(size_t entries) const {
    std::string functions, members, calls;
    int max_threads = kinds_[0]->max_threads, min_blocks = kinds_[0]->min_blocks;
    for (size_t i = 0; i < kinds_.size(); ++i) {
      const KernelText& kind = *kinds_[i];
      max_threads = std::min(max_threads, kind.max_threads);
      min_blocks = std::min(min_blocks, kind.min_blocks);
      functions += fmt::format("\n{}DEVICE void task{}(Place blockIdx, Place gridDim,{}) {{\n{}}}\n",
                               kind.comment, i, wrapped(kind.declarations), kind.statements);
      members += fmt::format("    struct {{ alignas(8) {}; }} of{};\n",
                             fmt::join(kind.declarations, "; alignas(8) "), i);
      calls += fmt::format("  if ({1}) task{0}(block, blocks, task.of{0}.{2});\n", i,
                           kinds_.size() == 1 ? "true" : fmt::format("task.kind == {}", i),
                           fmt::join(kind.names, fmt::format(", task.of{}.", i)));
    }
    std::string preamble = fmt::format(R"cuda(
struct Place {{ u32 x; }};
{0}
struct Task {{
  u32 first_block, kind;
  union {{
{1}  }};
}};
struct Table {{ Task tasks[{2}]; }};
)cuda",
                                       functions, members, entries);
    std::string statements = fmt::format(R"cuda(  int at = 0;
  UNROLL for (int step = {1}; step > 0; step /= 2) {{
    if (at + step < {0} && blockIdx.x >= table.tasks[at + step].first_block) at += step;
  }}
  const Task& task = table.tasks[at];
  const Place block = {{blockIdx.x - task.first_block}}, blocks = {{table.tasks[at + 1].first_block - task.first_block}};
{2})cuda",
                                         entries, std::bit_floor(entries - 2), calls);
    return {.comment = "// Tasks that share a launch. Each block finds its own in a table.\n",
            .names = {"table"},
            .declarations = {"const __grid_constant__ Table table"},
            .statements = std::move(statements),
            .max_threads = max_threads,
            .min_blocks = min_blocks,
            .shared_bytes = 0,
            .preamble = std::move(preamble)};
  }

  int family_;
  std::vector<Launch> launches_;
  std::vector<const KernelText*> kinds_;
  size_t slots_ = 0;  // Of an entry in the table.
  int64_t blocks_ = 0, largest_ = 0;
};

}  // namespace

std::vector<Launch> share_launches(std::vector<Task> tasks, const Target& target) {
  std::vector<SharedLaunch> shared;
  std::map<int, int> after_reads, after_writes;  // For each buffer, the first launch that follows them all.
  for (Task& task : tasks) {
    int at = std::max(0, static_cast<int>(shared.size()) - kMaxLaunchesTried);
    for (int buffer : task.reads) at = std::max(at, after_writes[buffer]);
    for (int buffer : task.writes) at = std::max(at, after_reads[buffer]);
    while (at < std::ssize(shared) && !shared[at].takes(task)) ++at;
    for (int buffer : task.reads) after_reads[buffer] = std::max(after_reads[buffer], at + 1);
    for (int buffer : task.writes) after_writes[buffer] = std::max(after_writes[buffer], at + 1);
    if (at < std::ssize(shared)) {
      shared[at].add(std::move(task.launch));
    } else {
      shared.emplace_back(std::move(task));
    }
  }
  std::vector<Launch> launches;
  for (SharedLaunch& launch : shared) write_source(launches.emplace_back(std::move(launch).finish()), target);
  return launches;
}

}  // namespace fusewright::cudagen
