// A conformance case: a call, the arrays to make for it, and what it must give.
//
//   CONFORMANCE(Pointwise, BiasGelu) {
//     check({.spec = "mk,nk->mn", .extents = mnk(130, 72, 40), .type = kF16, .epilogue = "gelu(acc + bias[n])",
//            .inputs = {{"bias", "n"}}, .expected = [](const Terms& t) { return gelu(t.acc + t["bias"]); }});
//   }
//
// EINFUSE_TEST_OPTIONS adds planner options to every case; a case's own take precedence. A case that forces
// Hopper's family is skipped on other GPUs.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "conformance/harness/registry.hpp"
#include "core/text.hpp"
#include "einfuse/einfuse.hpp"
#include "reference/array.hpp"
#include "reference/elements.hpp"
#include "reference/functions.hpp"
#include "reference/random.hpp"
#include "reference/reductions.hpp"

namespace einfuse::conformance {

using namespace reference;  // NOLINT(google-build-using-namespace): cases are written in its terms.
using enum DType;

using Extents = std::map<char, std::int64_t>;
inline Extents mnk(std::int64_t m, std::int64_t n, std::int64_t k) { return {{'m', m}, {'n', n}, {'k', k}}; }

/// How an array lies in its buffer. By default it is dense, row-major and aligned to 16 bytes.
struct Layout {
  std::string order{};       ///< Modes, slowest first. Those left out come before them.
  std::int64_t padding = 0;  ///< Elements added to each run along the fastest mode.
  int pitch_bytes = 1;       ///< A run, with its padding, is rounded up to a multiple of this.
  std::int64_t offset = 0;   ///< Elements before the lowest address.
  std::int64_t step = 1;     ///< The stride of the fastest mode.
  std::string reversed{};    ///< Modes with negative strides.
  std::string repeated{};    ///< Modes with stride 0.
  Shape strides{};           ///< Replaces all of the above but `offset`.
};

/// Rows that start at multiples of 16 bytes, whatever their length, with padding after each.
inline Layout pitched(std::string order = "") { return {.order = std::move(order), .padding = 1, .pitch_bytes = 16}; }

/// What an array holds; each number is rounded to the array's type.
struct Values {
  double low = -3;
  double high = 3;
  bool whole = true;
  std::vector<double> listed{};  ///< If not empty, these in row-major order, over and over.
};

inline Values integers(double low, double high) { return {low, high}; }
inline Values reals(double low = -1, double high = 1) { return {low, high, false}; }
inline Values listed(std::vector<double> numbers) { return {.listed = std::move(numbers)}; }

/// How an operand is quantised. By default its codes take all values.
struct Coded {
  std::string format;
  Extents block{};  ///< It is 1 along the modes that it leaves out.
  DType scales = kF32;
  std::optional<DType> zeros{};
  std::optional<Values> scale_values{};
  Values zero_values = integers(0, 15);
  Layout layout{};  ///< Of the scales and the zeros.
};

/// An operand, an epilogue input or a result. What it leaves out comes from the case.
struct ArraySpec {
  std::string name{};   ///< An input's. A result with a name is that input's view.
  std::string modes{};  ///< An input's. A result has by default those of its expected value, in the spec's order.
  std::optional<DType> type{};
  std::optional<Layout> layout{};
  std::optional<Values> values{};
  std::string ones{};  ///< Modes along which the array has extent 1 and broadcasts.
  /// For an operand. Its array then has the ends or the indices, which are i32 by default.
  Selects selects = Selects::kNothing;
  std::optional<Coded> coded{};
  Extents shares{};         ///< Along these modes, so many positions share an element.
  bool conjugated = false;  ///< For an operand.

  /// The modes of the array itself.
  [[nodiscard]] std::string stored_modes() const {
    if (selects == Selects::kNothing) return modes;
    return modes.substr(selects == Selects::kSegments ? 1 : 0, modes.size() - 1);
  }
};

/// Without ends, the groups have random sizes, and the last rows may be in none.
inline ArraySpec in_segments(std::vector<double> ends = {}) {
  return {.type = kI32, .layout = Layout{}, .values = listed(std::move(ends)), .selects = Selects::kSegments};
}
/// Without indices, they are random, and may be -1.
inline ArraySpec in_one_hot(std::vector<double> indices = {}) {
  return {.type = kI32, .layout = Layout{}, .values = listed(std::move(indices)), .selects = Selects::kOneHot};
}

/// What an expected value is made from.
struct Terms {
  Field acc;
  std::vector<Field> operands;
  std::map<std::string, Field> inputs;  ///< Scalars too.

  const Field& operator[](const std::string& name) const { return inputs.at(name); }
  [[nodiscard]] Field index(char mode) const { return coordinates(mode, acc.extent(mode)); }
};

struct Results {
  std::vector<Field> fields;
  Results(Field field) { fields.push_back(std::move(field)); }  // NOLINT(google-explicit-constructor)
  Results(std::initializer_list<Field> list) : fields(list) {}
};

/// What a call is made from.
struct Views {
  std::vector<ConstView> operands;
  std::vector<Input> inputs;  ///< Scalars too.
  Settings settings;
  void* stream = nullptr;

  [[nodiscard]] std::optional<Value> value(std::string_view name) const;
  [[nodiscard]] std::optional<ConstView> array(std::string_view name) const;
};

struct Case {
  std::string spec = "mk,nk->mn";
  /// The spec with a letter for every dimension and with its output, if `spec` is not already so.
  std::string meaning{};
  Extents extents{};

  // The defaults of every array.
  DType type = kF16;
  Layout layout{};
  Values values{};

  std::vector<ArraySpec> operands{};
  std::string epilogue{};
  std::vector<ArraySpec> inputs{};
  std::vector<std::pair<std::string, HostScalar>> scalars{};
  std::vector<ArraySpec> results{};
  /// By default `acc`.
  std::function<Results(const Terms&)> expected{};
  /// Makes a named call in place of `einsum`. The spec then only describes the operands and `acc`.
  std::function<Call(const Views&)> call{};

  Precision precision = Precision::kHighest;
  bool batch_invariant = false;
  std::string options{};    ///< For the planner.
  std::string explained{};  ///< Text that a GPU plan's explain() must hold.
  std::uint64_t seed = 1;
};

/// Plans and runs the case on the test's back end, with dirty outputs, padding and workspace. Fails the test unless
/// every element of every result is right and no other byte has changed.
void check(const Case& test);

}  // namespace einfuse::conformance
