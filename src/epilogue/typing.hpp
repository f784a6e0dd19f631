// The types of a function's arguments and value.
#pragma once

#include <string_view>
#include <vector>

#include "epilogue/expression.hpp"

namespace einfuse::epilogue {

/// Of two computing types.
DType wider(DType first, DType second);

/// Sets the types of a function's term, and gives it the modes of its arguments, which are among `terms`. `real` is the
/// type of floating values, and `name` the piece of the source that errors show.
Term with_types(Term term, const std::vector<Term>& terms, DType real, const Source& source, std::string_view name);

}  // namespace einfuse::epilogue
