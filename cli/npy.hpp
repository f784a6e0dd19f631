// NumPy's .npy format, versions 1 to 3.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "reference/array.hpp"

namespace einfuse::cli {

/// The array of a whole file, in this machine's byte order. NumPy has no name for bf16 and FP8, and saves them as raw
/// elements: `raw_type` says which they are. Throws a ValueError that names the cause.
reference::Array parse_npy(std::string_view file, std::optional<DType> raw_type = std::nullopt);

/// What comes before the elements of a dense, row-major array.
std::string npy_header(DType type, const reference::Shape& extents);

}  // namespace einfuse::cli
