// PyTorch's tensors, read through DLPack's table of C functions. PyTorch is not linked.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include "einfuse/view.hpp"

namespace einfuse::python {

namespace nb = nanobind;

/// _core.pyi documents it.
void know_tensors(const nb::tuple& classes, const nb::list& dtypes, const nb::dict& codes, nb::callable host);

/// Empty unless the object is a tensor of a known class whose memory holds its values. Raises nothing.
std::optional<ConstView> read_tensor(nb::handle object);
/// Of a tensor that was just allocated.
void* address_of_tensor(nb::handle tensor);

nb::handle tensor_type(DType type);
/// The stream, the allocator and the recorder for a device, which is -1 for the CPU.
nb::tuple tensor_host(int device);

}  // namespace einfuse::python
