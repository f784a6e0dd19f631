#include "reference/functions.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <stdexcept>

#include "reference/elements.hpp"

namespace einfuse::reference {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

Interval hull(Interval x, Interval y) {
  if (std::isnan(x.low) || std::isnan(y.low)) return {kNan, kNan};
  return {std::min(x.low, y.low), std::max(x.high, y.high)};
}

Interval between(double x, double y) {
  return std::isnan(x) || std::isnan(y) ? Interval{kNan, kNan} : hull({x, x}, {y, y});
}

/// After one rounding, which leaves a number alone if f32 holds it.
Interval rounded(Interval x, double rounding) {
  if (x.exact() && static_cast<float>(x.low) == x.low) return x;
  return x.widened(rounding * (x.magnitude() + std::numeric_limits<float>::min()));
}

Field map(const Field& x, Interval (*operation)(Interval), bool integer) {
  if (x.complex) throw std::logic_error("reference: a real function was given a complex field");
  Field result = real(x);
  for (Interval& element : result.real) element = operation(element);
  result.integer = integer;
  return result;
}

/// What an operation gives for two integers.
enum class Kind : std::uint8_t { kInteger, kBoolean, kReal };

template <class Operation>
Field zip(const Field& x, const Field& y, Kind kind, Operation operation) {
  Field result = common_frame(x, y);
  const bool in_integers = x.integer && y.integer && kind != Kind::kReal;
  const double rounding = in_integers ? 0 : result.accuracy.rounding;
  result.integer = in_integers || kind == Kind::kBoolean;
  // An interval has been through a rounding; one number may be a literal or an integer that has yet to be.
  const auto argument = [&](Interval value) { return value.exact() ? rounded(value, rounding) : value; };
  const Runs left(x, result.modes, result.extents);
  const Runs right(y, result.modes, result.extents);
  result.real.reserve(count_of(result.extents));
  for (std::size_t run = 0; run < left.starts.size(); ++run) {
    for (std::int64_t i = 0; i < left.length; ++i) {
      const Interval value = operation(argument(x.real[left.starts[run] + i * left.stride]),
                                       argument(y.real[right.starts[run] + i * right.stride]));
      result.real.push_back(kind == Kind::kBoolean ? value : rounded(value, rounding));
    }
  }
  return result;
}

Interval truth(bool surely, bool possibly) { return {surely ? 1.0 : 0.0, possibly ? 1.0 : 0.0}; }

/// Near its zeros and in its tails, the error of a function is absolute, or proportional to the argument.
enum class Floor : std::uint8_t { kNone, kOne, kArgument };

Field smooth(const Field& x, Floor floor, double (*function)(double)) {
  Field result = map(x, [](Interval value) { return value; }, false);
  for (Interval& element : result.real) {
    // The first step of a function, such as a change of base, may round the argument.
    const Interval argument = element.widened(2 * x.accuracy.rounding * element.magnitude());
    const double middle = function(argument.middle());
    const double low = function(argument.low);
    const double high = function(argument.high);
    element = hull(between(low, high), {middle, middle});
    // An extremum between the samples lies at the vertex of the parabola through them.
    const double vertex = (low - high) / (2 * (low + high - 2 * middle));
    if (std::abs(vertex) < 1) {
      const double extremum = function(argument.middle() + vertex * (argument.high - argument.low) / 2);
      element = hull(element, {extremum, extremum});
    }
    double least = 0;
    if (floor != Floor::kNone) least = floor == Floor::kOne ? 1 : std::min(argument.magnitude(), 8.0);
    element = element.widened(x.accuracy.function * std::max(least, element.magnitude()) +
                              (x.accuracy.rounding < 0x1p-30 ? 0 : std::numeric_limits<float>::min()));
  }
  return result;
}

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

Field widened(const Field& x, double error, double floor) {
  Field result = x;
  result.integer = false;
  for (auto* part : {&result.real, &result.imaginary}) {
    for (Interval& element : *part) element = element.widened(error * std::max(floor, element.magnitude()));
  }
  return result;
}

// clang-format off
constexpr auto kFunctions = std::to_array<std::pair<std::string_view, Function>>({
    {"relu", relu}, {"gelu", gelu}, {"gelu_tanh", gelu_tanh}, {"silu", silu}, {"hardswish", hardswish},
    {"sigmoid", sigmoid}, {"tanh", tanh}, {"softplus", softplus}, {"erf", erf}, {"exp", exp},
    {"log", log}, {"sqrt", sqrt}, {"rsqrt", rsqrt}, {"sin", sin}, {"cos", cos},
    {"abs", abs}, {"round", round}, {"floor", floor}, {"ceil", ceil}, {"sign", sign},
    {"exp2", exp2}, {"log2", log2}, {"expm1", expm1}, {"log1p", log1p}});
// clang-format on

}  // namespace

Field operator+(const Field& x, const Field& y) {
  if (x.complex || y.complex) return complex_of(real(x) + real(y), imag(x) + imag(y));
  return zip(x, y, Kind::kInteger, [](Interval a, Interval b) { return between(a.low + b.low, a.high + b.high); });
}

Field operator-(const Field& x) {
  if (x.complex) return complex_of(-real(x), -imag(x));
  return map(x, [](Interval a) { return Interval{-a.high, -a.low}; }, x.integer);
}

Field operator-(const Field& x, const Field& y) { return x + -y; }

Field operator*(const Field& x, const Field& y) {
  if (x.complex || y.complex) {
    return complex_of(real(x) * real(y) - imag(x) * imag(y), real(x) * imag(y) + imag(x) * real(y));
  }
  return zip(x, y, Kind::kInteger, [](Interval a, Interval b) {
    return hull(between(a.low * b.low, a.low * b.high), between(a.high * b.low, a.high * b.high));
  });
}

Field operator/(const Field& x, const Field& y) {
  if (y.complex) return x * conj(y) / real(y * conj(y));
  if (x.complex) return complex_of(real(x) / y, imag(x) / y);
  const Field quotient = zip(x, y, Kind::kReal, [](Interval a, Interval b) {
    if (b.low < 0 && b.high > 0) throw std::logic_error("reference: a divisor's sign is uncertain");
    return hull(between(a.low / b.low, a.low / b.high), between(a.high / b.low, a.high / b.high));
  });
  // A quotient may be a product with an approximate reciprocal.
  return widened(quotient, 4 * quotient.accuracy.rounding, 0);
}

Field operator<(const Field& x, const Field& y) {
  return zip(x, y, Kind::kBoolean, [](Interval a, Interval b) { return truth(a.high < b.low, a.low < b.high); });
}

Field operator<=(const Field& x, const Field& y) {
  return zip(x, y, Kind::kBoolean, [](Interval a, Interval b) { return truth(a.high <= b.low, a.low <= b.high); });
}

Field operator>(const Field& x, const Field& y) { return y < x; }
Field operator>=(const Field& x, const Field& y) { return y <= x; }
Field equal(const Field& x, const Field& y) { return (x <= y) & (y <= x); }
Field operator&(const Field& x, const Field& y) { return minimum(x, y); }
Field operator|(const Field& x, const Field& y) { return maximum(x, y); }
Field operator~(const Field& x) { return 1 - x; }

Field where(const Field& condition, const Field& x, const Field& y) {
  if (x.complex || y.complex) return complex_of(where(condition, real(x), real(y)), where(condition, imag(x), imag(y)));
  Field result = common_frame(common_frame(x, y), condition);
  result.integer = x.integer && y.integer;
  result.real = x.arranged(result.modes, result.extents).real;
  const Field other = y.arranged(result.modes, result.extents);
  const Field chosen = condition.arranged(result.modes, result.extents);
  for (std::size_t i = 0; i < result.real.size(); ++i) {
    if (chosen.real[i].low == 1) continue;
    result.real[i] = chosen.real[i].high == 0 ? other.real[i] : hull(result.real[i], other.real[i]);
  }
  return result;
}

Field minimum(const Field& x, const Field& y) {
  return zip(x, y, Kind::kInteger, [](Interval a, Interval b) {
    const Interval both = hull(a, b);
    return between(both.low, std::min(a.high, b.high));
  });
}

Field maximum(const Field& x, const Field& y) {
  return zip(x, y, Kind::kInteger,
             [](Interval a, Interval b) { return between(std::max(a.low, b.low), hull(a, b).high); });
}

Field clamp(const Field& x, const Field& low, const Field& high) { return minimum(maximum(x, low), high); }
Field leaky_relu(const Field& x, const Field& slope) { return where(x > 0, x, slope * x); }
Field conj(const Field& x) { return x.complex ? complex_of(real(x), -imag(x)) : x; }
Field relu(const Field& x) { return maximum(x, 0); }

Field abs(const Field& x) {
  if (!x.complex) return relu(maximum(x, -x));
  const Field a = abs(real(x));
  const Field b = abs(imag(x));
  return sqrt(a * a + b * b);
}

Field round(const Field& x) {
  return map(x, [](Interval a) { return Interval{std::nearbyint(a.low), std::nearbyint(a.high)}; }, x.integer);
}

Field floor(const Field& x) {
  return map(x, [](Interval a) { return Interval{std::floor(a.low), std::floor(a.high)}; }, x.integer);
}

Field ceil(const Field& x) { return -floor(-x); }

Field sign(const Field& x) { return where(x > 0, 1, where(x < 0, -1, 0)); }

Field gelu(const Field& x) {
  return smooth(x, Floor::kArgument, [](double a) { return a / 2 * std::erfc(-a / std::numbers::sqrt2); });
}

Field gelu_tanh(const Field& x) {
  return smooth(x, Floor::kArgument,
                [](double a) { return a * logistic(std::sqrt(8 / std::numbers::pi) * (a + 0.044715 * a * a * a)); });
}

Field silu(const Field& x) {
  return smooth(x, Floor::kArgument, [](double a) { return a * logistic(a); });
}

Field hardswish(const Field& x) {
  return smooth(x, Floor::kArgument, [](double a) { return a * std::clamp(a + 3, 0.0, 6.0) / 6; });
}

Field softplus(const Field& x) {
  return smooth(x, Floor::kOne, [](double a) { return std::max(a, 0.0) + std::log1p(std::exp(-std::abs(a))); });
}

// clang-format off
Field sigmoid(const Field& x) { return smooth(x, Floor::kNone, logistic); }
Field tanh(const Field& x) { return smooth(x, Floor::kNone, [](double a) { return std::tanh(a); }); }
Field erf(const Field& x) { return smooth(x, Floor::kNone, [](double a) { return std::erf(a); }); }
Field exp(const Field& x) { return smooth(x, Floor::kNone, [](double a) { return std::exp(a); }); }
Field log(const Field& x) { return smooth(x, Floor::kOne, [](double a) { return std::log(a); }); }
Field exp2(const Field& x) { return smooth(x, Floor::kNone, [](double a) { return std::exp2(a); }); }
Field log2(const Field& x) { return smooth(x, Floor::kOne, [](double a) { return std::log2(a); }); }
Field expm1(const Field& x) { return smooth(x, Floor::kNone, [](double a) { return std::expm1(a); }); }
Field log1p(const Field& x) { return smooth(x, Floor::kNone, [](double a) { return std::log1p(a); }); }
Field sqrt(const Field& x) { return smooth(x, Floor::kNone, [](double a) { return std::sqrt(a); }); }
Field rsqrt(const Field& x) { return smooth(x, Floor::kNone, [](double a) { return 1 / std::sqrt(a); }); }
Field sin(const Field& x) { return smooth(x, Floor::kOne, [](double a) { return std::sin(a); }); }
Field cos(const Field& x) { return smooth(x, Floor::kOne, [](double a) { return std::cos(a); }); }
// clang-format on

Function function_named(std::string_view name) {
  for (const auto& [known, function] : kFunctions) {
    if (known == name) return function;
  }
  return nullptr;
}

std::string function_names() {
  std::string names;
  for (const auto& [name, function] : kFunctions) names.append(names.empty() ? "" : ", ").append(name);
  return names;
}

Field cast(DType type, const Field& x) {
  if (is_complex(type)) return complex_of(cast(part_of(type), real(x)), cast(part_of(type), imag(x)));
  Field result = map(x, [](Interval value) { return value; }, is_integer(type));
  for (Interval& element : result.real) element = {round_to(type, element.low), round_to(type, element.high)};
  return result;
}

Field maybe_rounded(DType type, const Field& x) {
  return widened(x, unit_roundoff(type), smallest_step(type) / unit_roundoff(type) / 2);
}

Field within(double error, double floor, const Field& x) { return widened(x, error, floor); }

}  // namespace einfuse::reference
