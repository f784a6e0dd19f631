// The product's sums over one block.
#pragma once

#include <string>

#include "cpu/loops/loops.hpp"
#include "cpu/scratch.hpp"
#include "cpu/tiling.hpp"
#include "problem/executable.hpp"

namespace einfuse::cpu {

/// What is the same for every block.
struct ProductPlan {
  ProductPlan(const Problem& problem, const Tiling& tiling);

  struct Operand {
    Tensor tensor;
    std::vector<Tensor> planes;   ///< One per accumulator.
    Modes modes;                  ///< Its m or its n.
    bool depth_is_inner = false;  ///< In the matrix that is multiplied.
    std::int64_t leading = 0;     ///< 0 if the operand is packed.
    Modes packed_order{};
    std::int64_t packed_elements = 0;
    PointwiseLoop widen = nullptr;
  };

  Operand left, right;
  Sizes extents;
  Modes batch;
  Modes sums_order;
  Grid chunks;
  std::int64_t slices;
  DType sum_type;
  DType type;  ///< Of the matrices.
  bool uses_blas = false;
  ProductLoop multiply;
  std::int64_t accumulator_bytes;  ///< A block's accumulators lie this far apart.
  std::int64_t block_bytes;

  [[nodiscard]] std::string explain() const;
};

/// One thread's packing buffers.
class Multiplier {
 public:
  Multiplier(const ProductPlan& plan, const Buffers& buffers, const Arguments& arguments);

  /// Writes each accumulator densely in the plan's `sums_order`.
  void multiply(const Box& block, std::int64_t slice, std::byte* sums);

 private:
  struct Source {
    const ProductPlan::Operand& operand;
    std::vector<const std::byte*> origins;  ///< Of its planes.
    Scratch packed;
    const std::byte* packed_from = nullptr;  ///< With `packed_sizes`, what `packed` holds.
    Sizes packed_sizes{};
    Strides packed_strides{};

    [[nodiscard]] const Strides& strides() const {
      return operand.leading != 0 ? operand.tensor.strides : packed_strides;
    }
  };

  Matrix fetch(Source& source, int accumulator);
  void multiply_chunk(int accumulator, std::byte* sums, bool accumulate);

  const ProductPlan& plan_;
  Source left_, right_;
  Scratch staging_;
  Box depth_, chunk_;
};

}  // namespace einfuse::cpu
