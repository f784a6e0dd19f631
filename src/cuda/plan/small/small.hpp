// Plans the kernel of device/small/product.hpp.
#pragma once

#include "cuda/plan/small/design.hpp"

namespace einfuse::cuda::small {

struct Choice {
  Design design;
  SmallWork work;
  double seconds = 0;
};

/// The design that the cost model expects to be fastest, if any fits the GPU and the options.
std::optional<Choice> choose(const Task& task, const Context& context);

SmallWork work_of(const Task& task, const Design& design, const Gpu& gpu);

Step print(const Task& task, const Choice& choice, const Gpu& gpu);

}  // namespace einfuse::cuda::small
