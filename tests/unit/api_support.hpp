// Small arrays and one-line calls for the tests of the front end.
#pragma once

#include <gmock/gmock.h>

#include <complex>
#include <cstdint>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include "einfuse/einfuse.hpp"

namespace einfuse::test {

using Extents = std::vector<std::int64_t>;
using Complex = std::complex<double>;

inline std::int64_t elements_of(const Extents& extents) {
  return std::accumulate(extents.begin(), extents.end(), std::int64_t{1}, std::multiplies{});
}

/// An array with no data, for calls that are only described.
inline ConstView shaped(Extents extents, DType type = DType::kF32) {
  return {.type = type, .extents = std::move(extents)};
}

template <class T>
struct Dense {
  Extents extents;
  std::vector<T> values = std::vector<T>(elements_of(extents), T(-127));

  View view() { return einfuse::view(values.data(), extents); }
};

/// Each result of the call, as elements of type T.
template <class T = double>
std::vector<Dense<T>> results_of(const Call& call) {
  std::vector<Dense<T>> results;
  for (const ResultType& type : call.results()) results.push_back({type.extents});
  std::vector<View> outputs;
  outputs.reserve(results.size());
  for (Dense<T>& result : results) outputs.push_back(result.view());
  call.run(outputs);
  return results;
}

/// The message of the error of type E that the function throws.
template <class E = ValueError, class Function>
std::string error_of(Function function) {
  try {
    function();
  } catch (const E& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace einfuse::test
