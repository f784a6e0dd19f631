// Brings stacks and sums of products down to one last product with its addends, through temporaries where that takes
// any.
#pragma once

#include <vector>

#include "epilogue/expression.hpp"
#include "problem/spec.hpp"
#include "problem/writer.hpp"

namespace einfuse {

/// Appends to the program the problems that come before `acc`, and returns what gives it. There is one of `arrays` for
/// each of the call's, and `type` is the one to which they promote. The expression is the one that will read it.
Sum whole_sum(Program& program, const Problem& blank, const Contraction& contraction, std::vector<Array> arrays,
              DType type, const epilogue::Expression& expression);

}  // namespace einfuse
