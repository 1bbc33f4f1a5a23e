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
// So a kernel that moves more than this shares only with kinds of a similar length and the same launch
// bounds.
constexpr int64_t kMaxBytesAmongOthers = 16 << 20;
constexpr size_t kSimilarLength = 3;
// What a multiprocessor holds of such threads, and about the longest kernel that needs no more.
constexpr int kThreadsWith64Registers = 1024;
constexpr size_t kMaxTextWith64Registers = 6 * 1024;
// Looking through all earlier launches would be quadratic.
constexpr int kMaxLaunchesTried = 16;

// The tasks of one launch. Those with equal text are of one kind.
class SharedLaunch {
 public:
  explicit SharedLaunch(Task task) : family_(task.family), large_reads_(task.large_reads) {
    add(std::move(task));
  }

  bool takes(const Task& task) const {
    const Launch& launch = task.launch;
    if (!launch.text->may_share_a_launch || !kinds_[0]->may_share_a_launch || task.family != family_ ||
        takes_turns_ || launch.threads != launches_[0].threads)
      return false;
    const size_t slots = std::max(slots_, 1 + launch.parameters.size());
    if ((launches_.size() + 2) * slots > kMaxSlots || blocks_ + launch.blocks > INT32_MAX) return false;
    if (kind_of(launch) < kinds_.size()) return true;
    int shared_bytes = launch.text->shared_bytes;
    size_t length = launch.text->statements.size();
    for (const KernelText* kind : kinds_)
      shared_bytes += kind->shared_bytes, length += kind->statements.size();
    return kinds_.size() < kMaxKinds && length <= kMaxTextOfKinds && shared_bytes <= kMaxSharedBytes &&
           (spares_large_tasks(launch) || would_take_turns(task));
  }

  void add(Task task) {
    takes_turns_ = would_take_turns(task);
    Launch& launch = task.launch;
    if (kind_of(launch) == kinds_.size()) kinds_.push_back(launch.text.get());
    slots_ = std::max(slots_, 1 + launch.parameters.size());
    blocks_ += launch.blocks;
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
      const int64_t kind = i < launches_.size() ? static_cast<int64_t>(kind_of(launches_[i]))
                           : takes_turns_       ? ir::ceil_div(launches_[1].blocks << 32, blocks_)
                                                : 0;
      shared.parameters.push_back({Parameter::Kind::fixed, 0,
                                   shared.blocks | static_cast<int64_t>(static_cast<uint64_t>(kind) << 32)});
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
    shared.schedule = fmt::format("{}; the first of {} tasks that share the launch{}", first.schedule,
                                  launches_.size(), takes_turns_ ? " in turns" : "");
    return shared;
  }

 private:
  // Two tasks that read one large tensor pass over it side by side, so that L2 serves the second.
  bool would_take_turns(const Task& task) const {
    return launches_.size() == 1 &&
           std::ranges::any_of(task.large_reads, [&](int buffer) { return large_reads_.contains(buffer); });
  }

  // Defines `at`, the block's task, and its `own` number there.
  std::string finding_of_task(size_t entries) const {
    if (!takes_turns_) {
      return fmt::format(R"cuda(  int at = 0;
  UNROLL for (int step = {1}; step > 0; step /= 2) {{
    if (at + step < {0} && blockIdx.x >= table.tasks[at + step].first_block) at += step;
  }}
  const u32 own = blockIdx.x - table.tasks[at].first_block;
)cuda",
                         entries, std::bit_floor(entries - 2));
    }
    auto forwards = [&](int at, std::string_view own) {
      return !launches_[at].text->runs_backwards
                 ? std::string(own)
                 : fmt::format("table.tasks[{}].first_block - table.tasks[{}].first_block - 1 - ({})", at + 1,
                               at, own);
    };
    return fmt::format(
        R"cuda(  // The entry after the last holds the second task's share of the blocks, as a fraction of 2^32.
  const u32 share = table.tasks[2].kind, of_second = __umulhi(blockIdx.x, share);
  const int at = __umulhi(blockIdx.x + 1, share) - of_second;
  const u32 own = at == 0 ? {} : {};
)cuda",
        forwards(0, "blockIdx.x - of_second"), forwards(1, "of_second"));
  }

  // The longest text stands for the most registers.
  std::pair<const Launch*, const Launch*> largest_and_longest(const Launch& added) const {
    const Launch *largest = &added, *longest = &added;
    for (const Launch& launch : launches_) {
      if (launch.bytes > largest->bytes) largest = &launch;
      if (launch.text->statements.size() > longest->text->statements.size()) longest = &launch;
    }
    return {largest, longest};
  }

  bool spares_large_tasks(const Launch& added) const {
    const auto [largest, longest] = largest_and_longest(added);
    return largest->bytes <= kMaxBytesAmongOthers ||
           (largest->text->min_blocks == longest->text->min_blocks &&
            kSimilarLength * largest->text->statements.size() >= longest->text->statements.size());
  }

  size_t kind_of(const Launch& launch) const {
    return std::ranges::find_if(kinds_, [&](const KernelText* kind) { return *kind == *launch.text; }) -
           kinds_.begin();
  }

  // A kind's kernel becomes a function, whose first two parameters hide the built-in variables.
  KernelText text(size_t entries) const {
    std::string functions, members, calls;
    for (size_t i = 0; i < kinds_.size(); ++i) {
      const KernelText& kind = *kinds_[i];
      functions += fmt::format("\n{}DEVICE void task{}(Place blockIdx, Place gridDim,{}) {{\n{}}}\n",
                               kind.comment, i, wrapped(kind.declarations), kind.statements);
      members += fmt::format("    struct {{ alignas(8) {}; }} of{};\n",
                             fmt::join(kind.declarations, "; alignas(8) "), i);
      calls += fmt::format("  if ({1}) task{0}(block, blocks, task.of{0}.{2});\n", i,
                           kinds_.size() == 1 ? "true" : fmt::format("task.kind == {}", i),
                           fmt::join(kind.names, fmt::format(", task.of{}.", i)));
    }
    const auto [largest, longest] = largest_and_longest(launches_[0]);
    const int max_threads = longest->text->max_threads;
    int min_blocks = longest->text->min_blocks;
    // A large task should not lose its occupancy to the registers of a smaller, longer one.
    const size_t length = largest->text->statements.size();
    if (min_blocks == 0 && largest->bytes > kMaxBytesAmongOthers && length <= kMaxTextWith64Registers &&
        2 * longest->text->statements.size() > 3 * length)
      min_blocks = kThreadsWith64Registers / max_threads;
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
    std::string statements = fmt::format(R"cuda({}  const Task& task = table.tasks[at];
  const Place block = {{own}}, blocks = {{table.tasks[at + 1].first_block - task.first_block}};
{})cuda",
                                         finding_of_task(entries), calls);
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
  std::set<int> large_reads_;  // Of the first task.
  bool takes_turns_ = false;
  std::vector<Launch> launches_;
  std::vector<const KernelText*> kinds_;
  size_t slots_ = 0;  // Of an entry in the table.
  int64_t blocks_ = 0;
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
      shared[at].add(std::move(task));
    } else {
      shared.emplace_back(std::move(task));
    }
  }
  std::vector<Launch> launches;
  for (SharedLaunch& launch : shared) write_source(launches.emplace_back(std::move(launch).finish()), target);
  return launches;
}

}  // namespace fusewright::cudagen
