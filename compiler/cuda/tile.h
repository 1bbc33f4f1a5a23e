#pragma once

// The body printer: loads, arithmetic and stores for one thread's tiles. In the text that it writes, `row`
// and `col` are a tile's first position, `r` and `c` count within it, and `k` counts the chunks.

#include <optional>
#include <set>

#include "compiler/cuda/forms.h"
#include "compiler/cuda/registers.h"
#include "compiler/cuda/source.h"
#include "compiler/ir/scalar.h"

namespace fusewright::cudagen {

/// A thread's chunks: where each starts, and the `end` that it must lie below to be taken, if any. `also` is
/// a further test, which starts with its `&&`.
struct Chunks {
  std::string col, end, also = {};
  std::string test() const { return end.empty() ? "" : fmt::format("col < {}{}", end, also); }
};

class TilePrinter : public TileForms {
 public:
  TilePrinter(Source& source, const fusion::Body& body, const Schedule& schedule);

  template <class Write>
  void for_rows(Write write) {
    source_.block(unrolled("r", schedule_.row_width), write);
  }
  /// Defines `col` for each chunk in turn and, if rows are ragged, which of its lanes are `inside`.
  void for_chunks(const Chunks& chunks, const std::function<void()>& write);

  /// The step's value at (k, r, c).
  std::string value(fusion::StepId id);
  std::vector<std::string> operands_of(const fusion::Step& step);

  /// Declares the registers of a load, or of a value that is held or is the same along a row. With
  /// `per_chunk`, each chunk has its own.
  void declare(fusion::StepId id, bool per_chunk, std::string_view load_prefix = "x");
  /// `is_last` says that memory which streams will not be read again. If given, `when` must hold for it to
  /// matter.
  void load(fusion::StepId id, bool is_last, std::string_view prefix = "x", const std::string& when = "");
  /// Makes the loads for all chunks.
  void load(const Chunks& chunks, std::vector<fusion::StepId> ids, bool is_last,
            std::string_view prefix = "x");
  /// Asks L2 for what the loads would read from memory in these chunks.
  void prefetch(const Chunks& chunks, std::vector<fusion::StepId> ids);
  /// The size of a load's registers, for all chunks.
  int bytes_of(fusion::StepId load) const;
  /// Declares a load's registers, and fills them from those that were loaded ahead as `next`.
  void take_next(fusion::StepId id, bool per_chunk);
  /// Draws a whole tile's random bits, if the step is `Random` and neighbouring elements share counters.
  void draw(fusion::StepId id);
  /// Computes a step at (k, r, c), unless it is written in place wherever it is used.
  void compute(fusion::StepId id);
  /// The same for several. Divisions by one number, as an unrolled axis leaves them, share its reciprocal.
  void compute(std::span<const fusion::StepId> ids);
  void assign(fusion::StepId id, std::string_view expression);
  /// Merges the states of a `GroupReduce` among the threads that share its group.
  void merge_group(fusion::StepId id, bool is_warp_whole = false);
  bool is_written_in_place(fusion::StepId id) const;

  /// A store collects its tile's values, and then writes them together.
  void declare(const fusion::Store& store);
  void collect(const fusion::Store& store);
  void write(const fusion::Store& store, bool is_last);
  /// These go around the writes of a store that is worth staging. They need the warp's `first_point` and its
  /// `points`.
  void stage(const fusion::Store& store);
  void flush(const fusion::Store& store);
  /// A side reduction collects over all of the thread's rows instead, and is written to a row of a dense
  /// matrix.
  void declare_sum(const fusion::Store& store);
  void add_to_sum(const fusion::Store& store);
  /// Where the lanes of a warp have the same columns of different rows.
  void merge_sum_down_rows(const fusion::Store& store);
  void write_sum(const fusion::Store& store, std::string_view matrix, std::string_view row);

  /// "[r]", if tiles have several rows.
  std::string row_subscript() const { return schedule_.row_width > 1 ? "[r]" : ""; }
  /// Defines `row` and its `end` from `own_row`, and the `shift` by which it starts past a vector boundary. A
  /// thread past the last row still takes part in the shuffles, but has no columns.
  void claim_row();

 private:
  /// The index at which the access finds this offset of its tensor.
  std::string bound(int access, int64_t offset);

  std::string pack_type(int access, const Form& form) const;
  bool is_one_vector(int access, const Form& form) const;

  std::string pointer(int access);
  std::string offset(const fusion::Affine& index, bool with_r, bool with_c);
  std::string position(const fusion::Affine& index, bool with_r, bool with_c);
  std::string guard(fusion::StepId id, bool with_r, bool with_c, bool for_any_lane = false);
  static bool is_narrowed_early(const Form& form, DType dtype) {
    return form.packed && ir::is_narrow(dtype) && !form.converts;
  }
  std::string own_sum(const fusion::Store& store) const;

  void divide_together(std::span<const fusion::StepId> ids);
  std::string loaded(fusion::StepId load, int place);
  void compute_address(const fusion::Access& access);
  /// Writes `statement(at)` for each of the tile's packs or elements that the access is to touch.
  void for_each_move(int access, const Form& form,
                     const std::function<std::string(const std::string&)>& statement);
  /// As in the name of its pointer.
  std::string number_of(const fusion::Store& store) const {
    return access_name(body_, store.access).substr(3);
  }
  std::string chunk_subscript(fusion::StepId id) const { return per_chunk_[id] ? "[k]" : ""; }

  Source& source_;
  std::vector<bool> declared_, per_chunk_;
  std::set<int> staged_;  // Accesses.
};

}  // namespace fusewright::cudagen
