#pragma once

// Moving vectors to and from memory. Lanes that a mask leaves out are not written, and cannot fault.

#include <optional>

#include "compiler/cpu/code.h"

namespace fusewright::cpugen {

/// Where a vector's lanes lie.
struct Footprint {
  Value pointer;
  std::optional<Value> offsets = {};  ///< Of each lane, in elements; without them the lanes are adjacent.
  std::optional<Value> mask = {};
};

/// Lanes that are left out may hold anything. If none is kept, a single pointer must still be readable.
Value load_lanes(Type type, const Footprint& from, int vector_bytes);
/// The same, for offsets into `length` adjacent elements. Those that lie within two vectors of each other, as
/// in resampling or in a small table, are shuffled out of whole vectors.
Value load_from_row(Type type, const Footprint& from, const Value& length, int vector_bytes);
/// Whole vectors of bf16s as f32s, in one AVX2 instruction each beside the load.
Value load_widening_bf16(const Value& pointer, int lanes);
void store_lanes(const Value& value, const Footprint& to, int vector_bytes);
/// Stores the first `count` lanes in pieces of halving size, on branches that repeat from run to run.
void store_prefix(const Value& value, const Value& pointer, const Value& count);

/// Lanes that lie `stride` elements apart. Those from `count` on, if it is given, are not wanted.
struct Spread {
  Value pointer, stride;
  std::optional<Value> count = {};
};

Value load_spread(Type type, const Spread& from);
void store_spread(const Value& value, const Spread& to);

inline constexpr int kLineBytes = 64;
Value starts_a_line(const Value& pointer);
/// Writes straight to memory, which saves reading the line first. The vector must be aligned to its size, or
/// to a line. Other threads may not see it until a fence.
void store_uncached(const Value& value, const Value& pointer);
void fence_uncached_stores(Code& code);

/// Asks for a line in the first or the second level of cache. Any address is safe.
void prefetch(const Value& pointer, int cache_level);

/// The side of the squares that are transposed in registers.
inline constexpr int kTransposeSide = 8;
/// The zeros that follow each row of a transposed copy, so that its tail needs no mask.
inline constexpr int kTilePadding = 16;

/// A matrix whose rows are `pitch` elements apart.
struct Matrix {
  Value pointer, pitch;
};

/// Fills `rows` by `columns` elements of `to`, at least `kTransposeSide` each, with the transpose of `from`.
void transpose(Element element, const Matrix& to, const Matrix& from, const Value& rows,
               const Value& columns);

}  // namespace fusewright::cpugen
