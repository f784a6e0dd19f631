#include "cli/flags.hpp"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "cli/files.hpp"
#include "core/text.hpp"
#include "cuda/devices.hpp"
#include "cuda/jit/system.hpp"
#include "einfuse/error.hpp"
#include "reference/elements.hpp"

namespace einfuse::cli {
namespace {

std::string trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(' ') + 1));
}

template <class Number>
std::optional<Number> number_in(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc{} && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

/// As Python writes them: True, 3, 0.5, 2j, 1-2j.
std::optional<HostScalar> scalar_in(std::string_view text) {
  if (text == "true" || text == "True") return true;
  if (text == "false" || text == "False") return false;
  if (const auto integer = number_in<std::int64_t>(text)) return *integer;
  if (const auto real = number_in<double>(text)) return *real;
  if (!text.ends_with('j')) return std::nullopt;
  text.remove_suffix(1);
  for (std::size_t sign = 0; sign != std::string_view::npos; sign = text.find_first_of("+-", sign + 1)) {
    const auto real = sign == 0 ? 0.0 : number_in<double>(text.substr(0, sign));
    const auto imaginary = number_in<double>(text.substr(sign));
    if (real && imaginary) return HostScalar(*real, *imaginary);
  }
  return std::nullopt;
}

std::vector<DType> all_types() {
  std::vector<DType> types;
  for (int type = 0; type <= static_cast<int>(DType::kC128); ++type) types.push_back(static_cast<DType>(type));
  return types;
}

Precision parse_precision(std::string_view name) {
  if (name == "highest") return Precision::kHighest;
  if (name == "tf32") return Precision::kTf32;
  if (name == "fast") return Precision::kFast;
  throw ValueError(concat("--precision is \"", name, "\", but must be highest, tf32 or fast."));
}

}  // namespace

std::int64_t parse_count(std::string_view text, std::string_view what, std::int64_t most) {
  const auto count = number_in<std::int64_t>(text);
  if (count && *count >= 0 && *count <= most) return *count;
  throw ValueError(concat(what, " is \"", text, "\", but must be a whole number from 0 to ", most, "."));
}

double parse_real(std::string_view text, std::string_view what) {
  const auto real = number_in<double>(text);
  if (real && std::isfinite(*real)) return *real;
  throw ValueError(concat(what, " is \"", text, "\", but must be a finite number, such as 0.5."));
}

std::vector<std::string> list_items(std::string_view text, char separator) {
  std::vector<std::string> items;
  if (text.empty()) return items;
  for (const std::string_view piece : pieces_of(text, separator)) items.push_back(trimmed(piece));
  return items;
}

std::optional<DType> type_named(std::string_view name) {
  for (const DType type : all_types()) {
    if (name_of(type) == name) return type;
  }
  return std::nullopt;
}

DType parse_type(std::string_view name) {
  if (const auto type = type_named(name)) return *type;
  throw ValueError(concat("unknown type \"", name, "\". The types are ", join(all_types(), ", "), "."));
}

Device device_of(const CallFlags& flags) {
  const std::string& name = flags.device;
  if (name == "cpu" || (name.empty() && cuda::device_count() == 0)) return Device::cpu();
  int index = 0;
  if (name.starts_with("cuda:")) {
    index = static_cast<int>(parse_count(name.substr(5), "the GPU's number", std::numeric_limits<int>::max()));
  } else if (!name.empty() && name != "cuda") {
    throw ValueError(concat("--device is \"", name, "\", but must be cpu, cuda or cuda:N."));
  }
  cuda::describe_device(index);
  return Device::cuda(index);
}

std::string describe(Device device) {
  if (device.kind == Device::Kind::kCpu) return "cpu";
  return concat("cuda:", device.index, " (", cuda::describe_device(device.index).name, ")");
}

Settings settings_of(const CallFlags& flags) {
  Settings settings{.precision = parse_precision(flags.precision),
                    .batch_invariant = flags.batch_invariant,
                    .options = flags.options};
  for (const std::string& name : flags.out_types) settings.out_types.push_back(parse_type(name));
  return settings;
}

EinsumFlags with_epilogue_read(EinsumFlags flags) {
  if (flags.epilogue_file.empty()) return flags;
  flags.epilogue = read_file(flags.epilogue_file);
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (flags.epilogue.starts_with(kByteOrderMark)) flags.epilogue.erase(0, kByteOrderMark.size());
  if (flags.epilogue.empty() || flags.epilogue.find('\0') != std::string::npos) {
    throw ValueError(concat(flags.epilogue_file, ": the file is empty or is not UTF-8 text."));
  }
  return flags;
}

Call call_of(const EinsumFlags& flags, const std::function<ConstView(const std::string&)>& array) {
  EinsumOptions options{.epilogue = flags.epilogue, .settings = settings_of(flags.call)};
  std::vector<ConstView> operands;
  operands.reserve(flags.operands.size());
  for (const std::string& operand : flags.operands) operands.push_back(array(operand));
  for (const std::string& input : flags.inputs) {
    const std::size_t equals = input.find('=');
    if (equals == std::string::npos) {
      throw ValueError(concat("--input is \"", input, "\", but must be name=value, as in bias=b.npy or alpha=0.5."));
    }
    const std::string value = input.substr(equals + 1);
    const std::optional<HostScalar> scalar = scalar_in(trimmed(value));
    if (!scalar && value.find_first_not_of("0123456789+-.,eEj_ ") == std::string::npos &&
        access(value.c_str(), F_OK) != 0) {
      throw ValueError(
          concat("--input is \"", input, "\", but its value is neither a number, such as 0.5, nor a file."));
    }
    options.inputs.push_back({trimmed(input.substr(0, equals)), scalar ? Value(*scalar) : Value(array(value))});
  }
  return Call::einsum(flags.spec, operands, options);
}

std::string describe(DType type, const reference::Shape& extents) { return concat(type, ":", join(extents, "x")); }

reference::Array allocate(DType type, const reference::Shape& extents) {
  // Linux grants more than it has, and then ends the process.
  double bytes = reference::bytes_of(type);
  for (const std::int64_t extent : extents) bytes *= static_cast<double>(std::max<std::int64_t>(extent, 1));
  if (bytes >= 0x1p63) throw ValueError(concat("the size of ", describe(type, extents), " overflows 64 bits."));
  const std::int64_t memory_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (reference::count_of(extents) * reference::bytes_of(type) > memory_bytes) {
    throw DeviceError(concat(describe(type, extents), " takes ", static_cast<std::int64_t>(bytes) >> 20,
                             " MiB, but this machine has ", memory_bytes >> 20, " MiB of memory."));
  }
  return reference::Array::dense(type, extents);
}

}  // namespace einfuse::cli
