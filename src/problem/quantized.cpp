#include "problem/quantized.hpp"

#include <algorithm>
#include <numeric>

#include "core/integers.hpp"
#include "core/limits.hpp"
#include "core/quoting.hpp"
#include "core/text.hpp"
#include "core/types.hpp"
#include "core/views.hpp"
#include "einfuse/error.hpp"
#include "problem/coding.hpp"

namespace einfuse {
namespace {

const Format& format_of(const ConstView& view) { return *find_format(view.quantization->format, view.type); }

void check_format(const ConstView& codes, const std::string& format, std::string_view name) {
  if (find_format(format, codes.type) != nullptr) return;
  const auto named = std::ranges::find(formats(), format, &Format::name);
  if (named != formats().end())
    throw TypeError(concat(name, ": codes is ", codes.type, ", but ", format, " codes lie in ", named->storage, "."));
  if (format.empty()) throw TypeError(concat(name, ": codes is ", codes.type, "; it must be i8, u8, e4m3 or e5m2."));
  std::vector<std::string_view> names;
  for (const Format& known : formats()) {
    if (!known.is_interleaved) names.push_back(known.name);
  }
  throw ValueError(concat(name, ": unknown format ", in_quotes(format), ". Choose from ", join(names, ", "), "."));
}

/// How many blocks lie along each dimension.
std::vector<std::int64_t> counted_blocks(const std::vector<std::int64_t>& shape, const std::vector<std::int64_t>& block,
                                         std::string_view name) {
  if (block.size() != shape.size() || std::ranges::any_of(block, [](std::int64_t length) { return length < 1; })) {
    throw ValueError(concat(name, ": block is (", join(block, ", "),
                            "); it must have a length of at least 1 for each of the ",
                            counted(shape.size(), "dimension"), "."));
  }
  std::vector<std::int64_t> counts;
  std::size_t cut = 0;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    counts.push_back(shape[i] == 0 ? 0 : (shape[i] - 1) / block[i] + 1);
    cut += block[i] > 1 && block[i] < shape[i] ? 1 : 0;
  }
  if (cut > limits::kBlockedDimensions)
    throw ValueError(
        concat(name, ": its blocks cut ", cut, " dimensions; the limit is ", limits::kBlockedDimensions, "."));
  return counts;
}

void check_interleaved(const ConstView& codes, const Quantization& quantization, const Format& format,
                       std::string_view name) {
  const std::int64_t length = 2 * codes.extents.back();
  const std::int64_t block = std::min(quantization.block.back(), length);
  const auto keeps_words = [](std::int64_t stride) { return stride % 4 == 0; };
  const bool is_in_words = alignment_class(codes.data) >= 4 && codes.strides.back() == 1 &&
                           std::ranges::all_of(std::span(codes.strides).first(codes.strides.size() - 1), keeps_words);
  const bool has_scales =
      format.pairs_in_bf16.empty() || (quantization.scales.type == DType::kU8 && !quantization.zeros);
  if (length % format.unit() == 0 && block % format.unit() == 0 && is_in_words && has_scales) return;
  throw ValueError(concat(name, ": its codes are ", format.name, ", but its arrays are not as prepare() leaves them."));
}

std::vector<int> own_modes(const ConstView& view) {
  std::vector<int> modes(view.extents.size());
  std::iota(modes.begin(), modes.end(), 0);
  return modes;
}

}  // namespace

ConstView with_quantization(ConstView codes, Quantization quantization, std::string_view name) {
  const auto plain = [&](ConstView& view, std::string_view part) {
    if (view.quantization || view.selects != Selects::kNothing)
      throw TypeError(concat(name, ": ", part, " must be a plain array."));
    view = normalized(view, concat(name, ": ", part));
  };
  plain(codes, "codes");
  check_format(codes, quantization.format, name);
  const Format& format = *find_format(quantization.format, codes.type);
  quantization.format = format.name;
  std::vector<std::int64_t> shape = codes.extents;
  if (shape.empty() && format.packing() > 1)
    throw ValueError(concat(name, ": codes has no dimension along which ", format.name, " codes could be packed."));
  if (!shape.empty()) shape.back() *= format.packing();
  const std::vector<std::int64_t> counts = counted_blocks(shape, quantization.block, name);
  const auto check = [&](ConstView& table, std::string_view part, bool has_type, std::string_view types) {
    plain(table, part);
    if (!has_type || is_complex(table.type))
      throw TypeError(concat(name, ": ", part, " is ", table.type, "; it must be ", types, "."));
    if (table.extents == counts) return;
    throw ValueError(concat(name, ": ", part, " is ", shape_text(table.extents), ", but must be ", shape_text(counts),
                            ": one for each block of ", shape_text(quantization.block), " in ", shape_text(shape), " ",
                            format.name, " codes."));
  };
  const DType scale_type = quantization.scales.type;
  check(quantization.scales, "scales", is_floating(scale_type) || scale_type == DType::kU8,
        "of a real floating type, or u8 that holds e8m0");
  if (quantization.zeros)
    check(*quantization.zeros, "zeros", quantization.zeros->type != DType::kBool,
          "of an integer or a real floating type");
  if (format.is_interleaved) check_interleaved(codes, quantization, format, name);
  codes.quantization = std::make_shared<const Quantization>(std::move(quantization));
  return codes;
}

ConstView quantized(const ConstView& codes, const Quantization& quantization) {
  return with_quantization(codes, quantization, "quantized");
}

std::vector<std::int64_t> shape_of(const ConstView& view) {
  std::vector<std::int64_t> shape = view.extents;
  if (view.quantization && !shape.empty()) shape.back() *= format_of(view).packing();
  return shape;
}

std::vector<Input> tables_of(const std::string& name, const ConstView& view) {
  if (!view.quantization) return {};
  std::vector<Input> tables{{name + " scales", view.quantization->scales}};
  if (view.quantization->zeros) tables.push_back({name + " zeros", *view.quantization->zeros});
  return tables;
}

std::string quantization_text(const ConstView& view) {
  if (!view.quantization) return "not quantised";
  const auto& [scales, zeros, block, format] = *view.quantization;
  return concat(format, " in blocks of ", shape_text(block), ", with ", scales.type, " scales",
                zeros ? concat(" and ", zeros->type, " zeros") : "");
}

DType operand_type_of(std::span<const ConstView* const> operands) {
  std::optional<DType> plain;
  std::optional<DType> values;
  bool are_fp8 = operands.size() > 1;
  for (const ConstView* operand : operands) {
    const Quantization* quantization = operand->quantization.get();
    const DType own = quantization == nullptr ? operand->type : promote(quantization->scales.type, DType::kF32);
    std::optional<DType>& common = quantization == nullptr ? plain : values;
    common = common ? promote(*common, own) : own;
    are_fp8 &= is_fp8(operand->type);
  }
  // Selectors alone are counted.
  if (!values) return plain.value_or(DType::kU8);
  if (are_fp8) return operands.front()->type;
  if (plain && is_floating(*plain) && !is_fp8(*plain)) return *plain;
  return promote(plain.value_or(*values), *values);
}

Array coded_array_of(int buffer, const ConstView& view, std::span<const int> dimensions,
                     std::span<const std::int64_t> extents) {
  if (!view.quantization) return array_of(buffer, view, dimensions, extents);
  ConstView whole = view;
  whole.extents = shape_of(view);
  Coding coding{.format = &format_of(view), .blocks = Strides(extents.size())};
  if (coding.format->packing() > 1) {
    coding.packed = mode_bit(dimensions.back());
    if (view.extents.back() == 1) whole.strides.back() = 1;
  }
  for (const auto& [name, table] : tables_of("", view))
    coding.tables.push_back(
        array_of(buffer + 1 + static_cast<int>(coding.tables.size()), *table.array(), dimensions, extents).tensor);
  for (std::size_t i = 0; i < dimensions.size(); ++i) {
    const std::int64_t block = view.quantization->block[i];
    if (block > 1 && block < whole.extents[i]) coding.blocks[dimensions[i]] = block;
  }
  Array array = array_of(buffer, whole, dimensions, extents);
  array.coding = std::move(coding);
  return array;
}

void append_decoding(Program& program, int buffer, const ConstView& view, int to_buffer, const ConstView& to) {
  if (is_empty(to.extents)) return;
  const std::vector<int> modes = own_modes(view);
  const Array codes = coded_array_of(buffer, view, modes, to.extents);
  const Tensor values = array_of(to_buffer, to, modes, to.extents).tensor;
  std::ranges::move(decoding_of({.extents = to.extents}, codes.tensor, *codes.coding, values, program.buffers),
                    std::back_inserter(program.problems));
}

void append_packing(Program& program, int from_buffer, const ConstView& from, int to_buffer, const ConstView& to) {
  const std::vector<int> modes = own_modes(to);
  ProblemWriter writer({.extents = to.extents});
  const auto half = [&](int position) {
    Array array = array_of(from_buffer, from, modes, to.extents);
    array.tensor.offset = position * from.strides.back();
    array.tensor.strides.back() *= 2;
    const Wire number = writer.load(array).real;
    return where(less(number, number.like(0)), number + number.like(16), number);
  };
  const Wire low = half(0);
  writer.store(array_of(to_buffer, to, modes, to.extents), {low + half(1) * low.like(16)});
  program.problems.push_back(writer.finish());
}

}  // namespace einfuse
