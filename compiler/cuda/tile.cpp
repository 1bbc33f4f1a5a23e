#include "compiler/cuda/tile.h"

#include <algorithm>
#include <utility>

#include "compiler/cuda/expressions.h"
#include "compiler/fusion/across.h"
#include "compiler/ir/shape.h"

namespace fusewright::cudagen {

using namespace fusion;

namespace {

// Loop headers and conditions that share a line with their one statement.
std::string prefixes(std::initializer_list<std::string> headers) {
  std::string text;
  for (const std::string& header : headers) text += header.empty() ? "" : header + " ";
  return text;
}

}  // namespace

TilePrinter::TilePrinter(Source& source, const Body& body, const Schedule& schedule)
    : TileForms(body, schedule),
      source_(source),
      declared_(body.steps.size()),
      per_chunk_(body.steps.size()) {
  for (int access = 0; access < std::ssize(body.accesses); ++access) pointer(access);
}

std::string TilePrinter::pack_type(int access, const Form& form) const {
  const Access& own = body_.accesses[access];
  return fmt::format("{}<{}, {}, {}>", form.converts ? pack_name(own.dtype) : "Pack",
                     form.converts ? narrowing_type(own) : std::string(stored_type(own.dtype)), form.packed,
                     form.alignment);
}

bool TilePrinter::is_one_vector(int access, const Form& form) const {
  return form.alignment == kVectorBytes &&
         form.packed * size_of(body_.accesses[access].dtype) == kVectorBytes;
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
  const ir::Span span = index.terms.empty() ? ir::Span{} : ir::span_of(body_.extents, index.strides);
  int64_t reach = span.high - span.low;
  for (const ComputedTerm& term : index.terms) reach += std::abs(term.stride) * term.count;
  const bool is_near = reach <= kMaxReach / 2;
  for (const ComputedTerm& term : index.terms) {
    std::string stride = source_.numbered("pitch", {term.stride});
    const char* type = is_near ? "int" : "i64";
    parts.push_back(fmt::format("{}(a{}) * {}", type, term.step,
                                source_.parameter(type, stride, {Parameter::Kind::fixed, 0, term.stride})));
  }
  return parts.empty() ? "0" : fmt::to_string(fmt::join(parts, " + "));
}

void TilePrinter::claim_row() {
  source_.line("const bool has_row = own_row < {};",
               schedule_.row_axes > 0 ? source_.index_parameter("rows", schedule_.rows) : "1");
  source_.line("const {} row = {}, end = has_row ? {} : 0;", source_.index_type(),
               schedule_.sets > 1 ? "set * rows + (has_row ? own_row : 0)" : "has_row ? own_row : 0",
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

// With `for_any_lane`, it also holds if only the vector's last lane is wanted.
std::string TilePrinter::guard(StepId id, bool with_r, bool with_c, bool for_any_lane) {
  const Step& step = body_.steps[id];
  if (const auto* negative = step.as<Negative>()) {
    Affine index = negative->index;
    if (for_any_lane) index.offset += std::min<int64_t>(index.strides.back(), 0) * (schedule_.col_width - 1);
    return "(" + position(index, with_r, with_c) + " < 0)";
  }
  if (!is_plain_guard(id)) return fmt::format("a{}", id);
  std::string first = guard(step.operands[0], with_r, with_c, for_any_lane);
  return first + " & " + guard(step.operands[1], with_r, with_c, for_any_lane);
}

bool TilePrinter::is_written_in_place(StepId id) const {
  const Step& step = body_.steps[id];
  return step.as<Pick>() ? body_.steps[step.operands[0]].as<Load>() != nullptr
                         : step.operands.empty() && !step.as<Load>();
}

std::string TilePrinter::loaded(StepId load, int place) {
  Form form = form_of(load);
  return c_loaded(body_.access_of(body_.steps[load]).dtype,
                  fmt::format("x{}{}{}", load, chunk_subscript(load), form.element(place)), form.converts);
}

// Loads are issued ahead of all arithmetic, so an address that comes from data is worked out on the spot,
// from memory and from the row's reductions. The compiler shares what neighbouring addresses have in common.
void TilePrinter::compute_address(const Access& access) {
  const bool with_r = schedule_.row_width > 1, with_c = schedule_.col_width > 1;
  auto is_at_hand = [&](StepId id) {
    return body_.steps[id].as<Reduce>() || body_.steps[id].as<Pick>() || body_.steps[id].as<Entry>();
  };
  for (StepId id : steps_beneath(body_, access.inputs(), [&](StepId id) { return !is_at_hand(id); })) {
    const Step& step = body_.steps[id];
    std::vector<std::string> operands;
    for (StepId operand : step.operands) operands.push_back(fmt::format("a{}", operand));
    std::string expression;
    if (step.as<Load>()) {
      const Access& from = body_.access_of(step);
      expression = c_loaded(
          from.dtype,
          fmt::format("{}[{}]", pointer(step.as<Load>()->access), offset(from.index, with_r, with_c)), false);
      if (from.guard) expression = fmt::format("a{} ? {} : 0", *from.guard, expression);
    } else if (const auto* random = step.as<Random>()) {
      expression =
          fmt::format("draw_one({}, {})", position(random->index, with_r, with_c), fmt::join(operands, ", "));
    } else {
      expression = operands.empty() || is_at_hand(id) ? value(id) : c_expression(body_, step, operands);
    }
    source_.line("const {} a{} = {};", c_type(step.dtype), id, expression);
  }
}

void TilePrinter::for_each_move(int id, const Form& form,
                                const std::function<std::string(const std::string&)>& statement) {
  const Access& access = body_.accesses[id];
  const int rows = form.row_loop(), cols = form.col_loop();
  const std::string inside = cols > 1 && schedule_.is_ragged() ? "inside >> c & 1" : "";
  const std::string wanted = access.guard ? guard(*access.guard, rows > 1, cols > 1, form.is_skewed) : "";
  auto when = [](const std::string& a, const std::string& b = "") {
    return a.empty() && b.empty() ? ""
                                  : fmt::format("if ({}{}{})", a, a.empty() || b.empty() ? "" : " && ", b);
  };
  const std::string move = statement(offset(access.index, rows > 1, cols > 1));
  if (access.index.terms.empty() && (!access.guard || is_plain_guard(*access.guard)))
    return source_.line("{}{}", prefixes({unrolled("r", rows), unrolled("c", cols), when(inside, wanted)}),
                        move);
  source_.block(
      prefixes({unrolled("r", rows), unrolled("c", cols), when(inside)}) + "/* a computed address */", [&] {
        if (rows < schedule_.row_width) source_.line("constexpr int r = 0;");
        if (cols < schedule_.col_width) source_.line("constexpr int c = 0;");
        compute_address(access);
        source_.line("{}{}", prefixes({when(wanted)}), move);
      });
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
            // The compiler then compares it with other short integers in 32 bits.
            const char* type = std::in_range<int>(extent.value) ? "int" : "i64";
            return fmt::format("i64({})", source_.parameter(type, fmt::format("extent{}", id),
                                                            {Parameter::Kind::fixed, 0, extent.value}));
          },
          [&](const Position& op) { return "i64(" + position(op.index, with_r, with_c) + ")"; },
          [&](const Negative& op) {
            // Saying that a vector's lanes agree lets the compiler test once.
            return "(" + position(op.index, with_r, with_c && !is_uniform(id, Side::cols)) + " < 0)";
          },
          [&](const Load&) { return loaded(id, 0); },
          [&](const auto&) {
            if (is_written_in_place(id)) return loaded(step.operands[0], step.as<Pick>()->place);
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
  std::string type = form.packed ? pack_type(load->access, form)
                                 : std::string(stored_type(body_.accesses[load->access].dtype));
  if (form.is_skewed) type = fmt::format("Skewed<{}>", type);
  bool may_be_skipped = body_.access_of(step).guard || schedule_.is_ragged();
  source_.line("{} {}{}{}{}{};", type, load_prefix, id, chunks, form.extents(),
               may_be_skipped ? " = {}" : "");
}

void TilePrinter::for_chunks(const Chunks& chunks, const std::function<void()>& write) {
  const std::string loop = unrolled("k", schedule_.chunks),
                    col = fmt::format("const {} col = {};", source_.index_type(), chunks.col);
  if (chunks.end.empty()) {
    return source_.block(loop.empty() ? "/* the only chunk */" : loop, [&] {
      source_.line("{}", col);
      write();
    });
  }
  source_.block(fmt::format("{}if ({} {})", prefixes({loop}), col, chunks.test()), [&] {
    if (schedule_.is_ragged())
      source_.line("const u32 inside = lanes_inside<{}>(col, {});", schedule_.col_width, chunks.end);
    write();
  });
}

// A narrow slice of a huge tensor may have 32-bit indices, which cannot reach that tensor's ends.
std::string TilePrinter::bound(int access, int64_t offset) {
  const int64_t distance = offset - body_.accesses[access].index.offset;
  return source_.index_parameter(source_.numbered("bound", {access, offset}),
                                 schedule_.wide ? distance : std::clamp(distance, -kMaxReach, kMaxReach));
}

void TilePrinter::load(const Chunks& chunks, std::vector<StepId> ids, bool is_last, std::string_view prefix) {
  const auto singles = std::ranges::stable_partition(
      ids, [&](StepId id) { return schedule_.is_ragged() || !loads_without_branches(id); });
  if (singles.begin() != ids.begin())
    for_chunks(chunks, [&] {
      std::for_each(ids.begin(), singles.begin(), [&](StepId id) { load(id, is_last, prefix); });
    });
  if (singles.empty()) return;
  for_chunks({chunks.col, ""}, [&] {
    for (StepId id : singles) load(id, is_last, prefix, chunks.test());
  });
}

void TilePrinter::load(StepId id, bool is_last, std::string_view prefix, const std::string& when) {
  const Step& step = body_.steps[id];
  int access = step.as<Load>()->access;
  Form form = form_of(id);
  std::string target = fmt::format("{}{}{}{}", prefix, id, chunk_subscript(id), form.pack());
  const Access& from = body_.accesses[access];
  if (loads_without_branches(id)) {
    std::vector<std::string> tests(!when.empty(), when);
    if (form.cols > 1 && schedule_.is_ragged()) tests.emplace_back("inside >> c & 1");
    if (from.guard) tests.push_back(guard(*from.guard, form.rows > 1, form.cols > 1));
    std::string at = offset(from.index, form.rows > 1, form.cols > 1);
    if (!tests.empty())
      at = fmt::format(
          "pick(({}), {}, {})", fmt::join(tests, ") & ("), at,
          from.guard ? bound(access, from.bounds.low) : std::string(source_.index_type()) + "(0)");
    return source_.line("{}{} = {}[{}];", prefixes({unrolled("r", form.rows), unrolled("c", form.cols)}),
                        target, pointer(access), at);
  }
  bool is_partial = form.vector == Side::cols && schedule_.is_ragged();
  bool is_strip = form.vector == Side::rows && !from.guard && schedule_.mode != Mode::grid && !body_.scan;
  const char* helper = is_partial                        ? "load_some"
                       : !is_one_vector(access, form)    ? "load"
                       : is_last && streams(body_, step) ? "load_last"
                       : is_strip                        ? "load_shared_line"
                                                         : "load";
  for_each_move(access, form, [&](const std::string& at) {
    if (!form.packed) return fmt::format("{} = {}[{}];", target, pointer(access), at);
    if (form.is_skewed) {
      const std::string wanted =
          !from.guard || from.run > 1 ? "true" : guard(*from.guard, form.row_loop() > 1, true);
      return fmt::format("load_skewed({}, {}, {}, {}, {}, [&](int c) {{ return {}{}; }});", target,
                         pointer(access), at, bound(access, from.bounds.low),
                         bound(access, from.bounds.high + 1), is_partial ? "inside >> c & 1 && " : "",
                         wanted);
    }
    std::string lanes = is_partial ? ", inside" : "";
    if (schedule_.aligned_to) {
      int64_t size = ir::span_of(body_.extents, body_.accesses[access].index.strides).high + 1;
      lanes = fmt::format(", lanes_to_load<{}>({}, {}, inside)", schedule_.col_width, at,
                          source_.index_parameter("size", size));
    }
    return fmt::format("{}({}, &{}[{}]{});", helper, target, pointer(access), at, lanes);
  });
}

void TilePrinter::prefetch(const Chunks& chunks, std::vector<StepId> ids) {
  // A computed address would have to wait for its index.
  std::erase_if(ids, [&](StepId id) {
    return !streams(body_, body_.steps[id]) || !body_.access_of(body_.steps[id]).index.terms.empty();
  });
  if (ids.empty()) return;
  for_chunks(chunks, [&] {
    for (StepId id : ids) {
      const int access = body_.steps[id].as<Load>()->access;
      for_each_move(access, form_of(id), [&](const std::string& at) {
        return fmt::format("prefetch(&{}[{}]);", pointer(access), at);
      });
    }
  });
}

int TilePrinter::bytes_of(StepId load) const {
  const Form form = form_of(load);
  return schedule_.chunks * form.rows * form.cols * form.run *
         size_of(body_.access_of(body_.steps[load]).dtype);
}

void TilePrinter::take_next(StepId id, bool per_chunk) {
  declare(id, per_chunk);
  source_.line("copy(x{0}, next{0});", id);
}

std::vector<std::string> TilePrinter::operands_of(const Step& step) {
  std::vector<std::string> operands(step.operands.size());
  std::ranges::transform(step.operands, operands.begin(), [&](StepId operand) { return value(operand); });
  return operands;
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
  } else if (step.as<GroupReduce>()) {
    expression = fmt::format("group{}[0].result()", id);
  } else if (divides_vectors(id)) {
    expression = fmt::format("quotients{}[c]", id);
  } else if (const auto* random = step.as<Random>()) {
    std::string index = position(random->index, !r.empty(), !c.empty());
    expression = fmt::format("draw_one({}, {})", index, fmt::join(operands_of(step), ", "));
  } else if (const Step& from = body_.steps[step.operands[0]];
             converts_to_byte(body_, step) && from.is(ir::Fn::round) && !declared_[step.operands[0]]) {
    expression = fmt::format("nearest_byte<{}>({})", c_type(step.dtype), value(from.operands[0]));
  } else {
    expression = c_expression(body_, step, operands_of(step));
  }
  assign(id, expression);
}

void TilePrinter::divide_together(std::span<const StepId> ids) {
  std::vector<std::string> dividends;
  for (StepId id : ids) dividends.push_back(value(body_.steps[id].operands[0]));
  source_.line("float quotients{}[] = {{{}}};", ids[0], fmt::join(dividends, ", "));
  source_.line("divide_all(quotients{}, {});", ids[0], value(body_.steps[ids[0]].operands[1]));
  for (size_t i = 0; i < ids.size(); ++i) assign(ids[i], fmt::format("quotients{}[{}]", ids[0], i));
}

void TilePrinter::compute(std::span<const StepId> ids) {
  while (!ids.empty()) {
    auto shares_divisor = [&](StepId id) {
      const Step& step = body_.steps[id];
      return is_exact_division(step) && !divides_vectors(id) && step.operands[0] < ids[0] &&
             step.operands[1] == body_.steps[ids[0]].operands[1];
    };
    const auto count = std::ranges::find_if_not(ids, shares_divisor) - ids.begin();
    if (count >= kMinSharedDivisions) {
      divide_together(ids.first(count));
      ids = ids.subspan(count);
    } else {
      compute(ids[0]);
      ids = ids.subspan(1);
    }
  }
}

void TilePrinter::merge_group(StepId id, bool is_warp_whole) {
  const int lanes = schedule_.group_lanes;
  if (lanes == 1) return;
  source_.line("merge_lanes(group{}, {}{});", id, lanes - 1,
               is_warp_whole
                   ? ""
                   : fmt::format(", {:#x}u << (lane & {})", ~0U >> (kWarpSize - lanes), kWarpSize - lanes));
}

void TilePrinter::assign(StepId id, std::string_view expression) {
  source_.line("{}{} = {};", declared_[id] ? "" : fmt::format("const {} ", c_type(body_.steps[id].dtype)),
               value(id), expression);
}

// The stores of a run share its values, and the first of them declares and writes them all.
void TilePrinter::declare(const Store& store) {
  if (store.place > 0) return;
  const Form form = form_of(store);
  const DType dtype = body_.access_of(store).dtype;
  source_.line("{} y{}{}{};",
               is_narrowed_early(form, dtype) ? stored_type(dtype) : c_type(body_.steps[store.value].dtype),
               number_of(store), form.extents(), extent(form.packed));
}

void TilePrinter::collect(const Store& store) {
  const Form form = form_of(store);
  const Access& access = body_.access_of(store);
  source_.line(
      "y{}{} = {};", number_of(store), form.element(store.place),
      is_narrowed_early(form, access.dtype) ? c_stored(access, value(store.value)) : value(store.value));
}

void TilePrinter::write(const Store& store, bool is_last) {
  if (store.place > 0) return;
  const Access& access = body_.access_of(store);
  const Form form = form_of(store);
  const std::string values = fmt::format("y{}{}", number_of(store), form.pack());
  bool is_partial = form.vector == Side::cols && schedule_.is_ragged();
  const bool is_staged = staged_.contains(store.access);
  const char* helper = is_partial                                                   ? "store_some"
                       : is_last && !is_staged && is_one_vector(store.access, form) ? "store_last"
                                                                                    : "store";
  for_each_move(store.access, form, [&](const std::string& at) {
    if (access.buffer == kFaultBuffer)
      return fmt::format("report_index({}, {});", pointer(store.access), values);
    const std::string element =
        is_staged ? fmt::format("staged{}[{} - {}]", number_of(store), at, times("first_point", access.run))
                  : fmt::format("{}[{}]", pointer(store.access), at);
    if (!form.packed) return fmt::format("{} = {};", element, c_stored(access, values));
    return fmt::format("{}(&{}, {}::of({}){});", helper, element, pack_type(store.access, form), values,
                       is_partial ? ", inside" : "");
  });
}

void TilePrinter::stage(const Store& store) {
  const Access& access = body_.access_of(store);
  const int warps = schedule_.threads() / kWarpSize;
  const int vectors =
      kWarpSize * schedule_.chunks * schedule_.col_width * access.run * size_of(access.dtype) / kVectorBytes +
      1;
  source_.shared(fmt::format("uint4 staging{}[{}][{}];", number_of(store), warps, vectors),
                 warps * vectors * kVectorBytes);
  source_.line("{0}* const staged{1} = staged_like(&{2}[{3}], staging{1}[warp]);", stored_type(access.dtype),
               number_of(store), pointer(store.access), times("first_point", access.run));
  staged_.insert(store.access);
}

void TilePrinter::flush(const Store& store) {
  const int run = body_.access_of(store).run;
  source_.line("flush(&{}[{}], staged{}, {});", pointer(store.access), times("first_point", run),
               number_of(store), times("points", run));
}

void TilePrinter::declare_sum(const Store& store) {
  const Step& across = body_.steps[store.value];
  const ir::Combiner combiner = across.as<Reduce>()->combiner;
  source_.line("{} sum{}{}[{}] = {{}};", c_type(across.dtype), number_of(store), extent(schedule_.chunks),
               schedule_.col_width);
  if (combiner == ir::Combiner::sum) return;
  source_.line("{}{} = {};", prefixes({unrolled("k", schedule_.chunks), unrolled("c", schedule_.col_width)}),
               own_sum(store), c_literal(identity_of(combiner, across.dtype), across.dtype));
}

std::string TilePrinter::own_sum(const Store& store) const {
  return fmt::format("sum{}{}[{}]", number_of(store), subscript("k", schedule_.chunks),
                     schedule_.col_width > 1 ? "c" : "0");
}

void TilePrinter::add_to_sum(const Store& store) {
  const Step& across = body_.steps[store.value];
  source_.line("{} = {};", own_sum(store), c_merge(across, own_sum(store), value(across.operands[0])));
}

void TilePrinter::merge_sum_down_rows(const Store& store) {
  source_.line("{}UNROLL for (int bit = 1; bit < 32 >> lane_bits; bit *= 2) {} = {};",
               prefixes({unrolled("k", schedule_.chunks)}), own_sum(store),
               c_merge(body_.steps[store.value], own_sum(store),
                       fmt::format("{}(__shfl_xor_sync(~0u, +{}, bit))",
                                   c_type(body_.steps[store.value].dtype), own_sum(store))));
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
