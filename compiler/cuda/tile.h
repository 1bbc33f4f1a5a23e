#pragma once

// The body printer: loads, arithmetic and stores for one thread's tiles. In the text that it writes, `row`
// and `col` are a tile's first position, `r` and `c` count within it, and `k` counts the chunks.

#include <optional>

#include "compiler/cuda/registers.h"
#include "compiler/cuda/source.h"
#include "compiler/ir/scalar.h"

namespace fusewright::cudagen {

class TilePrinter {
 public:
  TilePrinter(Source& source, const fusion::Body& body, const Schedule& schedule);

  template <class Write>
  void for_rows(Write write) {
    source_.block(unrolled("r", schedule_.row_width), write);
  }
  /// Runs `write` for each chunk whose `col` is below `end` and meets `also`, which starts with its `&&`.
  template <class Write>
  void for_chunks(std::string_view col, std::string_view end, std::string_view also, Write write) {
    std::string loop = schedule_.chunks > 1 ? unrolled("k", schedule_.chunks) + " " : "";
    source_.block(fmt::format("{}if ({} col = {}; col < {}{})", loop, source_.index_type(), col, end, also),
                  [&] {
                    if (schedule_.is_ragged())
                      source_.line("const u32 inside = lanes_inside<{}>(col, {});", schedule_.col_width, end);
                    write();
                  });
  }

  /// The step's value at (k, r, c).
  std::string value(fusion::StepId id);
  std::vector<std::string> operands_of(const fusion::Step& step);

  /// Declares the registers of a load, or of a value that is held or is the same along a row. With
  /// `per_chunk`, each chunk has its own.
  void declare(fusion::StepId id, bool per_chunk, std::string_view load_prefix = "x");
  /// `is_last` says that the memory will not be read again.
  void load(fusion::StepId id, bool is_last, std::string_view prefix = "x");
  /// Asks L2 for what the load would read.
  void prefetch(fusion::StepId id);
  /// The size of a load's registers, for all chunks.
  int bytes_of(fusion::StepId load) const;
  /// Declares a load's registers, and fills them from those that were loaded ahead as `next`.
  void take_next(fusion::StepId id, bool per_chunk);
  /// Draws a whole tile's random bits, if the step is `Random` and neighbouring elements share counters.
  void draw(fusion::StepId id);
  /// Computes a step at (k, r, c), unless it is written in place wherever it is used.
  void compute(fusion::StepId id);
  void assign(fusion::StepId id, std::string_view expression);
  /// Merges the states of a `GroupReduce` among the threads that share its group.
  void merge_group(fusion::StepId id);
  bool is_written_in_place(fusion::StepId id) const;

  /// A store collects its tile's values, and then writes them together.
  void declare(const fusion::Store& store);
  void collect(const fusion::Store& store);
  void write(const fusion::Store& store, bool is_last);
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
  // How an access's tile lies in registers.
  struct Form {
    int rows, cols;                   // Its extents; 1 along a side where it does not vary.
    std::optional<Side> vector = {};  // The side along which it moves in vectors.
    int alignment = 0;
    int run = 1;
    int packed = 0;         // The elements of each of its packs, if it moves in packs.
    bool converts = false;  // Whether a pack converts narrow floats itself, which takes whole registers.

    // Loops are left over the other sides.
    int row_loop() const { return vector == Side::rows ? 1 : rows; }
    int col_loop() const { return vector == Side::cols ? 1 : cols; }
    // The subscripts of a pack, and those of an element at (r, c).
    std::string pack() const;
    std::string element(int place) const;
    std::string extents() const;
  };

  Form form_of(int access, fusion::AxisSet varies) const;
  Form form_of(fusion::StepId load) const;
  Form form_of(const fusion::Store& store) const;
  std::optional<Side> draws_along(const fusion::Step& step) const;

  bool is_uniform(fusion::StepId guard, Side side) const;
  int width(Side side) const { return side == Side::rows ? schedule_.row_width : schedule_.col_width; }
  std::string pack_type(int access, const Form& form) const;
  bool is_one_vector(int access, const Form& form) const;

  std::string pointer(int access);
  std::string offset(const fusion::Affine& index, bool with_r, bool with_c);
  std::string position(const fusion::Affine& index, bool with_r, bool with_c);
  std::string guard(fusion::StepId id, bool with_r, bool with_c);
  static bool is_narrowed_early(const Form& form, DType dtype) {
    return form.packed && ir::is_narrow(dtype) && !form.converts;
  }
  std::string own_sum(const fusion::Store& store) const;
  bool is_plain_guard(fusion::StepId id) const;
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
  const fusion::Body& body_;
  const Schedule& schedule_;
  fusion::AxisSet cols_;
  std::vector<bool> declared_, per_chunk_;
};

}  // namespace fusewright::cudagen
