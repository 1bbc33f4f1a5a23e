#pragma once

// LLVM IR to machine code.

#include <string>

namespace fusewright::runtime {

struct Host {
  std::string cpu;
  int vector_bytes;  ///< The widest that it can run.
};

const Host& host();

enum class CodeForm { object, assembly };

/// Uses the instruction set that brought vectors of `vector_bytes`, whether or not the host has it.
std::string generate_code(const std::string& source, int vector_bytes, CodeForm form);
/// What that code depends on besides the source.
std::string code_recipe(int vector_bytes);

}  // namespace fusewright::runtime
