// A call's backward pass, derived from its tape.
#pragma once

#include <optional>
#include <vector>

#include "api/routine.hpp"
#include "api/tape.hpp"

namespace einfuse::api {

/// What a backward pass is written from.
struct BackwardPass {
  RoutineWriter& writer;
  const Tape& tape;
  std::vector<Part> values;                    ///< Of the tape. Those that the steps use must be saved.
  std::vector<std::optional<Part>> upstream;   ///< The gradient of each of the call's results, unless it is zero.
  std::vector<std::optional<Part>> gradients;  ///< For each argument whose gradient is wanted, a dense array to fill.
  std::int64_t slab_elements = 0;
};

/// For each link, the derivative of its epilogue as another epilogue, and then a product for each operand.
void write_derived_backward(const BackwardPass& pass);

}  // namespace einfuse::api
