#pragma once

// LLVM IR as text. Arithmetic on `Value`s writes one instruction for each operator, so that the same
// formula serves scalars and vectors of any width.

#include <fusewright/dtype.h>

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace fusewright::cpugen {

enum class Element : uint8_t { i1, i4, i8, i16, i32, i64, f16, f32, f64, ptr };

int bits_of(Element element);
Element integer_of(int bits);

struct Type {
  Element element = Element::i64;
  int lanes = 1;  ///< A power of two up to 128. One lane is a scalar.

  bool is_float() const { return element >= Element::f16 && element <= Element::f64; }
  Type of(Element other) const { return {other, lanes}; }
  std::string_view name() const;
  bool operator==(const Type&) const = default;
};

class Code;

/// A register or a constant. As an operand, a bare number takes the other operands' type, and a scalar is
/// repeated in each of their lanes.
struct Value {
  Code* code = nullptr;
  Type type = {};
  std::string name = {};  ///< Empty for a constant that has `number` in every lane.
  Number number = {};

  Value() = default;
  template <class T>
    requires std::is_arithmetic_v<T>
  Value(T bare) : number(bare) {}
  Value(Code* code, Type type, std::string name, Number number = {})
      : code(code), type(type), name(std::move(name)), number(number) {}

  bool is_constant() const { return name.empty(); }
  bool is_integer(int64_t value) const;
};

using Action = std::function<void()>;
using Operands = std::span<const Value>;

/// A function that kernels call, or a constant that they read.
struct Helper;

/// Writes one function.
class Code {
 public:
  Code() = default;
  Code(const Code&) = delete;
  Code& operator=(const Code&) = delete;

  /// Templates print a value's name for `{}`, and its type and name for `{:t}`.
  template <class... Args>
  void line(fmt::string_view text, const Args&... args) {
    write(text, fmt::make_format_args(args...));
  }
  /// The same for an instruction with a result, which is named after the current stem.
  template <class... Args>
  Value define(Type type, fmt::string_view text, const Args&... args) {
    return write(type, text, fmt::make_format_args(args...));
  }
  /// Names the registers that are defined from here on.
  Code& named(std::string_view stem);
  /// Writes at the function's start, so that the result can be used anywhere.
  Value at_entry(std::string_view stem, const std::function<Value()>& definition);

  Value constant(Type type, Number number) { return {this, type, {}, number}; }
  /// 0, 1, 2, ... across the lanes.
  Value lane_numbers(Type type);
  /// The address of the widest vector of zeros. An unwanted load reads these, since arithmetic on stray bits
  /// is very slow if they happen to be subnormal.
  Value zeros();
  /// The address of a local variable, which LLVM keeps in registers unless it is indexed.
  Value variable(std::string_view stem, Type type);
  /// The address of `count` elements on the stack. `count` must be known at the function's start.
  Value buffer(std::string_view stem, Element element, const Value& count);

  /// Returns the first counter value that is not below `end`.
  Value loop(std::string_view stem, const Value& begin, const Value& end, const Value& step,
             const std::function<void(const Value&)>& body);
  void loop_while(std::string_view stem, const std::function<Value()>& condition, const Action& body);
  void branch(std::string_view stem, const Value& condition, const Action& then,
              const Action& otherwise = {});

  /// Calls a function from outside the module.
  Value call_library(const std::string& name, Type result, Operands operands);
  /// Calls a helper, which `body` writes from its parameters once in the process, so the name must tell all
  /// that it depends on. One that returns a value is inlined, and one that returns `Value()` is not: it is
  /// called seldom, from loops that should keep their registers.
  Value call_helper(const std::string& name, const std::vector<std::string_view>& parameters,
                    Operands operands, const std::function<Value(Operands)>& body);

  /// Appends the function, which returns nothing, and the helpers that it calls.
  void finish(std::string& text, std::string_view signature) const;

 private:
  void write(fmt::string_view text, fmt::format_args args);
  Value write(Type type, fmt::string_view text, fmt::format_args args);
  std::string fresh_name(std::string_view stem);
  void start_block(std::string label);
  void append_function(std::string& text, std::string_view signature, std::string_view result) const;
  void include(const Helper& helper);
  Value call(const Helper& helper, Operands operands);

  using Text = fmt::basic_memory_buffer<char, 8192>;
  Text entry_, body_;
  Text* text_ = &body_;
  std::string stem_ = "t", block_ = "entry";
  int names_ = 0;
  std::vector<const Helper*> helpers_;
};

/// Integers are signed and wrap. Floats compare as in C.
Value operator+(const Value& a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator*(const Value& a, const Value& b);
Value operator/(const Value& a, const Value& b);
Value operator&(const Value& a, const Value& b);
Value operator|(const Value& a, const Value& b);
Value operator^(const Value& a, const Value& b);
Value operator<<(const Value& a, const Value& b);
Value operator>>(const Value& a, const Value& b);
Value operator<(const Value& a, const Value& b);
Value operator<=(const Value& a, const Value& b);
Value operator==(const Value& a, const Value& b);
Value operator!=(const Value& a, const Value& b);
inline Value operator>(const Value& a, const Value& b) { return b < a; }
inline Value operator>=(const Value& a, const Value& b) { return b <= a; }
Value operator-(const Value& a);
Value operator~(const Value& a);

/// Any other instruction, by its name in LLVM: "udiv", "icmp ult", "zext", "fma".
Value binary(std::string_view opcode, const Value& a, const Value& b);
Value compare(std::string_view opcode, const Value& a, const Value& b);
Value cast(std::string_view opcode, const Value& a, Element to);
Value intrinsic(std::string_view name, std::initializer_list<Value> operands);
/// Calls the C library on each lane. `name` is that of the f64 function.
Value library_function(std::string_view name, Operands operands);

Value select(const Value& condition, const Value& a, const Value& b);
inline Value is_nan(const Value& a) { return compare("fcmp uno", a, 0); }
inline Value bitcast(const Value& a, Element to) { return cast("bitcast", a, to); }
/// The same bits, as lanes of another width.
Value regrouped(const Value& a, Element to);
/// Widens or narrows an integer.
Value resize(const Value& a, Element to, bool is_signed = true);

/// Repeats a scalar; a vector is returned as it is.
Value splat(const Value& a, int lanes);
Value lane_of(const Value& a, const Value& lane);
/// Lane k of the result is lane `pick(k)` of a and b, laid end to end.
Value shuffle(const Value& a, const Value& b, int lanes, const std::function<int(int)>& pick);
Value reversed(const Value& vector);
/// One vector of them all. Their number is a power of two.
Value end_to_end(Operands vectors);
/// A mask as one integer, with a bit for each lane.
Value mask_bits(const Value& mask);

/// The address `count` elements past `pointer`.
Value advance(const Value& pointer, Element element, const Value& count);
/// These need no alignment.
Value load(Type type, const Value& pointer);
void store(const Value& value, const Value& pointer);

}  // namespace fusewright::cpugen

template <>
struct fmt::formatter<fusewright::cpugen::Value> {
  bool typed = false;

  constexpr auto parse(format_parse_context& context) {
    typed = context.begin() != context.end() && *context.begin() == 't';
    return context.begin() + typed;
  }
  appender format(const fusewright::cpugen::Value& value, format_context& context) const;
};
