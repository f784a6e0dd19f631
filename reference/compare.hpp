// Judges an array against the reference.
#pragma once

#include <optional>
#include <string>

#include "reference/array.hpp"

namespace einfuse::reference {

struct Verdict {
  std::int64_t checked = 0;
  std::int64_t wrong = 0;
  double largest_error = 0;  ///< From the middle of the interval; infinite after a stray NaN.
  double rms_error = 0;      ///< Over the elements whose error is finite.
  std::string examples;      ///< A line for each of the first few wrong elements.
};

/// An element is right if rounding some number of its interval gives it. NaN is right only where the reference is NaN.
/// `modes` names the array's dimensions, and `expected` holds the elements that `selection` keeps.
Verdict compare(const Array& actual, std::string_view modes, const Field& expected, const Selection& selection = {});

/// Makes every element wrong: NaN where the type and the expected value allow it.
void spoil(Array& output, std::string_view modes, const Field& expected);

/// The first element of the buffer that differs between the two, from the origin; the view's own do not count if it
/// is `written`.
std::optional<std::int64_t> stray_change(const Array& before, const Array& after, bool written);

}  // namespace einfuse::reference
