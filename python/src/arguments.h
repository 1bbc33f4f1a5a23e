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
  /// Its lowest address, and the one past its highest.
  std::pair<intptr_t, intptr_t> extent() const;
};

/// How to read the arrays of one library.
class Importer {
 public:
  /// Uses the C exchange interface of `array_type` if it has one, and else the next two callables.
  /// `before_writing` may refuse the outputs of an `into`. `torch` is that module if the arrays are its
  /// tensors.
  Importer(nb::handle array_type, nb::object to_capsule, nb::object current_stream, nb::object before_writing,
           nb::handle torch);

  Array read(nb::handle array) const;
  Stream stream(int device) const;
  void before_writing(std::span<const nb::object> outputs) const;

  /// Whether kernels would miss something that DLPack drops: that a PyTorch tensor is lazily negated, or has
  /// no memory.
  bool misleads(nb::handle array, const Array& described) const;
  bool requires_grad(nb::handle array) const;

  /// What PyTorch is doing around a call.
  struct Mode {
    bool backward = false;  ///< Autograd records it.
    bool forward = false;   ///< Tensors may have tangents.
    bool watched = false;   ///< A tracer or a dispatch mode expects to see every operation.
    bool profiled = false;
  };
  Mode mode(bool any_requires_grad) const;

 private:
  struct Torch {
    explicit Torch(nb::handle module);

    nb::object is_neg, storage_offset, requires_grad, is_grad_enabled, is_jit_tracing;
    nb::object dispatch_modes, function_modes, early_dispatch_modes;
    nb::object forward_ad_globals, profiler_globals;
  };

  const DLPackExchangeAPI* exchange_ = nullptr;
  nb::object to_capsule_, current_stream_, before_writing_;
  std::optional<Torch> torch_;
};

/// One walk through nested tuples, lists and dicts, in the order of the package's `flatten`.
class Arguments {
  // A usual call's vectors fit here, and so cost no allocation.
  std::byte room_[2048];
  std::pmr::monotonic_buffer_resource arena_{room_, sizeof room_};

 public:
  /// `roles` says what to do with each other type; the package's `_roles.py` lists the answers.
  explicit Arguments(nb::handle roles);

  void read(nb::handle tree, int depth = 0);
  /// For a caller that knows the layouts already, and wants no key.
  void read_addresses(nb::handle leaf);
  /// Reads the outputs of an `into`, and notes how each lies in memory against the other leaves.
  void read_outputs(nb::handle tree);
  void before_writing() const { importer_->before_writing(std::span(leaves).subspan(first_output_)); }

  /// Equal for two calls if one launch list serves both, and the first call's checks hold for the second.
  nb::object key();

  std::pmr::vector<nb::object> leaves{&arena_};
  std::pmr::vector<Prepared::Slot> slots{&arena_};
  bool traced = false;    ///< There is a traced value among them.
  bool indirect = false;  ///< Kernels cannot be launched on them as they are.
  bool profiled = false;

 private:
  nb::handle role_of(nb::handle leaf) const;
  /// A named tuple is one if it holds only numbers.
  bool is_constant(nb::handle leaf, nb::handle role) const;
  void add_number(nb::handle leaf, Number number);
  void add_array(nb::handle leaf, const Importer& importer);
  void add_constant(nb::handle constant, int depth);
  /// For an output that is itself one of the arguments, and so need not be read again. False for any other.
  bool add_in_place(nb::handle output);
  void add_overlaps();

  nb::handle roles_;
  std::pmr::vector<int64_t> words_{&arena_};
  std::pmr::vector<nb::object> constants_{&arena_};
  std::pmr::vector<std::pair<int64_t, size_t>> by_identity_{
      &arena_};                                                    ///< The arguments of an `into`, sorted.
  std::pmr::vector<std::pair<size_t, size_t>> in_place_{&arena_};  ///< An output's leaf, and its argument's.
  const Importer* importer_ = nullptr;
  size_t first_output_ = 0;
  bool any_requires_grad_ = false;
};

/// Kernels are compiled for an address's remainder by this.
inline constexpr uintptr_t kAlignment = 16;

}  // namespace fusewright::python
