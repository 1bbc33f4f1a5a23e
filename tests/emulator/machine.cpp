#include "emulator/machine.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>

#include "runtime/float_mode.h"

/// Saves the registers that a call must preserve, and resumes the stack `to`. No system call is made.
extern "C" void emulator_switch(void** from, void* to);
asm(R"(
  .pushsection .text
  .globl emulator_switch
  .hidden emulator_switch
emulator_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

struct Index {
  unsigned x, y, z;
};
extern "C" {
Index threadIdx, blockIdx, blockDim, gridDim;
}

namespace emulator {
namespace {

constexpr unsigned kWarp = 32;
constexpr unsigned kMaxThreads = 1024;
constexpr int kSavedRegisters = 6;
// Not a whole number of pages, so that the stacks' tops do not compete for the same cache sets.
constexpr size_t kStackBytes = (256 << 10) + 320;

struct Range {
  uintptr_t begin = 0;
  size_t bytes = 0;

  bool holds(uintptr_t address, size_t size) const {
    return address - begin < bytes && size <= bytes - (address - begin);
  }
};

struct Thread {
  enum class State { fresh, at_warp_barrier, at_block_barrier, done };
  State state;
  char* stack;
  void* resume;
  uint64_t offered;
  unsigned mask;  ///< The lanes that it waits for.
};
using enum Thread::State;

/// The launch in progress.
struct Run {
  const Entry* entry;
  const uint64_t* slots;
  Range stacks, image;
  Range recent[8];  ///< Allocations that were just used, to spare a search for each access.
  unsigned next_recent = 0;
  std::vector<char*> idle_stacks;
  void* scheduler;
  Thread* thread;
  Result fault = Result::success;
  std::string cause;
};
Run* run = nullptr;
uint64_t exchanged[kWarp];

void suspend(Thread::State state) {
  run->thread->state = state;
  emulator_switch(&run->thread->resume, run->scheduler);
}

/// Abandons the thread, since an exception could not cross its stack.
template <class... Args>
void fault(Result result, fmt::format_string<Args...> message, Args&&... args) {
  run->fault = result;
  run->cause = fmt::format(message, std::forward<Args>(args)...);
  suspend(done);
}

void thread_main() {
  run->entry->call(run->slots);
  suspend(done);
}

void resume(Thread& thread, unsigned index) {
  if (thread.state == fresh) {
    // Taking the stack that was freed last lets a kernel without barriers run on just one.
    thread.stack = run->idle_stacks.back();
    run->idle_stacks.pop_back();
    auto** top = reinterpret_cast<void**>(thread.stack + kStackBytes);
    top[-1] = nullptr;
    top[-2] = reinterpret_cast<void*>(thread_main);
    thread.resume = static_cast<void*>(top - 2 - kSavedRegisters);
  }
  threadIdx = {index, 0, 0};
  run->thread = &thread;
  emulator_switch(&run->scheduler, thread.resume);
  if (run->fault != Result::success) {
    throw Failure{run->fault, fmt::format("{}, in thread {} of block {}", run->cause, index, blockIdx.x)};
  }
  if (thread.state == done) run->idle_stacks.push_back(thread.stack);
}

/// Runs until each lane has ended or reached the block's barrier, and says whether any reached it.
bool run_warp(std::span<Thread> lanes, unsigned first) {
  auto any = [&](Thread::State state) { return std::ranges::count(lanes, state, &Thread::state) > 0; };
  for (unsigned ready = ~0U;;) {
    for (unsigned lane = 0; lane < lanes.size(); ++lane) {
      if (ready >> lane & 1 && lanes[lane].state != done) resume(lanes[lane], first + lane);
    }
    if (!any(at_warp_barrier)) return any(at_block_barrier);
    ready = 0;
    for (unsigned lane = 0; lane < lanes.size(); ++lane) {
      if (lanes[lane].state != at_warp_barrier || ready >> lane & 1) continue;
      unsigned arrived = 0;
      for (unsigned other = 0; other < kWarp; ++other) {
        const bool has_ended = other >= lanes.size() || lanes[other].state == done;
        arrived |= unsigned{has_ended ||
                            (lanes[other].state == at_warp_barrier && lanes[other].mask == lanes[lane].mask)}
                   << other;
      }
      if (!(lanes[lane].mask & ~arrived)) ready |= lanes[lane].mask;
    }
    if (!ready) throw Failure{Result::launch_failed, "some lanes wait for others that wait elsewhere"};
    // A lane that has ended offers nothing, which reads as NaN.
    for (unsigned lane = 0; lane < kWarp; ++lane) {
      exchanged[lane] = lane < lanes.size() && lanes[lane].state != done ? lanes[lane].offered : ~uint64_t{0};
    }
  }
}

void run_block(std::span<Thread> threads) {
  std::memset(run->entry->shared, 0xff, run->entry->end - run->entry->shared);
  for (Thread& thread : threads) thread.state = fresh;
  for (bool waiting = true; waiting;) {
    waiting = false;
    for (unsigned first = 0; first < threads.size(); first += kWarp) {
      waiting |= run_warp(threads.subspan(first, std::min<size_t>(kWarp, threads.size() - first)), first);
    }
  }
}

Range allocation_near(uintptr_t address) {
  auto after = allocations().upper_bound(address);
  return after == allocations().begin() ? Range{} : Range{std::prev(after)->first, std::prev(after)->second};
}

void check_access(uintptr_t address, size_t bytes) {
  if (run->stacks.holds(address, bytes) || run->image.holds(address, bytes)) return;
  for (const Range& range : run->recent) {
    if (range.holds(address, bytes)) return;
  }
  if (Range{reinterpret_cast<uintptr_t>(exchanged), sizeof exchanged}.holds(address, bytes)) return;
  Range nearest = allocation_near(address);
  if (!nearest.holds(address, bytes)) {
    fault(Result::illegal_address, "illegal access of {} bytes at offset {} from an allocation of {}", bytes,
          address - nearest.begin, nearest.bytes);
  }
  run->recent[run->next_recent++ % std::size(run->recent)] = nearest;
}

/// How the sanitizer's description of each check starts.
struct SourceLocation {
  const char* file;
  unsigned line;
};

}  // namespace

std::map<uintptr_t, size_t>& allocations() {
  static auto* const live = new std::map<uintptr_t, size_t>;
  return *live;
}

bool is_allocated(uintptr_t address, size_t bytes) { return allocation_near(address).holds(address, bytes); }

void run_kernel(const Entry& entry, unsigned blocks, unsigned threads, const std::vector<uint64_t>& slots) {
  static char* const stacks =
      static_cast<char*>(mmap(nullptr, kMaxThreads * kStackBytes, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  if (stacks == MAP_FAILED) throw Failure{Result::out_of_memory, "no room for the threads' stacks"};
  const fusewright::runtime::StandardFloatMode mode;  // A GPU knows nothing of the host's.
  Run launch{};
  launch.entry = &entry;
  launch.slots = slots.data();
  launch.stacks = {reinterpret_cast<uintptr_t>(stacks), kMaxThreads * kStackBytes};
  launch.image = {reinterpret_cast<uintptr_t>(entry.image), static_cast<size_t>(entry.end - entry.image)};
  for (unsigned i = 0; i < threads; ++i) launch.idle_stacks.push_back(stacks + i * kStackBytes);
  run = &launch;

  gridDim = {blocks, 1, 1};
  blockDim = {threads, 1, 1};
  std::vector<Thread> block(threads);
  for (unsigned index = 0; index < blocks; ++index) {
    blockIdx = {index, 0, 0};
    run_block(block);
  }
}

// What kernels call.
extern "C" {

void __syncthreads() { suspend(at_block_barrier); }

const uint64_t* emulator_exchange(unsigned mask, uint64_t offered) {
  if (!(mask >> threadIdx.x % kWarp & 1))
    fault(Result::launch_failed, "a lane is not in its own mask, {:#x}", mask);
  run->thread->mask = mask;
  run->thread->offered = offered;
  suspend(at_warp_barrier);
  return exchanged;
}

float emulator_from_f16(uint16_t bits) { return static_cast<float>(std::bit_cast<_Float16>(bits)); }
uint16_t emulator_to_f16(float value) { return std::bit_cast<uint16_t>(static_cast<_Float16>(value)); }

void emulator_access_1(uintptr_t address) { check_access(address, 1); }
void emulator_access_2(uintptr_t address) { check_access(address, 2); }
void emulator_access_4(uintptr_t address) { check_access(address, 4); }
void emulator_access_8(uintptr_t address) { check_access(address, 8); }
void emulator_access_16(uintptr_t address) { check_access(address, 16); }
void emulator_access_N(uintptr_t address, size_t bytes) { check_access(address, bytes); }
void emulator_ignore() {}

void emulator_misaligned(const void* check, uintptr_t address) {
  fault(Result::misaligned_address, "misaligned address {:#x} at line {}", address,
        static_cast<const SourceLocation*>(check)->line);
}

void emulator_bad_index(const void* check, uintptr_t index) {
  fault(Result::illegal_address, "index {} is outside its array at line {}", index,
        static_cast<const SourceLocation*>(check)->line);
}
}

}  // namespace emulator
