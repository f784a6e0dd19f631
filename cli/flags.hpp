// Reads the values of flags. Each function throws a ValueError that quotes what it cannot read.
#pragma once

#include <functional>
#include <limits>

#include "cli/commands.hpp"
#include "einfuse/plan.hpp"
#include "reference/array.hpp"

namespace einfuse::cli {

/// `what` names the value in an error.
std::int64_t parse_count(std::string_view text, std::string_view what,
                         std::int64_t most = std::numeric_limits<std::int64_t>::max());
double parse_real(std::string_view text, std::string_view what);

/// The items between separators, without the spaces around them. Only an empty text has none.
std::vector<std::string> list_items(std::string_view text, char separator);

std::optional<DType> type_named(std::string_view name);
DType parse_type(std::string_view name);

/// Throws DeviceError if the GPU that the flags name is missing.
Device device_of(const CallFlags& flags);
/// "cpu", or "cuda:0" and the GPU's name.
std::string describe(Device device);
Settings settings_of(const CallFlags& flags);

/// The flags with the text of their epilogue file in place of its name.
EinsumFlags with_epilogue_read(EinsumFlags flags);
/// `array` gives the view that an operand, or an input that is no number, stands for.
Call call_of(const EinsumFlags& flags, const std::function<ConstView(const std::string&)>& array);

/// Such as "f16:4096x768".
std::string describe(DType type, const reference::Shape& extents);
/// A dense array of zeros. Throws DeviceError if the machine's memory cannot hold it.
reference::Array allocate(DType type, const reference::Shape& extents);

}  // namespace einfuse::cli
