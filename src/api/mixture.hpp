// A mixture of experts. Its rows are the tokens' choices, sorted by expert.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>

#include "api/description.hpp"
#include "einfuse/plan.hpp"

namespace einfuse::api {

/// As Call's function of this name. If it `trains`, it has the further results that its backward pass reads.
Call mixture_of_experts(const ConstView& x, const ConstView& gate_up, const ConstView& down, const ConstView& experts,
                        const ConstView& weights, const MixtureOfExpertsOptions& options, bool trains);

namespace mixture {

enum Argument : std::uint8_t { kX, kGateUp, kDown, kExperts, kWeights };
/// By which the arguments are found, since scales and zeros may lie between them.
inline constexpr std::array<const char*, 5> kNames{"x", "gate_up", "down", "experts", "weights"};

/// `values` have names, and start with the call's arguments.
template <class Values>
int position_of(Argument argument, const Values& values) {
  const auto is_it = [&](const auto& value) { return value.name == kNames.at(argument); };
  return static_cast<int>(std::ranges::find_if(values, is_it) - values.begin());
}

/// The positions of its results. The arrays over rows have the shape of the choices.
enum Result : std::uint8_t {
  kOutput,
  kProjections,  ///< Each row's products with the gate and the up projection.
  kOrder,        ///< Each row's choice.
  kTokens,       ///< Each row's token.
  kPlaces,       ///< Each choice's row, or -1.
  kEnds,         ///< Of each expert's rows.
};

struct Backward {
  std::string activation;

  void operator()(const BackwardPass& pass) const;
};

}  // namespace mixture
}  // namespace einfuse::api
