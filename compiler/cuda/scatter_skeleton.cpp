// The launches of a scatter that adds. The entries are sorted by the row that they name, and then each row
// sums its own in that order, so the bits repeat. Where the indices are few, each row looks through them all.

#include <algorithm>
#include <bit>
#include <numeric>

#include "compiler/cuda/emit.h"
#include "compiler/cuda/expressions.h"
#include "compiler/cuda/skeleton.h"
#include "compiler/cuda/tile.h"
#include "compiler/fusion/scatter_sum.h"

namespace fusewright::cudagen {
namespace {

using namespace fusion;
using ir::ceil_div;

// These three are written into `SortedEntry` and `sort_by_digit` too. A sorting block has a thread for each
// digit.
constexpr int64_t kMaxEntries = int64_t{1} << 30, kMaxSortedRows = int64_t{1} << 34;
constexpr int kMaxDigitBits = 9, kDigits = 1 << kMaxDigitBits;
// Every sorting block reads the counts of every tile.
constexpr int kMaxTiles = 256, kMinTileBits = 10;
// A piece's entries are read one after another, so it is short, unless the pieces' sums would take much
// memory.
constexpr int kMinPieceBits = 4;
constexpr int64_t kMaxPartialSums = 32 << 20;
// Looking through this many indices in each row, or making this many comparisons in all, beats a sort's
// launches.
constexpr int64_t kMaxIndicesSearched = 64, kCheapComparisons = 32 << 20;
constexpr int kSummingWarps = 2, kMaxRunningSums = 32;

int bits_below(int64_t end) { return static_cast<int>(std::bit_width(static_cast<uint64_t>(end - 1))); }

// One of the kernels, as it is written.
class ScatterKernel {
 public:
  ScatterKernel(const ScatterSumPlan& plan, const Schedule& schedule)
      : source(schedule.wide), plan_(plan), schedule_(schedule) {}

  std::string number(std::string name, int64_t value) {
    return source.parameter("int", std::move(name), {Parameter::Kind::fixed, 0, value});
  }
  std::string scratch(std::string_view type, std::string name, std::optional<int64_t> offset) {
    return source.parameter(type, std::move(name),
                            offset ? Parameter{Parameter::Kind::buffer, kScratchBuffer, *offset}
                                   : Parameter{Parameter::Kind::fixed, 0, 0});
  }
  /// Defines the quotient and the remainder of n.
  void split(std::string_view n, const std::string& divisor_name, int64_t divisor, std::string_view high,
             std::string_view low) {
    const std::string quotient = source.quotient(n, divisor, divisor_name);
    source.line("const {0} {1} = {2}, {3} = {4} - {1} * {5};", source.index_type(), high, quotient, low, n,
                source.index_parameter(divisor_name, divisor));
  }

  /// Evaluates a vector at `row` and `col`. It hands `root`'s value to `use`, and makes the stores.
  void write_vector(std::optional<StepId> root, const std::vector<Store>& stores,
                    const std::function<void(const std::string&)>& use) {
    const Body& body = plan_.body;
    if (!tile_) tile_.emplace(source, body, schedule_);
    std::vector<StepId> roots(root.has_value(), root.value_or(0));
    for (const Store& store : stores) roots.push_back(store.value);
    auto is_given = [&](StepId id) {
      return id == plan_.sum || id == plan_.entry || body.steps[id].as<Load>();
    };
    const std::vector<StepId> ids = steps_beneath(body, roots, std::not_fn(is_given));
    // A whole vector is drawn ahead of its lanes, so its seed must be known by then.
    std::vector<StepId> seeds;
    for (StepId id : ids)
      if (tile_->draws_along(body.steps[id]))
        std::ranges::copy(body.steps[id].operands, std::back_inserter(seeds));
    seeds = steps_beneath(body, seeds, std::not_fn(is_given));
    auto is_seed = [&](StepId id) { return std::ranges::binary_search(seeds, id); };
    for (StepId id : ids) {
      if (body.steps[id].as<Load>()) {
        tile_->declare(id, false);
        tile_->load(id, false);
      } else if (is_seed(id)) {
        tile_->compute(id);
      }
      tile_->draw(id);
    }
    for (const Store& store : stores) tile_->declare(store);
    source.block(fmt::format("UNROLL for (int c = 0; c < {}; ++c)", schedule_.col_width), [&] {
      for (StepId id : ids) {
        if (id == plan_.sum) tile_->assign(id, own_sum());
        if (!is_given(id) && !is_seed(id)) tile_->compute(id);
      }
      if (root) use(tile_->value(*root));
      for (const Store& store : stores) tile_->collect(store);
    });
    for (const Store& store : stores) tile_->write(store, false);
  }

  /// Defines `index`, of the entry at this position.
  void write_index(std::string_view position) {
    source.line("const i64 t{} = {};", plan_.entry, position);
    source.line("i64 index;");
    write_vector(plan_.index, plan_.index_checks,
                 [&](const std::string& index) { source.line("index = {};", index); });
  }

  std::string own_sum() const { return fmt::format("sum[k * {} + c]", schedule_.col_width); }
  std::string place() { return tile_->value(plan_.place); }

  Launch finish(const std::string& name, std::string description, int64_t blocks, int64_t bytes) && {
    std::vector<std::string> comment = tile_ ? summarize(plan_.body) : std::vector<std::string>();
    comment.push_back("Schedule: " + description + ".");
    Launch launch = std::move(source).finish(name, comment, schedule_, /*may_share_a_launch=*/false);
    launch.schedule = std::move(description);
    launch.blocks = blocks;
    launch.bytes = bytes;
    launch.busy_lanes = 1;
    return launch;
  }

  Source source;

 private:
  const ScatterSumPlan& plan_;
  const Schedule& schedule_;
  std::optional<TilePrinter> tile_;
};

class ScatterSkeleton {
 public:
  ScatterSkeleton(const Body& body, const Target& target, std::string name)
      : plan_(body, target), target_(target), name_(std::move(name)) {
    const Body& arranged = plan_.body;
    const Access& result = arranged.access_of(arranged.stores.back());
    const DType dtype = arranged.steps[plan_.sum].dtype;
    sum_type_ = is_floating(dtype) ? c_type(dtype) : dtype == i64 ? "u64" : "u32";
    sum_bytes_ = std::max(size_of(dtype), size_of(i32));
    summing_ = {.row_axes = plan_.row_axes, .rows = plan_.rows(), .cols = plan_.cols, .warps = kSummingWarps};
    rows_are_fastest_ = plan_.cols > 1 && fastest_axis(result) < plan_.row_axes;
    if (plan_.cols > 1 && !rows_are_fastest_)
      summing_.col_width =
          std::gcd(arranged.extents.back(), kVectorBytes / std::max(size_of(result.dtype), 2));
    // A thread finds its entries through two dependent loads, so it should then have several vectors to
    // fetch.
    vectors_ = plan_.cols / summing_.col_width;
    for (int chunks = 2; chunks <= 4 && chunks * summing_.col_width <= kMaxRunningSums; ++chunks) {
      if (vectors_ % chunks == 0 && vectors_ / chunks >= kWarpSize) chunks_ = chunks;
    }
    summing_.max_threads = summing_.threads();
    summing_.wide = needs_wide_indices(arranged, summing_) ||
                    (plan_.rows() + 2 * plan_.entries()) * vectors_ > kMaxEntries;
    sorting_ = {
        .row_axes = plan_.row_axes,
        .warps = kDigits / kWarpSize,
        .max_threads = kDigits,
        .min_blocks = 2,  // Otherwise the assembler saves registers by issuing the loads a few at a time.
        .wide = summing_.wide};
  }

  Launches write() && {
    const bool is_small = plan_.rows() * (vectors_ / chunks_) * plan_.count <= kCheapComparisons;
    if (plan_.count <= kMaxIndicesSearched && (is_small || plan_.extent <= kMaxIndicesSearched / 2)) {
      write_search();
    } else {
      if (plan_.fill) launches_ = emit(*plan_.fill, target_, name_ + "_fill");
      lay_out_scratch();
      write_entries();
      for (int pass = 0; pass < passes_; ++pass) write_sorting_pass(pass);
      if (spans_) write_spans();
      write_sums();
    }
    return std::move(launches_);
  }

 private:
  int64_t pieces() const { return ceil_div(plan_.entries(), int64_t{1} << piece_bits_); }
  int64_t tiles() const { return ceil_div(plan_.entries(), int64_t{1} << tile_bits_); }
  int64_t entry_bytes() const { return plan_.entries() * size_of(i64); }

  void lay_out_scratch() {
    if (plan_.entries() > kMaxEntries || plan_.rows() >= kMaxSortedRows) {
      throw Error("{}: on a GPU a scatter adds at most 2^30 indices into fewer than 2^34 rows, got {} and {}",
                  name_, plan_.entries(), plan_.rows());
    }
    const int row_bits = bits_below(plan_.rows() + 1);
    passes_ = static_cast<int>(ceil_div(row_bits, kMaxDigitBits));
    digit_bits_ = static_cast<int>(ceil_div(row_bits, passes_));
    tile_bits_ = std::max(kMinTileBits, bits_below(ceil_div(plan_.entries(), kMaxTiles)));
    while (pieces() > 1 && pieces() * plan_.cols > kMaxPartialSums) ++piece_bits_;

    for (int64_t& offset : entries_) offset = launches_.reserve(entry_bytes());
    partials_ = launches_.reserve(pieces() * plan_.cols * sum_bytes_);
    // All that follows the first counts must start as zeros.
    for (int pass = 0; pass < passes_; ++pass)
      counts_.push_back(launches_.reserve(tiles() * kDigits * size_of(i32)));
    arrivals_ = launches_.reserve(pieces() * vectors_ * size_of(i32));
    if (!plan_.is_sparse) spans_ = launches_.reserve(plan_.rows() * kVectorBytes);
  }

  // Lists the entries, and counts their first digits. Blocks past the last tile only help to clear memory.
  void write_entries() {
    ScatterKernel kernel(plan_, sorting_);
    Source& source = kernel.source;
    const int64_t zeros = passes_ > 1 ? counts_[1] : arrivals_;
    const int64_t zero_vectors = (launches_.scratch_bytes - zeros) / kVectorBytes;
    source.shared(fmt::format("u32 own_counts[{}];", kDigits), kDigits * size_of(i32));
    source.line("own_counts[threadIdx.x] = 0;");
    source.line("__syncthreads();");
    source.line(
        "for (i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x; i < {}; i += i64(gridDim.x) * blockDim.x)",
        source.index_parameter("zero_vectors", zero_vectors));
    source.line("  {}[i] = make_uint4(0, 0, 0, 0);", kernel.scratch("uint4*", "zeros", zeros));
    source.line("if (blockIdx.x >= {}) return;", kernel.number("tiles", tiles()));
    source.line("const int begin = blockIdx.x << {0}, end = min(begin + (1 << {0}), {1});",
                kernel.number("tile_bits", tile_bits_), kernel.number("entries", plan_.entries()));
    source.block("_Pragma(\"unroll 2\") for (int at = begin + threadIdx.x; at < end; at += blockDim.x)", [&] {
      kernel.split("at", "inner", plan_.inner, "slower", "within");
      kernel.split("slower", "count", plan_.count, "line", "position");
      source.line("const {} row = line * {} * inner + within;", source.index_type(),
                  source.index_parameter("extent", plan_.extent));
      kernel.write_index("position");
      source.line("const auto entry = SortedEntry::of(index < 0 ? {} : row + index * inner, position);",
                  source.index_parameter("rows", plan_.rows()));
      source.line("{}[at] = entry;", kernel.scratch("SortedEntry*", "listed", entries_[0]));
      source.line("atomicAdd(&own_counts[entry.digit(0, {})], 1);", kernel.number("digit_bits", digit_bits_));
    });
    source.line("__syncthreads();");
    source.line("{}[blockIdx.x * blockDim.x + threadIdx.x] = own_counts[threadIdx.x];",
                kernel.scratch("u32*", "counts", counts_[0]));
    launches_.list.push_back(std::move(kernel).finish(name_ + "_entries", "scatter sum; lists the entries",
                                                      std::max(tiles(), ceil_div(zero_vectors, kDigits)),
                                                      entry_bytes() + zero_vectors * kVectorBytes));
  }

  void write_sorting_pass(int pass) {
    ScatterKernel kernel(plan_, sorting_);
    const std::string arguments[] = {
        kernel.scratch("SortedEntry*", "to", entries_[(pass + 1) % 2]),
        kernel.scratch("const SortedEntry*", "from", entries_[pass % 2]),
        kernel.number("entries", plan_.entries()),
        kernel.number("tile_bits", tile_bits_),
        kernel.number("shift", int64_t{pass} * digit_bits_),
        kernel.number("digit_bits", digit_bits_),
        kernel.scratch("const u32*", "counts", counts_[pass]),
        kernel.scratch("u32*", "next_counts",
                       pass + 1 < passes_ ? std::optional(counts_[pass + 1]) : std::nullopt)};
    kernel.source.line("sort_by_digit({});", fmt::join(arguments, ", "));
    launches_.list.push_back(std::move(kernel).finish("sort_entries", "scatter sum; sorts by a digit",
                                                      tiles(), 2 * entry_bytes()));
  }

  void write_spans() {
    ScatterKernel kernel(plan_, sorting_);
    const std::string arguments[] = {
        kernel.scratch("int4*", "spans", spans_),
        kernel.source.parameter("i64", "rows", {Parameter::Kind::fixed, 0, plan_.rows()}),
        kernel.scratch("const SortedEntry*", "sorted", entries_[passes_ % 2]),
        kernel.number("entries", plan_.entries())};
    kernel.source.line("mark_span({});", fmt::join(arguments, ", "));
    launches_.list.push_back(std::move(kernel).finish("mark_spans", "scatter sum; finds each row's entries",
                                                      ceil_div(plan_.entries(), kDigits), entry_bytes()));
  }

  // A worker is the threads that share a row's columns, each taking `chunks` vectors.
  struct Workers {
    std::string name;
    int64_t count;
    int chunks;
  };
  int64_t lanes_of(const Workers& workers) const { return vectors_ / workers.chunks; }

  // They take the next threads of the grid. `add_up` defines their `row`, and fills their sums.
  void write_workers(ScatterKernel& kernel, const Workers& workers, const std::function<void()>& add_up) {
    Source& source = kernel.source;
    if (threads_ == 0)
      source.line("{0} thread = {0}(blockIdx.x) * blockDim.x + threadIdx.x;", source.index_type());
    threads_ += workers.count * lanes_of(workers);
    const std::string own =
        source.index_parameter(workers.name + "_threads", workers.count * lanes_of(workers));
    source.block(fmt::format("if (thread < {})", own), [&] {
      const std::string lanes = source.index_parameter(workers.name + "_lanes", lanes_of(workers));
      source.line("const {} lanes = {};", source.index_type(), lanes);
      if (rows_are_fastest_) {
        kernel.split("thread", workers.name + "_workers", workers.count, "lane", "worker");
      } else {
        kernel.split("thread", lanes, lanes_of(workers), "worker", "lane");
      }
      source.line("{} sum[{}];", sum_type_, workers.chunks * summing_.col_width);
      source.line("UNROLL for (auto& start : sum) start = {}(-0.0f);", sum_type_);
      add_up();
      for_chunks(kernel, workers, [&] { kernel.write_vector({}, plan_.results, {}); });
      source.line("return;");
    });
    source.line("thread -= {};", own);
  }

  void finish_sums(ScatterKernel& kernel, std::string_view how) {
    launches_.list.push_back(std::move(kernel).finish(
        name_,
        fmt::format("scatter sum; {}; a thread takes {} of 1x{} elements{}", how, chunks_, summing_.col_width,
                    summing_.wide ? "; 64-bit indices" : ""),
        ceil_div(threads_, summing_.threads()), bytes_moved(plan_.body)));
  }

  void for_chunks(ScatterKernel& kernel, const Workers& workers, const std::function<void()>& write) const {
    kernel.source.block(fmt::format("UNROLL for (int k = 0; k < {}; ++k)", workers.chunks), [&] {
      kernel.source.line("const {} col = {};", kernel.source.index_type(),
                         times("k * lanes + lane", summing_.col_width));
      write();
    });
  }

  void add_entry(ScatterKernel& kernel, const Workers& workers) const {
    for_chunks(kernel, workers, [&] {
      kernel.write_vector(plan_.value, plan_.value_checks, [&](const std::string& value) {
        kernel.source.line("{} += {};", kernel.own_sum(), value);
      });
    });
  }

  void write_search() {
    ScatterKernel kernel(plan_, summing_);
    Source& source = kernel.source;
    const Workers rows{"row", plan_.rows(), chunks_};
    write_workers(kernel, rows, [&] {
      source.line("const {} row = worker;", source.index_type());
      source.block(fmt::format("for (int at = 0; at < {}; ++at)", kernel.number("count", plan_.count)), [&] {
        kernel.write_index("at");
        source.block(fmt::format("if (index == {})", kernel.place()), [&] { add_entry(kernel, rows); });
      });
    });
    finish_sums(kernel, "each row searches the indices");
  }

  // The pieces of crowded rows come first, since they take longest. Their threads have one vector each, which
  // leaves registers for many entries in flight.
  void write_sums() {
    ScatterKernel kernel(plan_, summing_);
    Source& source = kernel.source;
    const std::string fields[] = {kernel.scratch("const SortedEntry*", "sorted", entries_[passes_ % 2]),
                                  spans_ ? kernel.scratch("const int4*", "spans", spans_) : "nullptr",
                                  source.index_parameter("rows", plan_.rows()),
                                  kernel.number("entries", plan_.entries()),
                                  kernel.number("piece_bits", piece_bits_)};
    source.line("Share share = {{{}}};", fmt::join(fields, ", "));
    auto add_share = [&](const Workers& workers, int unrolling, std::string_view position) {
      source.line("if (!share.take_{}(worker)) return;", workers.name);
      source.line("const {} row = share.row;", source.index_type());
      source.block(
          fmt::format("_Pragma(\"unroll {}\") for (int at = share.begin; at < share.end; ++at)", unrolling),
          [&] {
            source.line("const i64 t{} = {};", plan_.entry, position);
            add_entry(kernel, workers);
          });
    };
    const Workers crowded{"piece", pieces(), 1},
        others{"row", spans_ ? plan_.rows() : plan_.entries(), chunks_};
    write_workers(kernel, crowded, [&] {
      add_share(crowded, 8, "sorted[at].position()");
      const std::string partials = kernel.scratch("void*", "partials", partials_);
      source.line("if (!share.merge<Pack<{}, {}, {}>>(sum, lane, lanes, {}, {})) return;", sum_type_,
                  summing_.col_width, std::min(summing_.col_width * sum_bytes_, kVectorBytes), partials,
                  kernel.scratch("u32*", "arrivals", arrivals_));
    });
    write_workers(kernel, others, [&] { add_share(others, 2, "share.position(at)"); });
    finish_sums(kernel, spans_ ? "sums every row" : "sums the rows that are named");
  }

  const ScatterSumPlan plan_;
  const Target& target_;
  std::string name_;
  Launches launches_;

  Schedule summing_, sorting_;
  std::string_view sum_type_;  // Integers are unsigned, so that they wrap.
  int sum_bytes_ = 0, chunks_ = 1;
  int64_t vectors_ = 1, threads_ = 0;  // Of a row, and of the summing kernel so far.
  bool rows_are_fastest_ = false;

  int passes_ = 0, digit_bits_ = 0, tile_bits_ = 0, piece_bits_ = kMinPieceBits;
  // Places in scratch memory. The sort goes back and forth between the two lists of entries.
  int64_t entries_[2] = {}, partials_ = 0, arrivals_ = 0;
  std::vector<int64_t> counts_;
  std::optional<int64_t> spans_;
};

}  // namespace

Launches write_scatter_sum(const Body& body, const Target& target, const std::string& name) {
  return ScatterSkeleton(body, target, name).write();
}

}  // namespace fusewright::cudagen
