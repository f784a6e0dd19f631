#include "cpu/multiplier.hpp"

#include <algorithm>
#include <cstring>
#include <optional>
#include <ranges>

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
  // A group cuts a block anywhere, so its modes no longer lie as one.
  const bool is_cut = problem.product->groups && (operand.modes.size() > 1 || tiling.k.size() > 1);
  if (operand.lookup || is_cut) operand.leading = 0;
  if (operand.leading != 0) return;

  // BLAS takes either orientation, so packing keeps the operand's own and need not transpose.
  const Modes own = by_stride(joined(tiling.k, operand.modes), tensor.strides);
  operand.depth_is_inner = !needs_inner_columns && !own.empty() && contains(set_of(tiling.k), own.front());
  operand.packed_order =
      joined(operand.depth_is_inner ? joined(tiling.k, operand.modes) : joined(operand.modes, tiling.k),
             only(tiling.batch, modes_of(tensor.strides)));
  operand.packed_elements = volume(sizes, set_of(operand.packed_order));
  if (operand.unpacked_type() != type) operand.widen = conversion_loop(type, operand.unpacked_type());
}

std::int64_t staging_bytes(const ProductPlan& plan) {
  // Complex sums are split into their parts at the end, and integer ones pass through it as f32.
  if (is_complex(plan.type)) return plan.block_bytes;
  std::int64_t bytes = plan.type != plan.sum_type ? plan.accumulator_bytes : 0;
  for (const ProductPlan::Operand* operand : {&plan.left, &plan.right}) {
    if (operand->widen != nullptr)
      bytes = std::max(bytes, operand->packed_elements * size_of(operand->unpacked_type()));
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

std::vector<Decoder> decoders_of(const ProductPlan& plan, const ProductPlan::Operand& operand, const Buffers& buffers,
                                 const Arguments& arguments) {
  std::vector<Decoder> decoders;
  decoders.reserve(operand.codings.size());
  for (const Coding& coding : operand.codings)
    decoders.emplace_back(operand.planes[decoders.size()], coding, plan.operand_type, buffers, arguments);
  return decoders;
}

std::optional<Integers> index_of(const ProductPlan::Operand& operand, const Buffers& buffers,
                                 const Arguments& arguments) {
  return operand.lookup ? std::optional(Integers(operand.lookup->index, buffers, arguments)) : std::nullopt;
}

// Each takes one mode, or none for one of extent 1.
std::pair<std::int64_t, std::int64_t> range_of(const Box& box, ModeSet mode) {
  if (mode == 0) return {0, 1};
  const int number = first_mode(mode);
  return {box.origin[number], box.origin[number] + box.sizes[number]};
}

void narrow(Box& box, ModeSet mode, std::int64_t first, std::int64_t end) {
  if (mode == 0) return;
  box.origin[first_mode(mode)] = first;
  box.sizes[first_mode(mode)] = end - first;
}

}  // namespace

ProductPlan::ProductPlan(const Problem& problem, const Tiling& tiling)
    : left{.tensor = problem.product->a,
           .lookup = problem.product->lookups[0],
           .is_conjugated = problem.product->conjugates_a},
      right{.tensor = problem.product->b, .lookup = problem.product->lookups[1]},
      groups(problem.product->groups),
      extents(problem.extents),
      batch(tiling.product.batch),
      sums_order(joined(joined(tiling.product.n, tiling.product.m), batch)),
      chunks(tiling.product.chunk, tiling.product.k),
      slices(tiling.product.slices),
      operand_type(problem.product->operand_type),
      sum_type(problem.product->sum_type),
      type(matrix_type(*problem.product)),
      accumulator_bytes(round_up(volume(tiling.blocks.shape()) * size_of(sum_type), Scratch::kAlignment)),
      block_bytes(accumulator_bytes * std::ssize(problem.product->accumulators)) {
  for (const Accumulator& accumulator : problem.product->accumulators) {
    if (accumulator.is_imaginary) continue;
    left.planes.push_back(accumulator.a.of(left.tensor));
    right.planes.push_back(accumulator.b.of(right.tensor));
    if (const auto& coding = problem.product->codings[0]) left.codings.push_back(accumulator.a.of(*coding));
    if (const auto& coding = problem.product->codings[1]) right.codings.push_back(accumulator.b.of(*coding));
  }
  if (tiling.product.swapped) std::swap(left, right);
  left.modes = tiling.product.m;
  right.modes = tiling.product.n;

  Sizes sizes = tiling.blocks.shape();
  for (const int mode : tiling.product.k) sizes[mode] = tiling.product.chunk[mode];
  // Integer sums are exact in any order.
  const bool must_be_ordered = is_integer(type) || (problem.batch_invariant && !is_integer(sum_type));
  const bool is_tiny = volume(sizes, ~set_of(batch)) <= kTinyProduct;
  const bool is_complex_dot = is_complex(type) && volume(sizes, set_of(left.modes) | set_of(right.modes)) == 1;
  uses_blas = is_complex_dot || (!must_be_ordered && !is_tiny);
  multiply = uses_blas ? blas_product_loop(type) : ordered_product_loop(type);
  lay_out(left, problem, tiling.product, sizes, false);
  lay_out(right, problem, tiling.product, sizes, must_be_ordered);
}

std::string ProductPlan::explain() const {
  const int packed = (left.leading == 0 ? 1 : 0) + (right.leading == 0 ? 1 : 0);
  return concat(type, groups ? " grouped" : "", " product by ", uses_blas ? "BLAS" : "ordered loops", ", depth ",
                volume(chunks.shape()), slices > 1 ? concat(" in ", slices, " slices") : "", ", ", packed,
                " of 2 operands packed by block", left.lookup || right.lookup ? ", through an index" : "",
                left.codings.empty() && right.codings.empty() ? "" : ", decoded by block");
}

Multiplier::Multiplier(const ProductPlan& plan, const Buffers& buffers, const Arguments& arguments)
    : plan_(plan),
      left_{plan.left, origins_of(plan.left, buffers, arguments),
            Scratch(plan.left.packed_elements * size_of(plan.type)), index_of(plan.left, buffers, arguments),
            decoders_of(plan, plan.left, buffers, arguments)},
      right_{plan.right, origins_of(plan.right, buffers, arguments),
             Scratch(plan.right.packed_elements * size_of(plan.type)), index_of(plan.right, buffers, arguments),
             decoders_of(plan, plan.right, buffers, arguments)},
      staging_(staging_bytes(plan)),
      group_sums_(plan.groups ? plan.block_bytes : 0) {
  if (plan.groups) ends_.emplace(plan.groups->ends, buffers, arguments);
}

/// Copies the operand's part of the chunk, one position of its index after another.
void Multiplier::look_up(const Source& source, const std::byte* first, std::byte* to) {
  const ProductPlan::Operand& operand = source.operand;
  const Lookup& lookup = *operand.lookup;
  const int bytes = size_of(operand.tensor.type);
  const ModeSet indexed = modes_of(lookup.index.strides);
  const ModeSet modes = set_of(operand.packed_order);
  std::memset(to, 0, volume(chunk_.sizes, modes) * bytes);
  const Grid rows(Sizes(chunk_.sizes.size(), 1), only(operand.packed_order, indexed));
  const Box chunk = Box::at_zero(chunk_.sizes);
  Walk walk(chunk_.sizes, operand.packed_order, modes & ~indexed, source.packed_strides, lookup.strides);
  for (std::int64_t row = 0; row < rows.count(chunk.sizes); ++row) {
    rows.locate(chunk, row, row_);
    const std::int64_t position = (*source.index)[source.packed_index + offset_of(row_.origin, lookup.index.strides)];
    if (position < 0 || position >= lookup.count) continue;
    walk.copy(to + offset_of(row_.origin, source.packed_strides) * bytes,
              first + (offset_of(row_.origin, lookup.strides) + position * lookup.step) * bytes, bytes);
  }
}

/// The operand's part of the chunk, with its m or n as rows.
Matrix Multiplier::fetch(Source& source, int accumulator) {
  const ProductPlan::Operand& operand = source.operand;
  const Tensor& tensor = operand.tensor;
  const Strides& strides = operand.lookup ? operand.lookup->strides : tensor.strides;
  const bool is_coded = !source.decoders.empty();
  const std::byte* first =
      is_coded ? nullptr : source.origins[accumulator] + offset_of(chunk_.origin, strides) * size_of(tensor.type);
  if (operand.leading != 0) return {first, operand.leading, !operand.depth_is_inner, operand.is_conjugated};

  const ModeSet modes = set_of(operand.packed_order);
  const std::int64_t index = operand.lookup ? offset_of(chunk_.origin, operand.lookup->index.strides) : 0;
  if (is_coded || first != source.packed_from || index != source.packed_index ||
      !agree(chunk_.sizes, source.packed_sizes, modes)) {
    source.packed_from = first;
    source.packed_index = index;
    source.packed_sizes = chunk_.sizes;
    set_dense(source.packed_strides, chunk_.sizes, operand.packed_order);
    std::byte* to = operand.widen != nullptr ? staging_.data() : source.packed.data();
    if (is_coded) {
      source.decoders[accumulator].decode(chunk_, operand.packed_order, reinterpret_cast<float*>(to));
    } else if (operand.lookup) {
      look_up(source, first, to);
    } else {
      Walk(chunk_.sizes, operand.packed_order, modes, source.packed_strides, strides)
          .copy(to, first, size_of(tensor.type));
    }
    if (operand.widen != nullptr) {
      operand.widen(source.packed.data(), staging_.data(), nullptr, nullptr, volume(chunk_.sizes, modes));
    }
  }
  const ModeSet inner = operand.depth_is_inner ? ~set_of(plan_.sums_order) : set_of(operand.modes);
  return {source.packed.data(), volume(chunk_.sizes, inner), !operand.depth_is_inner, operand.is_conjugated};
}

void Multiplier::multiply_chunk(int accumulator, std::byte* sums, bool accumulate) {
  const Matrix a = fetch(left_, accumulator);
  const Matrix b = fetch(right_, accumulator);
  const bool via_reals = plan_.type != plan_.sum_type && !is_complex(plan_.type);
  MatrixProduct product{.m = volume(chunk_.sizes, set_of(plan_.left.modes)),
                        .n = volume(chunk_.sizes, set_of(plan_.right.modes)),
                        .k = volume(chunk_.sizes, ~set_of(plan_.sums_order)),
                        .a = a,
                        .b = {b.data, b.leading, !b.transposed, b.conjugated},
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
  plan_.groups ? multiply_groups(block, sums) : multiply_depth(slice, sums);
}

/// Each group that meets the block is a product of its own.
void Multiplier::multiply_groups(const Box& block, std::byte* sums) {
  const Groups& groups = *plan_.groups;
  const Box whole = depth_;
  const auto [first_row, end_row] = range_of(whole, groups.rows);
  auto [group, end_group] = range_of(whole, groups.mode);
  const std::int64_t step = groups.mode == 0 ? 0 : groups.ends.strides[first_mode(groups.mode)];
  const auto end_of = [&](std::int64_t number) { return number < 0 ? 0 : (*ends_)[number * step]; };
  const auto numbers = std::views::iota(group, end_group);
  group += std::ranges::upper_bound(numbers, first_row, {}, end_of) - numbers.begin();

  Strides strides;
  Strides part_strides;
  set_dense(strides, block.sizes, plan_.sums_order);
  const int bytes = size_of(plan_.sum_type);
  std::memset(sums, 0, plan_.block_bytes);
  for (; group < end_group && end_of(group - 1) < end_row; ++group) {
    const std::int64_t first = std::max(first_row, end_of(group - 1));
    const std::int64_t end = std::min(end_row, end_of(group));
    if (first >= end) continue;
    narrow(depth_, groups.rows, first, end);
    narrow(depth_, groups.mode, group, group + 1);
    multiply_depth(0, group_sums_.data());
    set_dense(part_strides, depth_.sizes, plan_.sums_order);
    const std::int64_t offset = offset_of(depth_.origin, strides) - offset_of(block.origin, strides);
    Walk walk(depth_.sizes, plan_.sums_order, kAllModes, strides, part_strides);
    for (std::int64_t start = 0; start < plan_.block_bytes; start += plan_.accumulator_bytes)
      walk.copy(sums + start + offset * bytes, group_sums_.data() + start, bytes);
  }
}

void Multiplier::multiply_depth(std::int64_t slice, std::byte* sums) {
  const std::int64_t chunks = plan_.chunks.count(depth_.sizes);
  const std::int64_t first = chunks * slice / plan_.slices;
  for (std::int64_t chunk = first; chunk < chunks * (slice + 1) / plan_.slices; ++chunk) {
    poll_for_stop();
    plan_.chunks.locate(depth_, chunk, chunk_);
    for (int accumulator = 0; accumulator < std::ssize(plan_.left.planes); ++accumulator) {
      std::byte* to = is_complex(plan_.type) ? staging_.data() : sums + accumulator * plan_.accumulator_bytes;
      multiply_chunk(accumulator, to, chunk != first);
    }
  }
  const int bytes = size_of(plan_.sum_type);
  for (std::int64_t part = 0; is_complex(plan_.type) && part < 2; ++part) {
    copy_loop(bytes)(sums + part * plan_.accumulator_bytes, staging_.data() + part * bytes,
                     {volume(depth_.sizes, set_of(plan_.sums_order)), 1, 2}, {1, 0, 0});
  }
}

}  // namespace einfuse::cpu
