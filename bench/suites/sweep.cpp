// Seeded sizes, types and layouts that nobody chose, to find the cliffs between the other suites' cases.

#include <cmath>
#include <random>

#include "case.h"

namespace fusewright::cli {
namespace {

constexpr int kDraws = 12;
constexpr DType kSweptTypes[] = {f16, bf16, f32, f64};
// In powers of two: the bytes of one operand, and the length of its rows.
constexpr double kLeastBytes = 24, kMostBytes = 26;
constexpr double kLeastColumns = 5, kMostColumns = 14;

enum class Placing { even, odd, misaligned, sliced };
constexpr const char* kPlacingNames[] = {"", "", "_misaligned", "_sliced"};

struct Drawn {
  Random matrix;
  std::string name;
};

// Every type meets every placing but one. The engine's own numbers are the same in every standard library.
Drawn draw_matrix(std::mt19937& engine, int draw) {
  auto between = [&](double least, double most) {
    return static_cast<int64_t>(std::exp2(least + (most - least) * std::ldexp(engine(), -32)));
  };
  const DType dtype = kSweptTypes[draw % 4];
  const int placing = (draw + draw / 4) % 4;
  int64_t columns = between(kLeastColumns, kMostColumns);
  columns = Placing(placing) == Placing::odd ? columns | 1 : columns / 8 * 8;
  Random matrix{{between(kLeastBytes, kMostBytes) / size_of(dtype) / columns, columns}, dtype};
  if (Placing(placing) == Placing::misaligned) matrix.offset = 1;
  if (Placing(placing) == Placing::sliced) matrix.strides = {columns + between(0, kLeastColumns), 1};
  return {matrix, shape_name(matrix.shape, dtype) + kPlacingNames[placing]};
}

}  // namespace

std::vector<Case> sweep_suite() {
  std::vector<Case> cases;
  std::mt19937 engine(1);
  for (int draw = 0; draw < kDraws; ++draw) {
    const auto [x, name] = draw_matrix(engine, draw);
    const Random dense{x.shape, x.dtype}, row{{x.shape[1]}, x.dtype};
    auto add = [&, name = name](const char* op, std::vector<Input> inputs, const auto& lambda) {
      cases.push_back({"sweep", op, name, bench::workload(lambda, {.name = op}), std::move(inputs)});
      return cases.back();
    };
    cases.push_back(
        with_backward(add("map", {x, dense}, [](Value a, Value b) { return relu(a) * b + a; }), {dense}));
    cases.push_back(with_backward(
        add("norm", {x, row}, [](Value a, Value w) { return layer_norm(a, {.weight = w}); }), {dense}));
    cases.push_back(
        with_backward(add("columns", {x, dense}, [](Value a, Value b) { return sum(a * b, 0); }), {row}));
    add("scan", {x}, [draw](Value a) { return linear_scan(0.9, a, draw % 3 == 0 ? 0 : 1).h; });
  }
  cases.front().quick = true;
  return cases;
}

}  // namespace fusewright::cli
