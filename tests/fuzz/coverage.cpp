#include "fuzz/coverage.h"

#include <algorithm>

namespace fusewright::fuzz {

bool ScheduleKind::matches(std::string_view schedule) const {
  return schedule.starts_with(phrases.front()) && std::ranges::all_of(phrases, [&](std::string_view phrase) {
           return schedule.find(phrase) != std::string_view::npos;
         });
}

std::span<const ScheduleKind> schedule_kinds(bool is_cuda) {
  static const ScheduleKind kCpu[] = {
      {{"map of one element"}},
      {{"map", " 1x"}},
      {{"map", " 2x"}},
      {{"map", " 4x"}},
      {{"map", "reversed"}},
      {{"map", "spaced"}},
      {{"map", "strided"}},
      {{"map", "tiled", "transposed"}},
      {{"map", "folded", "periodic"}},
      {{"map", "folded", "irregular"}},
      {{"map", "uncached"}},
      {{"map", "bundled"}},
      {{"reduce rows", " 1x"}},
      {{"reduce", " 2x"}},
      {{"reduce rows", " 4x"}},
      {{"reduce rows", "reversed"}},
      {{"reduce rows", "spaced"}},
      {{"reduce rows", "strided"}},
      {{"reduce rows", "tiled"}},
      {{"reduce rows", ", long"}},
      {{"reduce rows", "split"}},
      {{"reduce rows", "side reductions"}},
      {{"reduce columns", " 1x"}},
      {{"reduce columns", " 4x"}},
      {{"reduce columns", "reversed"}},
      {{"reduce columns", "one vector"}},
      {{"reduce columns", "spaced"}},
      {{"reduce columns", "strided"}},
      {{"reduce columns", "tiled"}},
      {{"reduce columns", ", long"}},
      {{"reduce columns", "split"}},
      {{"reduce", "uncached"}},
      {{"recurrent scan"}},
      {{"chunk scan"}},
      {{"", "scan", " 1x"}},
      {{"", "scan", " 2x"}},
      {{"", "scan", " 4x"}},
      {{"", "scan", "reversed"}},
      {{"", "scan", "spaced"}},
      {{"", "scan", "strided"}},
      {{"", "scan", "tiled"}},
      {{"", "scan", ", long"}},
      {{"", "scan", "uncached"}},
      {{"scatter sum", "running totals"}},
      {{"scatter sum", "linked lists"}},
      {{"scatter sum", "only the rows that are named"}},
  };
  static const ScheduleKind kCuda[] = {
      {{"flat"}},
      {{"flat", "64-bit"}},
      {{"flat", "runs move together"}},
      {{"", "share the launch"}},
      {{"rows;", "shifted"}},
      {{"tiles;"}},
      {{"tiles, resident"}},
      {{"tiles, in a loop"}},
      {{"tiles, split"}},
      {{"rows, resident in registers"}},
      {{"rows, resident", "shifted"}},
      {{"rows, resident", "side reductions"}},
      {{"rows, resident", "shifted", "side reductions"}},
      {{"rows, resident across a cluster"}},
      {{"rows, in a loop"}},
      {{"rows, in a loop", "shifted"}},
      {{"rows, split"}},
      {{"rows, split", "shifted"}},
      {{"rows, held by teams"}},
      {{"rows", "64-bit"}},
      {{"columns;"}},
      {{"columns, resident in registers"}},
      {{"columns, resident across a cluster"}},
      {{"columns, in a loop"}},
      {{"columns, split"}},
      {{"columns, held by teams"}},
      {{"recurrent scan; rows"}},
      {{"recurrent scan; rows", "shifted"}},
      {{"recurrent scan; columns"}},
      {{"recurrent scan; tiles"}},
      {{"chunk scan; rows;"}},
      {{"chunk scan; rows, in a loop"}},
      {{"chunk scan; rows", "shifted"}},
      {{"chunk scan; columns;"}},
      {{"chunk scan; columns, in a loop"}},
      {{"chunk scan; tiles"}},
      {{"chunk scan, split between blocks; rows"}},
      {{"chunk scan, split between blocks; columns"}},
      {{"chunk scan, split between blocks; tiles"}},
      {{"", "scan", "64-bit"}},
      {{"scatter sum", "searches"}},
      {{"scatter sum", "lists the entries"}},
      {{"scatter sum", "sorts"}},
      {{"scatter sum", "finds"}},
      {{"scatter sum", "every row"}},
      {{"scatter sum", "the rows that are named"}},
  };
  if (is_cuda) return kCuda;
  return kCpu;
}

}  // namespace fusewright::fuzz
