// Rewrites of a Problem with selections.
//
// A bare selection is a problem of one selection and no product, over an input with contiguous rows. A second input may
// say which position each element stands for. Such a problem is not simplified.
#pragma once

#include <vector>

#include "problem/rewrite.hpp"

namespace einfuse::cuda {

bool is_bare_selection(const Problem& problem);

/// A problem with no selection, which also stores what they select from, unless it has nothing to do. Then a bare
/// selection for each.
std::vector<Problem> with_stored_selections(const Problem& problem, Buffers& buffers);

/// Where the parts of each row leave their own selections, one after another. Along the selection's mode, the tensors'
/// strides step from part to part. A part that has too few elements fills up with the least value.
struct Candidates {
  Tensor values;
  Tensor positions;
  Problem merge;  ///< The bare selection that finishes the work.
};

/// For the selection whose values go to this output.
Candidates candidates_of(const Problem& problem, int output, std::int64_t parts, DType position_type, Buffers& buffers);

}  // namespace einfuse::cuda
