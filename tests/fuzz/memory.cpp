#include "fuzz/memory.h"

#include <fusewright/device.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>

#include "compiler/ir/scalar.h"
#include "compiler/ir/shape.h"
#include "compiler/reference/positions.h"

namespace fusewright::fuzz {
namespace {

// Elements on each side: the widest step of any kernel.
constexpr int64_t kMargin = 64;
// A stray read meets NaN. An output's guards differ, so that copying one buffer's to another's shows.
constexpr int kInputGuard = 0xff, kOutputGuard = 0x7b;

int guard_of(const Placement& placement) {
  return placement.fill == Fill::unwritten ? kOutputGuard : kInputGuard;
}

double bell(Dice& dice) { return 2 * (dice.fraction() + dice.fraction() + dice.fraction()) - 3; }

// `rarity` is how seldom a special value comes, or a true boolean.
double draw_real(Dice& dice, Fill fill, DType dtype, int rarity) {
  switch (fill) {
    case Fill::positive: return std::exp2(dice.fraction() - 0.5);
    case Fill::fraction: return 0.05 + 0.9 * dice.fraction();
    case Fill::whole: return dice.below(7) - 3;
    case Fill::wide:
      return std::ldexp(bell(dice), dice.below(dtype == f16 ? 24 : 40) - (dtype == f16 ? 12 : 20));
    default: break;
  }
  if (fill != Fill::special || !dice.one_in(rarity)) return bell(dice);
  double greatest = dtype == f16 ? 65504 : dtype == f64 ? DBL_MAX : 0x1.fep127;
  double tiny = dtype == f16 ? 0x1p-22 : dtype == f64 ? 0x1p-1070 : 0x1p-131;
  return dice.among<double>({NAN, INFINITY, INFINITY, 0, 0, 1, 0.5, 100, greatest, tiny}) *
         dice.among({1, -1});
}

Number draw_element(Dice& dice, Fill fill, DType dtype, int rarity) {
  if (is_floating(dtype)) return draw_real(dice, fill, dtype, rarity);
  if (dtype == boolean) return fill == Fill::positive ? !dice.one_in(rarity) : dice.one_in(rarity);
  if (fill == Fill::wide) return static_cast<int64_t>(dice.bits()) >> dice.below(64);
  if (fill == Fill::special && dice.one_in(rarity))
    return ir::convert(dice.among<double>({-INFINITY, INFINITY, -1, 0}), dtype);
  return fill == Fill::positive || dtype == u8 ? 1 + dice.below(9) : dice.below(19) - 9;
}

}  // namespace

Placement draw_layout(Dice& dice, uint64_t family, const Shape& shape, DType dtype, bool may_repeat) {
  Dice shared(dice.one_in(3) ? dice.bits() : ~family);
  std::vector<int> order = shared.order(shape.size());
  if (shared.one_in(2)) std::ranges::sort(order, std::greater());
  bool is_dense = !dice.one_in(3);
  Strides strides(shape.size());
  int64_t stride = 1;
  for (int axis : order) {
    if (!is_dense && may_repeat && dice.one_in(6)) continue;
    if (!is_dense && dice.one_in(3))
      stride += stride == 1 ? dice.among({1, 1, 2}) : dice.among({1, 2, 3, 4, 8});
    strides[axis] = !is_dense && dice.one_in(6) ? -stride : stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return {shape, dtype, strides, dice.one_in(5) ? 1 + dice.below(7) : 0};
}

Guarded::Guarded(const Placement& placement, Device device) : placement_(placement) {
  int64_t count = ir::numel(placement.shape), size = size_of(placement.dtype);
  auto [low, high] = count == 0 ? ir::Span{} : ir::span_of(placement.shape, placement.strides);
  origin_ = kMargin + placement.misalignment - low;
  image_ = empty({(origin_ + high + 1 + kMargin) * size}, u8);
  auto* bytes = static_cast<char*>(image_.data());
  std::memset(bytes, guard_of(placement), image_.numel());
  if (placement.fill != Fill::unwritten) {
    Dice dice(placement.seed);
    int rarity = dice.among<int>({2, 2, 8, 2 + static_cast<int>(count / 3)});
    for (int64_t offset : offsets()) {
      ir::write_element(bytes + offset * size, placement.dtype,
                        draw_element(dice, placement.fill, placement.dtype, rarity));
    }
  }
  buffer_ = empty(image_.shape(), u8, device);
  buffer_.copy_from(image_);
  tensor_ = view_in(buffer_);
}

Tensor Guarded::view_in(const Tensor& bytes) const {
  return view(static_cast<char*>(bytes.data()) + origin_ * size_of(placement_.dtype), placement_.shape,
              placement_.strides, placement_.dtype, bytes.device(), std::make_shared<Tensor>(bytes));
}

std::vector<int64_t> Guarded::offsets() const {
  int64_t count = ir::numel(placement_.shape);
  if (count == 0) return {};
  return reference::relocate(reference::consecutive(0, count), placement_.shape, placement_.strides, origin_);
}

bool Guarded::is_intact(bool is_output) const {
  Tensor now = empty(image_.shape(), u8);
  now.copy_from(buffer_);
  if (is_output) view_in(now).copy_from(original());
  return std::memcmp(now.data(), image_.data(), image_.numel()) == 0;
}

GuardedAllocations::GuardedAllocations() { install(); }
GuardedAllocations::~GuardedAllocations() { set_allocator({}); }

void GuardedAllocations::install() {
  set_allocator([this](size_t bytes, Device device, Stream) {
    set_allocator({});  // The guarded buffer itself comes from the library.
    auto guarded = std::make_shared<Guarded>(Placement{{static_cast<int64_t>(bytes)}, u8, {1}}, device);
    install();
    made_.push_back(guarded);
    return std::shared_ptr<void>(guarded, guarded->tensor().data());
  });
}

bool GuardedAllocations::are_intact() const {
  set_allocator({});
  return std::ranges::all_of(made_,
                             [](const auto& guarded) { return guarded->is_intact(/*is_output=*/true); });
}

}  // namespace fusewright::fuzz
