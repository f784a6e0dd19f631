// The backward pass of a call's epilogue, for autograd.
#pragma once

#include "einfuse/plan.hpp"
#include "epilogue/gradient.hpp"

namespace einfuse::api {

using epilogue::Gradient;
using epilogue::GradientRequest;

/// `forward` is a Call::einsum; only its types and extents count. Follows PyTorch's conventions.
Gradient gradient_of(const Call& forward, const GradientRequest& request);

}  // namespace einfuse::api
