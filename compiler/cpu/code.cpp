#include "compiler/cpu/code.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <optional>
#include <utility>

namespace fusewright::cpugen {

struct Helper {
  std::string name;
  std::optional<Type> result;
  std::string text;
  std::vector<const Helper*> callees = {};
  const Helper* older = nullptr;
};

namespace {

void append(auto& text, std::initializer_list<std::string_view> pieces) {
  for (std::string_view piece : pieces) text.append(piece);
}

/// A helper is often longer than the kernel that calls it, and there are only a few dozen, so each is written
/// once. The list takes no lock, which a forked child could inherit.
const Helper& find_or_write(const std::string& name, const std::function<Helper()>& write) {
  static std::atomic<const Helper*> newest = nullptr;
  for (const Helper* helper = newest; helper; helper = helper->older)
    if (helper->name == name) return *helper;
  auto* helper = new Helper(write());
  while (!newest.compare_exchange_weak(helper->older, helper)) continue;
  return *helper;
}

}  // namespace

int bits_of(Element element) {
  constexpr int kBits[] = {1, 4, 8, 16, 32, 64, 16, 32, 64, 64};
  return kBits[static_cast<int>(element)];
}

Element integer_of(int bits) {
  return static_cast<Element>(std::max(0, std::countr_zero(unsigned(bits)) - 1));
}

std::string_view Type::name() const {
#define WIDTHS(t)  \
  {t,              \
   "<2 x " t ">",  \
   "<4 x " t ">",  \
   "<8 x " t ">",  \
   "<16 x " t ">", \
   "<32 x " t ">", \
   "<64 x " t ">", \
   "<128 x " t ">"}
  static constexpr std::string_view kNames[][8] = {
      WIDTHS("i1"),  WIDTHS("i4"),   WIDTHS("i8"),    WIDTHS("i16"),    WIDTHS("i32"),
      WIDTHS("i64"), WIDTHS("half"), WIDTHS("float"), WIDTHS("double"), WIDTHS("ptr")};
#undef WIDTHS
  return kNames[static_cast<int>(element)][std::countr_zero(unsigned(lanes))];
}

bool Value::is_integer(int64_t value) const {
  return is_constant() && !type.is_float() && number.dtype() != f64 && number.as<int64_t>() == value;
}

void Code::write(fmt::string_view text, fmt::format_args args) {
  append(*text_, {"  "});
  fmt::vformat_to(fmt::appender(*text_), text, args);
  text_->push_back('\n');
}

Value Code::write(Type type, fmt::string_view text, fmt::format_args args) {
  Value result(this, type, fresh_name(stem_));
  append(*text_, {"  ", result.name, " = "});
  fmt::vformat_to(fmt::appender(*text_), text, args);
  text_->push_back('\n');
  return result;
}

std::string Code::fresh_name(std::string_view stem) {
  std::string name = "%";
  fmt::format_int number(++names_);
  append(name, {stem, ".", {number.data(), number.size()}});
  return name;
}

void Code::start_block(std::string label) {
  append(*text_, {label, ":\n"});
  block_ = std::move(label);
}

Code& Code::named(std::string_view stem) {
  stem_ = stem;
  return *this;
}

Value Code::at_entry(std::string_view stem, const std::function<Value()>& definition) {
  Text* text = std::exchange(text_, &entry_);
  std::string previous = std::exchange(stem_, stem);
  Value result = definition();
  text_ = text;
  stem_ = std::move(previous);
  return result;
}

Value Code::lane_numbers(Type type) {
  if (type.lanes == 1) return constant(type, 0);
  std::string text = "<";
  for (int lane = 0; lane < type.lanes; ++lane)
    text.append(lane ? ", " : "").append(Type{type.element}.name()).append(" ").append(std::to_string(lane));
  return {this, type, text + ">"};
}

Value Code::zeros() {
  auto define_zeros = [] {
    return Helper{"zeros", {}, "@zeros = private constant [128 x i64] zeroinitializer, align 64\n"};
  };
  include(find_or_write("zeros", define_zeros));
  return {this, {Element::ptr}, "@zeros"};
}

Value Code::variable(std::string_view stem, Type type) {
  return at_entry(stem, [&] { return define({Element::ptr}, "alloca {}", type.name()); });
}

Value Code::buffer(std::string_view stem, Element element, const Value& count) {
  return at_entry(stem, [&] {
    return define({Element::ptr}, "alloca {}, i64 {}, align 64", Type{element}.name(), count);
  });
}

Value Code::loop(std::string_view stem, const Value& begin, const Value& end, const Value& step,
                 const std::function<void(const Value&)>& body) {
  std::string name = fresh_name(stem).substr(1);
  line(
      "br label %{0}.test\n"
      "{0}.test:\n"
      "  %{0} = phi i64 [{1}, %{2}], [%{0}.next, %{0}.step]\n"
      "  %{0}.more = icmp slt i64 %{0}, {3}\n"
      "  br i1 %{0}.more, label %{0}.body, label %{0}.done",
      name, begin, block_, end);
  start_block(name + ".body");
  Value counter(this, {Element::i64}, "%" + name);
  body(counter);
  line(
      "br label %{0}.step\n"
      "{0}.step:\n"
      "  %{0}.next = add i64 %{0}, {1}\n"
      "  br label %{0}.test",
      name, step);
  start_block(name + ".done");
  return counter;
}

void Code::loop_while(std::string_view stem, const std::function<Value()>& condition, const Action& body) {
  std::string name = fresh_name(stem).substr(1);
  line("br label %{}.test", name);
  start_block(name + ".test");
  line("br i1 {1}, label %{0}.body, label %{0}.done", name, condition());
  start_block(name + ".body");
  body();
  line("br label %{}.test", name);
  start_block(name + ".done");
}

void Code::branch(std::string_view stem, const Value& condition, const Action& then,
                  const Action& otherwise) {
  std::string name = fresh_name(stem).substr(1);
  line("br i1 {1}, label %{0}.then, label %{0}.{2}", name, condition, otherwise ? "else" : "done");
  auto write_arm = [&](const char* suffix, const Action& arm) {
    start_block(name + suffix);
    arm();
    line("br label %{}.done", name);
  };
  write_arm(".then", then);
  if (otherwise) write_arm(".else", otherwise);
  start_block(name + ".done");
}

void Code::include(const Helper& helper) {
  if (std::ranges::count(helpers_, helper.name, &Helper::name) > 0) return;
  helpers_.push_back(&helper);
  for (const Helper* callee : helper.callees) include(*callee);
}

Value Code::call(const Helper& helper, Operands operands) {
  include(helper);
  auto arguments = fmt::join(operands, ", ");
  if (helper.result)
    return define(*helper.result, "call {} @{}({:t})", helper.result->name(), helper.name, arguments);
  line("call void @{}({:t})", helper.name, arguments);
  return {};
}

Value Code::call_library(const std::string& name, Type result, Operands operands) {
  auto declare = [&] {
    std::vector<std::string_view> types;
    for (const Value& operand : operands) types.push_back(operand.type.name());
    return Helper{
        name, result,
        fmt::format("declare {} @{}({}) nobuiltin nounwind\n", result.name(), name, fmt::join(types, ", "))};
  };
  return call(find_or_write(name, declare), operands);
}

Value Code::call_helper(const std::string& name, const std::vector<std::string_view>& parameters,
                        Operands operands, const std::function<Value(Operands)>& body) {
  auto write_helper = [&] {
    Code code;
    std::vector<Value> inputs;
    for (size_t k = 0; k < operands.size(); ++k)
      inputs.emplace_back(&code, operands[k].type, fmt::format("%{}", parameters[k]));
    Value result = body(inputs);
    Helper helper{name, result.code ? std::optional(result.type) : std::nullopt, "", code.helpers_};
    code.append_function(
        helper.text,
        fmt::format("internal {} @{}({:t}) {}", helper.result ? result.type.name() : "void", name,
                    fmt::join(inputs, ", "), helper.result ? "alwaysinline" : "noinline cold"),
        helper.result ? fmt::format("{:t}", result) : "void");
    return helper;
  };
  return call(find_or_write(name, write_helper), operands);
}

void Code::append_function(std::string& text, std::string_view signature, std::string_view result) const {
  append(text, {"define ",
                signature,
                " nounwind {\nentry:\n",
                {entry_.data(), entry_.size()},
                {body_.data(), body_.size()},
                "  ret ",
                result,
                "\n}\n"});
}

void Code::finish(std::string& text, std::string_view signature) const {
  append_function(text, signature, "void");
  for (const Helper* helper : helpers_) append(text, {"\n", helper->text});
}

}  // namespace fusewright::cpugen

fmt::appender fmt::formatter<fusewright::cpugen::Value>::format(const fusewright::cpugen::Value& value,
                                                                format_context& context) const {
  using namespace fusewright::cpugen;
  auto put = [&](std::string_view text) { return formatter<std::string_view>().format(text, context); };
  if (typed) put(value.type.name()), put(" ");
  if (!value.is_constant()) return put(value.name);

  Type scalar{value.type.element};
  if (value.type.lanes > 1) put("splat ("), put(scalar.name()), put(" ");
  if (scalar.is_float()) {
    // LLVM takes an f32 as the bits of the equal f64.
    double real = scalar.element == Element::f32 ? value.number.as<float>() : value.number.as<double>();
    format_to(context.out(), "0x{:016X}", std::bit_cast<uint64_t>(real));
  } else {
    put(format_int(value.number.as<int64_t>()).c_str());
  }
  return put(value.type.lanes > 1 ? ")" : "");
}
