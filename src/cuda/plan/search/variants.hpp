// The ways to launch one compiled kernel.
#pragma once

#include <functional>
#include <limits>

#include "cuda/plan/kernel/family.hpp"

namespace einfuse::cuda {

constexpr double kNever = std::numeric_limits<double>::infinity();

struct Judge {
  std::function<double(const Tiling&, const Schedule&)> seconds_of;
  std::function<double()> seconds_to_beat;  ///< They fall as better variants are found.
};

/// Shows the judge each width, cluster, split and stream of the kernel that the options allow and that is worth an
/// estimate. The kernel has its boxes.
void for_each_variant(const Family& family, const Arrangement& arrangement, Tiling kernel, const Context& context,
                      const Judge& judge);

/// The options that name the choice, on top of those that are already forced.
Candidate candidate_of(const Family& family, const Arrangement& arrangement, const KernelSpec& spec, Options options);

/// A box as an option spells it.
BoxSizes sizes_of(const Box& box);

}  // namespace einfuse::cuda
