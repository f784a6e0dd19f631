#include "tensors.hpp"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "core/types.hpp"
#include "core/views.hpp"
#include "interpreter.hpp"

namespace einfuse::python {
namespace {

/// DLPackExchangeAPI of dlpack.h, whose layout is fixed within a major version.
struct Exchange {
  static constexpr std::uint32_t kMajorVersion = 1;

  std::uint32_t major_version;
  std::uint32_t minor_version;
  const Exchange* older;
  void* allocate;
  void* export_owning;
  void* import_owning;
  /// It allocates nothing. On failure it sets Python's error and returns -1.
  int (*describe)(void* object, nb::dlpack::dltensor* tensor);
};

struct Tensors {
  const Exchange* exchange = nullptr;
  std::vector<nb::object> classes;
  std::vector<nb::object> dtypes;
  std::vector<std::pair<nb::dlpack::dtype, DType>> types;
  nb::object host;
  nb::object is_neg;
  nb::object is_conj;
};

/// Never destroyed, since the interpreter may have ended by then.
Tensors& tensors() {
  static Tensors& known = *new Tensors;
  return known;
}

const Exchange* exchange_of(nb::handle tensor_class) {
  constexpr const char* kName = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(tensor_class, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
  const auto* exchange = static_cast<const Exchange*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  while (exchange != nullptr && exchange->major_version != Exchange::kMajorVersion) exchange = exchange->older;
  return exchange != nullptr && exchange->describe != nullptr ? exchange : nullptr;
}

void* first_element(const nb::dlpack::dltensor& tensor) {
  return static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
}

}  // namespace

void know_tensors(const nb::tuple& classes, const nb::list& dtypes, const nb::dict& codes, nb::callable host) {
  Tensors known{.exchange = exchange_of(classes[0]),
                .host = std::move(host),
                .is_neg = classes[0].attr("is_neg"),
                .is_conj = classes[0].attr("is_conj")};
  for (const nb::handle kind : classes) known.classes.push_back(nb::borrow(kind));
  for (const nb::handle dtype : dtypes) known.dtypes.push_back(nb::borrow(dtype));
  for (const auto [dlpack, code] : codes) {
    const nb::dlpack::dtype type{nb::cast<std::uint8_t>(dlpack[0]), nb::cast<std::uint8_t>(dlpack[1]), 1};
    known.types.emplace_back(type, static_cast<DType>(nb::cast<int>(code)));
  }
  tensors() = std::move(known);
}

std::optional<ConstView> read_tensor(nb::handle object) {
  const Tensors& known = tensors();
  const auto is_its_class = [&](const nb::object& kind) { return kind.is(object.type()); };
  if (known.exchange == nullptr || std::ranges::none_of(known.classes, is_its_class)) return std::nullopt;
  nb::dlpack::dltensor tensor;
  if (known.exchange->describe(object.ptr(), &tensor) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const auto type = std::ranges::find(known.types, tensor.dtype, &std::pair<nb::dlpack::dtype, DType>::first);
  const bool on_gpu = tensor.device.device_type == nb::device::cuda::value;
  if (type == known.types.end() || !(on_gpu || tensor.device.device_type == nb::device::cpu::value))
    return std::nullopt;
  if (tensor.ndim > 0 && tensor.strides == nullptr) return std::nullopt;
  ConstView view{first_element(tensor),
                 type->second,
                 on_gpu ? Device::cuda(tensor.device.device_id) : Device::cpu(),
                 {tensor.shape, tensor.shape + tensor.ndim},
                 {tensor.strides, tensor.strides + tensor.ndim}};
  // Some of autograd's zero gradients have no memory, and DLPack says nothing of a lazy conjugate or negative.
  if (tensor.data == nullptr && !is_empty(view.extents)) return std::nullopt;
  if (known.is_neg(object).is(Py_True)) return std::nullopt;
  view.conjugated = is_complex(view.type) && known.is_conj(object).is(Py_True);
  return view;
}

void* address_of_tensor(nb::handle tensor) {
  nb::dlpack::dltensor described;
  if (tensors().exchange->describe(tensor.ptr(), &described) != 0) throw nb::python_error();
  return first_element(described);
}

nb::handle tensor_type(DType type) { return tensors().dtypes[static_cast<std::size_t>(type)]; }

nb::tuple tensor_host(int device) {
  return nb::cast<nb::tuple>(take_lock([&] { return tensors().host(device); }));
}

}  // namespace einfuse::python
