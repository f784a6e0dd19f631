#include "cpu/multiplier.hpp"

#include <algorithm>

#include <optional>
#include "core/integers.hpp"
#include "core/text.hpp"
#include "core/types.hpp"
#include "cpu/blas.hpp"
#include "cpu/threads.hpp"
#include "cpu/walk.hpp"

namespace einfuse::cpu {
namespace {

/// Up to this many multiplications, a call of BLAS costs more than the work.
constexpr std::int64_t kTinyProduct = 256;

void lay_out(ProductPlan::Operand& operand, const Problem& problem, const ProductTiling& tiling, const Sizes& sizes,
             bool needs_inner_columns) {
  const Tensor& tensor = operand.tensor;
  const DType type = matrix_type(*problem.product);
  operand.leading = needs_inner_columns ? 0 : leading_dimension(problem, tensor, sizes, operand.modes, tiling.k);
  operand.depth_is_inner = operand.leading != 0;
  if (operand.leading == 0) operand.leading = leading_dimension(problem, tensor, sizes, tiling.k, operand.modes);
  if (operand.leading != 0) return;

  // BLAS takes either orientation, so packing keeps the operand's own and need not transpose.
  const Modes own = by_stride(joined(tiling.k, operand.modes), tensor.strides);
  operand.depth_is_inner = !needs_inner_columns && contains(set_of(tiling.k), own.front());
  operand.packed_order =
      joined(operand.depth_is_inner ? joined(tiling.k, operand.modes) : joined(operand.modes, tiling.k),
             only(tiling.batch, modes_of(tensor.strides)));
  operand.packed_elements = volume(sizes, set_of(operand.packed_order));
  if (tensor.type != type) operand.widen = conversion_loop(type, tensor.type);
}

std::int64_t staging_bytes(const ProductPlan& plan) {
  // Integer sums pass through it as f32.
  std::int64_t bytes = plan.type != plan.sum_type ? plan.accumulator_bytes : 0;
  for (const ProductPlan::Operand* operand : {&plan.left, &plan.right}) {
    if (operand->widen != nullptr) bytes = std::max(bytes, operand->packed_elements * size_of(operand->tensor.type));
  }
  return bytes;
}

std::vector<const std::byte*> origins_of(const ProductPlan::Operand& operand, const Buffers& buffers,
                                         const Arguments& arguments) {
  std::vector<const std::byte*> origins;
  origins.reserve(operand.planes.size());
  for (const Tensor& plane : operand.planes)
    origins.push_back(arguments.address_of(buffers[plane.buffer]) + plane.offset * size_of(plane.type));
  return origins;
}

}  // namespace

ProductPlan::ProductPlan(const Problem& problem, const Tiling& tiling)
    : left{.tensor = problem.product->a},
      right{.tensor = problem.product->b},
      extents(problem.extents),
      batch(tiling.product.batch),
      sums_order(joined(joined(tiling.product.n, tiling.product.m), batch)),
      chunks(tiling.product.chunk, tiling.product.k),
      slices(tiling.product.slices),
      sum_type(problem.product->sum_type),
      type(matrix_type(*problem.product)),
      accumulator_bytes(round_up(volume(tiling.blocks.shape()) * size_of(sum_type), Scratch::kAlignment)),
      block_bytes(accumulator_bytes * std::ssize(problem.product->accumulators)) {
  for (const Accumulator& accumulator : problem.product->accumulators) {
    left.planes.push_back(accumulator.a.of(left.tensor));
    right.planes.push_back(accumulator.b.of(right.tensor));
  }
  if (tiling.product.swapped) std::swap(left, right);
  left.modes = tiling.product.m;
  right.modes = tiling.product.n;

  Sizes sizes = tiling.blocks.shape();
  for (const int mode : tiling.product.k) sizes[mode] = tiling.product.chunk[mode];
  // Integer sums are exact in any order.
  const bool must_be_ordered = is_integer(type) || (problem.batch_invariant && !is_integer(sum_type));
  const bool is_tiny = volume(sizes, ~set_of(batch)) <= kTinyProduct;
  uses_blas = !must_be_ordered && !is_tiny;
  multiply = uses_blas ? blas_product_loop(type) : ordered_product_loop(type);
  lay_out(left, problem, tiling.product, sizes, false);
  lay_out(right, problem, tiling.product, sizes, must_be_ordered);
}

std::string ProductPlan::explain() const {
  const int packed = (left.leading == 0 ? 1 : 0) + (right.leading == 0 ? 1 : 0);
  return concat(type, " product by ", uses_blas ? "BLAS" : "ordered loops", ", depth ", volume(chunks.shape()),
                slices > 1 ? concat(" in ", slices, " slices") : "", ", ", packed, " of 2 operands packed by block");
}

Multiplier::Multiplier(const ProductPlan& plan, const Buffers& buffers, const Arguments& arguments)
    : plan_(plan),
      left_{plan.left, origins_of(plan.left, buffers, arguments),
            Scratch(plan.left.packed_elements * size_of(plan.type))},
      right_{plan.right, origins_of(plan.right, buffers, arguments),
             Scratch(plan.right.packed_elements * size_of(plan.type))},
      staging_(staging_bytes(plan)) {}

/// The operand's part of the chunk, with its m or n as rows.
Matrix Multiplier::fetch(Source& source, int accumulator) {
  const ProductPlan::Operand& operand = source.operand;
  const Tensor& tensor = operand.tensor;
  const std::byte* first =
      source.origins[accumulator] + offset_of(chunk_.origin, tensor.strides) * size_of(tensor.type);
  if (operand.leading != 0) return {first, operand.leading, !operand.depth_is_inner};

  const ModeSet modes = set_of(operand.packed_order);
  if (first != source.packed_from || !agree(chunk_.sizes, source.packed_sizes, modes)) {
    source.packed_from = first;
    source.packed_sizes = chunk_.sizes;
    set_dense(source.packed_strides, chunk_.sizes, operand.packed_order);
    Walk(chunk_.sizes, operand.packed_order, modes, source.packed_strides, tensor.strides)
        .copy(operand.widen != nullptr ? staging_.data() : source.packed.data(), first, size_of(tensor.type));
    if (operand.widen != nullptr) {
      operand.widen(source.packed.data(), staging_.data(), nullptr, nullptr, volume(chunk_.sizes, modes));
    }
  }
  const ModeSet inner = operand.depth_is_inner ? ~set_of(plan_.sums_order) : set_of(operand.modes);
  return {source.packed.data(), volume(chunk_.sizes, inner), !operand.depth_is_inner};
}

void Multiplier::multiply_chunk(int accumulator, std::byte* sums, bool accumulate) {
  const Matrix a = fetch(left_, accumulator);
  const Matrix b = fetch(right_, accumulator);
  const bool via_reals = plan_.type != plan_.sum_type;
  MatrixProduct product{.m = volume(chunk_.sizes, set_of(plan_.left.modes)),
                        .n = volume(chunk_.sizes, set_of(plan_.right.modes)),
                        .k = volume(chunk_.sizes, ~set_of(plan_.sums_order)),
                        .a = a,
                        .b = {b.data, b.leading, !b.transposed},
                        .c = via_reals ? staging_.data() : sums,
                        .accumulate = accumulate && !via_reals};
  const std::int64_t element_bytes = size_of(plan_.type);
  std::optional<BlasSeat> seat;
  if (plan_.uses_blas) seat.emplace();
  Walk(chunk_.sizes, plan_.batch, kAllModes, left_.strides(), right_.strides())
      .for_each([&](std::int64_t a_offset, std::int64_t b_offset) {
        product.a.data = static_cast<const std::byte*>(a.data) + a_offset * element_bytes;
        product.b.data = static_cast<const std::byte*>(b.data) + b_offset * element_bytes;
        plan_.multiply(product);
        product.c = static_cast<std::byte*>(product.c) + product.m * product.n * element_bytes;
      });
  if (!via_reals) return;

  const std::int64_t elements = volume(chunk_.sizes, set_of(plan_.sums_order));
  integer_sums_loop()(sums, staging_.data(), elements, accumulate);
}

void Multiplier::multiply(const Box& block, std::int64_t slice, std::byte* sums) {
  depth_ = block;
  const ModeSet free = set_of(plan_.sums_order);
  for (int mode = 0; mode < std::ssize(plan_.extents); ++mode) {
    if (!contains(free, mode)) depth_.sizes[mode] = plan_.extents[mode];
  }
  const std::int64_t chunks = plan_.chunks.count(plan_.extents);
  const std::int64_t first = chunks * slice / plan_.slices;
  for (std::int64_t chunk = first; chunk < chunks * (slice + 1) / plan_.slices; ++chunk) {
    poll_for_stop();
    plan_.chunks.locate(depth_, chunk, chunk_);
    for (int accumulator = 0; accumulator < std::ssize(plan_.left.planes); ++accumulator) {
      multiply_chunk(accumulator, sums + accumulator * plan_.accumulator_bytes, chunk != first);
    }
  }
}

}  // namespace einfuse::cpu
