#include "cli/npy.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>

#include "core/text.hpp"
#include "einfuse/error.hpp"
#include "reference/elements.hpp"

namespace einfuse::cli {
namespace {

using enum DType;
using reference::bytes_of;
using reference::Shape;

static_assert(std::endian::native == std::endian::little);
constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::size_t kMostDimensions = 64;

struct Code {
  std::string_view text;
  DType type;
};
constexpr auto kCodes = std::to_array<Code>({{"b1", kBool},
                                             {"i1", kI8},
                                             {"u1", kU8},
                                             {"i4", kI32},
                                             {"i8", kI64},
                                             {"f2", kF16},
                                             {"f4", kF32},
                                             {"f8", kF64},
                                             {"c8", kC64},
                                             {"c16", kC128}});

struct Header {
  std::optional<std::string_view> type_code;
  std::optional<bool> fortran_order;
  std::optional<Shape> extents;
};

/// Reads the Python dictionary that describes the array.
class HeaderReader {
 public:
  explicit HeaderReader(std::string_view text) : rest_(text) {}

  Header read() {
    Header header;
    sequence("{", "}", [&] {
      const std::string_view key = string();
      expect(":");
      if (key == "descr") {
        if (take("[")) throw ValueError("the array is structured. Save each field as an array of its own.");
        header.type_code = string();
      } else if (key == "fortran_order") {
        header.fortran_order = take("True");
        if (!*header.fortran_order) expect("False");
      } else if (key == "shape") {
        header.extents.emplace();
        sequence("(", ")", [&] { header.extents->push_back(extent()); });
      } else {
        damaged("descr, fortran_order or shape");
      }
    });
    if (!header.type_code || !header.fortran_order || !header.extents) damaged("all of descr, fortran_order and shape");
    skip_spaces();
    if (!rest_.empty()) damaged("its end");
    return header;
  }

 private:
  [[noreturn]] static void damaged(std::string_view expected) {
    throw ValueError(concat("the header is damaged: expected ", expected, "."));
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  bool take(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) damaged(concat("\"", token, "\""));
  }

  template <class ReadItem>
  void sequence(std::string_view open, std::string_view close, ReadItem read_item) {
    expect(open);
    while (!take(close)) {
      read_item();
      if (!take(",")) return expect(close);
    }
  }

  std::string_view string() {
    const std::string_view quote = take("\"") ? "\"" : "'";
    if (quote == "'") expect(quote);
    const std::string_view text = rest_.substr(0, rest_.find(quote));
    if (text.size() > 32 || !std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; }))
      damaged("a short name");
    rest_.remove_prefix(text.size());
    expect(quote);
    return text;
  }

  std::int64_t extent() {
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc{} || value < 0) damaged("an extent from 0 to 2^63");
    rest_.remove_prefix(end - rest_.data());
    take("L");  // Python 2's long integers.
    return value;
  }

  std::string_view rest_;
};

DType type_of_code(std::string_view code, std::optional<DType> raw_type) {
  const std::string_view bare = code.substr(std::min(code.find_first_not_of("<>|="), code.size()));
  if (bare.starts_with('O')) {
    throw ValueError(
        "the array holds pickled Python objects, which einfuse never reads. Save it with a numeric dtype.");
  }
  // ml_dtypes saves e5m2 as "f1", and its other types as "V".
  if (bare == "f1" && raw_type && *raw_type != kE5M2) {
    throw ValueError(concat("the file holds e5m2, not ", *raw_type, ". A suffix does not convert."));
  }
  if (bare == "V1" || bare == "f1" || bare == "V2") {
    if (raw_type && bytes_of(*raw_type) == bare[1] - '0') return *raw_type;
    throw ValueError(concat("the file holds raw ", bare[1], "-byte elements. Name their type by adding ",
                            bare == "V2" ? ":bf16" : ":e4m3 or :e5m2", " to the file's name in the command."));
  }
  const auto* const known = std::ranges::find(kCodes, bare, &Code::text);
  if (known == kCodes.end()) {
    throw ValueError(concat("einfuse has no type for the dtype \"", code,
                            "\". Convert it with astype to bool, int8, uint8, int32, int64, float16, float32, float64, "
                            "complex64 or complex128."));
  }
  if (raw_type && *raw_type != known->type) {
    throw ValueError(concat("the file holds ", known->type, ", not ", *raw_type, ". A suffix does not convert."));
  }
  return known->type;
}

std::string_view take_bytes(std::string_view& rest, std::size_t count, std::string_view part) {
  if (rest.size() < count) {
    throw ValueError(
        concat("the file is cut off: it has ", rest.size(), " of the ", count, " bytes of its ", part, "."));
  }
  const std::string_view taken = rest.substr(0, count);
  rest.remove_prefix(count);
  return taken;
}

Header take_header(std::string_view& rest) {
  if (rest.starts_with("PK"))
    throw ValueError("this is a zip archive, such as .npz or .pt. Save each array with numpy.save.");
  if (rest.starts_with('\x80'))
    throw ValueError("this is a pickle, which einfuse never reads. Save the array with numpy.save.");
  if (!kMagic.starts_with(rest.substr(0, kMagic.size())))
    throw ValueError("this is not a .npy file. Save the array with numpy.save.");
  const std::string_view signature = take_bytes(rest, kMagic.size() + 2, "signature");
  const int major = static_cast<unsigned char>(signature[kMagic.size()]);
  const int minor = static_cast<unsigned char>(signature.back());
  if (major < 1 || major > 3 || minor != 0) {
    throw ValueError(concat("the format's version is ", major, ".", minor, ", but only 1.0, 2.0 and 3.0 are known."));
  }
  const std::string_view length_field = take_bytes(rest, major == 1 ? 2 : 4, "header's length");
  std::uint32_t length = 0;
  std::memcpy(&length, length_field.data(), length_field.size());
  return HeaderReader(take_bytes(rest, length, "header")).read();
}

}  // namespace

reference::Array parse_npy(std::string_view file, std::optional<DType> raw_type) {
  const Header header = take_header(file);
  reference::Array array{.type = type_of_code(*header.type_code, raw_type), .extents = *header.extents};
  const std::size_t rank = array.extents.size();
  if (rank > kMostDimensions)
    throw ValueError(concat("the array has ", rank, " dimensions; NumPy allows ", kMostDimensions, "."));

  array.strides.resize(rank);
  std::int64_t bytes = bytes_of(array.type);
  for (std::size_t step = 0; step < rank; ++step) {
    const std::size_t i = *header.fortran_order ? step : rank - 1 - step;
    array.strides[i] = bytes / bytes_of(array.type);
    if (__builtin_mul_overflow(bytes, std::max<std::int64_t>(array.extents[i], 1), &bytes)) {
      throw ValueError(concat("the size of the shape (", join(array.extents, ", "), ") overflows 64 bits."));
    }
  }
  const std::string_view data = take_bytes(file, reference::count_of(array.extents) * bytes_of(array.type), "data");
  if (!file.empty()) {
    throw ValueError(concat(file.size(), " bytes follow the array: the file is damaged, or holds several arrays."));
  }
  const auto* const first = reinterpret_cast<const std::byte*>(data.data());
  array.bytes.assign(first, first + data.size());
  if (header.type_code->starts_with('>')) {
    const int width = bytes_of(reference::part_of(array.type));
    for (auto part = array.bytes.begin(); part != array.bytes.end(); part += width) std::reverse(part, part + width);
  }
  return array;
}

std::string npy_header(DType type, const Shape& extents) {
  const auto* const known = std::ranges::find(kCodes, type, &Code::type);
  const std::string code =
      known == kCodes.end() ? concat("|V", bytes_of(type)) : concat(bytes_of(type) == 1 ? "|" : "<", known->text);
  std::string text = concat("{'descr': '", code, "', 'fortran_order': False, 'shape': (", join(extents, ", "),
                            extents.size() == 1 ? "," : "", "), }");
  constexpr std::size_t kPrefixBytes = kMagic.size() + 4;
  constexpr std::size_t kAlignment = 64;
  text.append(kAlignment - 1 - (kPrefixBytes + text.size()) % kAlignment, ' ');
  text += '\n';
  return concat(kMagic, '\1', '\0', static_cast<char>(text.size() & 0xff), static_cast<char>(text.size() >> 8), text);
}

}  // namespace einfuse::cli
