// What einfuse.torch needs to know about an einsum in order to trace, shard and differentiate it.
#pragma once

#include <nanobind/nanobind.h>

#include "einfuse/plan.hpp"

namespace einfuse::python {

nanobind::tuple anatomy_of(const Call& einsum);

/// The arguments are the fields of api::GradientRequest, and the result those of api::Gradient.
nanobind::tuple derivative_of(const Call& einsum, bool accumulator, const nanobind::tuple& inputs,
                              const nanobind::tuple& upstream);

}  // namespace einfuse::python
