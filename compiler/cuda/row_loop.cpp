#include "compiler/cuda/row_loop.h"

#include <algorithm>

#include "compiler/cuda/expressions.h"

namespace fusewright::cudagen {

using namespace fusion;

RowLoop::RowLoop(Source& source, TilePrinter& tile, Placement& placement, const Body& body,
                 const Schedule& schedule, const Passes& passes)
    : source_(source), tile_(tile), placement_(placement), body_(body), s_(schedule) {
  for (StepId id = 0; id < std::ssize(body.steps); ++id) {
    if (is_shared_by_rows(body, body.steps[id])) {
      shared_.push_back(id);
    } else if (std::ranges::count(passes.list[0].loads, id) > 0) {
      own_.push_back(id);
    }
  }
  for (const Store& store : body.stores) {
    if (store.sums_rows) sums_.push_back(&store);
  }
}

bool RowLoop::provides(StepId load) const {
  return std::ranges::count(own_, load) + std::ranges::count(shared_, load) > 0;
}

void RowLoop::load_row(std::string_view comment, std::string_view row_block, const std::vector<StepId>& loads,
                       std::string_view prefix) {
  if (loads.empty()) return;
  source_.block(comment, [&] {
    placement_.place_row(row_block);
    placement_.for_chunks([&] {
      for (StepId id : loads) tile_.load(id, false, prefix);
    });
  });
}

void RowLoop::write(const std::function<void()>& write_row, const PartialOffsets& partials) {
  const std::string_view index = source_.index_type();
  for (const Store* sum : sums_) tile_.declare_sum(*sum);
  for (StepId id : own_) tile_.declare(id, true, "next");
  for (StepId id : shared_) tile_.declare(id, true);
  load_row("/* the first row */", "block", own_, "next");
  load_row("/* what all rows share */", "block", shared_, "x");
  std::string loop = fmt::format("for ({} row_block = block; row_block < {}; row_block += gridDim.x)", index,
                                 source_.index_parameter("row_blocks", s_.row_blocks()));
  source_.block(loop, [&] {
    for (StepId id : own_) tile_.take_next(id);
    load_row("/* the next row */", fmt::format("(row_block + {}(gridDim.x))", index), own_, "next");
    placement_.place_row("row_block");
    write_row();
  });
  if (!sums_.empty()) write_sums(partials);
}

// Each block leaves one row of every sum in scratch. If it holds several, they meet in shared memory first.
void RowLoop::write_sums(const PartialOffsets& partials) {
  source_.blank_line();
  placement_.place_row("block");
  const bool has_several_rows = s_.variable == Schedule::Variable::lanes;
  if (has_several_rows) {
    int bytes = 0;
    for (const Store* sum : sums_) bytes = std::max(bytes, size_of(body_.steps[sum->value].dtype));
    source_.line("const {} block_rows = {} * (32 >> lane_bits), first_row = block * block_rows;",
                 source_.index_type(), s_.row_warps);
    source_.line("__shared__ uint4 sums[{}];",
                 s_.threads() * s_.chunks * s_.col_width * bytes / kVectorBytes);
  }
  for (const Store* sum : sums_) {
    const auto number = static_cast<int>(sum - body_.stores.data());
    const std::string type = fmt::format("{}*", c_type(body_.steps[sum->value].dtype));
    const std::string totals = source_.parameter(type, fmt::format("partials{}", number),
                                                 {Parameter::Kind::scratch, 0, partials.at(number)});
    const std::string sums = fmt::format("reinterpret_cast<{}>(sums)", type);
    placement_.for_chunks([&] {
      tile_.write_sum(*sum, has_several_rows ? sums : totals,
                      has_several_rows ? "(row - first_row)" : "block");
    });
    if (has_several_rows)
      source_.line("add_rows(&{}[block * cols], {}, min(rows - first_row, block_rows), cols);", totals, sums);
  }
}

}  // namespace fusewright::cudagen
