// A body as arithmetic that people can read.

#include "compiler/fusion/body.h"
#include "compiler/ir/graph.h"

namespace fusewright::fusion {
namespace {

// An expression longer than this gets a line of its own.
constexpr size_t kMaxInlineLength = 60;

struct Expression {
  std::string text;
  bool has_operator = false;

  std::string as_operand() const { return has_operator ? "(" + text + ")" : text; }
};

// With what is computed of its index.
std::string place_of(const Body& body, int access, const std::vector<Expression>& known) {
  std::string text = access_name(body, access);
  for (const ComputedTerm& term : body.accesses[access].index.terms)
    text += fmt::format("[{}]", known[term.step].text);
  return text;
}

Expression express(const Body& body, const Step& step, const std::vector<Expression>& known) {
  auto called = [&](std::string_view name, size_t count) {
    Expression call{std::string(name) + "("};
    for (size_t i = 0; i < count; ++i)
      call.text += known[step.operands[i]].text + (i + 1 < count ? ", " : ")");
    return call;
  };
  return std::visit(
      ir::Match{
          [&](const Load& load) { return Expression{place_of(body, load.access, known)}; },
          [&](const Literal& literal) {
            bool is_single = step.dtype == f32;
            return Expression{is_single ? fmt::to_string(literal.value.as<float>())
                                        : to_string(literal.value)};
          },
          [](const Scalar& scalar) { return Expression{fmt::format("arg{}", scalar.argument)}; },
          [](const Extent&) { return Expression{"extent"}; },
          [](const Position&) { return Expression{"position"}; },
          [](const Negative&) { return Expression{"inside"}; },
          [&](const Random&) { return called("random", 2); },
          [&](const Apply& apply) {
            ir::FnInfo fn = info(apply.fn);
            if (fn.symbol.empty()) return called(fn.name, fn.arity);
            std::string last = known[step.operands.back()].as_operand();
            if (fn.arity == 1) return Expression{std::string(fn.symbol) + last, true};
            std::string first = known[step.operands[0]].as_operand();
            return Expression{fmt::format("{} {} {}", first, fn.symbol, last), true};
          },
          [&](const Convert& op) { return called(op.bits_of ? "bitcast" : to_string(step.dtype), 1); },
          [&](const Round& round) { return called(to_string(round.to), 1); },
          [&](const Pick& pick) {
            return Expression{fmt::format("{}[{}]", known[step.operands[0]].text, pick.place)};
          },
          [](const Entry&) { return Expression{"entry"}; },
          [&](const GroupReduce& group) {
            return called(fmt::format("group_{}", name_of(group.combiner)), 1);
          },
          [&](const ScatterSum&) { return called("sum_by_index", 2); },
          [&](const Scan& scan) {
            return called(fmt::format("{}{}", body.scan->reverse ? "reverse_" : "", name_of(scan.yield)), 4);
          },
          [&](const Reduce& reduce) {
            constexpr std::string_view kStatistics[] = {"", "_exp_below_max", "_squared_deviation"};
            if (reduce.kind == Reduce::Kind::across) return known[step.operands[0]];
            int statistic = reduce.form == Reduce::Form::written ? 0 : static_cast<int>(reduce.statistic);
            return called(fmt::format("{}{}", name_of(reduce.combiner), kStatistics[statistic]), 1);
          },
      },
      step.op);
}

}  // namespace

std::vector<std::string> summarize(const Body& body) {
  std::vector<int> uses(body.steps.size());
  for (const Store& store : body.stores) ++uses[store.value];
  for (const Step& step : body.steps) {
    for (StepId input : body.inputs_of(step)) ++uses[input];
  }
  std::vector<std::string> lines;
  std::vector<Expression> known;
  for (const Step& step : body.steps) {
    Expression expression = express(body, step, known);
    bool is_leaf = step.operands.empty();
    if (!is_leaf && (uses[known.size()] > 1 || expression.text.size() > kMaxInlineLength)) {
      lines.push_back(fmt::format("t{} = {}", known.size(), expression.text));
      expression = {fmt::format("t{}", known.size())};
    }
    known.push_back(std::move(expression));
  }
  for (const Store& store : body.stores) {
    const Access& access = body.access_of(store);
    std::string place = place_of(body, store.access, known), sign = "=";
    if (access.run > 1) place += fmt::format("[{}]", store.place);
    if (body.is_across(store)) {
      ir::Combiner combiner = body.steps[store.value].as<Reduce>()->combiner;
      sign = combiner == ir::Combiner::sum ? "+=" : fmt::format("{}=", name_of(combiner));
    }
    lines.push_back(fmt::format("{} {} {}{}", place, sign, known[store.value].text,
                                access.guard ? " if " + known[*access.guard].text : ""));
  }
  return lines;
}

}  // namespace fusewright::fusion
