// Makes a case's arrays, with margins around them.
#pragma once

#include "conformance/harness/case.hpp"

namespace einfuse::conformance {

/// A spec's operands and output, one letter per dimension.
struct Subscripts {
  std::vector<std::string> operands;
  std::string output;
};
Subscripts subscripts_of(const Case& test);

/// The margins and the padding are NaN, or all ones.
Array make_input(const Case& test, const ArraySpec& spec, std::uint64_t seed);
/// The zeros and ones that a selector stands for. Integers out of range count as they do on a GPU.
Field selection_of(const Case& test, const ArraySpec& spec, const Array& integers);
/// The margins and the padding are -127, and the elements are wrong.
Array make_output(const Case& test, const ArraySpec& spec, const Field& expected);

}  // namespace einfuse::conformance
