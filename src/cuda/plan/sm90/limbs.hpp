// Multiplies f32 operands at full accuracy on the bf16 tensor cores.
//
// A number is cut, without loss, into a high, a middle and a low limb of 8 bits each. Six of the nine products of limbs
// matter; they are laid end to end along K, the smallest first. The middle and low limbs are stored scaled up, so that
// they do not underflow where the number is tiny, and the kernel scales each step's product back as it adds it.
#pragma once

#include <vector>

#include "cuda/plan/kernel/spec.hpp"

namespace einfuse::cuda::sm90 {

struct Limbs {
  std::vector<Pass> cuts;
  Problem product;
};

/// Whether the problem is one for this method, and the method is forced or expected to be faster than plain FMA.
bool gains_from_limbs(const Problem& problem, const Context& context);

Limbs cut_into_limbs(const Problem& problem, Buffers& buffers);

/// Whether each step of the configuration lies within one of the six products.
bool keeps_limbs_apart(const Arrangement& arrangement, const Tiling& tiling);

}  // namespace einfuse::cuda::sm90
