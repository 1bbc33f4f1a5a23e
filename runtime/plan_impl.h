#pragma once

#include <fusewright/plan.h>

#include <filesystem>

#include "compiler/compile.h"
#include "runtime/call.h"

namespace fusewright {

struct Plan::Impl {
  /// An argument or an output, as its caller must provide it.
  struct Operand {
    Spec spec;
    bool is_number = false;
    int misalignment = 0;
    std::string same_as = {};  ///< For an output: what memory of an argument it is, if any, in words.
    bool is_view = false;      ///< No kernel writes it.
  };

  std::string name;
  Target target;
  int argument_count = 0;
  std::vector<Operand> operands = {};  ///< By buffer.
  std::vector<std::pair<int, ir::NumberRange>> ranges = {};
  std::vector<Launch> launches = {};
  /// Where each of the other buffers would lie in one block of scratch memory, which is this long.
  std::map<int, int64_t> scratch_offsets = {};
  int64_t scratch_block_bytes = 0;

  std::string text = {};
  std::vector<Kernel> kernels = {};
  int64_t scratch_bytes = 0;
  double bytes_over_floor = 1;
};

namespace runtime {

Plan make_plan(const Program& program, const Call& call, const Target& target);

/// "sm_90" or "cpu, 32-byte vectors".
std::string name_of(const Target& target);

/// Writes each name's content into the folder, which is made if need be. An error starts with `op`.
void write_files(std::string_view op, const std::filesystem::path& folder,
                 const std::map<std::string, std::string>& files);

}  // namespace runtime
}  // namespace fusewright
