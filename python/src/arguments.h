#pragma once

// Reading a call's Python arguments: their addresses through DLPack, and the key of their layouts.

#include <dlpack/dlpack.h>
#include <fusewright/prepared.h>

#include <memory_resource>

#include "binding.h"

namespace fusewright::python {

/// An array as DLPack describes it.
struct Array {
  DLTensor tensor;
  nb::object capsule = {};  ///< Keeps the shape and the strides, unless the array itself does.

  void* data() const { return static_cast<std::byte*>(tensor.data) + tensor.byte_offset; }
};

/// How to read the arrays of one library.
class Importer {
 public:
  /// Uses the C exchange interface of `array_type` if it has one, and else the two callables. `torch` is that
  /// module if the arrays are its tensors, and else None.
  Importer(nb::handle array_type, nb::object to_capsule, nb::object current_stream, nb::handle torch);

  Array read(nb::handle array) const;
  Stream stream(int device) const;

  /// What DLPack drops of a PyTorch tensor: its lazy negation, and whether it needs a gradient.
  int marks(nb::handle array) const;
  /// What PyTorch's autograd would do with tensors that have, between them, these marks.
  int mode(int marks) const;

 private:
  const DLPackExchangeAPI* exchange_ = nullptr;
  nb::object to_capsule_, current_stream_;
  nb::object is_neg_, requires_grad_, is_grad_enabled_, forward_ad_;
};

/// One walk through nested tuples, lists and dicts, in the order of the package's `flatten`.
class Arguments {
  // A usual call's vectors fit here, and so cost no allocation.
  std::byte room_[2048];
  std::pmr::monotonic_buffer_resource arena_{room_, sizeof room_};

 public:
  /// `roles` maps any other type to an `Importer`, to `int` or `float` for a number, to None for a constant,
  /// or to NotImplemented for a traced value.
  explicit Arguments(nb::handle roles);

  void read(nb::handle tree, int depth = 0);
  /// For a caller that knows the layouts already, and wants no key.
  void read_addresses(nb::handle leaf);

  /// Equal for two calls if one launch list serves both.
  nb::object key();

  std::pmr::vector<nb::object> leaves{&arena_};
  std::pmr::vector<Prepared::Slot> slots{&arena_};
  bool traced = false;

 private:
  nb::handle role_of(nb::handle leaf) const;
  void add_number(nb::handle leaf, Number number);
  void add_array(nb::handle leaf, const Importer& importer);
  void add_constant(nb::handle constant);

  nb::handle roles_;
  std::pmr::vector<int64_t> words_{&arena_};
  std::pmr::vector<nb::object> constants_{&arena_};
  const Importer* importer_ = nullptr;
  int marks_ = 0;
};

/// Kernels are compiled for an address's remainder by this.
inline constexpr uintptr_t kAlignment = 16;

}  // namespace fusewright::python
