// Brings any number of real or complex operands down to one real product, through temporaries.
#pragma once

#include <cstdint>
#include <vector>

#include "problem/problem.hpp"
#include "problem/spec.hpp"
#include "problem/writer.hpp"

namespace einfuse {

/// A Problem with only the extents, names and settings: the contraction's modes, then one for the two parts of a
/// complex number.
Problem blank_problem(const Contraction& contraction, Precision precision, bool batch_invariant);

/// A row of a temporary, in elements. Rows start at multiples of 16 bytes, as TMA needs, unless they are shorter.
std::int64_t padded_row(std::int64_t elements, DType type);

/// Appends to the program the problems that come before the last product, and returns that product. No extent is 0.
/// `type` is the one to which the operands promote.
Sum last_product(Program& program, const Problem& blank, std::vector<Array> operands, ModeSet output, DType type);

}  // namespace einfuse
