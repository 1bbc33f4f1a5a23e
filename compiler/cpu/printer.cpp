#include "compiler/cpu/printer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "compiler/cpu/arithmetic.h"
#include "compiler/ir/graph.h"
#include "compiler/ir/rows.h"
#include "compiler/ir/scalar.h"

namespace fusewright::cpugen {

using namespace fusion;

Printer::Printer(Context& context)
    : position(context.body.rank(), 0),
      context_(context),
      facts_(find_facts(context.body, context.schedule.lane_axes())) {
  const Body& body = context.body;
  for (int access = 0; access < std::ssize(body.accesses); ++access) indices_.emplace_back(context, access);
  for (const Step& step : body.steps) {
    int index = step.as<Load>() ? step.as<Load>()->access : -1;
    if (const Affine* affine = own_index(step)) {
      index = static_cast<int>(indices_.size());
      indices_.emplace_back(context, *affine, fmt::format("index{}", indices_.size() - body.accesses.size()));
    }
    if (step.as<Random>()) draws_.try_emplace(&step - body.steps.data(), context, step.as<Random>()->index);
    index_of_.push_back(index);
    // Skeletons give every row its own result, whether or not they differ.
    AxisSet kept = body.kept_axes();
    const bool is_of_rows =
        step.is(Reduce::Kind::row) || step.as<fusion::Scan>() || (body.scan && step.as<GroupReduce>());
    AxisSet varies = step.varies | (is_of_rows ? kept : 0);
    for (StepId input : body.inputs_of(step)) varies |= varies_[input] & kept;
    varies_.push_back(varies);
  }
  sources_.resize(body.steps.size());
  known_.resize(body.steps.size() + indices_.size());
}

const Value& Printer::remember(int key, Value value) {
  history_.push_back(key);
  return known_[key].emplace(std::move(value));
}

void Printer::in_scope(const Action& body) {
  size_t depth = history_.size();
  body();
  for (; history_.size() > depth; history_.pop_back()) known_[history_.back()].reset();
}

Value Printer::start_of(int index) {
  int key = start_key(index);
  return known_[key] ? *known_[key] : remember(key, indices_[index].at(position));
}

Value Printer::start_with_terms(int access) {
  const Value start = start_of(access);
  return indices_[access].shifted(start, *terms_of(access).offset);
}

Value Printer::start_elsewhere(int access, int axis, const Value& place) {
  const Value here = std::exchange(position[axis], place);
  const std::vector<std::optional<Value>> known = known_;
  for (size_t key = 0; key < known_.size(); ++key)
    if (key >= varies_.size() || varies_[key] >> axis & 1) known_[key].reset();
  Value start;
  in_scope([&] { start = start_with_terms(access); });
  position[axis] = here;
  known_ = known;
  return start;
}

Value Printer::value(StepId id) {
  if (known_[id]) return *known_[id];
  const Value result = sources_[id] ? sources_[id]() : evaluate(id);
  return remember(id, facts_[id].takes_plain_nan ? select(is_nan(result), NAN, result) : result);
}

Computed Printer::terms_of(int access) {
  Computed sums;
  for (const ComputedTerm& term : context_.body.accesses[access].index.terms) {
    Value distance = value(term.step);
    if (term.stride != 1) distance = distance * context_.parameters.fixed("pitch", term.stride);
    std::optional<Value>& sum = distance.type.lanes == 1 ? sums.offset : sums.lane_offsets;
    sum = sum ? *sum + distance : distance;
  }
  return sums;
}

Computed Printer::computed_for(int access) {
  Computed computed = terms_of(access);
  if (const std::optional<StepId>& guard = context_.body.accesses[access].guard)
    computed.guard = value(*guard);
  return computed;
}

const std::vector<int>* Printer::bundle_of(int access) const {
  for (const std::vector<int>& bundle : context_.schedule.bundles)
    if (vector.lanes > 1 && !vector.mask && std::ranges::count(bundle, access) > 0) return &bundle;
  return nullptr;
}

Value Printer::load_bundled(StepId id, const std::vector<int>& bundle) {
  const Body& body = context_.body;
  std::vector<Value> loaded =
      indices_[bundle[0]].load_bundle(start_of(bundle[0]), vector, static_cast<int>(bundle.size()));
  for (StepId other = 0; other < std::ssize(body.steps); ++other) {
    auto place = std::ranges::find(bundle, index_of_[other]);
    if (place != bundle.end() && !known_[other])
      remember(other, from_memory(loaded[place - bundle.begin()], body.accesses[*place].dtype));
  }
  return *known_[id];
}

/// A mask such as `column <= row` is found in 32 bits, from how far along the lanes the bound lies.
void Printer::narrow_comparison(const Step& step, std::vector<Value>& operands) {
  for (int side : {0, 1}) {
    const StepId id = step.operands[side];
    if (!context_.body.steps[id].as<Position>() || indices_[index_of_[id]].pattern() != Pattern::contiguous ||
        operands[1 - side].type.lanes > 1)
      continue;
    const Value ahead = intrinsic("ssub.sat", {operands[1 - side], start_of(index_of_[id]) + vector.first});
    operands[1 - side] =
        resize(intrinsic("smin", {intrinsic("smax", {ahead, -1}), vector.lanes}), Element::i32);
    operands[side] = context_.code.lane_numbers({Element::i32, vector.lanes});
    return;
  }
}

Value Printer::evaluate(StepId id) {
  const Body& body = context_.body;
  const Step& step = body.steps[id];
  Code& code = context_.code;
  std::vector<Value> operands;
  for (StepId input : body.inputs_of(step)) operands.push_back(value(input));
  auto operand_type = [&] { return body.steps[step.operands.back()].dtype; };
  Vector lanes = varies_[id] & context_.schedule.lane_axes() ? vector : Vector{};
  const Index* index = index_of_[id] < 0 ? nullptr : &indices_[index_of_[id]];
  Value start = index ? start_of(index_of_[id]) : Value();
  if (index) code.named(index->name());

  return std::visit(
      ir::Match{
          [&](const Load& load) {
            if (const std::vector<int>* bundle = bundle_of(load.access)) return load_bundled(id, *bundle);
            return index->read(start, lanes, computed_for(load.access));
          },
          [&](const Literal& literal) {
            return code.constant({register_element(step.dtype)}, ir::convert(literal.value, step.dtype));
          },
          [&](const Scalar& scalar) {
            DType held = step.dtype == f64 ? f64 : i64;
            Value number =
                context_.parameters.add(fmt::format("arg{}", scalar.argument), register_element(held),
                                        {Parameter::Kind::number, scalar.argument, 0});
            return step.dtype == held ? number : convert(number, held, step.dtype);
          },
          [&](const Extent& extent) { return context_.parameters.fixed("size", extent.value); },
          [&](const Position&) { return index->in_lanes(start, lanes); },
          [&](const Negative&) { return index->is_negative(start, lanes); },
          [&](const Random&) { return draws_.at(id).at(*index, start, lanes, operands); },
          [&](const Apply& apply) {
            code.named(ir::info(apply.fn).name);
            if (ir::info(apply.fn).compares && operands.size() == 2 && lanes.lanes > 1)
              narrow_comparison(step, operands);
            const Facts& of_operand = facts_[step.operands[0]];
            return apply_fn(apply.fn, operand_type(), operands,
                            {apply.approximate, of_operand.is_never_negative, of_operand.is_never_positive,
                             of_operand.is_at_most_one, facts_[id].is_added_to_one});
          },
          [&](const Convert& op) {
            code.named("convert");
            if (op.bits_of) return reinterpret(operands[0], *op.bits_of);
            return convert(operands[0], operand_type(), step.dtype);
          },
          [&](const Round& round) {
            code.named("rounded");
            return round_to(operands[0], round.to, facts_[step.operands[0]].low_bits);
          },
          [&](const Entry&) -> Value { throw Error("internal: an entry is used outside its loop"); },
          [&](const ScatterSum&) -> Value { throw Error("internal: a scatter's sum is used too early"); },
          [&](const Pick&) -> Value { throw Error("internal: only the CUDA target picks"); },
          [&](const fusion::Scan&) -> Value { throw Error("internal: a scan is used before its step"); },
          [&](const GroupReduce&) -> Value { throw Error("internal: a group is used outside its row"); },
          [&](const Reduce&) -> Value { throw Error("internal: a reduction is used before it has ended"); },
      },
      step.op);
}

void Printer::write(const Pass& pass) {
  const Body& body = context_.body;
  for (StepId id : Pass{.stores = pass.stores, .across = pass.across}.roots(body)) value(id);
  std::map<int, Value> bundled;
  for (const Store& store : pass.stores) {
    DType dtype = body.accesses[store.access].dtype;

    Value start = start_of(store.access);
    const Index& index = indices_[store.access];
    context_.code.named(index.name());
    Value stored = to_memory(value(store.value), dtype, facts_[store.value].low_bits);
    if (bundle_of(store.access)) {
      bundled.emplace(store.access, splat(stored, vector.lanes));
    } else {
      const bool is_one_element =
          stored.type.lanes == 1 && !(body.varies(store) & context_.schedule.lane_axes());
      index.store(stored, start, is_one_element ? Vector{} : vector, computed_for(store.access));
    }
  }
  for (const std::vector<int>& bundle : context_.schedule.bundles) {
    if (!bundled.contains(bundle[0])) continue;
    std::vector<Value> values;
    for (int access : bundle) values.push_back(bundled.at(access));
    indices_[bundle[0]].store_bundle(values, start_of(bundle[0]), vector);
  }
  for (const Store& store : pass.across) {
    const Step& across = body.steps[store.value];
    Value start = start_of(store.access);
    const Index& index = indices_[store.access];
    context_.code.named(index.name());
    const Value terms[] = {index.load(start, vector), splat(value(across.operands[0]), vector.lanes)};
    index.store(apply_fn(merging_fn(across.as<Reduce>()->combiner), across.dtype, terms), start, vector);
  }
}

void Printer::write_identities(const std::vector<Store>& stores) {
  for (const Store& store : stores) {
    const Step& across = context_.body.steps[store.value];
    Type type{memory_element(across.dtype), vector.lanes};
    indices_[store.access].store(
        context_.code.constant(type, identity_of(across.as<Reduce>()->combiner, across.dtype)),
        start_of(store.access), vector);
  }
}

void Printer::hoist_constants() {
  for (StepId id = 0; id < std::ssize(varies_); ++id)
    if (!varies_[id] && context_.body.steps[id].phase == 0 && !context_.body.steps[id].as<Reduce>())
      value(id);
}

Needs Printer::unknown_in(const Pass& work) const {
  return needs_of(context_.body, work.roots(context_.body),
                  [&](StepId id) { return known_[id] || sources_[id]; });
}

void Printer::hoist(const Pass& work, AxisSet open) {
  Needs needs = unknown_in(work);
  std::vector<StepId> all;
  std::ranges::merge(needs.computed, needs.held, std::back_inserter(all));
  for (StepId id : all)
    if (!(varies_[id] & open)) value(id);
}

void Printer::start_run(const Pass& work) {
  hoist(work, context_.schedule.lane_axes());
  for (StepId id : unknown_in(work).computed)
    if (index_of_[id] >= 0) start_of(index_of_[id]);
  for (const auto* stores : {&work.stores, &work.across})
    for (const Store& store : *stores) start_of(store.access);
}

}  // namespace fusewright::cpugen
