#include "arguments.h"

#include <algorithm>
#include <array>
#include <bit>

namespace fusewright::python {
namespace {

constexpr size_t kUsualLeaves = 12, kUsualWords = 96;
// Keeps a list that holds itself from overflowing the stack.
constexpr int kMaxNesting = 32;

// A tensor without memory has its offset for an address, and no offset is as great as this.
constexpr uintptr_t kSurelyAnAddress = uintptr_t{1} << 40;

// Where specs are taken to lie for an `into`: above all real memory, and further apart than any array is
// long.
constexpr uintptr_t kFirstImaginaryAddress = uintptr_t{1} << 60, kImaginaryStride = uintptr_t{1} << 44;

// Each node of the arguments starts its part of the key with one of these, in the lowest byte.
enum Tag : int64_t {
  kNone,
  kFalse,
  kTrue,
  kInteger,
  kReal,
  kArray,
  kTuple,
  kList,
  kDict,
  kNamed,
  kConstant,
  kOutputs,
  kInPlace,
  kOverlap
};

// The roles keep every type that they have seen alive, so its address is never another's.
int64_t word_for(nb::handle object) { return std::bit_cast<int64_t>(object.ptr()); }

void check_nesting(int depth) {
  if (depth > kMaxNesting) throw Error("jit: the arguments are nested more than {} deep", kMaxNesting);
}

DType dtype_of(DLDataType type) {
  for (size_t i = 0; i < std::size(detail::kTypes); ++i) {
    const detail::TypeInfo& ours = detail::kTypes[i];
    if (type.code == ours.dlpack && type.bits == 8 * ours.bytes && type.lanes == 1) return DType(i);
  }
  throw Error("view: DLPack's type {} of {} bits is not supported", type.code, type.bits);
}

Device device_of(DLDevice device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return cpu;
  if (device.device_type == kDLCUDA || device.device_type == kDLCUDAManaged) return cuda(device.device_id);
  throw Error("view: DLPack's device type {} is not supported; move the array to the CPU or to an NVIDIA GPU",
              static_cast<int>(device.device_type));
}

// CuPy divides a negative byte stride as an unsigned number. Multiplying back restores the sign.
int64_t bytes_in(int64_t stride, int64_t size) { return static_cast<int64_t>(uint64_t(stride) * size); }

Layout layout_of(const Importer& importer, nb::handle object) {
  Array array = importer.read(object);
  const DLTensor& tensor = array.tensor;
  DType dtype = dtype_of(tensor.dtype);
  Strides strides;
  for (int axis = 0; tensor.strides && axis < tensor.ndim; ++axis) {
    strides.push_back(bytes_in(tensor.strides[axis], size_of(dtype)) / size_of(dtype));
  }
  return {view(array.data(), {tensor.shape, tensor.shape + tensor.ndim}, strides, dtype,
               device_of(tensor.device))};
}

}  // namespace

std::pair<intptr_t, intptr_t> Array::extent() const {
  const intptr_t first = std::bit_cast<intptr_t>(data()), size = tensor.dtype.bits / 8;
  intptr_t begin = first, end = first + size, dense = 1;
  for (int axis = tensor.ndim - 1; axis >= 0; dense *= tensor.shape[axis--]) {
    if (tensor.shape[axis] == 0) return {first, first};
    intptr_t step = bytes_in(tensor.strides ? tensor.strides[axis] : dense, size);
    (step < 0 ? begin : end) += step * (tensor.shape[axis] - 1);
  }
  return {begin, end};
}

Importer::Importer(nb::handle array_type, nb::object to_capsule, nb::object current_stream,
                   nb::object before_writing, nb::handle torch)
    : to_capsule_(std::move(to_capsule)),
      current_stream_(std::move(current_stream)),
      before_writing_(std::move(before_writing)) {
  constexpr const char* kName = "dlpack_exchange_api";
  nb::object capsule = nb::getattr(array_type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), kName)) {
    auto* api = static_cast<const DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule.ptr(), kName));
    if (api->header.version.major == DLPACK_MAJOR_VERSION && api->dltensor_from_py_object_no_sync)
      exchange_ = api;
  }
  if (!torch.is_none()) torch_.emplace(torch);
}

Importer::Torch::Torch(nb::handle module)
    : is_neg(module.attr("Tensor").attr("is_neg")),
      storage_offset(module.attr("Tensor").attr("storage_offset")),
      requires_grad(module.attr("Tensor").attr("requires_grad")),
      is_grad_enabled(module.attr("_C").attr("is_grad_enabled")),
      is_jit_tracing(module.attr("_C").attr("_is_tracing")),
      dispatch_modes(module.attr("_C").attr("_len_torch_dispatch_stack")),
      function_modes(module.attr("_C").attr("_len_torch_function_stack")),
      early_dispatch_modes(module.attr("_ops").attr("_len_torch_dispatch_stack_pre_dispatch")),
      forward_ad_globals(module.attr("autograd").attr("forward_ad").attr("__dict__")),
      profiler_globals(module.attr("autograd").attr("profiler").attr("__dict__")) {}

Array Importer::read(nb::handle array) const {
  if (exchange_) {
    DLTensor tensor;
    if (exchange_->dltensor_from_py_object_no_sync(array.ptr(), &tensor) != 0) throw nb::python_error();
    return {tensor};
  }
  // The capsule is only looked into, so it frees its own contents.
  nb::object capsule = call(to_capsule_, array);
  bool versioned = PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned");
  void* managed = PyCapsule_GetPointer(capsule.ptr(), versioned ? "dltensor_versioned" : "dltensor");
  if (!managed) throw nb::python_error();
  return {versioned ? static_cast<DLManagedTensorVersioned*>(managed)->dl_tensor
                    : static_cast<DLManagedTensor*>(managed)->dl_tensor,
          std::move(capsule)};
}

Stream Importer::stream(int device) const {
  if (!exchange_) return std::bit_cast<Stream>(nb::cast<uintptr_t>(call(current_stream_, nb::int_(device))));
  void* stream = nullptr;
  if (exchange_->current_work_stream(kDLCUDA, device, &stream) != 0) throw nb::python_error();
  return static_cast<Stream>(stream);
}

void Importer::before_writing(std::span<const nb::object> outputs) const {
  if (!before_writing_.is_none()) call(before_writing_, to_tuple(outputs));
}

bool Importer::misleads(nb::handle array, const Array& described) const {
  if (!torch_) return false;
  if (call(torch_->is_neg, array).is(Py_True)) return true;
  auto address = std::bit_cast<uintptr_t>(described.data());
  if (address >= kSurelyAnAddress) return false;
  auto [begin, end] = described.extent();
  auto offset = nb::cast<uintptr_t>(call(torch_->storage_offset, array)) * (described.tensor.dtype.bits / 8);
  return begin < end && (address == 0 || address == offset);
}

bool Importer::requires_grad(nb::handle array) const {
  if (!torch_) return false;
  PyObject* property = torch_->requires_grad.ptr();
  return checked(Py_TYPE(property)->tp_descr_get(property, array.ptr(), nullptr)).is(Py_True);
}

Importer::Mode Importer::mode(bool any_requires_grad) const {
  if (!torch_) return {};
  static PyObject* const level = PyUnicode_InternFromString("_current_level");
  static PyObject* const profiling = PyUnicode_InternFromString("_is_profiler_enabled");
  auto holds = [](nb::handle function) { return PyObject_IsTrue(call(function).ptr()) == 1; };
  // The early modes are slow to count, but never come without a function mode.
  return {.backward = any_requires_grad && holds(torch_->is_grad_enabled),
          .forward = PyLong_AsLong(PyDict_GetItem(torch_->forward_ad_globals.ptr(), level)) >= 0,
          .watched = holds(torch_->dispatch_modes) || holds(torch_->is_jit_tracing) ||
                     (holds(torch_->function_modes) && holds(torch_->early_dispatch_modes)),
          .profiled = PyDict_GetItem(torch_->profiler_globals.ptr(), profiling) == Py_True};
}

Arguments::Arguments(nb::handle roles) : roles_(roles) {
  leaves.reserve(kUsualLeaves);
  slots.reserve(kUsualLeaves);
  words_.reserve(kUsualWords);
}

nb::handle Arguments::role_of(nb::handle leaf) const {
  if (PyObject* known = PyDict_GetItem(roles_.ptr(), leaf.type().ptr())) return known;
  return checked(PyObject_GetItem(roles_.ptr(), leaf.type().ptr()));  // The dict now holds it.
}

bool Arguments::is_constant(nb::handle leaf, nb::handle role) const {
  if (!role.is(nb::handle(&PyTuple_Type))) return role.is_none() || role.is(Py_True);
  for (nb::handle item : nb::borrow<nb::tuple>(leaf)) {
    nb::handle own = role_of(item);
    bool is_number = own.is(nb::handle(&PyLong_Type)) || own.is(nb::handle(&PyFloat_Type));
    if (!is_number && !PyLong_Check(item.ptr()) && !PyFloat_Check(item.ptr())) return false;
  }
  return true;
}

void Arguments::read(nb::handle tree, int depth) {
  check_nesting(depth);
  PyObject* node = tree.ptr();
  auto read_items = [&](Tag tag) {
    words_.push_back(tag | Py_SIZE(node) << 8);
    for (Py_ssize_t i = 0; i < Py_SIZE(node); ++i) read(PySequence_Fast_GET_ITEM(node, i), depth + 1);
  };
  if (PyTuple_CheckExact(node) || PyList_CheckExact(node)) {
    read_items(PyTuple_CheckExact(node) ? kTuple : kList);
  } else if (PyDict_CheckExact(node)) {
    words_.push_back(kDict | PyDict_GET_SIZE(node) << 8);
    for (auto [name, value] : nb::borrow<nb::dict>(tree)) {
      add_constant(name, depth + 1);
      read(value, depth + 1);
    }
  } else if (node == Py_None || PyBool_Check(node)) {
    words_.push_back(node == Py_None ? kNone : node == Py_True ? kTrue : kFalse);
  } else if (PyLong_CheckExact(node) || PyFloat_CheckExact(node)) {
    add_number(tree, to_number(tree));
  } else if (nb::handle role = role_of(tree); is_constant(tree, role)) {
    add_constant(tree, depth);
  } else if (role.is(Py_NotImplemented)) {
    traced = true;
  } else if (role.is(Py_Ellipsis)) {
    indirect = true;
  } else if (!role.is_type()) {
    if (by_identity_.empty() || !add_in_place(tree)) add_array(tree, *nb::inst_ptr<Importer>(role));
  } else if (!role.is(nb::handle(&PyTuple_Type))) {
    add_number(tree, to_number(call(role, tree)));
  } else {
    words_.push_back(kNamed | word_for(tree.type()) << 8);
    read_items(kTuple);
  }
}

void Arguments::read_addresses(nb::handle leaf) {
  nb::handle role = role_of(leaf);
  if (role.is_type()) return add_number(leaf, to_number(call(role, leaf)));
  leaves.push_back(nb::borrow(leaf));
  slots.push_back({nb::cast<const Importer&>(role).read(leaf).data()});
}

void Arguments::read_outputs(nb::handle tree) {
  first_output_ = leaves.size();
  words_.push_back(kOutputs);
  for (size_t i = 0; i < first_output_; ++i) by_identity_.emplace_back(word_for(leaves[i]), i);
  std::ranges::sort(by_identity_);
  read(tree);
  add_overlaps();
}

// Sorting keeps this quick for an optimiser's step, which writes to thousands of arrays.
void Arguments::add_overlaps() {
  struct Extent {
    intptr_t begin, end;
    int64_t leaf;
  };
  std::pmr::vector<bool> is_written(leaves.size(), false, &arena_), is_repeat(leaves.size(), false, &arena_);
  for (auto [output, argument] : in_place_) is_written[argument] = is_repeat[output] = true;
  std::pmr::vector<Extent> extents(&arena_);
  extents.reserve(leaves.size());
  for (size_t i = 0; i < leaves.size(); ++i) {
    if (!slots[i].data || is_repeat[i]) continue;
    auto [begin, end] = nb::inst_ptr<Importer>(role_of(leaves[i]))->read(leaves[i]).extent();
    if (begin < end) extents.push_back({begin, end, static_cast<int64_t>(i)});
    if (i >= first_output_) is_written[i] = true;
  }
  std::ranges::sort(extents, {}, [](const Extent& own) { return std::pair(own.begin, own.leaf); });
  std::pmr::vector<std::array<int64_t, 3>> overlaps(&arena_);
  for (auto a = extents.begin(); a != extents.end(); ++a) {
    for (auto b = a + 1; b != extents.end() && b->begin < a->end; ++b) {
      if (is_written[a->leaf] || is_written[b->leaf])
        overlaps.push_back({a->leaf, b->leaf, b->begin - a->begin});
    }
  }
  std::ranges::sort(overlaps);
  for (auto [first, second, distance] : overlaps)
    words_.insert(words_.end(), {kOverlap, first, second, distance});
}

bool Arguments::add_in_place(nb::handle output) {
  auto found = std::ranges::lower_bound(by_identity_, std::pair(word_for(output), size_t{0}));
  if (found == by_identity_.end() || found->first != word_for(output)) return false;
  const size_t argument = found->second;
  words_.push_back(kInPlace | static_cast<int64_t>(argument) << 8);
  in_place_.emplace_back(leaves.size(), argument);
  leaves.push_back(nb::borrow(output));
  slots.push_back(slots[argument]);
  return true;
}

void Arguments::add_number(nb::handle leaf, Number number) {
  words_.push_back(number.dtype() == f64 ? kReal : kInteger);
  leaves.push_back(nb::borrow(leaf));
  slots.push_back({.number = number});
}

void Arguments::add_array(nb::handle leaf, const Importer& importer) {
  Array array = importer.read(leaf);
  const DLTensor& tensor = array.tensor;
  const bool requires_grad = importer.requires_grad(leaf);
  const auto placement = static_cast<int64_t>(std::bit_cast<uintptr_t>(array.data()) % kAlignment);
  const int64_t words[] = {
      kArray | placement << 8 | requires_grad << 16 | !tensor.strides << 24 | int64_t{tensor.ndim} << 32,
      std::bit_cast<uint32_t>(tensor.dtype) | int64_t{tensor.device.device_type} << 32 |
          int64_t{tensor.device.device_id} << 40,
      word_for(leaf.type())};
  for (int64_t word : words) words_.push_back(word);
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    words_.push_back(tensor.shape[axis]);
    if (tensor.strides) words_.push_back(tensor.strides[axis]);
  }
  leaves.push_back(nb::borrow(leaf));
  slots.push_back({array.data()});
  importer_ = &importer;
  any_requires_grad_ |= requires_grad;
  indirect |= importer.misleads(leaf, array);
}

// Python's own equality will not do: it takes 1 for 1.0 and for True, and 0.0 for -0.0.
void Arguments::add_constant(nb::handle constant, int depth) {
  check_nesting(depth);
  PyObject* object = constant.ptr();
  words_.push_back(kConstant | word_for(constant.type()) << 8);
  if (PyUnicode_CheckExact(object) || PyLong_CheckExact(object))
    return constants_.push_back(nb::borrow(object));
  if (PyFloat_CheckExact(object)) return words_.push_back(std::bit_cast<int64_t>(PyFloat_AS_DOUBLE(object)));
  if (role_of(constant).is(Py_True)) return words_.push_back(word_for(constant));
  if (PyTuple_Check(object)) {
    words_.push_back(Py_SIZE(object));
    for (nb::handle item : nb::borrow<nb::tuple>(constant)) add_constant(item, depth + 1);
    return;
  }
  constants_.push_back(nb::borrow(constant));
  // Such as a frozen dataclass, whose fields may be numbers.
  bool has_own_equality = Py_TYPE(object)->tp_richcompare != PyBaseObject_Type.tp_richcompare;
  if (has_own_equality && !role_of(constant).is_none()) constants_.push_back(nb::repr(constant));
}

nb::object Arguments::key() {
  if (importer_) {
    Importer::Mode mode = importer_->mode(any_requires_grad_);
    words_.push_back(mode.forward * 2 + mode.backward);
    indirect |= mode.watched;
    profiled = mode.profiled;
  }
  nb::object bytes = nb::bytes(words_.data(), words_.size() * sizeof(int64_t));
  if (constants_.empty()) return bytes;
  constants_.push_back(std::move(bytes));
  return to_tuple(constants_);
}

void bind_arguments(nb::module_& module) {
  auto of_spec = [](Shape shape, int dtype, DeviceIndex device, Strides strides) {
    return Layout{Spec{std::move(shape), DType(dtype), to_device(device), std::move(strides)}};
  };
  auto placed = [](const Layout& layout, uintptr_t place) {
    const Spec& spec = std::get<Spec>(layout.argument);
    auto* address = std::bit_cast<void*>(kFirstImaginaryAddress + place * kImaginaryStride);
    return Layout{view(address, spec.shape, spec.strides, spec.dtype, spec.device)};
  };
  nb::class_<Layout>(module, "Layout")
      .def("placed", placed)
      .def_static("of_number", [](nb::handle number) { return Layout{to_number(number)}; })
      .def_static("of_spec", of_spec, nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  nb::class_<Importer>(module, "Importer")
      .def(nb::init<nb::handle, nb::object, nb::object, nb::object, nb::handle>(), nb::arg("array_type"),
           nb::arg("to_capsule"), nb::arg("current_stream") = nb::none(),
           nb::arg("before_writing") = nb::none(), nb::arg("torch") = nb::none())
      .def("layout", layout_of);
}

}  // namespace fusewright::python
