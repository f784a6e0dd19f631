// A mixture of experts. Its rows are the tokens' choices, sorted by expert.
#pragma once

#include <cstdint>
#include <string>

#include "api/description.hpp"
#include "einfuse/plan.hpp"

namespace einfuse::api {

/// As Call's function of this name. If it `trains`, it has the further results that its backward pass reads.
Call mixture_of_experts(const ConstView& x, const ConstView& gate_up, const ConstView& down, const ConstView& experts,
                        const ConstView& weights, const MixtureOfExpertsOptions& options, bool trains);

namespace mixture {

/// The positions of its arguments.
enum Argument : std::uint8_t { kX, kGateUp, kDown, kExperts, kWeights };

/// Those of its results. The arrays over rows have the shape of the choices.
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
