#include "problem/writer.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "core/limits.hpp"
#include "core/types.hpp"
#include "core/views.hpp"
#include "problem/complex.hpp"
#include "problem/rewrite.hpp"
#include "problem/routing.hpp"

namespace einfuse {
namespace {

using epilogue::kEveryPosition;
using epilogue::Positions;

Tensor moved_by(Tensor tensor, std::int64_t elements) {
  tensor.offset += elements;
  return tensor;
}

/// The coding that all planes share. The plane at these positions learns where its own tables lie.
Coding coding_at(const Array& array, const Positions& positions, Plane& plane) {
  Coding coding = moved_to(array, positions).coding.value();
  for (std::size_t i = 0; i < coding.tables.size(); ++i) {
    const Tensor& whole = array.coding->tables[i];
    plane.tables.push_back(Plane::between(whole, coding.tables[i]));
    std::tie(coding.tables[i].buffer, coding.tables[i].offset) = std::tie(whole.buffer, whole.offset);
  }
  return coding;
}

/// The position of the first entry that is `same`, after appending `entry` if there is none.
template <class Entry, class Same>
int slot_of(std::vector<Entry>& entries, const Entry& entry, Same same) {
  const auto slot = std::ranges::find_if(entries, same) - entries.begin();
  if (slot == std::ssize(entries)) entries.push_back(entry);
  return static_cast<int>(slot);
}

}  // namespace

Array array_of(int buffer, const ConstView& view, std::span<const int> dimensions,
               std::span<const std::int64_t> extents) {
  Array array{.tensor = {.buffer = buffer, .type = real_part_of(view.type), .strides = Strides(extents.size())},
              .is_complex = is_complex(view.type),
              .is_conjugated = view.conjugated};
  for (std::size_t dimension = 0; dimension < dimensions.size(); ++dimension) {
    const int mode = dimensions[dimension];
    array.tensor.strides[mode] += view.strides[dimension] * (array.is_complex ? 2 : 1);
    if (view.extents[dimension] == extents[mode]) array.modes |= mode_bit(mode);
  }
  return array;
}

Array temporary_array(Buffers& buffers, DType type, const std::vector<int>& modes,
                      std::span<const std::int64_t> extents, const std::string& what) {
  ConstView view{.type = type};
  for (const int mode : modes) view.extents.push_back(extents[mode]);
  view = normalized(view, what);
  return array_of(buffers.add_temporary(checked_count(view.extents, 1, what) * size_of(type)), view, modes, extents);
}

Array moved_to(Array array, const Positions& positions) {
  for (int mode = 0; mode < std::ssize(positions); ++mode) {
    if (positions[mode] == kEveryPosition) continue;
    array.tensor.offset += positions[mode] * std::exchange(array.tensor.strides[mode], 0);
    if (array.lookup) array.lookup->strides[mode] = 0;
    array.modes &= ~mode_bit(mode);
    const int first = array.tensor.buffer;
    if (mode == array.stack_mode && !array.members.empty())
      array.tensor.buffer = std::exchange(array.members, {})[positions[mode]];
    if (!array.coding) continue;
    for (Tensor& table : array.coding->tables) {
      table.offset += array.coding->block_at(mode, positions[mode]) * std::exchange(table.strides[mode], 0);
      table.buffer += array.tensor.buffer - first;
    }
    array.coding->blocks[mode] = 0;
  }
  return array;
}

Wire ProblemWriter::load(const Tensor& tensor, ModeSet modes) {
  const int slot = slot_of(problem_.inputs, tensor, [&](const Tensor& other) {
    return other.buffer == tensor.buffer && other.offset == tensor.offset && other.strides == tensor.strides;
  });
  return builder_.leaf(Op::kInput, computing_type_of(tensor.type), slot, modes);
}

Parts ProblemWriter::load(const Array& array, const Positions& positions) {
  const Tensor real = moved_to(array, positions).tensor;
  return load_parts(array, real, modes_of(real.strides));
}

Parts ProblemWriter::load_parts(const Array& array, const Tensor& real, ModeSet modes) {
  const Parts parts{load(real, modes), array.is_complex ? load(moved_by(real, 1), modes) : Wire{}};
  return {parts.real, array.is_conjugated ? -parts.imag : parts.imag};
}

Parts ProblemWriter::load_by_group(const Array& array, const Sum& sum, ModeSet rows, const Positions& positions) {
  evaluate(sum, positions);
  const Tensor real = moved_to(array, positions).tensor;
  const ModeSet modes = (modes_of(real.strides) & ~sum.groups->mode) | rows;
  return load_parts(array, real, modes);
}

Wire ProblemWriter::masked(Wire value, const Sum& sum, const Positions& positions) {
  for (const auto& [array, is_range] : sum.masks) {
    const Wire found = builder_.convert(load(array, positions).real, DType::kI64);
    const std::int64_t count = array.selector->count;
    Wire holds = apply(Op::kEqual, found, index(array.selector->mode));
    if (is_range) {
      // Unlike the meanings of other numbers, it has the highest bit and lacks the next.
      const ModeSet meaning = mode_bit(limits::kModes) | static_cast<ModeSet>(array.tensor.buffer);
      const Wire limit = scalar({.fixed = {static_cast<double>(count), count}}, DType::kI64, meaning);
      holds = apply(Op::kAnd, less(found.like(-1), found), less(found, limit));
    }
    value = where(holds, value, value.like(0));
  }
  return value;
}

Wire ProblemWriter::accumulator(const Accumulator& planes, ModeSet modes) {
  const int slot =
      slot_of(problem_.product->accumulators, planes, [&](const Accumulator& other) { return other == planes; });
  return builder_.leaf(Op::kAccumulator, problem_.product->sum_type, slot, modes);
}

Wire ProblemWriter::any_term(Sum sum, ModeSet summed, const Positions& positions) {
  double terms = 1;
  for (const int mode : epilogue::list_of(summed)) terms *= static_cast<double>(problem_.extents[mode]);
  // A count that wraps could come back to 0.
  const bool is_short = terms < 0x1p32;
  sum.operand_type = is_short ? DType::kU8 : DType::kI64;
  sum.sum_type = is_short ? DType::kI32 : DType::kI64;
  const Wire count = summand(sum, positions).real;
  return apply(Op::kNotEqual, count, count.like(0));
}

Parts ProblemWriter::evaluate(const Sum& sum, const Positions& positions) {
  const Parts own = summand(sum, positions);
  if (!sum.earlier) return own;
  const Parts earlier = load(*sum.earlier, positions);
  if (sum.sum_type == DType::kBool) return {apply(Op::kOr, own.real, earlier.real)};
  return {own.real + earlier.real, own.imag ? own.imag + earlier.imag : earlier.imag};
}

Parts ProblemWriter::summand(const Sum& sum, const Positions& positions) {
  if (sum.factors.empty()) return {builder_.constant(sum.sum_type, {})};
  const Array& a = sum.factors.front();
  const Array& b = sum.factors.back();
  ModeSet summed = a.modes | b.modes | (sum.groups ? sum.groups->rows | sum.groups->mode : 0);
  for (const Mask& mask : sum.masks) summed |= mask.index.modes;
  summed &= ~sum.kept;
  if (sum.sum_type == DType::kBool) return {any_term(sum, summed, positions)};
  if (sum.factors.size() == 1) {
    const auto add_up = [&](Wire part) {
      if (!part) return part;
      return builder_.reduce(Op::kReduceSum, masked(builder_.convert(part, sum.sum_type), sum, positions), summed);
    };
    const Parts parts = load(a, positions);
    return {add_up(parts.real), add_up(parts.imag)};
  }

  Product product{
      moved_to(a, positions).tensor, moved_to(b, positions).tensor, summed, sum.operand_type, sum.sum_type, {}};
  product.groups = sum.groups;
  if (sum.is_routed()) product.lookups = {moved_to(a, positions).lookup, moved_to(b, positions).lookup};
  Accumulator real{Plane::between(a.tensor, product.a), Plane::between(b.tensor, product.b), sum.addends};
  for (Addend& addend : real.addends) {
    for (Tensor* part : {&addend.a.tensor, &addend.b.tensor}) *part = moved_to({.tensor = *part}, positions).tensor;
  }
  if (a.coding) product.codings[0] = coding_at(a, positions, real.a);
  if (b.coding) product.codings[1] = coding_at(b, positions, real.b);
  std::tie(product.a.buffer, product.a.offset) = std::tie(a.tensor.buffer, a.tensor.offset);
  std::tie(product.b.buffer, product.b.offset) = std::tie(b.tensor.buffer, b.tensor.offset);
  Accumulator imag = real;
  if (a.is_complex && b.is_complex) {
    product.a = as_complex(std::move(product.a));
    product.b = as_complex(std::move(product.b));
    product.conjugates_a = a.is_conjugated != b.is_conjugated;
    real = {.a = {real.a.offset / 2, real.a.buffer}, .b = {real.b.offset / 2, real.b.buffer}};
    imag = {.a = real.a, .b = real.b, .is_imaginary = true};
  } else {
    ++(a.is_complex ? imag.a : imag.b).offset;
  }
  if (!problem_.product) problem_.product = std::move(product);
  ModeSet modes = sum.kept;
  for (std::size_t mode = 0; mode < positions.size(); ++mode) {
    if (positions[mode] != kEveryPosition) modes &= ~mode_bit(static_cast<int>(mode));
  }
  const Wire real_part = masked(accumulator(real, modes), sum, positions);
  if (!a.is_complex && !b.is_complex) return {real_part};
  const Wire imag_part = accumulator(imag, modes);
  return {real_part, masked((b.is_complex ? b : a).is_conjugated ? -imag_part : imag_part, sum, positions)};
}

Wire ProblemWriter::scalar(Scalar scalar, DType type, ModeSet meaning) {
  const std::tuple key{scalar.argument, type, meaning};
  const int slot = slot_of(scalar_meanings_, key, [&](const auto& other) { return other == key; });
  if (slot == std::ssize(problem_.scalars)) problem_.scalars.push_back(scalar);
  return builder_.leaf(Op::kScalar, type, slot, 0);
}

Wire ProblemWriter::index(ModeSet modes) {
  Strides strides(problem_.extents.size());
  std::int64_t stride = 1;
  for (int mode = problem_.rank(); mode-- > 0;) {
    if (contains(modes, mode)) strides[mode] = std::exchange(stride, stride * problem_.extents[mode]);
  }
  const int slot = slot_of(problem_.indices, strides, [&](const Strides& other) { return other == strides; });
  return builder_.leaf(Op::kIndex, DType::kI64, slot, modes);
}

void ProblemWriter::store(const Array& array, Parts value, const Positions& positions) {
  const Tensor real = moved_to(array, positions).tensor;
  problem_.outputs.push_back(real);
  results_.push_back(value.real);
  if (!array.is_complex) return;
  problem_.outputs.push_back(moved_by(real, 1));
  results_.push_back(value.imag_or_zero());
}

Problem ProblemWriter::finish() {
  problem_.graph = builder_.finish(results_);
  problem_ = without_unused_accumulators(pruned(std::move(problem_)));

  ModeSet used = problem_.product ? problem_.product->contracted | group_modes_of(*problem_.product) : 0;
  for (const Node& node : problem_.graph.nodes) used |= node.modes | node.reduced;
  for (const Tensor& output : problem_.outputs) used |= modes_of(output.strides);
  for (int mode = 0; mode < problem_.rank(); ++mode) {
    if (!contains(used, mode)) problem_.extents[mode] = 1;
  }
  checked_count(problem_.extents, 1, "the space of the contraction");
  return simplified(std::move(problem_));
}

}  // namespace einfuse
