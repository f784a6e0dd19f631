#include "cpu/decoder.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "epilogue/codes.hpp"

namespace einfuse::cpu {
namespace {

constexpr int kCodeBits = 4;

const std::byte* start_of(const Tensor& tensor, const Buffers& buffers, const Arguments& arguments) {
  return arguments.address_of(buffers[tensor.buffer]) + tensor.offset * size_of(tensor.type);
}

}  // namespace

Decoder::Decoder(const Tensor& codes, Coding coding, DType operand_type, const Buffers& buffers,
                 const Arguments& arguments)
    : codes_(codes),
      coding_(std::move(coding)),
      first_code_(start_of(codes, buffers, arguments)),
      decode_(coding_.format->decode ? pointwise_loop(*coding_.format->decode, DType::kI32)
                                     : conversion_loop(DType::kF32, codes.type)) {
  for (const Tensor& table : coding_.tables) {
    first_entries_.push_back(start_of(table, buffers, arguments));
    to_f32_.push_back(conversion_loop(DType::kF32, table.type));
  }
  if (size_of(operand_type) != 2) return;
  narrow_ = conversion_loop(operand_type, DType::kF32);
  widen_ = conversion_loop(DType::kF32, operand_type);
}

void Decoder::read_codes(int mode, std::int64_t length, float* to) {
  const std::byte* first = first_code_;
  std::int64_t position = 0;
  for (int other = 0; other < std::ssize(codes_.strides); ++other) {
    if (contains(coding_.packed, other)) {
      position = line_.origin[other];
    } else {
      first += line_.origin[other] * codes_.strides[other];
    }
  }
  const std::int64_t stride = mode < 0 ? 0 : codes_.strides[mode];
  if (!coding_.format->decode) {
    auto* bytes = reinterpret_cast<std::byte*>(bits_.data());
    for (std::int64_t i = 0; stride != 1 && i < length; ++i) bytes[i] = first[i * stride];
    return decode_(to, stride == 1 ? first : bytes, nullptr, nullptr, length);
  }
  const bool is_packed = mode >= 0 && contains(coding_.packed, mode);
  const Format format = *coding_.format;
  for (std::int64_t i = 0; i < length; ++i) {
    const std::int64_t place = is_packed ? format.place_of(position + i) : format.place_of(position) + 2 * stride * i;
    bits_[i] = std::to_integer<std::int32_t>(first[place >> 1]);
    shifts_[i] = static_cast<std::int32_t>(place & 1) * kCodeBits;
  }
  decode_(to, bits_.data(), shifts_.data(), nullptr, length);
}

void Decoder::scale(int mode, std::int64_t length, float* values) const {
  std::array<const std::byte*, 2> entries{};
  std::array<std::int64_t, 2> steps{};
  for (std::size_t table = 0; table < coding_.tables.size(); ++table) {
    const Tensor& tensor = coding_.tables[table];
    std::int64_t offset = 0;
    for (int other = 0; other < std::ssize(tensor.strides); ++other)
      offset += coding_.block_at(other, line_.origin[other]) * tensor.strides[other];
    entries.at(table) = first_entries_[table] + offset * size_of(tensor.type);
    steps.at(table) = mode < 0 ? 0 : tensor.strides[mode] * size_of(tensor.type);
  }
  const bool varies = steps[0] != 0 || steps[1] != 0;
  const std::int64_t block = varies ? std::max<std::int64_t>(coding_.blocks[mode], 1) : length;
  for (std::int64_t first = 0, end = varies ? block - line_.origin[mode] % block : length; first < length;
       first = end, end += block) {
    std::array<float, 2> numbers{};
    for (std::size_t table = 0; table < coding_.tables.size(); ++table) {
      to_f32_[table](&numbers.at(table), entries.at(table), nullptr, nullptr, 1);
      entries.at(table) += steps.at(table);
    }
    if (coding_.tables[0].type == DType::kU8) numbers[0] = device::decode_e8m0(static_cast<int>(numbers[0]), 0);
    const auto [factor, zero] = numbers;
    for (std::int64_t i = first; i < std::min(end, length); ++i) values[i] = (values[i] - zero) * factor;
  }
}

void Decoder::decode(const Box& box, const Modes& order, float* to) {
  const int mode = order.empty() ? -1 : order.front();
  const std::int64_t length = mode < 0 ? 1 : box.sizes[mode];
  bits_.resize(length);
  shifts_.resize(length);
  const Grid lines(Sizes(box.sizes.size(), 1), Modes(order.begin() + (mode < 0 ? 0 : 1), order.end()));
  for (std::int64_t line = 0; line < lines.count(box.sizes); ++line, to += length) {
    lines.locate(box, line, line_);
    read_codes(mode, length, to);
    scale(mode, length, to);
    if (narrow_ == nullptr) continue;
    narrow_(bits_.data(), to, nullptr, nullptr, length);
    widen_(to, bits_.data(), nullptr, nullptr, length);
  }
}

}  // namespace einfuse::cpu
