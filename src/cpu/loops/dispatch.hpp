// Turns run-time facts, the processor and the element type, into a choice among compiled loops.
#pragma once

#include <type_traits>

#include "core/text.hpp"
#include "einfuse/error.hpp"
#include "einfuse/types.hpp"
#include "shared/base.hpp"

namespace einfuse::cpu {

// Flattening compiles the loop, and all that it calls, for the wrapper's instruction set.
template <auto Loop, class... Arguments>
[[gnu::flatten]] void with_baseline(Arguments... arguments) {
  Loop(arguments...);
}

#ifdef __x86_64__
template <auto Loop, class... Arguments>
[[gnu::flatten, gnu::target("avx2,fma")]] void with_avx2(Arguments... arguments) {
  Loop(arguments...);
}

template <auto Loop, class... Arguments>
[[gnu::flatten, gnu::target("avx512f,avx512vl,avx512bw,avx512dq,fma")]] void with_avx512(Arguments... arguments) {
  Loop(arguments...);
}
#endif

template <auto Loop>
decltype(Loop) vectorised() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")) {
    return with_avx512<Loop>;
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return with_avx2<Loop>;
#endif
  return with_baseline<Loop>;
}

/// Compilers vectorise arrays of bytes more readily than arrays of bool.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, device::u8, T>;

template <class T>
inline constexpr bool kIsComputing = std::is_same_v<T, bool> || (std::is_arithmetic_v<T> && sizeof(T) >= 4);

/// Calls `find` with a value of the type, and returns the loop that it finds.
template <class Loop, class Find>
Loop find_loop(DType type, const Find& find) {
  const auto checked = [&](Loop loop) {
    if (loop == nullptr) throw Error(concat("internal error: the CPU back end lacks an operation on ", type));
    return loop;
  };
  // clang-format off
  switch (type) {
    case DType::kBool: return checked(find(bool{}));
    case DType::kI8: return checked(find(device::i8{}));
    case DType::kU8: return checked(find(device::u8{}));
    case DType::kI32: return checked(find(device::i32{}));
    case DType::kI64: return checked(find(device::i64{}));
    case DType::kE4M3: return checked(find(device::e4m3{}));
    case DType::kE5M2: return checked(find(device::e5m2{}));
    case DType::kF16: return checked(find(device::f16{}));
    case DType::kBF16: return checked(find(device::bf16{}));
    case DType::kF32: return checked(find(device::f32{}));
    case DType::kF64: return checked(find(device::f64{}));
    default: return checked(nullptr);
  }
  // clang-format on
}

}  // namespace einfuse::cpu
