// Searches the kernels, boxes and tiles of one arrangement.
#pragma once

#include <optional>

#include "cuda/plan/search/variants.hpp"

namespace einfuse::cuda {

struct Goal {
  std::optional<RowRequest> rows{};
  std::optional<RowMethod> method{};  ///< That asks for those rows.
  double later_seconds = 0;           ///< Of the method's further steps. A choice's seconds include them.
  double seconds_to_beat = kNever;
};

/// The fastest kernel that reaches the goal. It also lists candidates for the context's survey.
std::optional<Choice> search_kernels(const Family& family, const Arrangement& arrangement, const Loaders& loaders,
                                     const Goal& goal, const Context& context);

}  // namespace einfuse::cuda
