// Complex arithmetic, written in real operations.
#pragma once

#include <span>

#include "epilogue/builder.hpp"

namespace einfuse::epilogue {

/// An operation whose function takes complex values. For kWhere the condition comes first.
Parts apply_complex(Op op, std::span<const Parts> arguments);

}  // namespace einfuse::epilogue
