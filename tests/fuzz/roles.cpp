// Draws the roles that an operation's text names, and writes that text with them filled in.

#include <cctype>
#include <numeric>

#include "compiler/ir/shape.h"
#include "fuzz/operands.h"
#include "ops/builder.h"

namespace fusewright::fuzz {
namespace {

// Names, and the text between them. The name of a field keeps its dot, so that it is not taken for a role.
std::vector<std::string_view> words_of(std::string_view text) {
  auto is_letter = [](char c) { return std::isalnum(c) || c == '_'; };
  std::vector<std::string_view> words;
  while (!text.empty()) {
    size_t length = 1;
    while ((is_letter(text[0]) || text[0] == '.') && length < text.size() && is_letter(text[length]))
      ++length;
    words.push_back(text.substr(0, length));
    text.remove_prefix(length);
  }
  return words;
}

#define ROLE(name, ...) \
  if (mentions(#name)) texts_[#name] = tracer_.listing().text(roles_.name = (__VA_ARGS__))

class RoleDraw {
 public:
  RoleDraw(Tracer& tracer, int index, Dice& dice)
      : tracer_(tracer),
        index_(index),
        operation_(*tracer.recipe().steps[index].operation),
        words_(words_of(operation_.text)),
        dice_(dice),
        operands_(tracer, index, dice) {}

  std::vector<Value> apply(Value operand) {
    roles_.x = operands_.meeting(operation_.needs, operand);
    texts_["x"] = tracer_.listing().text(roles_.x);
    shape_ = roles_.x.shape();
    draw_options();
    draw_operands();
    std::string text;
    for (std::string_view word : words_) text += texts_.contains(word) ? texts_[word] : word;
    try {
      std::vector<Value> results = operation_.apply(roles_);
      tracer_.listing().define(results, text);
      return results;
    } catch (const Error&) {
      tracer_.listing().add_line(text + ";");
      throw;
    }
  }

 private:
  void draw_options() {
    ROLE(flag, dice_.one_in(2));
    ROLE(dtype, draw_dtype(dice_));
    ROLE(byte_float, dice_.among({f8_e4m3, f8_e4m3, f8_e5m2, f8_e8m0}));
    ROLE(format, dice_.below(7));
    ROLE(to_whole_blocks, Shape{0, -shape_.back() & 31});
    ROLE(activation, static_cast<Activation>(dice_.below(6)));
    // A timed graph would otherwise show what a forced schedule costs, such as one thread for a million
    // steps.
    const bool is_timed = tracer_.recipe().is_timed;
    ROLE(schedule, static_cast<ScanSchedule>(dice_.below(3) * !is_timed));
    ROLE(step, dice_.among({1, 1, 2, 2, 3}));
    ROLE(chunks, 1 + dice_.below(4));
    ROLE(extent, 1 + dice_.below(40));
    ROLE(axis, draw_axis());
    ROLE(piece_length, 4 * (1 + dice_.below(40)) + shape_[along()] / 1000);
    ROLE(other_axis, dice_.below(rank()));
    ROLE(axes, draw_axes());
    ROLE(kept_axes, kept_axes());
    ROLE(start, dice_.one_in(3) ? 0 : dice_.below(shape_[along()] / 2 + 1));
    ROLE(stop,
         dice_.one_in(2) ? shape_[along()] + dice_.below(2) : -1 - dice_.below(shape_[along()] / 3 + 1));
    ROLE(groups, std::gcd(shape_[1], dice_.among<int64_t>({2, 3, 4, 6, 32})));
    ROLE(order, dice_.order(shape_.size()));
    ROLE(regrouped, regrouped());
    ROLE(expanded, expanded());
    ROLE(widths, widths());
    ROLE(own_widths, own_widths());
    ROLE(mode, 1 + dice_.below(3));
    ROLE(window, std::min<int64_t>(1 + dice_.below(5), shape_[along()]));
    ROLE(repeats, repeats());
  }

  void draw_operands() {
    Value x = roles_.x;
    ROLE(y, operands_.partner(x, kAnything));
    ROLE(z, operands_.tensor(operands_.thinned(shape_), kAnything, x.dtype()));
    ROLE(whole, operands_.partner(x, kInteger));
    ROLE(mask, mask(operands_.thinned(shape_)));
    ROLE(decay, decay());
    ROLE(initial, dice_.one_in(2) ? std::nullopt : std::optional(initial()));
    ROLE(reset, dice_.one_in(2) ? std::nullopt : std::optional(reset()));
    ROLE(source, source());
    ROLE(other_source, source());
    ROLE(like, operands_.tensor(shape_, kFloat, x.dtype()));
    ROLE(other_like, operands_.tensor(shape_, kFloat, x.dtype()));
    ROLE(piece, piece());
    ROLE(other_piece, piece());
    ROLE(number, operands_.single(operands_.draw_number(kAnything)));
    ROLE(fraction, operands_.single(dice_.among({0.1, 0.5, 0.9, 1e-3, 0.999, 1.0}), Fill::fraction));
    ROLE(seed, operands_.single(static_cast<int64_t>(dice_.bits()) >> dice_.below(64)));
    ROLE(salt, dice_.one_in(4) ? tracer_.new_argument(Number(index_)) : index_);
    ROLE(weight, dice_.one_in(3) ? std::nullopt : std::optional(parameter()));
    ROLE(bias, dice_.one_in(3) ? std::nullopt : std::optional(parameter()));
    ROLE(gain, parameter());
    ROLE(spread, operands_.new_tensor({shape_[1]}, x.dtype(), Fill::positive));
    ROLE(shift, modulation());
    ROLE(scale, modulation());
    ROLE(gate, modulation());
    ROLE(far, far());
    ROLE(rows, indices({dice_.among({1, 2, 5, 16, 70, 130})}));
    ROLE(places, indices(ir::with_extent(shape_, along(), dice_.among({1, 2, 3, 8, 67}))));
    ROLE(states, operands_.tensor({dice_.among({2, 4, 16})}, kFloat, x.dtype()));
    ROLE(grouped,
         operands_.tensor({dice_.among({1, 5}), dice_.among({2, 3, 19}), dice_.among({32, 64, 128, 256})},
                          kFloat, x.dtype()));
    ROLE(distinct, distinct());
    ROLE(taps, operands_.tensor({shape_[2], 1 + dice_.below(4)}, kFloat, x.dtype()));
  }

  bool mentions(std::string_view name) const { return std::ranges::count(words_, name) > 0; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int along() const { return roles_.axis < 0 ? roles_.axis + rank() : roles_.axis; }

  int draw_axis() {
    int axis = dice_.below(rank());
    if (dice_.one_in(2)) axis = static_cast<int>(std::ranges::max_element(shape_) - shape_.begin());
    return dice_.one_in(4) ? axis - rank() : axis;
  }

  // Reductions share a kernel when their axes agree, or when one sums over the axes that the others keep. So
  // most steps of a recipe take the same draw.
  std::vector<int> draw_axes() {
    int kind = dice_.below(8);
    Dice dice(kind < 5 ? tracer_.recipe().seed : dice_.bits());
    if (shape_.empty() || kind == 7) return {};
    std::vector<int> axes = dice.order(shape_.size());
    if (dice.one_in(2)) std::ranges::sort(axes, std::greater());
    auto middle = axes.begin() + (dice.one_in(2) ? 1 : 1 + dice.below(rank()));
    return kind == 0 ? std::vector(middle, axes.end()) : std::vector(axes.begin(), middle);
  }

  std::vector<int> kept_axes() {
    std::vector<int> kept = dice_.order(shape_.size());
    std::erase_if(kept, [&](int axis) { return std::ranges::count(roles_.axes, axis) > 0; });
    return kept;
  }

  // Another shape with as many elements.
  Shape regrouped() {
    if (shape_.empty()) return {1};
    Shape to = shape_;
    for (int moves = 1 + dice_.below(2); moves > 0; --moves) {
      auto at = to.begin() + dice_.below(std::ssize(to));
      if (at + 1 != to.end() && dice_.one_in(2)) {
        at[1] *= at[0];
        to.erase(at);
      } else {
        int64_t factor = std::gcd(*at, dice_.among<int64_t>({2, 3, 4, 6, 8, 35, 64}));
        *at /= factor;
        to.insert(at + dice_.below(2), factor);
      }
    }
    return to;
  }

  Shape expanded() {
    Shape to = shape_;
    if (!std::ranges::count(to, 1) || dice_.one_in(3)) to.insert(to.begin(), 1);
    for (int64_t& extent : to)
      if (extent == 1) extent = dice_.among({1, 2, 2, 3, 3, 4, 8, 33});
    return to;
  }

  Shape widths() {
    Shape pairs;
    for (int axis = rank() - 1, first = dice_.below(rank()); axis >= first; --axis) {
      int64_t before = dice_.among({0, 0, 0, 1, 2, 4, -1}), after = dice_.among({0, 0, 0, 1, 3, 8, -2});
      bool crops_too_much = shape_[axis] + std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0) < 0;
      pairs.insert(pairs.end(), {crops_too_much ? 0 : before, crops_too_much ? 0 : after});
    }
    return pairs;
  }

  Shape own_widths() {
    Shape pairs;
    for (int axis = rank() - 1; axis >= std::max(rank() - 2, 0); --axis) {
      int64_t choices = std::min<int64_t>(shape_[axis], 4);
      pairs.insert(pairs.end(), {dice_.below(choices), dice_.below(choices)});
    }
    return pairs;
  }

  Shape repeats() {
    Shape counts(rank(), 1);
    counts[dice_.below(rank())] = 2 + dice_.below(2);
    return counts;
  }

  // Most lie around the axis's range, and the wild ones that memory holds stay as they are.
  Value indices(const Shape& shape) {
    Value drawn = operands_.new_tensor(shape, dice_.among({i32, i64}),
                                       dice_.among({Fill::normal, Fill::special, Fill::wide}));
    if (dice_.one_in(2)) return drawn;
    int64_t period = shape_[along()] + 2;
    return tracer_.listing().define(drawn % period - 1, "{} % {} - 1", drawn, period);
  }

  Value distinct() {
    int64_t first = shape_[along()] / 2 + dice_.below(3), step = -1 - dice_.below(3),
            end = first + step * (1 + dice_.below(9));
    return tracer_.listing().define(arange(first, end, step), "arange({}, {}, {})", first, end, step);
  }

  Value mask(const Shape& shape) {
    if (dice_.one_in(2)) return operands_.new_tensor(shape, boolean);
    Value x = operands_.tensor(shape, kAnything, roles_.x.dtype());
    return tracer_.listing().define(x > 1, "{} > 1", x);
  }

  Shape within(const Shape& shape) { return dice_.one_in(2) ? shape : operands_.thinned(shape); }

  // Most gates stay near 1, so that a state neither overflows nor forgets what a wrong step did to it.
  Value decay() {
    int kind = dice_.below(8);
    if (kind == 0) return operands_.single(dice_.among({1.0, -1.0, 0.999, 0.5, 0.0}), Fill::fraction);
    if (kind == 1) return operands_.new_tensor(within(shape_), roles_.x.dtype(), Fill::positive);
    Value gate = operands_.tensor(within(shape_), kNumeric, roles_.x.dtype());
    if (kind == 2) return gate;
    if (kind == 3) return tracer_.listing().define(sigmoid(gate), "sigmoid({})", gate);
    if (kind == 4)
      return tracer_.listing().define(where(gate < 0, -1.0, 1.0), "where({} < 0, -1.0, 1.0)", gate);
    return tracer_.listing().define(1 - sigmoid(gate) / 512, "1 - sigmoid({}) / 512", gate);
  }

  Value initial() {
    Shape channels = shape_;
    channels.erase(channels.begin() + (mentions("axis") ? along() : 1));
    if (dice_.one_in(6)) return operands_.single(operands_.draw_number(kAnything));
    return operands_.tensor(within(channels), kAnything, roles_.x.dtype());
  }

  Value reset() {
    Shape shape = within(shape_);
    // For `hgrn`, two axes are the first two.
    return mask(shape.size() == 2 && !mentions("axis") ? Shape{shape_[0], shape_[1]} : shape);
  }

  Value source() {
    const std::vector<Value>& floats = tracer_.floats();
    // The earliest have the longest way back.
    return floats.empty() ? roles_.x : floats[dice_.below(1 + dice_.below(std::ssize(floats)))];
  }

  Value piece() {
    Shape shape = shape_;
    if (dice_.one_in(2)) shape[along()] = dice_.among({0, 1, 1, 2, 3, 4, 8});
    return operands_.tensor(shape, kAnything, roles_.x.dtype());
  }

  Value parameter() {
    std::vector<int> axes = mentions("axes") ? roles_.axes : std::vector{1};
    std::ranges::sort(axes);
    return operands_.tensor(axes.empty() ? shape_ : ir::permuted(shape_, axes), kFloat, roles_.x.dtype());
  }

  Value modulation() {
    int64_t b = dice_.one_in(3) ? 1 : shape_[0], s = shape_[1], d = shape_[2];
    int64_t frames = std::gcd(s, dice_.among<int64_t>({2, 3, 4}));
    Shape shape = dice_.among<Shape>({{}, {d}, {b, d}, {b, 1, d}, {b, s, d}, {b, frames, 1, d}});
    return operands_.tensor(shape, kFloat, roles_.x.dtype());
  }

  // Needs 64-bit indices and no memory. Eager mode would store the whole range, and a recipe with plain
  // values may be timed beside it.
  Value far() {
    const Recipe& recipe = tracer_.recipe();
    int64_t start = recipe.eager || recipe.steps.front().plain_values ? 0 : int64_t{1} << 32,
            stop = start + shape_.back();
    return tracer_.listing().define(slice(arange(stop), 0, start, stop) % 7,
                                    "slice(arange({1}), 0, {0}, {1}) % 7", start, stop);
  }

  Tracer& tracer_;
  int index_;
  const Operation& operation_;
  std::vector<std::string_view> words_;
  Dice& dice_;
  Operands operands_;
  Roles roles_ = {};
  Shape shape_;
  std::map<std::string_view, std::string> texts_;
};

#undef ROLE

}  // namespace

std::vector<Value> apply_step(Tracer& tracer, int step, Dice& dice, Value x) {
  return RoleDraw(tracer, step, dice).apply(x);
}

}  // namespace fusewright::fuzz
