#include "runtime/index_faults.h"

#include <map>

#include "runtime/cuda/capture.h"
#include "runtime/cuda/stream.h"
#include "runtime/locks.h"

namespace fusewright::runtime {
namespace {

/// The kernels' `report_index` knows this layout.
struct FaultRecord {
  int64_t index = 0;
  int64_t extent, asserts;
  char operation[40] = {};
};

// Pinning memory is slow.
constexpr size_t kRecordsPinnedAtOnce = 1024;

BadIndexError index_error(std::string_view operation, int64_t index, int64_t extent) {
  return BadIndexError("{}: index {} is out of range for an extent of {}", operation, index, extent);
}

/// Those of one context. A graph may replay a kernel at any time, so a record is never taken back, and
/// all the checks that would give the same error share it.
struct FaultRecords {
  std::map<std::tuple<Stream, int64_t, bool, std::string>, FaultRecord*> by_check;
  std::span<FaultRecord> unused;
};

struct FaultBoard {
  Mutex mutex;
  std::map<gpu::ContextId, FaultRecords> by_context;  ///< A reset of the GPU frees its pinned memory.
};

Lazy<FaultBoard> fault_board;

FaultRecord* record_for(const IndexCheck& check, Device device, bool asserts) {
  const gpu::ContextGuard context(device);
  // A graph may be replayed on any stream.
  Stream stream = asserts || gpu::is_capturing(current_stream()) ? nullptr : current_stream();
  FaultBoard& board = fault_board.get();
  std::lock_guard lock(board.mutex);
  FaultRecords& records = board.by_context[context.id()];
  auto key = std::tuple(stream, check.extent, asserts, check.operation);
  if (auto known = records.by_check.find(key); known != records.by_check.end()) return known->second;
  if (records.unused.empty()) {
    const gpu::RelaxedCapture relaxed;
    void* pinned = nullptr;
    gpu::driver().mem_alloc_host(&pinned, kRecordsPinnedAtOnce * sizeof(FaultRecord));
    records.unused = {static_cast<FaultRecord*>(pinned), kRecordsPinnedAtOnce};
  }
  auto* record = new (records.unused.data()) FaultRecord{.extent = check.extent, .asserts = asserts};
  check.operation.copy(record->operation, sizeof record->operation - 1);
  records.unused = records.unused.subspan(1);
  return records.by_check[std::move(key)] = record;
}

}  // namespace

void* IndexFaults::place(int64_t offset) {
  const size_t check = offset / sizeof(int64_t);
  if (!device_.is_cuda()) return &found_[check];
  return record_for(checks_[check], device_, on_gpu_ == Prepared::BadIndex::device_assert);
}

void IndexFaults::throw_if_any() const {
  for (size_t check = 0; check < found_.size(); ++check) {
    if (found_[check] != 0) throw index_error(checks_[check].operation, found_[check], checks_[check].extent);
  }
}

void throw_index_faults(Device device) {
  FaultBoard* board = fault_board.peek();
  if (!board) return;
  const gpu::ContextGuard context(device);
  std::lock_guard lock(board->mutex);
  std::optional<BadIndexError> error;
  for (const auto& [check, record] : board->by_context[context.id()].by_check) {
    const auto& [stream, extent, asserts, operation] = check;
    const std::atomic_ref index(record->index);
    if (index == 0 || (stream != current_stream() && gpu::is_guarded(stream))) continue;
    error = index_error(operation, index.exchange(0), extent);
  }
  if (error) throw BadIndexError(*error);
}

}  // namespace fusewright::runtime
