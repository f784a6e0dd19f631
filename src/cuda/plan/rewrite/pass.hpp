#pragma once

#include <string>

#include "problem/rewrite.hpp"

namespace einfuse::cuda {

/// A problem that runs before or after a product's kernel.
struct Pass {
  std::string purpose;  ///< It opens the pass's line in an explanation.
  Problem problem;
};

}  // namespace einfuse::cuda
