// The running state of a reduction whose rows are longer than a strip.
#pragma once

#include <cstdint>

#include "epilogue/graph.hpp"

namespace einfuse::cpu {

/// Reals are merged in f64, so that the length of a row does not show in an f32 result.
struct Statistic {
  double real = 0;
  std::int64_t integer = 0;
  double second = 0;  ///< The reduction's second argument over the same elements: their maximum or their sum.
  std::int64_t count = 0;
};

/// Adds the elements of `part` to those of `total`, for a reduction node.
void merge(const Node& reduction, Statistic& total, const Statistic& part);

constexpr bool is_real(DType computing_type) { return computing_type == DType::kF32 || computing_type == DType::kF64; }

}  // namespace einfuse::cpu
