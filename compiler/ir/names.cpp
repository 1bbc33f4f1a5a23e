// How the small public types print.

#include <fusewright/spec.h>

namespace fusewright {

std::string to_string(DType dtype) { return std::string(detail::info(dtype).name); }

std::string to_string(Number number) {
  if (number.dtype() == boolean) return fmt::to_string(number.as<bool>());
  return number.dtype() == f64 ? fmt::to_string(number.as<double>()) : fmt::to_string(number.as<int64_t>());
}

std::string to_string(Device device) {
  return device.is_cuda() ? fmt::format("cuda:{}", device.index) : "cpu";
}

}  // namespace fusewright
