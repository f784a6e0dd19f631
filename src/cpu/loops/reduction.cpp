#include "cpu/loops/dispatch.hpp"
#include "cpu/loops/loops.hpp"
#include "epilogue/functions.hpp"

namespace einfuse::cpu {
namespace {

template <Op Operation, class T>
T combine(T x, T y) {
  if constexpr (Operation == Op::kMinimum) {
    return device::minimum(x, y);
  } else if constexpr (Operation == Op::kMaximum || sizeof(T) == 1) {
    return device::maximum(x, y);
  } else {
    return device::add(x, y);
  }
}

template <Op Operation, class T>
void combine_rows(T* __restrict result, const T* x, std::int64_t count) {
  // Unrolled, a short loop is no longer vectorised.
#pragma GCC unroll 1
  for (std::int64_t i = 0; i < count; ++i) result[i] = combine<Operation>(result[i], x[i]);
}

/// Keeps as many separate totals as the row can fill, and ends with a tree over them.
template <Op Operation, int Lanes, class T>
T reduce_row(const T* x, std::int64_t count) {
  if constexpr (Lanes == 1) {
    T total = x[0];
    for (std::int64_t i = 1; i < count; ++i) total = combine<Operation>(total, x[i]);
    return total;
  } else {
    if (count < Lanes) return reduce_row<Operation, Lanes / 4>(x, count);
    T lanes[Lanes];
    __builtin_memcpy(lanes, x, sizeof(lanes));
    std::int64_t done = Lanes;
    for (; done + Lanes <= count; done += Lanes) combine_rows<Operation>(lanes, x + done, Lanes);
    combine_rows<Operation>(lanes, x + done, static_cast<std::uint64_t>(count) % Lanes);
    return reduce_row<Operation, Lanes / 4>(lanes, Lanes);
  }
}

template <Op Operation, class T>
void reduce(void* result, const void* x, std::int64_t outer, std::int64_t reduced, std::int64_t inner) {
  for (std::int64_t i = 0; i < outer; ++i) {
    T* totals = static_cast<T*>(result) + i * inner;
    const T* rows = static_cast<const T*>(x) + i * reduced * inner;
    if (inner == 1) {
      *totals = reduce_row<Operation, 64>(rows, reduced);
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
      if (op == Op::kAdd) return vectorised<&reduce<Op::kAdd, Stored<T>>>();
      if (op == Op::kMaximum) return vectorised<&reduce<Op::kMaximum, Stored<T>>>();
      if (op == Op::kMinimum) return vectorised<&reduce<Op::kMinimum, Stored<T>>>();
    }
    return nullptr;
  });
}

}  // namespace einfuse::cpu
