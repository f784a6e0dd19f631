// The emulator's twin of device/ptx/wgmma.hpp, which documents each function.
#pragma once

#include "instructions.hpp"

#ifndef EF_WGMMA_SHAPES
#define EF_WGMMA_SHAPES(form)
#endif

namespace einfuse::device::ptx {

inline void wgmma_fence() { machine::wgmma_fence(); }
inline void wgmma_commit() { machine::wgmma_commit(); }

template <int kPending>
void wgmma_wait() {
  machine::wgmma_wait(kPending);
}

/// How the kernel's source spells the instruction, if it has a list of them.
constexpr const char* spelled_wgmma([[maybe_unused]] int wanted) {
  const char* spelled = nullptr;
#define EF_SPELLING(columns, shape, ...) \
  spelled = wanted == (columns) ? (shape) : spelled != nullptr ? spelled : "nothing";
  EF_WGMMA_SHAPES(EF_SPELLING)
#undef EF_SPELLING
  return spelled;
}

template <class A, class B, int kColumns, bool kTransposeA, bool kTransposeB, class Sum>
void wgmma(Sum* sums, u64 a_descriptor, u64 b_descriptor, bool add) {
  static_assert(kSame<Sum, Select<kSame<A, i8> || kSame<A, u8>, i32, f32>>);
  constexpr emulator::Element kA = emulator::element_of<A>();
  constexpr emulator::Element kB = emulator::element_of<B>();
  machine::wgmma({kA, kB, kColumns, kTransposeA, kTransposeB, a_descriptor, b_descriptor, add, spelled_wgmma(kColumns)},
                 sums, nullptr);
}

template <class Element, int kColumns, bool kTransposeB>
void wgmma_from_registers(f32* sums, const u32 (&a)[4], u64 b_descriptor, bool add) {
  constexpr emulator::Element kType = emulator::element_of<Element>();
  machine::wgmma({kType, kType, kColumns, false, kTransposeB, 0, b_descriptor, add, spelled_wgmma(kColumns)}, sums, a);
}

}  // namespace einfuse::device::ptx
