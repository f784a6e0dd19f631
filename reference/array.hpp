// Strided arrays in host memory, and their elements as fields.
#pragma once

#include <cstddef>
#include <map>

#include "reference/field.hpp"

namespace einfuse::reference {

/// The coordinates to keep along some modes.
using Selection = std::map<char, std::vector<std::int64_t>>;

struct Array {
  DType type = DType::kF32;
  Shape extents{};
  Shape strides{};          ///< In elements.
  std::int64_t origin = 0;  ///< The element of `bytes` at coordinate zero.
  std::vector<std::byte> bytes{};

  /// Row-major and full of zeros.
  static Array dense(DType type, const Shape& extents);

  /// The element of `bytes` that each coordinate names, in row-major order.
  [[nodiscard]] std::vector<std::int64_t> positions() const;
  /// Part 1 is a complex element's imaginary part.
  [[nodiscard]] double get(std::int64_t position, int part = 0) const;
  void set(std::int64_t position, double value, int part = 0);
  /// Fills the whole buffer, padding and imaginary parts too.
  void fill(double value);
  /// Gives the elements, or their parts, these numbers in row-major order, over and over.
  void assign(const std::vector<double>& numbers);
  /// Sets every bit, which makes every floating element NaN.
  void dirty();
  /// Fills every element with seeded random numbers from [low, high], or with whole ones.
  void randomize(std::uint64_t seed, double low, double high, bool whole);

  /// The elements, with one letter of `modes` per dimension.
  [[nodiscard]] Field field(std::string_view modes, Accuracy accuracy = {}, const Selection& selection = {}) const;
};

/// Seeded numbers that are the same with every standard library (SplitMix64).
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t bits();
  double real(double low, double high);
  /// Both ends are included.
  std::int64_t integer(std::int64_t low, std::int64_t high);
  bool chance(double probability) { return real(0, 1) < probability; }

  template <class Choice>
  Choice pick(std::initializer_list<Choice> choices) {
    return choices.begin()[integer(0, std::ssize(choices) - 1)];
  }
  template <class Sequence>
  Sequence shuffled(Sequence sequence) {
    for (std::int64_t i = std::ssize(sequence) - 1; i > 0; --i) std::swap(sequence[i], sequence[integer(0, i)]);
    return sequence;
  }

 private:
  std::uint64_t state_;
};

}  // namespace einfuse::reference
