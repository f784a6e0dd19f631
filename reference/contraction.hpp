// Contractions of fields, with the error that summing their products may bring.
#pragma once

#include "reference/field.hpp"

namespace einfuse::reference {

/// The type to which operands of these types promote.
DType promoted(DType a, DType b);

/// The sum of a * b over the modes that `modes` lacks, as operands of type `operands` allow it to be computed.
/// It is exact for integers whose partial sums the accumulator holds in any order.
Field contract(const Field& a, const Field& b, std::string_view modes, DType operands,
               Precision precision = Precision::kHighest);

}  // namespace einfuse::reference
