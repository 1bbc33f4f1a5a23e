// The instructions that code.h declares on `Value`s.

#include <algorithm>

#include "compiler/cpu/code.h"

namespace fusewright::cpugen {
namespace {

/// The function and the type that some operands have in common.
class Common {
 public:
  void include(const Value& operand) {
    if (!operand.code) return;
    code = operand.code;
    type = {operand.type.element, std::max(type.lanes, operand.type.lanes)};
  }
  Common() = default;
  Common(const Value& a, const Value& b) { include(a), include(b); }

  Value fit(const Value& operand) const {
    return operand.is_constant() ? code->constant(type, operand.number) : splat(operand, type.lanes);
  }

  Code* code = nullptr;
  Type type;
};

Value two_operands(std::string_view opcode, const Value& a, const Value& b, bool compares) {
  Common common(a, b);
  Value left = common.fit(a), right = common.fit(b);
  return common.code->define(compares ? common.type.of(Element::i1) : common.type, "{} {:t}, {}", opcode,
                             left, right);
}

bool are_floats(const Value& a, const Value& b) { return a.type.is_float() || b.type.is_float(); }

/// Whether `operand` is a bare or scalar integer that an index calculation can leave out.
bool is_neutral(const Value& operand, int64_t neutral, const Value& other) {
  return operand.is_integer(neutral) && operand.type.lanes == 1 && other.code && !other.type.is_float();
}

}  // namespace

Value binary(std::string_view opcode, const Value& a, const Value& b) {
  return two_operands(opcode, a, b, false);
}

Value compare(std::string_view opcode, const Value& a, const Value& b) {
  return two_operands(opcode, a, b, true);
}

Value operator+(const Value& a, const Value& b) {
  if (is_neutral(a, 0, b)) return b;
  return is_neutral(b, 0, a) ? a : binary(are_floats(a, b) ? "fadd" : "add", a, b);
}

Value operator-(const Value& a, const Value& b) {
  return is_neutral(b, 0, a) ? a : binary(are_floats(a, b) ? "fsub" : "sub", a, b);
}

Value operator*(const Value& a, const Value& b) {
  return is_neutral(b, 1, a) ? a : binary(are_floats(a, b) ? "fmul" : "mul", a, b);
}

Value operator/(const Value& a, const Value& b) { return binary(are_floats(a, b) ? "fdiv" : "sdiv", a, b); }
Value operator&(const Value& a, const Value& b) { return binary("and", a, b); }
Value operator|(const Value& a, const Value& b) { return binary("or", a, b); }
Value operator^(const Value& a, const Value& b) { return binary("xor", a, b); }
Value operator<<(const Value& a, const Value& b) { return binary("shl", a, b); }
Value operator>>(const Value& a, const Value& b) { return binary("ashr", a, b); }
Value operator~(const Value& a) { return a ^ -1; }
Value operator-(const Value& a) { return a.type.is_float() ? a.code->define(a.type, "fneg {:t}", a) : 0 - a; }

Value operator<(const Value& a, const Value& b) {
  return compare(are_floats(a, b) ? "fcmp olt" : "icmp slt", a, b);
}

Value operator<=(const Value& a, const Value& b) {
  return compare(are_floats(a, b) ? "fcmp ole" : "icmp sle", a, b);
}

Value operator==(const Value& a, const Value& b) {
  return compare(are_floats(a, b) ? "fcmp oeq" : "icmp eq", a, b);
}

Value operator!=(const Value& a, const Value& b) {
  return compare(are_floats(a, b) ? "fcmp une" : "icmp ne", a, b);
}

Value cast(std::string_view opcode, const Value& a, Element to) {
  if (a.type.element == to) return a;
  return a.code->define(a.type.of(to), "{} {:t} to {}", opcode, a, a.type.of(to).name());
}

Value regrouped(const Value& a, Element to) {
  const Type type{to, a.type.lanes * bits_of(a.type.element) / bits_of(to)};
  return a.code->define(type, "bitcast {:t} to {}", a, type.name());
}

Value resize(const Value& a, Element to, bool is_signed) {
  return cast(to < a.type.element ? "trunc" : is_signed ? "sext" : "zext", a, to);
}

Value intrinsic(std::string_view name, std::initializer_list<Value> operands) {
  Common common;
  for (const Value& operand : operands) common.include(operand);
  std::vector<Value> fitted;
  fitted.reserve(operands.size());
  for (const Value& operand : operands) fitted.push_back(common.fit(operand));
  return common.code->define(common.type, "call {} @llvm.{}({:t})", common.type.name(), name,
                             fmt::join(fitted, ", "));
}

Value library_function(std::string_view name, Operands operands) {
  Code& code = *operands[0].code;
  Type type = operands[0].type, scalar{type.element};
  for (const Value& operand : operands) type.lanes = std::max(type.lanes, operand.type.lanes);
  std::string symbol = std::string(name) + (type.element == Element::f32 ? "f" : "");
  if (type == scalar) return code.call_library(symbol, scalar, operands);

  std::vector<Value> spilled;
  for (const Value& operand : operands) {
    spilled.push_back(code.variable("lanes", type));
    store(splat(operand, type.lanes), spilled.back());
  }
  code.loop("lane", 0, type.lanes, 1, [&](const Value& lane) {
    std::vector<Value> arguments;
    for (const Value& lanes : spilled) arguments.push_back(load(scalar, advance(lanes, type.element, lane)));
    Value result = code.call_library(symbol, scalar, arguments);
    store(result, advance(spilled[0], type.element, lane));
  });
  return load(type, spilled[0]);
}

Value select(const Value& condition, const Value& a, const Value& b) {
  Common common(a, b);
  common.code = condition.code;
  common.type.lanes = std::max(common.type.lanes, condition.type.lanes);
  Value mask = splat(condition, common.type.lanes), yes = common.fit(a), no = common.fit(b);
  return common.code->define(common.type, "select {:t}, {:t}, {:t}", mask, yes, no);
}

Value splat(const Value& a, int lanes) {
  Type type{a.type.element, lanes};
  if (a.type == type) return a;
  if (a.is_constant()) return a.code->constant(type, a.number);
  Value first = a.code->define(type, "insertelement {} poison, {:t}, i64 0", type.name(), a);
  return a.code->define(type, "shufflevector {:t}, {} poison, {} zeroinitializer", first, type.name(),
                        type.of(Element::i32).name());
}

Value lane_of(const Value& a, const Value& lane) {
  return a.code->define({a.type.element}, "extractelement {:t}, {:t}", a, lane);
}

Value shuffle(const Value& a, const Value& b, int lanes, const std::function<int(int)>& pick) {
  if (lanes == 1) return lane_of(a, pick(0));
  std::string picks;
  for (int lane = 0; lane < lanes; ++lane)
    picks.append(lane ? ", i32 " : "i32 ") += std::to_string(pick(lane));
  return a.code->define({a.type.element, lanes}, "shufflevector {:t}, {:t}, <{} x i32> <{}>", a, b, lanes,
                        picks);
}

Value reversed(const Value& vector) {
  const int lanes = vector.type.lanes;
  return shuffle(vector, vector, lanes, [&](int lane) { return lanes - 1 - lane; });
}

Value end_to_end(Operands vectors) {
  size_t half = vectors.size() / 2;
  if (half == 0) return vectors[0];
  Value low = end_to_end(vectors.first(half)), high = end_to_end(vectors.last(half));
  return shuffle(low, high, 2 * low.type.lanes, [](int lane) { return lane; });
}

Value mask_bits(const Value& mask) {
  Type bits{integer_of(mask.type.lanes)};
  return mask.code->define(bits, "bitcast {:t} to {}", mask, bits.name());
}

Value advance(const Value& pointer, Element element, const Value& count) {
  if (count.is_integer(0)) return pointer;
  return pointer.code->define({Element::ptr, count.type.lanes}, "getelementptr {}, {:t}, {:t}",
                              Type{element}.name(), pointer, count);
}

Value load(Type type, const Value& pointer) {
  return pointer.code->define(type, "load {}, {:t}, align 1", type.name(), pointer);
}

void store(const Value& value, const Value& pointer) {
  pointer.code->line("store {:t}, {:t}, align 1", value, pointer);
}

}  // namespace fusewright::cpugen
