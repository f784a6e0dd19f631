#include "cpu/loops/dispatch.hpp"
#include "cpu/loops/loops.hpp"
#include "epilogue/functions.hpp"

namespace einfuse::cpu {
namespace {

/// For numbers and for vectors of them. NaN propagates.
template <Op Operation, class T>
void combine(T& total, const T& x) {
  if constexpr (Operation == Op::kAdd) {
    total += x;
  } else {
    const T extreme = (Operation == Op::kMaximum ? x > total : x < total) ? x : total;
    total = x == x ? extreme : x;  // NOLINT(misc-redundant-expression)
  }
}

template <Op Operation, class T>
void combine_rows(T* __restrict totals, const T* x, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) combine<Operation>(totals[i], x[i]);
}

/// Keeps separate totals in several vectors, which hides latency and lessens the rounding error.
template <Op Operation, class T>
T reduce_row(const T* x, std::int64_t count) {
  using Vector [[gnu::vector_size(32)]] = T;
  constexpr int kLanes = sizeof(Vector) / sizeof(T);
  constexpr int kVectors = 8;
  const auto load = [&](Vector& vector, std::int64_t i) { __builtin_memcpy(&vector, x + i * kLanes, sizeof(Vector)); };
  const auto take = [&](Vector& totals, std::int64_t i) {
    Vector vector;
    load(vector, i);
    combine<Operation>(totals, vector);
  };
  const std::int64_t whole = count / kLanes;
  T total = x[0];
  if (whole > 0) {
    Vector lanes;
    load(lanes, 0);
    std::int64_t done = 1;
    if (whole >= kVectors) {
      Vector totals[kVectors];
      for (int i = 0; i < kVectors; ++i) load(totals[i], i);
      for (done = kVectors; done + kVectors <= whole; done += kVectors) {
        for (int i = 0; i < kVectors; ++i) take(totals[i], done + i);
      }
      for (int i = kVectors - 1; i > 0; --i) combine<Operation>(totals[i & (i - 1)], totals[i]);
      lanes = totals[0];
    }
    for (; done < whole; ++done) take(lanes, done);
    total = lanes[0];
    for (int lane = 1; lane < kLanes; ++lane) combine<Operation>(total, T{lanes[lane]});
  }
  for (std::int64_t i = whole > 0 ? whole * kLanes : 1; i < count; ++i) combine<Operation>(total, x[i]);
  return total;
}

template <Op Operation, class T>
void reduce(void* result, const void* x, std::int64_t outer, std::int64_t reduced, std::int64_t inner) {
  for (std::int64_t i = 0; i < outer; ++i) {
    T* totals = static_cast<T*>(result) + i * inner;
    const T* rows = static_cast<const T*>(x) + i * reduced * inner;
    if (inner == 1) {
      *totals = reduce_row<Operation>(rows, reduced);
    } else {
      __builtin_memcpy(totals, rows, inner * sizeof(T));
      for (std::int64_t row = 1; row < reduced; ++row) combine_rows<Operation>(totals, rows + row * inner, inner);
    }
  }
}

}  // namespace

ReductionLoop reduction_loop(Op op, DType type) {
  return find_loop<ReductionLoop>(type, [&]<class T>(T) -> ReductionLoop {
    if constexpr (kIsComputing<T>) {
      if constexpr (!std::is_same_v<T, bool>) {
        if (op == Op::kAdd) return vectorised<&reduce<Op::kAdd, decltype(device::wrapping(T{}))>>();
      }
      if (op == Op::kMaximum) return vectorised<&reduce<Op::kMaximum, Stored<T>>>();
      if (op == Op::kMinimum) return vectorised<&reduce<Op::kMinimum, Stored<T>>>();
    }
    return nullptr;
  });
}

}  // namespace einfuse::cpu
