// The running state of a reduction whose rows are longer than a strip.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "epilogue/graph.hpp"

namespace einfuse::cpu {

/// An element that a selection may take.
struct Candidate {
  std::int64_t key = 0;  ///< Orders the values.
  std::int64_t position = 0;
};

/// Reals are merged in f64, so that the length of a row does not show in an f32 result.
struct Statistic {
  double real = 0;
  std::int64_t integer = 0;
  double second = 0;  ///< The reduction's second argument over the same elements: their maximum or their sum.
  std::int64_t count = 0;
  std::vector<Candidate> best{};  ///< A selection's, as a heap with the worst on top.
};

/// Adds the elements of `part` to those of `total`, for a reduction node.
void merge(const Node& reduction, Statistic& total, const Statistic& part);

/// Offers a selection an element of its row, which is an f64 if the node is real and otherwise an i64.
void offer(const Node& selection, Statistic& total, const std::byte* element, std::int64_t position);
/// Writes a finished selection's values, of the node's type, and their positions.
void write_ranks(const Node& selection, Statistic& total, std::byte* values, std::byte* positions);

constexpr bool is_real(DType computing_type) { return computing_type == DType::kF32 || computing_type == DType::kF64; }

}  // namespace einfuse::cpu
