#include "emulator/translate.h"

#include <fmt/format.h>

#include <algorithm>
#include <regex>
#include <vector>

namespace emulator {
namespace {

using Matches = std::sregex_iterator;

/// `asm("op.x %0, %1;" : "=f"(r) : "f"(x))` becomes `r = ptx_op_x(x)`.
std::string translate_ptx(const std::string& line) {
  static const std::regex statement(
      R"re(\basm(?: volatile)?\("([\w.]+) %0((?:, %\d)*);"((?:[ :,]+"=?\w"\(\w+\))+)\))re");
  static const std::regex operand(R"(\((\w+)\))");
  // A prefetch changes nothing, even at a stray address.
  static const std::regex prefetch(R"(asm volatile\("prefetch\..*?\)\))");
  std::smatch parts;
  if (!std::regex_search(line, parts, statement)) return std::regex_replace(line, prefetch, "");

  std::vector<std::string> operands, sources;
  for (Matches match(parts[3].first, parts[3].second, operand); match != Matches(); ++match) {
    operands.push_back(match->str(1));
  }
  for (char digit : parts.str(2)) {
    if (digit < '0' || digit > '9') continue;
    size_t index = digit - '0';
    sources.push_back(index < operands.size() ? operands[index] : "missing_ptx_operand");
  }
  std::string opcode = parts.str(1);
  std::ranges::replace(opcode, '.', '_');
  return fmt::format("{}{} = ptx_{}({}){}", parts.prefix().str(), operands[0], opcode,
                     fmt::join(sources, ", "), translate_ptx(parts.suffix().str()));
}

std::string export_of(std::string_view declaration) {
  static const std::regex kernel(R"(__global__\s+void\s+(?:__launch_bounds__\((.*?)\)\s+)?(\w+)\s*\()");
  std::match_results<std::string_view::const_iterator> parts;
  if (!std::regex_search(declaration.begin(), declaration.end(), parts, kernel,
                         std::regex_constants::match_continuous)) {
    return "";
  }
  return fmt::format("EMULATOR_EXPORT({}, {})\n", parts.str(2), parts.str(1));
}

}  // namespace

std::string translate(std::string_view source) {
  // C++ wants `alignas` before the `static` that `__shared__` stands for.
  static const std::regex aligned_shared(R"(__shared__ alignas\()");
  std::string result, exports;
  for (size_t start = 0; start < source.size();) {
    std::string line(source.substr(start, source.find('\n', start) - start));
    size_t next = start + line.size() + 1;
    if (size_t at = line.find("__global__"); at != line.npos) exports += export_of(source.substr(start + at));
    if (line.find("asm") != line.npos) line = translate_ptx(line);
    if (line.find("__shared__") != line.npos)
      line = std::regex_replace(line, aligned_shared, "__shared__ __align__(");
    result += line + '\n';
    start = next;
  }
  return result + exports;
}

}  // namespace emulator
