// The modulated norms of diffusion transformers, in bf16.

#include "case.h"

namespace fusewright::cli {
namespace {

struct NormForm {
  bool residual;
  NormKind kind;
  bool affine;

  std::string name() const {
    return fmt::format("{}norm_scale_shift_{}{}", residual ? "scale_residual_" : "",
                       kind == NormKind::rms ? "rms" : "layer", affine ? "_affine" : "");
  }
  bool has_bias() const { return affine && kind == NormKind::layer; }

  /// x, shift and scale; then the residual and the gate, the weight and the bias, where the form has them.
  std::vector<Input> inputs(int64_t rows, int64_t length, int64_t modulated_rows) const {
    const Random full{{1, rows, length}, bf16}, channels{{length}, bf16};
    const Random modulation{{1, modulated_rows, length}, bf16};
    std::vector<Input> list{full, modulation, modulation};
    if (residual) list.insert(list.end(), {full, Random{{1, 1, length}, bf16}});
    if (affine) list.emplace_back(channels);
    if (has_bias()) list.emplace_back(channels);
    return list;
  }

  std::vector<Value> operator()(const std::vector<Value>& in) const {
    NormScaleShiftOptions options{.kind = kind, .eps = 1e-5};
    if (affine) options.weight = in[residual ? 5 : 3];
    if (has_bias()) options.bias = in.back();
    if (!residual) return {norm_scale_shift(in[0], in[1], in[2], options)};
    auto [y, r] = scale_residual_norm_scale_shift(in[3], in[0], in[4], in[1], in[2], options);
    return {y, r};
  }
};

void add_cases(std::vector<Case>& cases, const NormForm& form) {
  const bench::Workload workload = bench::workload(form, {.name = form.name()});
  for (int64_t rows : {128, 1024, 4096}) {
    for (int64_t length : {1024, 3072, 4096}) {
      const bool quick = rows == 1024 && length == 3072 && form.affine == (form.kind == NormKind::rms);
      cases.push_back({"norm", form.name(), shape_name({1, rows, length}, bf16), workload,
                       form.inputs(rows, length, rows), quick});
    }
  }
  // In training, one shift and one scale serve a whole sequence, so their gradients are sums over its rows.
  const Shape shape{1, 4096, 3072};
  const Case trained{"norm", form.name(), shape_name(shape, bf16), workload,
                     form.inputs(shape[1], shape[2], 1)};
  cases.push_back(with_backward(trained, std::vector<Input>(form.residual ? 2 : 1, Random{shape, bf16})));
}

}  // namespace

std::vector<Case> norm_suite() {
  std::vector<Case> cases;
  for (bool residual : {false, true}) {
    for (NormKind kind : {NormKind::layer, NormKind::rms}) {
      for (bool affine : {false, true}) add_cases(cases, {residual, kind, affine});
    }
  }
  return cases;
}

}  // namespace fusewright::cli
