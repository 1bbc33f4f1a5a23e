#pragma once

// The table of operations. Each is one C++ expression, which is both run and printed.

#include <fusewright/fusewright.h>

#include <span>
#include <string_view>

namespace fusewright::fuzz {

/// The names that an expression may use. Those that it does are drawn to suit `x`, in roles.cpp.
struct Roles {
  Value x;
  Value y, z;                  ///< Tensors or numbers that broadcast with x.
  Value whole, mask;           ///< The same, but of an integer type, and boolean.
  Value like, other_like;      ///< Floats of x's shape.
  Value piece, other_piece;    ///< Have x's shape, except along `axis`.
  Value source, other_source;  ///< Earlier floats, on which x is likely to depend.
  Value number, fraction;      ///< Constants, arguments or 0-d tensors. The second lies between 0 and 1.
  Value seed, salt;
  std::optional<Value> weight, bias;    ///< Of the extents of `axes`, or else of axis 1.
  Value gain, spread;                   ///< The same, but always given. The second is positive.
  Value shift, scale, gate;             ///< In any form that `norm_scale_shift` takes.
  Value decay;                          ///< A scan's gate, which broadcasts to x.
  std::optional<Value> initial, reset;  ///< For a scan along `axis`, or else axis 1.
  Value rows, places;  ///< Indices along `axis`, some far out of range: a list, and one for each element.
  Value distinct;      ///< A list in which none repeats.
  Value taps;          ///< A convolution's weight.
  Value states;        ///< A few floats, for a last axis that x lacks.
  Value grouped;       ///< Floats of [rows, groups, a power of two].
  Value far;           ///< Broadcasts with x, and is indexed past 2^32.

  int axis, other_axis;
  std::vector<int> axes, kept_axes, order;
  Shape regrouped, expanded, widths;
  Shape repeats, own_widths;  ///< The second are narrow enough for any mode of padding.
  Shape to_whole_blocks;      ///< Widths that pad the last axis to a multiple of 32.
  int64_t start, stop, step, extent, chunks, groups, piece_length;
  int64_t window;  ///< A few elements that fit along `axis`.
  bool flag;
  DType dtype, byte_float;
  int format, mode;
  Activation activation;
  ScanSchedule schedule;
};

/// What an operation needs of `x`. A value that falls short is cast, padded or reshaped first.
enum Needs : unsigned {
  kAnything = 0,
  kTensor = 1 << 0,
  kNumeric = 1 << 1,
  kInteger = 1 << 2,
  kBits = 1 << 3,  ///< An integer or a boolean.
  kFloat = 1 << 4,
  kAxis = 1 << 5,
  kThreeAxes = 1 << 6,  ///< At least.
  kSequences = 1 << 7,  ///< Exactly three axes.
  kElements = 1 << 8,
};

struct Operation {
  int weight;  ///< How often it is drawn.
  unsigned needs;
  std::string_view text;
  std::vector<Value> (*apply)(const Roles&);
};

inline std::vector<Value> listed(Scanned scanned) { return {scanned.h, scanned.last}; }
inline std::vector<Value> listed(Convolved result) { return {result.y, result.last}; }
inline std::vector<Value> listed(Extremes found) { return {found.values, found.indices}; }
std::vector<Value> listed(const auto& results) { return detail::flatten(results); }

#define FUZZ_OPERATION(weight, needs, ...)                                 \
  Operation {                                                              \
    weight, needs, #__VA_ARGS__, [](const Roles& roles) {                  \
      struct Scope : Roles {                                               \
        std::vector<Value> results() const { return listed(__VA_ARGS__); } \
      };                                                                   \
      return Scope{roles}.results();                                       \
    }                                                                      \
  }

std::span<const Operation> operations();

}  // namespace fusewright::fuzz
