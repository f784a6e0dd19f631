// Quantised operands as a call gives them.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "problem/writer.hpp"

namespace einfuse {

/// The view with its quantisation checked and normalised. `name` is the operand's, for messages.
ConstView with_quantization(ConstView codes, Quantization quantization, std::string_view name);

/// The extents of the array that the view stands for.
std::vector<std::int64_t> shape_of(const ConstView& view);

/// The scales and any zeros. Among a call's arguments, and so among its buffers, they follow the codes.
std::vector<Input> tables_of(const std::string& name, const ConstView& view);

/// The format, the block and the tables' types, as in "u4 in blocks of 1x128, with bf16 scales". Operands that agree
/// in it may be stacked.
std::string quantization_text(const ConstView& view);

/// The type in which operands are multiplied. A quantised one takes that of the others, if they are wide enough for its
/// values. Otherwise it counts as f32, or as FP8 if all are.
DType operand_type_of(std::span<const ConstView* const> operands);

/// As `array_of`, for a view that may be quantised.
Array coded_array_of(int buffer, const ConstView& view, std::span<const int> dimensions,
                     std::span<const std::int64_t> extents);

/// Appends the problems that write the values of a quantised view, whose buffer is `buffer`, to a view of its shape.
void append_decoding(Program& program, int buffer, const ConstView& view, int to_buffer, const ConstView& to);

/// Appends the problem that packs 4-bit numbers, which `from` holds as i8 or u8, two to a byte of `to`.
void append_packing(Program& program, int from_buffer, const ConstView& from, int to_buffer, const ConstView& to);

}  // namespace einfuse
