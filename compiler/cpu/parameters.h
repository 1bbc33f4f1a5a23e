#pragma once

#include "compiler/cpu/code.h"
#include "compiler/launch.h"

namespace fusewright::cpugen {

/// A kernel's parameters. Each is read from its slot at the kernel's start.
class Parameters {
 public:
  explicit Parameters(Code& code) : code_(code) {}

  Value add(std::string_view name, Element element, Parameter parameter) {
    list.push_back(parameter);
    return code_.at_entry(name, [&] {
      return load({element}, advance({&code_, {Element::ptr}, "%slots"}, Element::i64, list.size() - 1));
    });
  }
  Value fixed(std::string_view name, int64_t value) {
    return add(name, Element::i64, {Parameter::Kind::fixed, 0, value});
  }
  /// Stack memory for `count` elements.
  Value buffer(const std::string& name, Element element, int64_t count) {
    return code_.buffer(name, element, fixed(name + "_size", count));
  }
  /// The address of `bytes` more of scratch memory.
  Value scratch(std::string_view name, int64_t bytes) {
    scratch_bytes += bytes;
    return add(name, Element::ptr, {Parameter::Kind::buffer, kScratchBuffer, scratch_bytes - bytes});
  }

  std::vector<Parameter> list;
  int64_t scratch_bytes = 0;

 private:
  Code& code_;
};

}  // namespace fusewright::cpugen
