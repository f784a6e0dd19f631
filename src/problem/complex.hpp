// Products of two complex operands, for kernels and loops that only multiply real numbers.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "problem/problem.hpp"

namespace einfuse {

/// The complex numbers whose real parts the tensor holds.
Tensor as_complex(Tensor real);
/// The real parts of a complex tensor's numbers, or with 1 the imaginary ones.
Tensor part_of(Tensor complex, int part);

/// Whether the second tensor's elements follow the first one's as imaginary parts do.
bool are_parts(const Tensor& real, const Tensor& imaginary);

/// Whether the product's only accumulators are the real and then the imaginary part of one sum.
bool is_one_complex_sum(const Product& product);

/// Passes that rearrange the smaller operand, then a real product that reads the other in place.
std::vector<Problem> with_real_operands(Problem problem, Buffers& buffers);

/// Adds the nodes that give one term of an accumulator. `operand` adds the node that reads a real tensor.
int add_term(Graph& graph, const Product& product, const Accumulator& accumulator,
             const std::function<int(Tensor)>& operand);

}  // namespace einfuse
