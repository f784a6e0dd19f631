#include "reference/array.hpp"

#include <algorithm>
#include <cstring>

#include "reference/elements.hpp"

namespace einfuse::reference {

Array Array::dense(DType type, const Shape& extents) {
  return {.type = type,
          .extents = extents,
          .strides = dense_strides(extents),
          .bytes = std::vector<std::byte>(count_of(extents) * bytes_of(type))};
}

std::vector<std::int64_t> Array::positions() const {
  std::vector<std::int64_t> result = offsets_of(extents, strides);
  for (std::int64_t& position : result) position += origin;
  return result;
}

double Array::get(std::int64_t position, int part) const {
  return decode(part_of(type), &bytes.at(position * bytes_of(type) + part * bytes_of(type) / 2));
}

void Array::set(std::int64_t position, double value, int part) {
  encode(part_of(type), value, &bytes.at(position * bytes_of(type) + part * bytes_of(type) / 2));
}

void Array::fill(double value) {
  if (!bytes.empty()) set(0, value);
  for (std::size_t done = bytes_of(part_of(type)); done < bytes.size(); done *= 2) {
    std::memcpy(&bytes[done], bytes.data(), std::min(done, bytes.size() - done));
  }
}

void Array::assign(const std::vector<double>& numbers) {
  std::size_t next = 0;
  for (const std::int64_t position : positions()) {
    for (int part = 0; part < (is_complex(type) ? 2 : 1); ++part) set(position, numbers[next++ % numbers.size()], part);
  }
}

void Array::dirty() { std::fill(bytes.begin(), bytes.end(), std::byte{0xff}); }

void Array::randomize(std::uint64_t seed, double low, double high, bool whole) {
  Random random(seed);
  for (const std::int64_t position : positions()) {
    for (int part = 0; part < (is_complex(type) ? 2 : 1); ++part) {
      const auto first = static_cast<std::int64_t>(low);
      const auto last = static_cast<std::int64_t>(high);
      set(position, whole ? static_cast<double>(random.integer(first, last)) : random.real(low, high), part);
    }
  }
}

Field Array::field(std::string_view modes, Accuracy accuracy, const Selection& selection) const {
  Field result;
  result.modes = modes;
  result.accuracy = accuracy;
  result.integer = is_integer(type);
  result.complex = is_complex(type);
  std::vector<std::int64_t> selected{origin};
  for (std::size_t i = 0; i < extents.size(); ++i) {
    const auto kept = selection.find(modes.at(i));
    const bool all = kept == selection.end() || extents[i] == 1;
    result.extents.push_back(all ? extents[i] : std::ssize(kept->second));
    std::vector<std::int64_t> next;
    next.reserve(count_of(result.extents));
    for (const std::int64_t position : selected) {
      for (std::int64_t j = 0; j < result.extents[i]; ++j) {
        next.push_back(position + (all ? j : kept->second[j]) * strides[i]);
      }
    }
    selected = std::move(next);
  }
  for (int part = 0; part < (result.complex ? 2 : 1); ++part) {
    std::vector<Interval>& elements = part == 0 ? result.real : result.imaginary;
    elements.reserve(selected.size());
    for (const std::int64_t position : selected) {
      const double value = get(position, part);
      elements.push_back({value, value});
    }
  }
  return result;
}

std::uint64_t Random::bits() {
  std::uint64_t mixed = state_ += 0x9e3779b97f4a7c15;
  mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
  mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
  return mixed ^ (mixed >> 31);
}

double Random::real(double low, double high) {
  return low + (high - low) * static_cast<double>(bits() >> 11) * 0x1p-53;
}

std::int64_t Random::integer(std::int64_t low, std::int64_t high) {
  return low + static_cast<std::int64_t>(bits() % static_cast<std::uint64_t>(high - low + 1));
}

}  // namespace einfuse::reference
