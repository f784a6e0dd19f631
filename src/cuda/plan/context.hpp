// What the planners of one Program share.
#pragma once

#include <optional>
#include <string_view>

#include "cuda/plan/planner.hpp"

namespace einfuse::cuda {

struct Context {
  const Gpu& gpu;
  const Overrides& overrides;
  Steps& plan;  ///< Planners append their temporaries and steps.

  [[nodiscard]] std::optional<std::string_view> forced(std::string_view key) const {
    const auto found = overrides.find(key);
    return found == overrides.end() ? std::nullopt : std::optional<std::string_view>(found->second);
  }
};

}  // namespace einfuse::cuda
