// Brings a product with selectors among its factors down to one last sum, whose product may be routed.
#pragma once

#include <vector>

#include "problem/writer.hpp"

namespace einfuse {

/// As `last_product`, but some factors may be selectors. `type` is the one to which the others promote.
///
/// A one-hot whose mode is summed becomes a lookup in the factors that have that mode. One that scatters is sorted, and
/// then becomes groups and lookups. Segments become groups. Whatever is left becomes a mask in a plain sum.
Sum routed_product(Program& program, const Problem& blank, std::vector<Array> factors, ModeSet output, DType type,
                   const Path& path = {});

/// Whether the last product would read each factor where it lies.
bool routes_in_place(const std::vector<Array>& factors, ModeSet output);

/// A temporary with the array's element at each selector's position, or 0 where that selects nothing.
Array selected_from(Program& program, const Problem& blank, const Array& array, std::vector<Array> selectors);

/// Appends a sort of the one-hot's indices. `sorting` has the results, and gets the rest.
void append_sorting(Program& program, const Problem& blank, const Array& one_hot, Sorting sorting);

}  // namespace einfuse
