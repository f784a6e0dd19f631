// The rules of the product kernel for every GPU from Ampere on, device/sm80.
#pragma once

#include "cuda/plan/kernel/family.hpp"

namespace einfuse::cuda::sm80 {

const Family& family();

}  // namespace einfuse::cuda::sm80
