// Brings any number of operands down to one product, through temporaries.
#pragma once

#include <cstdint>
#include <vector>

#include "problem/problem.hpp"
#include "problem/spec.hpp"
#include "problem/writer.hpp"

namespace einfuse {

/// A Problem with only the contraction's extents and names, and the settings.
Problem blank_problem(const Contraction& contraction, Precision precision, bool batch_invariant);

/// A row of a temporary, in elements. Rows start at multiples of 16 bytes, as TMA needs, unless they are shorter.
std::int64_t padded_row(std::int64_t elements, DType type);

/// An array with no buffer yet, and its bytes. Its modes are `rows` and then those of a padded `row`, from the slowest
/// to the fastest.
std::pair<Array, std::int64_t> laid_out(const Problem& blank, DType type, const std::vector<int>& rows,
                                        const std::vector<int>& row);

/// Appends the problem that stores the sum.
void store_sum(Program& program, const Problem& blank, const Sum& sum, const Array& array);

/// Appends to the program the problems that come before the last product, and returns that product. No extent is 0.
/// `type` is the one to which the operands promote. With no path, it chooses the order.
Sum last_product(Program& program, const Problem& blank, std::vector<Array> operands, ModeSet output, DType type,
                 const Path& path = {});

}  // namespace einfuse
