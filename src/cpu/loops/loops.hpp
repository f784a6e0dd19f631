// The vectorised inner loops. Each lookup returns the version for this processor; all versions give the same bits.
// A bool is a byte that holds 0 or 1.
#pragma once

#include <cstdint>

#include "epilogue/graph.hpp"

namespace einfuse::cpu {

/// Over dense arrays, of which `result` overlaps no other. Arguments that the operation lacks are ignored.
using PointwiseLoop = void (*)(void* result, const void* x, const void* y, const void* z, std::int64_t count);

/// `type` is that of the last argument.
PointwiseLoop pointwise_loop(Op op, DType type);
/// One of the types is a computing type. Any byte but 0 is a true bool here.
PointwiseLoop conversion_loop(DType to, DType from);

/// Reduces a dense [outer][reduced][inner] array to [outer][inner], in an order that `outer` does not affect.
using ReductionLoop = void (*)(void* result, const void* x, std::int64_t outer, std::int64_t reduced,
                               std::int64_t inner);
/// `op` is kAdd, kMaximum or kMinimum.
ReductionLoop reduction_loop(Op op, DType type);

/// One dimension of a copy. Strides are in elements.
struct Axis {
  std::int64_t extent;
  std::int64_t to;
  std::int64_t from;
};
using CopyLoop = void (*)(void* to, const void* from, Axis inner, Axis outer);
CopyLoop copy_loop(int element_bytes);

/// A matrix as BLAS takes it: row-major, or column-major where `transposed`.
struct Matrix {
  const void* data;
  std::int64_t leading;
  bool transposed;
  bool conjugated = false;

  [[nodiscard]] std::int64_t row_stride() const { return transposed ? 1 : leading; }
  [[nodiscard]] std::int64_t column_stride() const { return transposed ? leading : 1; }
};

/// c = a b, or c += a b; c is dense and row-major.
struct MatrixProduct {
  std::int64_t m, n, k;
  Matrix a, b;
  void* c;
  bool accumulate;
};
using ProductLoop = void (*)(const MatrixProduct& product);

/// Each element is one chain of fused multiply-adds, whatever the shape; BLAS gives no such promise.
/// `type` is f32, f64 or i32.
ProductLoop ordered_product_loop(DType type);

/// Sets i32 sums to whole numbers that are held as f32, or adds those to them.
using IntegerSumsLoop = void (*)(void* sums, const void* reals, std::int64_t count, bool accumulate);
IntegerSumsLoop integer_sums_loop();

}  // namespace einfuse::cpu
