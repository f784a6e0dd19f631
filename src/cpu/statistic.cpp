#include "cpu/statistic.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "epilogue/functions.hpp"
#include "epilogue/order.hpp"

namespace einfuse::cpu {
namespace {

/// The sum of exponentials of `part`, shifted by a maximum that is at least its own.
double reshifted(const Statistic& part, double maximum) {
  // With an infinite maximum the sum is 0 or infinite, whatever the shift.
  if (part.second == maximum || std::isinf(part.second) || std::isinf(maximum)) return part.real;
  return part.real * std::exp(part.second - maximum);
}

bool beats(const Candidate& first, const Candidate& second) {
  return first.key > second.key || (first.key == second.key && first.position < second.position);
}

void add_candidate(const Node& selection, std::vector<Candidate>& best, Candidate candidate) {
  if (std::ssize(best) == selection.slot) {
    if (!beats(candidate, best.front())) return;
    std::ranges::pop_heap(best, beats);
    best.pop_back();
  }
  best.push_back(candidate);
  std::ranges::push_heap(best, beats);
}

template <class Value>
void append(std::byte*& array, Value value) {
  std::memcpy(array, &value, sizeof(value));
  array += sizeof(value);
}

}  // namespace

void offer(const Node& selection, Statistic& total, const std::byte* element, std::int64_t position) {
  device::i64 bits = 0;
  std::memcpy(&bits, element, sizeof(bits));
  const device::i64 key = is_real(selection.type) ? device::key_of(device::bit_cast<double>(bits)) : bits;
  add_candidate(selection, total.best, {key, position});
}

void write_ranks(const Node& selection, Statistic& total, std::byte* values, std::byte* positions) {
  std::ranges::sort_heap(total.best, beats);
  for (const auto& [key, position] : total.best) {
    if (selection.type == DType::kF32) append(values, static_cast<float>(device::value_of<double>(key)));
    if (selection.type == DType::kF64) append(values, device::value_of<double>(key));
    if (selection.type == DType::kI32) append(values, static_cast<std::int32_t>(key));
    if (selection.type == DType::kI64) append(values, key);
    append(positions, position);
  }
}

void merge(const Node& reduction, Statistic& total, const Statistic& part) {
  for (const Candidate& candidate : part.best) add_candidate(reduction, total.best, candidate);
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
