#include "compiler/cuda/tile.h"

#include <algorithm>
#include <numeric>

#include "compiler/cuda/expressions.h"
#include "compiler/fusion/across.h"
#include "compiler/ir/shape.h"

namespace fusewright::cudagen {

using namespace fusion;

namespace {

std::string extent(int count) { return count > 1 ? fmt::format("[{}]", count) : ""; }
std::string subscript(std::string_view variable, int count) {
  return count > 1 ? fmt::format("[{}]", variable) : "";
}

// Loop headers and conditions that share a line with their one statement.
std::string prefixes(std::initializer_list<std::string> headers) {
  std::string text;
  for (const std::string& header : headers) text += header.empty() ? "" : header + " ";
  return text;
}

}  // namespace

TilePrinter::TilePrinter(Source& source, const Body& body, const Schedule& schedule)
    : source_(source),
      body_(body),
      schedule_(schedule),
      cols_(col_axes(body, schedule)),
      declared_(body.steps.size()),
      per_chunk_(body.steps.size()) {
  for (int access = 0; access < std::ssize(body.accesses); ++access) pointer(access);
}

bool TilePrinter::is_uniform(StepId guard, Side side) const {
  const Step& step = body_.steps[guard];
  const auto* negative = step.as<Negative>();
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

TilePrinter::Form TilePrinter::form_of(int id, AxisSet varies) const {
  const Access& access = body_.accesses[id];
  const std::optional<StepId>& guard = access.guard;
  Form form{varies & ~cols_ ? schedule_.row_width : 1, varies & cols_ ? schedule_.col_width : 1};
  if (schedule_.aligned_to) {
    bool is_in_step = access.alignment == kVectorBytes &&
                      access.index.strides == body_.accesses[*schedule_.aligned_to].index.strides;
    if (!guard && is_in_step) form.vector = Side::cols;
    form.alignment = std::min(schedule_.col_width * size_of(access.dtype), kVectorBytes);
    return form;
  }
  for (Side side : {Side::cols, Side::rows}) {
    if (width(side) == 1 || (guard && !is_uniform(*guard, side))) continue;
    form.alignment = vector_alignment(body_, access, schedule_.row_axes, side, width(side));
    if (form.alignment <= size_of(access.dtype)) continue;
    form.vector = side;
    break;
  }
  return form;
}

TilePrinter::Form TilePrinter::form_of(StepId load) const {
  const Step& step = body_.steps[load];
  return form_of(step.as<Load>()->access, step.varies);
}

TilePrinter::Form TilePrinter::form_of(const Store& store) const {
  return form_of(store.access, axes_of(body_.accesses[store.access].index));
}

std::string TilePrinter::pack_type(int access, const Form& form) const {
  DType dtype = body_.accesses[access].dtype;
  return fmt::format("{}<{}, {}, {}>", pack_name(dtype), stored_type(dtype), width(*form.vector),
                     form.alignment);
}

bool TilePrinter::is_one_vector(int access, const Form& form) const {
  return form.alignment == kVectorBytes &&
         width(*form.vector) * size_of(body_.accesses[access].dtype) == kVectorBytes;
}

std::string TilePrinter::pointer(int id) {
  const Access& access = body_.accesses[id];
  std::string type = fmt::format("{}{}*{}", body_.is_stored(id) ? "" : "const ", stored_type(access.dtype),
                                 access.aliased ? "" : " __restrict__");
  return source_.parameter(
      type, access_name(body_, id),
      {Parameter::Kind::buffer, access.buffer, access.index.offset * size_of(access.dtype)});
}

std::string TilePrinter::offset(const Affine& index, bool with_r, bool with_c) {
  std::vector<std::string> parts;
  if (Terms terms = terms_of(body_, index, schedule_.row_axes, Side::rows); terms.varies()) {
    parts.push_back(source_.evaluate(terms, "row", with_r ? "r" : "", schedule_.row_width));
  }
  if (Terms terms = terms_of(body_, index, schedule_.row_axes, Side::cols); terms.varies()) {
    parts.push_back(source_.evaluate(terms, "col", with_c ? "c" : "", schedule_.col_width));
  }
  return parts.empty() ? "0" : fmt::to_string(fmt::join(parts, " + "));
}

void TilePrinter::claim_row() {
  source_.line("const bool has_row = own_row < {};",
               schedule_.row_axes > 0 ? source_.index_parameter("rows", schedule_.rows) : "1");
  source_.line("const {} row = has_row ? own_row : 0, end = has_row ? {} : 0;", source_.index_type(),
               source_.index_parameter("cols", schedule_.cols));
  if (!schedule_.aligned_to) return;
  Terms terms = terms_of(body_, body_.accesses[*schedule_.aligned_to].index, schedule_.row_axes, Side::rows);
  source_.line("const int shift = {};",
               terms.varies()
                   ? fmt::format("{} & {}", source_.evaluate(terms, "row", "", 1), schedule_.col_width - 1)
                   : "0");
}

std::string TilePrinter::position(const Affine& index, bool with_r, bool with_c) {
  std::string text = offset(index, with_r, with_c);
  if (index.offset == 0) return text;
  return text + " + " + source_.index_parameter(source_.numbered("start", {index.offset}), index.offset);
}

std::string TilePrinter::guard(StepId id, bool with_r, bool with_c) {
  const Step& step = body_.steps[id];
  if (const auto* negative = step.as<Negative>()) return position(negative->index, with_r, with_c) + " < 0";
  std::string first = guard(step.operands[0], with_r, with_c);
  return first + " && " + guard(step.operands[1], with_r, with_c);
}

bool TilePrinter::is_written_in_place(StepId id) const {
  const Step& step = body_.steps[id];
  return step.operands.empty() && !step.as<Load>();
}

std::string TilePrinter::value(StepId id) {
  const Step& step = body_.steps[id];
  bool with_r = schedule_.row_width > 1, with_c = schedule_.col_width > 1;
  return std::visit(
      ir::Match{
          [&](const Literal& literal) { return c_literal(literal.value, step.dtype); },
          [&](const Scalar& scalar) {
            std::string name =
                source_.parameter(step.dtype == f64 ? "double" : "i64", fmt::format("arg{}", scalar.argument),
                                  {Parameter::Kind::number, scalar.argument, 0});
            return step.dtype == boolean ? "bool(" + name + ")" : name;
          },
          [&](const Extent& extent) {
            return source_.parameter("i64", fmt::format("extent{}", id),
                                     {Parameter::Kind::fixed, 0, extent.value});
          },
          [&](const Position& op) { return "i64(" + position(op.index, with_r, with_c) + ")"; },
          [&](const Negative& op) {
            // Saying that a vector's lanes agree lets the compiler test once.
            return "(" + position(op.index, with_r, with_c && !is_uniform(id, Side::cols)) + " < 0)";
          },
          [&](const Load& load) {
            Form form = form_of(id);
            std::string r = subscript("r", form.rows), c = subscript("c", form.cols);
            std::string element =
                fmt::format("x{}{}{}", id, chunk_subscript(id), form.vector == Side::rows ? c + r : r + c);
            return c_loaded(body_.accesses[load.access].dtype, element, form.vector.has_value());
          },
          [&](const auto&) {
            if (!declared_[id]) return fmt::format("t{}", id);
            return fmt::format("t{}{}{}{}", id, chunk_subscript(id), row_subscript(),
                               step.varies & cols_ && with_c ? "[c]" : "");
          },
      },
      step.op);
}

void TilePrinter::declare(StepId id, bool per_chunk, std::string_view load_prefix) {
  const Step& step = body_.steps[id];
  declared_[id] = true;
  per_chunk_[id] = per_chunk && schedule_.chunks > 1;
  std::string chunks = extent(per_chunk ? schedule_.chunks : 1);
  const auto* load = step.as<Load>();
  if (!load) {
    return source_.line("{} t{}{}{}{};", c_type(step.dtype), id, chunks, extent(schedule_.row_width),
                        extent(step.varies & cols_ ? schedule_.col_width : 1));
  }
  Form form = form_of(id);
  std::string type = form.vector ? pack_type(load->access, form)
                                 : std::string(stored_type(body_.accesses[load->access].dtype));
  bool may_be_skipped = body_.access_of(step).guard || schedule_.is_ragged();
  source_.line("{} {}{}{}{}{}{};", type, load_prefix, id, chunks,
               extent(form.vector == Side::rows ? 1 : form.rows),
               extent(form.vector == Side::cols ? 1 : form.cols), may_be_skipped ? " = {}" : "");
}

void TilePrinter::load(StepId id, bool is_last, std::string_view prefix) {
  const Step& step = body_.steps[id];
  int access = step.as<Load>()->access;
  Form form = form_of(id);
  int rows = form.vector == Side::rows ? 1 : form.rows, cols = form.vector == Side::cols ? 1 : form.cols;

  std::vector<std::string> conditions;
  if (cols > 1 && schedule_.is_ragged()) conditions.emplace_back("inside >> c & 1");
  const std::optional<StepId>& condition = body_.accesses[access].guard;
  if (condition) conditions.push_back(guard(*condition, rows > 1, cols > 1));
  std::string head =
      prefixes({unrolled("r", rows), unrolled("c", cols),
                conditions.empty() ? "" : fmt::format("if ({})", fmt::join(conditions, " && "))});
  std::string target =
      fmt::format("{}{}{}{}{}", prefix, id, chunk_subscript(id), subscript("r", rows), subscript("c", cols));
  std::string at = offset(body_.accesses[access].index, rows > 1, cols > 1);
  if (!form.vector) return source_.line("{}{} = {}[{}];", head, target, pointer(access), at);

  bool is_partial = form.vector == Side::cols && schedule_.is_ragged();
  bool is_strip = form.vector == Side::rows && !body_.accesses[access].aliased && !condition;
  const char* helper = is_partial                     ? "load_some"
                       : !is_one_vector(access, form) ? "load"
                       : is_last                      ? "load_last"
                       : is_strip                     ? "load_shared_line"
                                                      : "load";
  std::string lanes = is_partial ? ", inside" : "";
  if (schedule_.aligned_to) {
    int64_t size = ir::span_of(body_.extents, body_.accesses[access].index.strides).high + 1;
    lanes = fmt::format(", lanes_to_load<{}>({}, {}, inside)", schedule_.col_width, at,
                        source_.index_parameter("size", size));
  }
  source_.line("{}{}({}, &{}[{}]{});", head, helper, target, pointer(access), at, lanes);
}

void TilePrinter::take_next(StepId id) {
  declare(id, true);
  source_.line("memcpy(&x{0}, &next{0}, sizeof x{0});", id);
}

std::vector<std::string> TilePrinter::operands_of(const Step& step) {
  std::vector<std::string> operands(step.operands.size());
  std::ranges::transform(step.operands, operands.begin(), [&](StepId operand) { return value(operand); });
  return operands;
}

std::optional<Side> TilePrinter::draws_along(const Step& step) const {
  const auto* random = step.as<Random>();
  if (!random || step.phase > 0 || !(step.varies & cols_)) return std::nullopt;
  if (schedule_.aligned_to) {
    bool is_in_step = random->index == Affine{body_.accesses[*schedule_.aligned_to].index.strides};
    return is_in_step && schedule_.col_width >= kFineDraws ? std::optional(Side::cols) : std::nullopt;
  }
  // As if the draws were bytes in memory.
  Access draws{0, u8, random->index, static_cast<int>(std::gcd(random->index.offset, kMaxAlignment))};
  for (Side side : {Side::cols, Side::rows}) {
    int n = width(side);
    if (n >= kFineDraws && vector_alignment(body_, draws, schedule_.row_axes, side, n) >= n) return side;
  }
  return std::nullopt;
}

void TilePrinter::draw(StepId id) {
  const Step& step = body_.steps[id];
  std::optional<Side> side = draws_along(step);
  if (!side) return;
  int runs = width(other(*side));
  const char* run = side == Side::cols ? "r" : "c";
  std::string first =
      position(step.as<Random>()->index, runs > 1 && side == Side::cols, runs > 1 && side == Side::rows);
  source_.line("int draws{}{}[{}];", id, extent(runs), width(*side));
  source_.line("{}draw(draws{}{}, u{}({}), {});", prefixes({unrolled(run, runs)}), id, subscript(run, runs),
               schedule_.wide ? 64 : 32, first, fmt::join(operands_of(step), ", "));
}

void TilePrinter::compute(StepId id) {
  if (is_written_in_place(id)) return;
  const Step& step = body_.steps[id];
  std::string r = row_subscript(), c = subscript("c", schedule_.col_width), expression;
  if (std::optional<Side> side = draws_along(step)) {
    expression = fmt::format("draws{}{}", id, side == Side::rows ? c + r : r + c);
  } else if (const auto* random = step.as<Random>()) {
    std::string index = position(random->index, !r.empty(), !c.empty());
    expression = fmt::format("draw_one({}, {})", index, fmt::join(operands_of(step), ", "));
  } else if (const Step& from = body_.steps[step.operands[0]];
             step.as<Convert>() && step.dtype == i8 && from.dtype == f32 && from.as<Apply>() &&
             from.as<Apply>()->fn == ir::Fn::round && !declared_[step.operands[0]]) {
    expression = fmt::format("nearest_i8({})", value(from.operands[0]));
  } else {
    expression = c_expression(body_, step, operands_of(step));
  }
  assign(id, expression);
}

void TilePrinter::assign(StepId id, std::string_view expression) {
  source_.line("{}{} = {};", declared_[id] ? "" : fmt::format("const {} ", c_type(body_.steps[id].dtype)),
               value(id), expression);
}

void TilePrinter::declare(const Store& store) {
  Form form = form_of(store);
  std::string r = extent(form.rows), c = extent(form.cols);
  source_.line("{} y{}{};", c_type(body_.steps[store.value].dtype), number_of(store),
               form.vector == Side::rows ? c + r : r + c);
}

void TilePrinter::collect(const Store& store) {
  Form form = form_of(store);
  std::string r = subscript("r", form.rows), c = subscript("c", form.cols);
  source_.line("y{}{} = {};", number_of(store), form.vector == Side::rows ? c + r : r + c,
               value(store.value));
}

void TilePrinter::write(const Store& store, bool is_last) {
  const Access& access = body_.accesses[store.access];
  Form form = form_of(store);
  int rows = form.vector == Side::rows ? 1 : form.rows, cols = form.vector == Side::cols ? 1 : form.cols;
  std::string head = prefixes({unrolled("r", rows), unrolled("c", cols),
                               cols > 1 && schedule_.is_ragged() ? "if (inside >> c & 1)" : ""});
  std::string values = fmt::format("y{}{}{}", number_of(store), subscript("r", rows), subscript("c", cols));
  std::string at = offset(access.index, rows > 1, cols > 1);
  if (!form.vector) {
    values = c_stored(access.dtype, values);
    return source_.line("{}{}[{}] = {};", head, pointer(store.access), at, values);
  }
  bool is_partial = form.vector == Side::cols && schedule_.is_ragged();
  const char* helper = is_partial                                     ? "store_some"
                       : is_last && is_one_vector(store.access, form) ? "store_last"
                                                                      : "store";
  source_.line("{}{}(&{}[{}], {}::of({}){});", head, helper, pointer(store.access), at,
               pack_type(store.access, form), values, is_partial ? ", inside" : "");
}

void TilePrinter::declare_sum(const Store& store) {
  source_.line("{} sum{}{}[{}] = {{}};", c_type(body_.steps[store.value].dtype), number_of(store),
               extent(schedule_.chunks), schedule_.col_width);
}

void TilePrinter::add_to_sum(const Store& store) {
  source_.line("sum{}{}[{}] += {};", number_of(store), subscript("k", schedule_.chunks),
               schedule_.col_width > 1 ? "c" : "0", value(body_.steps[store.value].operands[0]));
}

void TilePrinter::write_sum(const Store& store, std::string_view matrix, std::string_view row) {
  DType dtype = body_.steps[store.value].dtype;
  std::string sum = fmt::format("sum{}{}", number_of(store), subscript("k", schedule_.chunks));
  if (schedule_.aligned_to) {
    return source_.line("{} if (inside >> c & 1) {}[{} * cols + col + c] = {}[c];",
                        unrolled("c", schedule_.col_width), matrix, row, sum);
  }
  source_.line("store(&{}[{} * cols + col], Pack<{}, {}, {}>::of({}));", matrix, row, c_type(dtype),
               schedule_.col_width, std::min(kVectorBytes, schedule_.col_width * size_of(dtype)), sum);
}

}  // namespace fusewright::cudagen
