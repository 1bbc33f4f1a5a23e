#pragma once

// Opening NVIDIA's libraries at run time.

#include <dlfcn.h>
#include <fusewright/error.h>

#include <string>

namespace fusewright::runtime::gpu {

/// A shared library that is never closed, since objects in static storage may use it until the very end.
class Library {
 public:
  explicit Library(const std::string& path) : path_(path), handle_(dlopen(path.c_str(), RTLD_NOW)) {
    if (!handle_) throw Error("{}", dlerror());
  }

  template <class F>
  void bind(F*& function, const char* symbol) const {
    function = reinterpret_cast<F*>(dlsym(handle_, symbol));
    if (!function) throw Error("{} lacks {}", path_, symbol);
  }

 private:
  std::string path_;
  void* handle_;
};

}  // namespace fusewright::runtime::gpu
