#include "problem/coding.hpp"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <utility>

#include "core/types.hpp"
#include "problem/products.hpp"
#include "problem/rewrite.hpp"
#include "problem/writer.hpp"

namespace einfuse {
namespace {

/// A part of an array that is being decoded. Its modes are cut until every tensor has a stride along each.
struct Piece {
  Problem space;
  Tensor codes;
  Tensor values;
  std::vector<Tensor> tables;

  /// Returns the new mode's number.
  int add_mode(std::int64_t extent, std::string name) {
    for (Tensor* tensor : {&codes, &values}) tensor->strides.push_back(0);
    for (Tensor& table : tables) table.strides.push_back(0);
    return einfuse::add_mode(space, extent, std::move(name));
  }

  /// So many blocks of the mode, from the `first` on, as a further mode. `length` positions of each count.
  [[nodiscard]] Piece blocks(int mode, const Coding& coding, std::int64_t first, std::int64_t count,
                             std::int64_t length) const {
    Piece piece = *this;
    const int outer = piece.add_mode(count, "block");
    piece.space.extents[mode] = length;
    const auto step = [&](Tensor& tensor, std::int64_t elements) {
      tensor.strides[outer] = elements * tensor.strides[mode];
      tensor.offset += first * tensor.strides[outer];
    };
    step(piece.codes, coding.elements_along(mode, coding.blocks[mode]));
    step(piece.values, coding.blocks[mode]);
    for (Tensor& table : piece.tables) {
      step(table, 1);
      table.strides[mode] = 0;
    }
    return piece;
  }

  /// Cuts the mode into runs of `count` positions, and returns a further mode for those. Each run takes one step in the
  /// codes, in which a position within it is `code_step` elements.
  int split(int mode, int count, std::int64_t code_step) {
    const int inner = add_mode(count, "code");
    space.extents[mode] /= count;
    const auto step = [&](Tensor& tensor) {
      tensor.strides[inner] = std::exchange(tensor.strides[mode], count * tensor.strides[mode]);
    };
    step(values);
    std::ranges::for_each(tables, step);
    codes.strides[inner] = code_step;
    return inner;
  }

  /// Makes the codes' tensor count elements along the packed mode. Returns the further modes within an element, each
  /// with the codes that a step along it passes. Where it can, it reads four bytes as one element, so that threads
  /// store whole vectors.
  std::vector<std::pair<int, int>> unpack(int mode, const Format& format, const Buffers& buffers) {
    constexpr int kWordBytes = 4;
    const auto keeps_words = [](std::int64_t stride) { return stride % kWordBytes == 0; };
    const bool in_words = codes.strides[mode] == 1 && space.extents[mode] % (2 * kWordBytes) == 0 &&
                          buffers.alignment_of(codes) >= kWordBytes && codes.offset % kWordBytes == 0 &&
                          std::ranges::count_if(codes.strides, keeps_words) + 1 == space.rank();
    if (!in_words) return {{split(mode, 2, 0), 1}};
    codes.type = DType::kI32;
    codes.offset /= kWordBytes;
    for (std::int64_t& stride : codes.strides) stride = stride == 1 ? 1 : stride / kWordBytes;
    if (!format.is_interleaved) return {{split(mode, 2 * kWordBytes, 0), 1}};
    // See Format::place_of.
    const int within_pair = split(mode, 2, 0);
    split(mode, 4, 1);
    codes.strides[mode] = 4;
    return {{within_pair, 4}, {split(mode, 4, 0), 1}};
  }
};

Problem problem_of(Piece piece, const Coding& coding, const Buffers& buffers) {
  constexpr int kCodeBits = 4;
  std::vector<std::pair<int, int>> within;
  if (coding.packed != 0) within = piece.unpack(first_mode(coding.packed), *coding.format, buffers);
  ProblemWriter writer(piece.space);
  GraphBuilder& builder = writer.builder();
  const DType type = !piece.tables.empty() && piece.tables[0].type == DType::kF64 ? DType::kF64 : DType::kF32;
  Wire value = writer.load(Array{.tensor = piece.codes}).real;
  if (!within.empty()) {
    Wire shift = value.like(0);
    for (const auto& [mode, codes] : within)
      shift = shift + builder.convert(writer.index(mode_bit(mode)), DType::kI32) * shift.like(codes * kCodeBits);
    value = apply(coding.format->decode.value(), value, shift);
  }
  value = builder.convert(value, type);
  for (std::size_t table = piece.tables.size(); table-- > 0;) {
    Wire number = writer.load(Array{.tensor = piece.tables[table]}).real;
    if (table == 0 && piece.tables[0].type == DType::kU8) number = apply(Op::kDecodeE8m0, number, number.like(0));
    value = apply(table == 0 ? Op::kMultiply : Op::kSubtract, value, builder.convert(number, type));
  }
  writer.store({.tensor = piece.values}, {value});
  return writer.finish();
}

/// The same lists with only these modes.
Tensor along(Tensor tensor, const std::vector<int>& modes) {
  Strides strides;
  for (const int mode : modes) strides.push_back(tensor.strides[mode]);
  tensor.strides = std::move(strides);
  return tensor;
}

}  // namespace

std::vector<Problem> decoding_of(const Problem& space, const Tensor& codes, const Coding& coding, const Tensor& to,
                                 Buffers& buffers) {
  // A block that ends within a byte has no stride among the codes, so they are unpacked first.
  if (coding.packed != 0 && coding.blocks[first_mode(coding.packed)] % 2 == 1) {
    const Tensor plain = add_temporary(buffers, space, DType::kF16, in_order_of(to.strides, modes_of(to.strides)));
    std::vector<Problem> problems =
        decoding_of(space, codes, {coding.format, {}, Strides(space.rank()), coding.packed}, plain, buffers);
    std::ranges::move(decoding_of(space, plain, {coding.format, coding.tables, coding.blocks}, to, buffers),
                      std::back_inserter(problems));
    return problems;
  }

  // The operand's own modes leave room for the further ones.
  const std::vector<int> modes = epilogue::list_of(modes_of(to.strides));
  Piece whole{.codes = along(codes, modes), .values = along(to, modes)};
  Coding own{.format = coding.format};
  for (const Tensor& table : coding.tables) whole.tables.push_back(along(table, modes));
  for (const int mode : modes) {
    const int number = einfuse::add_mode(whole.space, space.extents[mode],
                                         mode < std::ssize(space.mode_names) ? space.mode_names[mode] : "");
    own.blocks.push_back(coding.blocks[mode]);
    own.packed |= contains(coding.packed, mode) ? mode_bit(number) : 0;
  }
  std::vector<Piece> pieces{whole};
  for (const int mode : epilogue::list_of(modes_of(own.blocks))) {
    const std::int64_t block = own.blocks[mode];
    const auto [count, rest] = std::div(whole.space.extents[mode], block);
    for (const Piece& piece : std::exchange(pieces, {})) {
      if (count > 0) pieces.push_back(piece.blocks(mode, own, 0, count, block));
      if (rest > 0) pieces.push_back(piece.blocks(mode, own, count, 1, rest));
    }
  }
  std::vector<Problem> problems;
  for (Piece& piece : pieces) problems.push_back(problem_of(std::move(piece), own, buffers));
  return problems;
}

DType decoded_type_of(const Coding& coding, DType operand_type) {
  if (size_of(operand_type) == 2) return operand_type;
  return operand_type == DType::kF64 && coding.tables[0].type == DType::kF64 ? DType::kF64 : DType::kF32;
}

std::vector<Problem> without_codings(Problem problem, Buffers& buffers) {
  Product& product = *problem.product;
  std::vector<Problem> problems;
  for (const bool is_a : {true, false}) {
    const std::optional<Coding> coding = std::exchange(product.codings.at(is_a ? 0 : 1), std::nullopt);
    if (!coding) continue;
    Tensor& operand = is_a ? product.a : product.b;
    const DType type = decoded_type_of(*coding, product.operand_type);
    Tensor dense{.type = type, .strides = Strides(problem.rank())};
    std::int64_t elements = 1;
    for (const int mode : in_order_of(operand.strides, modes_of(operand.strides))) {
      const bool is_line = elements == 1;
      dense.strides[mode] = elements;
      elements = is_line ? padded_row(problem.extents[mode], type) : elements * problem.extents[mode];
    }
    const std::vector<Plane> planes = renumber_planes(product, is_a, elements);
    dense.buffer = buffers.add_temporary(std::ssize(planes) * elements * size_of(type));
    for (std::int64_t i = 0; i < std::ssize(planes); ++i) {
      std::ranges::move(
          decoding_of(problem, planes[i].of(operand), planes[i].of(*coding), Plane{i * elements}.of(dense), buffers),
          std::back_inserter(problems));
    }
    for (Accumulator& accumulator : product.accumulators) (is_a ? accumulator.a : accumulator.b).tables.clear();
    operand = std::move(dense);
    product.operand_type = promote(product.operand_type, type);
  }
  problems.push_back(simplified(std::move(problem)));
  return problems;
}

std::int64_t slicing_unit_of(const Problem& problem, int mode) {
  std::int64_t unit = 1;
  if (!problem.product) return unit;
  for (const std::optional<Coding>& coding : problem.product->codings) {
    if (coding && coding->blocks[mode] > 0) unit = std::lcm(unit, coding->blocks[mode]);
    if (coding && contains(coding->packed, mode)) unit = std::lcm(unit, coding->format->unit());
  }
  return unit;
}

}  // namespace einfuse
