// The product's sums over one block.
#pragma once

#include <optional>
#include <string>

#include "cpu/decoder.hpp"
#include "cpu/loops/loops.hpp"
#include "cpu/routing.hpp"
#include "cpu/scratch.hpp"
#include "cpu/tiling.hpp"
#include "problem/executable.hpp"

namespace einfuse::cpu {

/// What is the same for every block.
struct ProductPlan {
  ProductPlan(const Problem& problem, const Tiling& tiling);

  struct Operand {
    Tensor tensor;
    std::optional<Lookup> lookup;
    std::vector<Tensor> planes{};   ///< One per accumulator; a complex product has one for both its parts.
    std::vector<Coding> codings{};  ///< Likewise, if it is coded.
    Modes modes{};                  ///< Its m or its n.
    bool is_conjugated = false;
    bool depth_is_inner = false;  ///< In the matrix that is multiplied.
    std::int64_t leading = 0;     ///< 0 if the operand is packed.
    Modes packed_order{};
    std::int64_t packed_elements = 0;
    PointwiseLoop widen = nullptr;

    /// The type that `widen` takes.
    [[nodiscard]] DType unpacked_type() const { return codings.empty() ? tensor.type : DType::kF32; }
  };

  Operand left, right;
  std::optional<Groups> groups;
  Sizes extents;
  Modes batch;
  Modes sums_order;
  Grid chunks;
  std::int64_t slices;
  DType operand_type;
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
    std::optional<Integers> index;
    std::vector<Decoder> decoders;
    const std::byte* packed_from = nullptr;  ///< With `packed_sizes`, what `packed` holds, unless it is decoded.
    Sizes packed_sizes{};
    Strides packed_strides{};
    std::int64_t packed_index = 0;

    [[nodiscard]] const Strides& strides() const {
      return operand.leading != 0 ? operand.tensor.strides : packed_strides;
    }
  };

  Matrix fetch(Source& source, int accumulator);
  void look_up(const Source& source, const std::byte* first, std::byte* to);
  /// Over the contracted modes as `depth_` has them.
  void multiply_depth(std::int64_t slice, std::byte* sums);
  void multiply_groups(const Box& block, std::byte* sums);
  void multiply_chunk(int accumulator, std::byte* sums, bool accumulate);

  const ProductPlan& plan_;
  Source left_, right_;
  std::optional<Integers> ends_;
  Scratch staging_;
  Scratch group_sums_;
  Box depth_, chunk_, row_;
};

}  // namespace einfuse::cpu
