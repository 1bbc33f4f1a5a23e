#include "compiler/cuda/placement.h"

#include <bit>

namespace fusewright::cudagen {

void Placement::place_block(bool backwards) {
  const std::string_view index = source_.index_type();
  source_.line("const {} block = {};", index,
               backwards && is_parted_ ? "gridDim.x - 1 - blockIdx.x" : "blockIdx.x");
  if (!is_parted_) return;
  if (s_.row_axes == 0) return source_.line("const {} part = block;", index);
  // Neighbouring blocks should touch neighbouring memory.
  bool parts_are_fastest = body_.is_map() || s_.clustered;
  auto [slow, fast] = parts_are_fastest ? std::pair("row_block", "part") : std::pair("part", "row_block");
  int64_t count = parts_are_fastest ? s_.parts : s_.row_blocks();
  std::string name = fmt::format("{}s", fast);
  std::string quotient = source_.quotient("block", count, name);
  source_.line("const {0} {1} = {2}, {3} = block - {1} * {4};", index, slow, quotient, fast,
               source_.index_parameter(name, count));
}

void Placement::place_thread(bool is_parted, bool backwards) {
  is_parted_ = is_parted;
  if (is_flat()) {
    source_.line("constexpr int lanes = 32;");
    source_.line("const int warp = threadIdx.x / lanes, lane = threadIdx.x % lanes;");
    return source_.line("const {0} first_col = {0}(blockIdx.x) * {1} + {2};", source_.index_type(),
                        s_.cols_per_step(),
                        times(times("warp", s_.chunks) + " * lanes + lane", s_.col_width));
  }
  place_block(backwards);
  int lane_bits = std::countr_zero(static_cast<unsigned>(s_.lanes));
  if (s_.variable == Schedule::Variable::lanes) {
    source_.parameter("int", "lane_bits", {Parameter::Kind::fixed, 0, lane_bits});
  } else {
    source_.line("constexpr int lane_bits = {};", lane_bits);
  }
  source_.line("const int lanes = 1 << lane_bits, warps = {};",
               s_.variable == Schedule::Variable::warps ? "blockDim.x / 32" : fmt::to_string(s_.warps));
  source_.line("const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;");
  if (s_.rows_are_fastest()) {
    source_.line("const int x = lane >> (5 - lane_bits), y = lane & (31 >> lane_bits);");
  } else {
    source_.line("const int x = lane & (lanes - 1), y = lane >> lane_bits;");
  }
  // The parts of a row take its steps in turn, so that blocks which run together read neighbouring memory.
  std::string first =
      is_parted_ ? times("part * warps * lanes", int64_t{s_.chunks} * s_.col_width) + " + " : "";
  bool has_one_warp = s_.variable != Schedule::Variable::warps && s_.warps == 1;
  std::string warp = times(s_.row_warps == 1 ? "warp" : "warp % warps", s_.chunks);
  source_.line("const {} first_col = {}{};", source_.index_type(), first,
               times(has_one_warp ? "x" : warp + " * lanes + x", s_.col_width));
}

void Placement::place_row(std::string_view row_block) {
  std::string row(row_block);
  if (s_.row_warps > 1) row = fmt::format("({} * {} + warp / warps)", row, s_.row_warps);
  row = row == "0" ? "y" : row + " * (32 >> lane_bits) + y";
  source_.line("const {} own_row = {};", source_.index_type(), times(row, s_.row_width));
  tile_.claim_row();
}

void Placement::place_row() {
  if (!is_flat()) place_row(!is_parted_ ? "block" : s_.row_axes > 0 ? "row_block" : "0");
}

std::string Placement::chunk_col() const {
  return fmt::format("first_col{}{}{}", s_.aligned_to ? " - shift" : "", s_.loops ? " + done" : "",
                     s_.chunks > 1 ? " + " + times("k * lanes", s_.col_width) : "");
}

}  // namespace fusewright::cudagen
