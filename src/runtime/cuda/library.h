#pragma once

// Opening NVIDIA's libraries at run time.

#include <dlfcn.h>
#include <fusewright/error.h>

#include <optional>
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

/// The outcome of one attempt to open something, so that a failure is reported again without a new search.
template <class T>
class Opened {
 public:
  explicit Opened(T (*open)()) {
    try {
      value_ = open();
    } catch (const Error& error) {
      failure_ = error.what();
    }
  }

  const T& get() const {
    if (!value_) throw Error("{}", failure_);
    return *value_;
  }

 private:
  std::optional<T> value_;
  std::string failure_;
};

}  // namespace fusewright::runtime::gpu
