// Tensors as text, with the middle of large ones left out.

#include "compiler/ir/scalar.h"
#include "compiler/ir/shape.h"
#include "runtime/float_mode.h"
#include "runtime/tensor_impl.h"

namespace fusewright {
namespace {

// A tensor with more elements shows only the edges of each axis, and stops once it has shown this many.
constexpr int64_t kMaxShown = 1000;
constexpr int64_t kEdge = 3;

struct Printer {
  bool elides;
  int64_t shown = 0;
  std::string text = {};

  void element(const Tensor& tensor) {
    Number number = ir::read_element(tensor.to(cpu).data(), tensor.dtype());
    if (ir::is_narrow(tensor.dtype())) {
      text += fmt::format("{:.5g}", number.as<float>());
    } else {
      text += tensor.dtype() == f32 ? fmt::to_string(number.as<float>()) : to_string(number);
    }
    ++shown;
  }

  /// The axes before `axis` have been sliced down to one element.
  void print(const Tensor& tensor, int axis) {
    int rank = static_cast<int>(tensor.shape().size());
    if (axis == rank) return element(tensor);
    std::string separator = axis + 1 == rank ? ", " : ",\n" + std::string(axis + 1, ' ');
    int64_t extent = tensor.shape()[axis];
    text += '[';
    for (int64_t i = 0; i < extent; ++i) {
      if (i > 0) text += separator;
      if (shown == kMaxShown) {
        text += "...";
        break;
      }
      if (elides && i == kEdge && extent > 2 * kEdge) {
        text += "..." + separator;
        i = extent - kEdge;
      }
      print(tensor.slice(axis, i, i + 1), axis + 1);
    }
    text += ']';
  }
};

}  // namespace

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return "no tensor";
  const runtime::StandardFloatMode mode;
  Printer printer{.elides = tensor.numel() > kMaxShown};
  if (tensor.numel() > 0) printer.print(printer.elides ? tensor : tensor.to(cpu), 0);
  return fmt::format("{} on {}{}{}", ir::describe(tensor.dtype(), tensor.shape()), tensor.device(),
                     tensor.shape().size() > 1 && tensor.numel() > 0 ? ":\n" : ": ",
                     tensor.numel() > 0 ? printer.text : "[]");
}

}  // namespace fusewright
