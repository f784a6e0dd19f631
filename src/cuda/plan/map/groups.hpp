// Plans the kernel of device/map/groups.hpp.
#pragma once

#include <cstdint>
#include <optional>

#include "cuda/plan/context.hpp"

namespace einfuse::cuda {

/// The i32 in an entry of the table, and the place of the group among them. See device/tile/groups.hpp.
constexpr int kGroupEntryLength = 4;
constexpr int kGroupInEntry = 2;

/// Asks for an entry for every `height` rows of each group.
struct RowCuts {
  int height = 1;
  std::int64_t entries = 1;  ///< The most that there can be.
  std::int64_t unit = 1;     ///< Empty ones fill the table to a multiple of it.
};

/// Appends the step that writes the table of the product's groups, and returns the table as i32 with no strides. With
/// no cuts, each group has one entry.
Tensor plan_group_table(const Problem& problem, const std::optional<RowCuts>& cuts, Context& context);

}  // namespace einfuse::cuda
