#include "cpu/statistic.hpp"

#include <cmath>

#include "epilogue/functions.hpp"

namespace einfuse::cpu {
namespace {

/// The sum of exponentials of `part`, shifted by a maximum that is at least its own.
double reshifted(const Statistic& part, double maximum) {
  // With an infinite maximum the sum is 0 or infinite, whatever the shift.
  if (part.second == maximum || std::isinf(part.second) || std::isinf(maximum)) return part.real;
  return part.real * std::exp(part.second - maximum);
}

}  // namespace

void merge(const Node& reduction, Statistic& total, const Statistic& part) {
  if (part.count == 0) return;
  if (total.count == 0) {
    total = part;
    return;
  }
  if (reduction.op == Op::kReduceSum) {
    total.real += part.real;
    const auto sum = device::add<device::i64>(total.integer, part.integer);
    total.integer = reduction.type == DType::kI32 ? static_cast<std::int32_t>(sum) : sum;
  } else if (reduction.op == Op::kReduceMax) {
    total.real = device::maximum(total.real, part.real);
    total.integer = device::maximum(total.integer, part.integer);
  } else if (reduction.op == Op::kReduceMin) {
    total.real = device::minimum(total.real, part.real);
    total.integer = device::minimum(total.integer, part.integer);
  } else if (reduction.op == Op::kReduceSumExp) {
    const double maximum = device::maximum(total.second, part.second);
    total.real = reshifted(total, maximum) + reshifted(part, maximum);
    total.second = maximum;
  } else {
    const auto before = static_cast<double>(total.count);
    const auto added = static_cast<double>(part.count);
    const double gap = part.second / added - total.second / before;
    total.real += part.real + gap * gap * (before * added / (before + added));
    total.second += part.second;
  }
  total.count += part.count;
}

}  // namespace einfuse::cpu
