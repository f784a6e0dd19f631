// Rewrites a problem whose rows no kernel holds whole: the product's kernel stores statistics of each part of a row,
// and later passes merge them.
#pragma once

#include <optional>
#include <vector>

#include "cuda/plan/kernel/arrangement.hpp"
#include "cuda/plan/rows/rescale.hpp"

namespace einfuse::cuda::rows {

/// How the full results that depend on a reduction come about.
enum class Completion : std::uint8_t {
  kNone,     ///< There are none.
  kTwice,    ///< The product runs again.
  kRescale,  ///< A softmax: the kernel stores exp(x - its part's maximum) in the output, and a pass scales that.
};

/// What follows the kernel, in this order.
struct Sequel {
  std::vector<Pass> passes;  ///< One may have a product.
  std::optional<Rescaling> rescaling;
};

struct LongRows {
  Problem kernel;
  RowRequest request;
  Sequel sequel{};
};

/// Cuts `along`, which every reduction of the sums reduces, into parts of `width`. There is no result if the problem
/// does not suit the completion.
std::optional<LongRows> cut_rows(const Problem& problem, int along, int width, Completion completion, Buffers& buffers);

/// The modes of a full result.
ModeSet full_modes(const Problem& problem);

}  // namespace einfuse::cuda::rows
