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

  /// Whether the option is absent or has this value.
  [[nodiscard]] bool allows(std::string_view key, std::string_view value) const {
    return forced(key).value_or(value) == value;
  }

  /// The value of an option that takes a positive whole number.
  [[nodiscard]] std::optional<int> forced_number(std::string_view key) const;
};

/// Appends the steps of any problem.
void plan_problem(const Problem& problem, Context& context);

}  // namespace einfuse::cuda
