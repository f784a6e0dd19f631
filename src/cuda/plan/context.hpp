// What the planners of one Program share.
#pragma once

#include <vector>

#include "core/text.hpp"
#include "cuda/plan/options.hpp"
#include "cuda/types/gpu.hpp"
#include "cuda/types/step.hpp"
#include "einfuse/error.hpp"

namespace einfuse::cuda {

enum class Breadth : std::uint8_t {
  kMenu,  ///< The few kernels to which the planner keeps, so that changing sizes compile little.
  kWide,  ///< Those that may be faster for some size.
  kAll,   ///< Also those that the planner takes only for quite other sizes.
};

/// One way to compute a product.
struct Candidate {
  Options options;  ///< They leave the planner no choice.
  Options kernels;  ///< Equal for candidates that differ only in what their kernels take at run time.
  double seconds = 0;
};

/// Asks the search to list the candidates that it expects to take less than `slack` times as long as the best.
struct Survey {
  Breadth breadth = Breadth::kMenu;
  double slack = 1;
  std::vector<Candidate> candidates{};
};

struct Context {
  const Gpu& gpu;
  const Options& options;
  Steps& plan;  ///< Planners append their temporaries and steps.
  Survey* survey = nullptr;

  [[nodiscard]] Breadth breadth() const { return survey != nullptr ? survey->breadth : Breadth::kMenu; }
};

inline void check_count_of(const std::vector<Step>& steps) {
  // Only arrays far larger than any GPU's memory need more, and planning them would stall the caller for minutes.
  constexpr std::size_t kMostSteps = std::size_t{1} << 14;
  if (steps.size() <= kMostSteps) return;
  throw ValueError(concat("this call is too large for a GPU: it would take over ", kMostSteps,
                          " kernel launches. Check the extents, or split the call."));
}

}  // namespace einfuse::cuda
