// The arrays and the values of quantised operands.
#pragma once

#include "conformance/harness/case.hpp"

namespace einfuse::conformance {

/// Completes a quantised operand's spec, and returns those of its scales and any zeros.
std::vector<ArraySpec> tables_of(ArraySpec& operand);

/// What the operand stands for, from the definitions of the formats. `tables` are its scales and any zeros.
Field decoded(const Case& test, const ArraySpec& operand, const Array& codes, const std::vector<const Array*>& tables);

}  // namespace einfuse::conformance
