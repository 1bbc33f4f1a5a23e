#pragma once

#include <cfenv>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace fusewright::runtime {

/// While it lives, the thread rounds to nearest, keeps subnormals and traps on nothing, whatever its owner
/// has chosen. It goes around all our arithmetic on the host: kernels, conversions and the compiler's.
class StandardFloatMode {
 public:
  StandardFloatMode() : differs_(!is_standard()) {
    if (differs_) std::fegetenv(&callers_), std::fesetenv(FE_DFL_ENV);
  }
  ~StandardFloatMode() {
    if (differs_) std::fesetenv(&callers_);
  }
  StandardFloatMode(const StandardFloatMode&) = delete;
  StandardFloatMode& operator=(const StandardFloatMode&) = delete;

 private:
  // Saving the whole environment takes longer than a small kernel does.
  static bool is_standard() {
#ifdef __x86_64__
    return (_mm_getcsr() & ~_MM_EXCEPT_MASK) == _MM_MASK_MASK;
#else
    return false;
#endif
  }

  bool differs_;
  std::fenv_t callers_;
};

}  // namespace fusewright::runtime
