#pragma once

// How a thread's tile moves between memory and registers under a schedule: in vectors, in packs or singly.

#include <optional>

#include "compiler/cuda/terms.h"

namespace fusewright::cudagen {

/// "[count]" and "[variable]", or nothing for a count of 1.
std::string extent(int count);
std::string subscript(std::string_view variable, int count);

/// How an access's tile lies in registers.
struct Form {
  int rows, cols;                   ///< Its extents; 1 along a side where it does not vary.
  std::optional<Side> vector = {};  ///< The side along which it moves in vectors.
  int alignment = 0;
  int run = 1;
  int packed = 0;          ///< The elements of each of its packs, if it moves in packs.
  bool converts = false;   ///< Whether a pack converts narrow floats itself, which takes whole registers.
  bool is_skewed = false;  ///< Whether its vectors lie at any address.

  /// Loops are left over the other sides.
  int row_loop() const { return vector == Side::rows ? 1 : rows; }
  int col_loop() const { return vector == Side::cols ? 1 : cols; }
  /// The subscripts of a pack, and those of an element at (r, c).
  std::string pack() const;
  std::string element(int place) const;
  std::string extents() const;
};

class TileForms {
 public:
  TileForms(const fusion::Body& body, const Schedule& schedule);

  /// Whether the step divides a vector by one number, which the skeleton does ahead, into `quotients`.
  bool divides_vectors(fusion::StepId id) const;
  /// Whether a warp fills one stretch of memory, but in pieces smaller than a sector. Each piece would take
  /// L2 as long as a whole one, so the warp collects the stretch in shared memory, if it finds room.
  bool is_worth_staging(const fusion::Store& store, int shared_bytes_in_use) const;
  /// The side along which a `Random` step's neighbouring elements share counters, if any.
  std::optional<Side> draws_along(const fusion::Step& step) const;

 protected:
  Form form_of(fusion::StepId load) const;
  Form form_of(const fusion::Store& store) const;
  bool loads_without_branches(fusion::StepId load) const;
  /// Whether a guard depends on the position alone.
  bool is_plain_guard(fusion::StepId id) const;
  /// Whether a guard is the same for all the lanes of a vector.
  bool is_uniform(fusion::StepId guard, Side side) const;
  int width(Side side) const { return side == Side::rows ? schedule_.row_width : schedule_.col_width; }

  static bool is_exact_division(const fusion::Step& step) {
    return step.is(ir::Fn::div) && step.dtype == f32 && !step.as<fusion::Apply>()->approximate;
  }

  /// Fewer gain nothing by sharing their divisor's reciprocal.
  static constexpr int kMinSharedDivisions = 4;
  /// The furthest from its access that a 32-bit index may point, with room for two vectors beyond.
  static constexpr int64_t kMaxReach = INT32_MAX - 2 * kVectorBytes;

  const fusion::Body& body_;
  const Schedule& schedule_;
  fusion::AxisSet cols_;

 private:
  Form form_of(int access, fusion::AxisSet varies) const;
  bool may_be_skewed(const fusion::Access& access) const;
};

}  // namespace fusewright::cudagen
