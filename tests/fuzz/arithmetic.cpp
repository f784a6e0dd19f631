#include "arithmetic.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

namespace einfuse::fuzz {
namespace {

bool are_exact(const std::vector<Dual>& values) {
  return std::ranges::all_of(values, [](const Dual& dual) { return is_exact(dual.value); });
}

Dual truth(bool holds) { return {holds ? 1 : 0, 0}; }

Dual sum_of(const std::vector<Dual>& row) {
  Dual sum{0, 0};
  for (const Dual& member : row) sum = {sum.value + member.value, sum.slope + member.slope};
  return sum;
}

/// Ties share the slope evenly.
Dual extremum_of(std::vector<Dual> row, bool is_largest) {
  if (row.empty()) return {};
  const auto height = [&](const Dual& dual) { return is_largest ? dual.value.real() : -dual.value.real(); };
  const Complex best = std::ranges::max(row, {}, height).value;
  std::erase_if(row, [&](const Dual& dual) { return dual.value != best; });
  return {best, sum_of(row).slope / static_cast<double>(row.size())};
}

Dual apply_unary(std::string_view function, Dual x) {
  const Dual negated{-x.value, -x.slope};
  if (function == "-") return negated;
  if (function == "~") return truth(x.value == 0.0);
  if (function == "conj") return {std::conj(x.value), std::conj(x.slope)};
  if (function == "real") return {x.value.real(), x.slope.real()};
  if (function == "imag") return {x.value.imag(), x.slope.imag()};
  if (function == "round") return {x.value, 0};
  if (function == "relu") return x.value.real() > 0 ? x : Dual{0, 0};
  if (function == "abs" && x.value.imag() == 0) return apply_unary("real", extremum_of({x, negated}, true));
  return {};
}

Dual apply_binary(std::string_view function, Dual x, Dual y) {
  const Dual product{x.value * y.value, x.slope * y.value + x.value * y.slope};
  if (function == "+") return sum_of({x, y});
  if (function == "-") return {x.value - y.value, x.slope - y.slope};
  if (function == "*") return product;
  if (function == "/" && y.value.imag() == 0) {
    const double divisor = y.value.real();
    return {x.value / divisor, (x.slope - x.value / divisor * y.slope) / divisor};
  }
  if (function == "==") return truth(x.value == y.value);
  if (function == "!=") return truth(x.value != y.value);
  if (function == "<") return truth(x.value.real() < y.value.real());
  if (function == "<=") return truth(x.value.real() <= y.value.real());
  if (function == ">") return truth(x.value.real() > y.value.real());
  if (function == ">=") return truth(x.value.real() >= y.value.real());
  if (function == "&") return truth(product.value != 0.0);
  if (function == "|") return truth(x.value + y.value != 0.0);
  if (function == "minimum" || function == "maximum") return extremum_of({x, y}, function == "maximum");
  if (function == "leaky_relu") return x.value.real() > 0 ? x : product;
  return {};
}

double total_of(const std::vector<Dual>& row, const std::function<double(double)>& function) {
  double total = 0;
  for (const Dual& member : row) total += function(member.value.real());
  return total;
}

/// The functions that round. Each result is within a few units of f32's last place, relative to 1 plus its size.
double rounded_value(std::string_view function, const std::vector<Dual>& row, double own, double eps) {
  const auto count = static_cast<double>(row.size());
  if (function == "layer_norm" || function == "rms_norm") {
    const double mean = function == "rms_norm" ? 0 : sum_of(row).value.real() / count;
    const double variance = total_of(row, [&](double x) { return (x - mean) * (x - mean); }) / count;
    return eps >= 0 && std::abs(mean) < 16 ? (own - mean) / std::sqrt(variance + eps) : kUnknownPart;
  }
  const double largest = extremum_of(row, true).value.real();
  const double log_sum = std::log(total_of(row, [&](double x) { return std::exp(x - largest); }));
  if (function == "logsumexp") return largest + log_sum;
  return function == "softmax" ? std::exp(own - largest - log_sum) : own - largest - log_sum;
}

/// A value that has been rounded must not pass for an exact one.
Dual inexact(double value) { return {value == std::rint(value) ? value + 0x1p-30 : value}; }

}  // namespace

bool is_exact(Complex number) {
  const auto is_small = [](double part) { return std::abs(part) <= 2048 && part == std::rint(part); };
  return is_small(number.real()) && is_small(number.imag());
}

Dual apply_pointwise(std::string_view function, const std::vector<Dual>& arguments) {
  if (function == "where" && is_exact(arguments[0].value)) return arguments[arguments[0].value != 0.0 ? 1 : 2];
  if (!are_exact(arguments)) return {};
  if (arguments.size() == 1) return apply_unary(function, arguments[0]);
  if (arguments.size() == 2) return apply_binary(function, arguments[0], arguments[1]);
  Dual clamped = extremum_of({extremum_of({arguments[0], arguments[1]}, true), arguments[2]}, false);
  const auto is_tied = [&](const Dual& argument) { return argument.value == clamped.value; };
  if (std::ranges::count_if(arguments, is_tied) > 1) clamped.slope = kUnknown;
  return clamped;
}

Dual apply_to_row(std::string_view function, const std::vector<Dual>& row, Dual own, Dual keyword) {
  if (function == "broadcast") return own;
  if (!are_exact(row)) return {};
  if (function == "max" || function == "min") return extremum_of(row, function == "max");
  const Dual sum = sum_of(row);
  if (function == "sum") return sum;
  if (function == "mean") return apply_binary("/", sum, {static_cast<double>(row.size()), 0});
  return inexact(rounded_value(function, row, own.value.real(), keyword.value.real()));
}

}  // namespace einfuse::fuzz
