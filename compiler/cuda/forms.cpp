#include "compiler/cuda/forms.h"

#include <algorithm>
#include <numeric>

#include "compiler/cuda/expressions.h"
#include "compiler/cuda/registers.h"
#include "compiler/cuda/source.h"
#include "compiler/fusion/scatter_sum.h"

namespace fusewright::cudagen {

using namespace fusion;

std::string extent(int count) { return count > 1 ? fmt::format("[{}]", count) : ""; }
std::string subscript(std::string_view variable, int count) {
  return count > 1 ? fmt::format("[{}]", variable) : "";
}

TileForms::TileForms(const Body& body, const Schedule& schedule)
    : body_(body), schedule_(schedule), cols_(col_axes(body, schedule)) {}

std::string Form::pack() const { return subscript("r", row_loop()) + subscript("c", col_loop()); }

std::string Form::extents() const { return extent(row_loop()) + extent(col_loop()); }

std::string Form::element(int place) const {
  if (!packed) return pack();
  if (!vector) return fmt::format("{}[{}]", pack(), place);
  return fmt::format("{}[{}{}]", pack(), times(vector == Side::rows ? "r" : "c", run),
                     place ? fmt::format(" + {}", place) : "");
}

bool TileForms::is_plain_guard(StepId id) const {
  const Step& step = body_.steps[id];
  return step.as<Negative>() ||
         (step.is(ir::Fn::bit_and) && is_plain_guard(step.operands[0]) && is_plain_guard(step.operands[1]));
}

bool TileForms::is_uniform(StepId guard, Side side) const {
  const Step& step = body_.steps[guard];
  const auto* negative = step.as<Negative>();
  if (!is_plain_guard(guard))
    return is_same_within(body_, step.varies, schedule_.row_axes, side, width(side));
  if (!negative)
    return std::ranges::all_of(step.operands, [&](StepId part) { return is_uniform(part, side); });
  Terms along = terms_of(body_, negative->index, schedule_.row_axes, side);
  Terms across = terms_of(body_, negative->index, schedule_.row_axes, other(side));
  int n = width(side);
  if (schedule_.aligned_to) return !along.varies();
  if (!along.is_even_within(n) || std::abs(along.step) > 1) return false;
  // The sign changes between -1 and 0, which must be a boundary between vectors.
  return along.step == 0 || (along.granule(n) % n == 0 && across.granule(1) % n == 0 &&
                             (negative->index.offset + (along.step < 0)) % n == 0);
}

Form TileForms::form_of(int id, AxisSet varies) const {
  const Access& access = body_.accesses[id];
  const std::optional<StepId>& guard = access.guard;
  auto extent_along = [&](Side side) {
    const bool is_same = side == Side::cols && schedule_.aligned_to
                             ? !(varies & cols_)
                             : is_same_within(body_, varies, schedule_.row_axes, side, width(side));
    return is_same ? 1 : width(side);
  };
  Form form{extent_along(Side::rows), extent_along(Side::cols)};
  form.run = access.run;
  auto in_packs = [&](std::optional<Side> side, int alignment) {
    form.vector = side;
    form.alignment = alignment;
    form.packed = (side ? width(*side) : 1) * access.run;
    // Such packs hold whole words, or a single pair of bytes.
    form.converts = ir::is_narrow(access.dtype) && (alignment >= 4 || (access.run == 1 && form.packed == 2));
    return form;
  };
  if (schedule_.aligned_to) {
    bool is_in_step = access.alignment() == kVectorBytes && access.index.terms.empty() &&
                      access.index.strides == body_.accesses[*schedule_.aligned_to].index.strides;
    if (guard || !is_in_step) return form;
    return in_packs(Side::cols, std::min(schedule_.col_width * size_of(access.dtype), kVectorBytes));
  }
  for (Side side : {Side::cols, Side::rows}) {
    if (width(side) == 1 || (guard && !is_uniform(*guard, side)) || (access.run > 1 && schedule_.is_ragged()))
      continue;
    int alignment = vector_alignment(body_, access, schedule_.row_axes, side, width(side));
    if (alignment > size_of(access.dtype)) return in_packs(side, alignment);
  }
  if (access.run == 1) return form;
  int64_t alignment = std::gcd(access.alignment(), access.run * size_of(access.dtype));
  for (int64_t stride : access.index.strides) alignment = std::gcd(alignment, stride * size_of(access.dtype));
  return in_packs(std::nullopt, static_cast<int>(alignment));
}

Form TileForms::form_of(StepId load) const {
  const Step& step = body_.steps[load];
  Form form = form_of(step.as<Load>()->access, step.varies);
  const Access& access = body_.access_of(step);
  if ((form.packed && form.alignment > size_of(f16)) || !may_be_skewed(access)) return form;
  form.vector = schedule_.col_width > 1 ? std::optional(Side::cols) : std::nullopt;
  form.alignment = kVectorBytes;
  form.packed = form.cols * access.run;
  form.converts = ir::is_narrow(access.dtype);
  form.is_skewed = true;
  return form;
}

// Elements narrower than a word would otherwise take a trip through L1 each.
bool TileForms::may_be_skewed(const Access& access) const {
  // In a shorter operand, many warps would meet an end.
  constexpr int64_t kMinBytes = 2048;
  const Terms along = terms_of(body_, access.index, schedule_.row_axes, Side::cols);
  const int size = size_of(access.dtype);
  auto is_even = [&](const Affine& index) {
    const Terms terms = terms_of(body_, index, schedule_.row_axes, Side::cols);
    return schedule_.aligned_to ? terms.jumps.empty() : terms.is_even_within(schedule_.col_width);
  };
  const bool has_even_guard =
      !access.guard || (is_plain_guard(*access.guard) && (access.run == 1 || schedule_.col_width == 1) &&
                        std::ranges::all_of(steps_beneath(body_, {*access.guard}), [&](StepId id) {
                          return !own_index(body_.steps[id]) || is_even(*own_index(body_.steps[id]));
                        }));
  return size <= size_of(f16) && schedule_.col_width * access.run * size == kVectorBytes &&
         access.index.terms.empty() && has_even_guard && along.step == access.run && is_even(access.index) &&
         (access.run == 1 || !schedule_.is_ragged()) && !access.aliased && !body_.scan &&
         schedule_.mode != Mode::grid && schedule_.mode != Mode::row_loop &&
         bytes_moved(body_, access) >= kMinBytes;
}

Form TileForms::form_of(const Store& store) const { return form_of(store.access, body_.varies(store)); }

// Within a branch, the compiler would work out a single element's address anew, and widen it before it issues
// the next load. So an element that is not wanted is read from the start of its tensor instead.
bool TileForms::loads_without_branches(StepId load) const {
  const Access& access = body_.access_of(body_.steps[load]);
  if ((body_.has_runs() && size_of(access.dtype) >= size_of(f32)) || form_of(load).packed ||
      !access.index.terms.empty())
    return false;
  return !access.guard || (is_plain_guard(*access.guard) && access.bounds.low <= access.bounds.high &&
                           std::abs(access.bounds.low - access.index.offset) <= kMaxReach);
}

bool TileForms::divides_vectors(StepId id) const {
  const Step& step = body_.steps[id];
  auto is_shared = [&](StepId operand) {
    const AxisSet varies = body_.steps[operand].varies;
    return schedule_.aligned_to
               ? !(varies & cols_)
               : is_same_within(body_, varies, schedule_.row_axes, Side::cols, schedule_.col_width);
  };
  return is_exact_division(step) && schedule_.row_width == 1 && schedule_.col_width >= kMinSharedDivisions &&
         !body_.scan && !has_scatter_sum(body_) && !is_shared(step.operands[0]) &&
         is_shared(step.operands[1]);
}

std::optional<Side> TileForms::draws_along(const Step& step) const {
  const auto* random = step.as<Random>();
  if (!random || step.phase > 0 || !(step.varies & cols_)) return std::nullopt;
  if (schedule_.aligned_to) {
    bool is_in_step = random->index == Affine{body_.accesses[*schedule_.aligned_to].index.strides};
    return is_in_step && schedule_.col_width >= kFineDraws ? std::optional(Side::cols) : std::nullopt;
  }
  // As if the draws were bytes in memory.
  Access draws{0, u8, random->index};
  for (Side side : {Side::cols, Side::rows}) {
    int n = width(side);
    if (n >= kFineDraws && vector_alignment(body_, draws, schedule_.row_axes, side, n) >= n) return side;
  }
  return std::nullopt;
}

bool TileForms::is_worth_staging(const Store& store, int shared_bytes_in_use) const {
  // A smaller store's time is its latency, and the ends of longer rows count for little.
  constexpr int64_t kMinStagedBytes = 64 * 1024, kMaxRowBytes = 512;
  constexpr int64_t kMaxBytesOfAThread = 128, kMaxSharedBytes = 24 * 1024;
  const Access& access = body_.access_of(store);
  const Schedule& s = schedule_;
  const int64_t bytes = int64_t{size_of(access.dtype)} * access.run,
                own_bytes = bytes * s.col_width * s.chunks;
  const Terms terms = terms_of(body_, access.index, 0, Side::cols);
  if (store.place > 0 || s.mode != Mode::resident || s.row_width > 1 || !access.inputs().empty() ||
      !terms.jumps.empty() || terms.step != access.run || own_bytes > kMaxBytesOfAThread ||
      shared_bytes_in_use + own_bytes * s.threads() > kMaxSharedBytes ||
      bytes_moved(body_, access) < kMinStagedBytes)
    return false;
  if (const Form form = form_of(store); s.kind == Schedule::Kind::flat) {
    // The two halves of a sector are joined on their way.
    return s.row_axes == 0 && form.packed &&
           bytes * s.col_width > form.alignment * (form.alignment == kVectorBytes ? 2 : 1);
  }
  return s.kind == Schedule::Kind::rows && s.variable != Schedule::Variable::warps && s.steps() == 1 &&
         s.cols * bytes <= kMaxRowBytes && s.cols * bytes % kVectorBytes != 0;
}

}  // namespace fusewright::cudagen
