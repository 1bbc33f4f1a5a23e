#include "arguments.h"

#include <bit>

namespace fusewright::python {
namespace {

constexpr size_t kUsualLeaves = 12, kUsualWords = 96;
// Keeps a list that holds itself from overflowing the stack.
constexpr int kMaxNesting = 32;

constexpr int kNegated = 1, kRequiresGrad = 2;

// Each node of the arguments starts its part of the key with one of these, in the lowest byte.
enum Tag : int64_t { kNone, kFalse, kTrue, kInteger, kReal, kArray, kTuple, kList, kDict, kConstant };

nb::object checked(PyObject* result) {
  if (!result) throw nb::python_error();
  return nb::steal(result);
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

Layout layout_of(const Importer& importer, nb::handle object) {
  Array array = importer.read(object);
  const DLTensor& tensor = array.tensor;
  DType dtype = dtype_of(tensor.dtype);
  Strides strides;
  for (int axis = 0; tensor.strides && axis < tensor.ndim; ++axis) {
    // CuPy divides a negative byte stride as an unsigned number. Multiplying back restores the sign.
    strides.push_back(static_cast<int64_t>(uint64_t(tensor.strides[axis]) * size_of(dtype)) / size_of(dtype));
  }
  return {view(array.data(), {tensor.shape, tensor.shape + tensor.ndim}, strides, dtype,
               device_of(tensor.device))};
}

}  // namespace

Importer::Importer(nb::handle array_type, nb::object to_capsule, nb::object current_stream, nb::handle torch)
    : to_capsule_(std::move(to_capsule)), current_stream_(std::move(current_stream)) {
  constexpr const char* kName = "dlpack_exchange_api";
  nb::object capsule = nb::getattr(array_type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), kName)) {
    auto* api = static_cast<const DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule.ptr(), kName));
    if (api->header.version.major == DLPACK_MAJOR_VERSION && api->dltensor_from_py_object_no_sync)
      exchange_ = api;
  }
  if (torch.is_none()) return;
  is_neg_ = array_type.attr("is_neg");
  requires_grad_ = array_type.attr("requires_grad");
  is_grad_enabled_ = torch.attr("is_grad_enabled");
  forward_ad_ = torch.attr("autograd").attr("forward_ad");
}

Array Importer::read(nb::handle array) const {
  if (exchange_) {
    DLTensor tensor;
    if (exchange_->dltensor_from_py_object_no_sync(array.ptr(), &tensor) != 0) throw nb::python_error();
    return {tensor};
  }
  // The capsule is only looked into, so it frees its own contents.
  nb::object capsule = to_capsule_(array);
  bool versioned = PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned");
  void* managed = PyCapsule_GetPointer(capsule.ptr(), versioned ? "dltensor_versioned" : "dltensor");
  if (!managed) throw nb::python_error();
  return {versioned ? static_cast<DLManagedTensorVersioned*>(managed)->dl_tensor
                    : static_cast<DLManagedTensor*>(managed)->dl_tensor,
          std::move(capsule)};
}

Stream Importer::stream(int device) const {
  if (!exchange_) return std::bit_cast<Stream>(nb::cast<uintptr_t>(current_stream_(device)));
  void* stream = nullptr;
  if (exchange_->current_work_stream(kDLCUDA, device, &stream) != 0) throw nb::python_error();
  return static_cast<Stream>(stream);
}

int Importer::marks(nb::handle array) const {
  if (!forward_ad_) return 0;
  descrgetfunc get = Py_TYPE(requires_grad_.ptr())->tp_descr_get;
  return checked(PyObject_CallOneArg(is_neg_.ptr(), array.ptr())).is(Py_True) * kNegated |
         checked(get(requires_grad_.ptr(), array.ptr(), nullptr)).is(Py_True) * kRequiresGrad;
}

int Importer::mode(int marks) const {
  if (!forward_ad_) return 0;
  static PyObject* const level = PyUnicode_InternFromString("_current_level");
  bool forward = nb::cast<int>(checked(PyObject_GetAttr(forward_ad_.ptr(), level))) >= 0;
  bool backward = (marks & kRequiresGrad) && is_grad_enabled_().is(Py_True);
  return forward * 2 + backward;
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

void Arguments::read(nb::handle tree, int depth) {
  if (depth > kMaxNesting) throw Error("jit: the arguments are nested more than {} deep", kMaxNesting);
  PyObject* node = tree.ptr();
  if (PyTuple_CheckExact(node) || PyList_CheckExact(node)) {
    words_.push_back((PyTuple_CheckExact(node) ? kTuple : kList) | Py_SIZE(node) << 8);
    for (Py_ssize_t i = 0; i < Py_SIZE(node); ++i) read(PySequence_Fast_GET_ITEM(node, i), depth + 1);
  } else if (PyDict_CheckExact(node)) {
    words_.push_back(kDict | PyDict_GET_SIZE(node) << 8);
    for (auto [name, value] : nb::borrow<nb::dict>(tree)) {
      add_constant(name);
      read(value, depth + 1);
    }
  } else if (node == Py_None || PyBool_Check(node)) {
    words_.push_back(node == Py_None ? kNone : node == Py_True ? kTrue : kFalse);
  } else if (PyLong_CheckExact(node) || PyFloat_CheckExact(node)) {
    add_number(tree, to_number(tree));
  } else if (nb::handle role = role_of(tree); role.is_none()) {
    add_constant(tree);
  } else if (role.is(Py_NotImplemented)) {
    traced = true;
  } else if (role.is_type()) {
    add_number(tree, to_number(role(tree)));
  } else {
    add_array(tree, *nb::inst_ptr<Importer>(role));
  }
}

void Arguments::read_addresses(nb::handle leaf) {
  nb::handle role = role_of(leaf);
  if (role.is_type()) return add_number(leaf, to_number(role(leaf)));
  leaves.push_back(nb::borrow(leaf));
  slots.push_back({nb::cast<const Importer&>(role).read(leaf).data()});
}

void Arguments::add_number(nb::handle leaf, Number number) {
  words_.push_back(number.dtype() == f64 ? kReal : kInteger);
  leaves.push_back(nb::borrow(leaf));
  slots.push_back({.number = number});
}

void Arguments::add_array(nb::handle leaf, const Importer& importer) {
  int marks = importer.marks(leaf);
  Array array = importer.read(leaf);
  const DLTensor& tensor = array.tensor;
  // A tensor subclass that only wraps others has the layout of a real tensor, but no address.
  int64_t placement = tensor.data ? std::bit_cast<uintptr_t>(array.data()) % kAlignment : kAlignment;
  words_.push_back(kArray | placement << 8 | marks << 16 | !tensor.strides << 24 |
                   int64_t{tensor.ndim} << 32);
  words_.push_back(std::bit_cast<uint32_t>(tensor.dtype) | int64_t{tensor.device.device_type} << 32 |
                   int64_t{tensor.device.device_id} << 40);
  words_.push_back(std::bit_cast<int64_t>(&importer));
  words_.insert(words_.end(), tensor.shape, tensor.shape + tensor.ndim);
  if (tensor.strides) words_.insert(words_.end(), tensor.strides, tensor.strides + tensor.ndim);
  leaves.push_back(nb::borrow(leaf));
  slots.push_back({array.data()});
  importer_ = &importer;
  marks_ |= marks;
}

void Arguments::add_constant(nb::handle constant) {
  words_.push_back(kConstant);
  constants_.push_back(nb::borrow(constant));
  // Named tuples are equal whatever their class, and with 1 in place of 1.0.
  if (PyTuple_Check(constant.ptr())) {
    constants_.push_back(nb::borrow(constant.type()));
    constants_.push_back(nb::repr(constant));
  }
}

nb::object Arguments::key() {
  if (importer_) words_.push_back(importer_->mode(marks_));
  nb::object bytes = nb::bytes(words_.data(), words_.size() * sizeof(int64_t));
  if (constants_.empty()) return bytes;
  constants_.push_back(std::move(bytes));
  return to_tuple(constants_);
}

void bind_arguments(nb::module_& module) {
  auto of_spec = [](Shape shape, int dtype, DeviceIndex device, Strides strides) {
    return Layout{Spec{std::move(shape), DType(dtype), to_device(device), std::move(strides)}};
  };
  nb::class_<Layout>(module, "Layout")
      .def_static("of_number", [](nb::handle number) { return Layout{to_number(number)}; })
      .def_static("of_spec", of_spec, nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  nb::class_<Importer>(module, "Importer")
      .def(nb::init<nb::handle, nb::object, nb::object, nb::handle>(), nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg().none())
      .def("layout", layout_of);
}

}  // namespace fusewright::python
