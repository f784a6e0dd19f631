// What the matrix instructions compute.
#include <array>
#include <cmath>

#include "epilogue/convert.hpp"
#include "machine/elements.hpp"
#include "tests/bench.hpp"

namespace einfuse::emulator {
namespace {

using device::bf16;
using device::e4m3;
using device::e5m2;
using device::f16;
using device::i8;

// Small integers, exact in every type. Only A's are negative, so B may be unsigned.
int a_value(int row, int k) { return (row * 7 + k * 3 + row * k) % 11 - 5; }
int b_value(int column, int k) { return (column * 5 + k + column * k / 3) % 7; }

int product(int row, int column, int depth) {
  int sum = 0;
  for (int k = 0; k < depth; ++k) sum += a_value(row, k) * b_value(column, k);
  return sum;
}

template <class Element>
Element element(int value) {
  return device::convert<Element>(static_cast<f32>(value));
}

/// The register with unit `unit` of this row, along K.
template <class Element>
u32 fragment(int (*value)(int, int), int row, int unit) {
  std::array<Element, 4 / sizeof(Element)> elements{};
  for (int i = 0; i < elements.size(); ++i) elements[i] = element<Element>(value(row, unit * elements.size() + i));
  return device::bit_cast<u32>(elements);
}

template <class Sum, int kCount>
void expect_products(const Sum (&sums)[kCount], int thread, int depth, int times = 1) {
  for (int i = 0; i < kCount; ++i) {
    const int row = thread / 32 * 16 + thread % 32 / 4 + i / 2 % 2 * 8;
    const int column = i / 4 * 8 + thread % 4 * 2 + i % 2;
    ASSERT_EQ(sums[i], times * product(row, column, depth)) << row << ", " << column;
  }
}

u64 descriptor(SharedAddress start, u32 leading, u32 stride, int span) {
  const u64 mode = span == 128 ? 1 : span == 64 ? 2 : span == 32 ? 3 : 0;
  return start >> 4 | leading >> 4 << 16 | u64{stride >> 4} << 32 | mode << 62;
}

class Products : public Bench {
 protected:
  static constexpr int kRowBytes = 128;

  /// A 64-row operand with 128 bytes of K, which TMA cuts into panels `span` bytes wide along its contiguous mode.
  template <class Element>
  const device::TensorMap* operand(int slot, int (*value)(int, int), bool transposed, u32 span) {
    constexpr int kDepth = kRowBytes / sizeof(Element);
    auto* elements = reinterpret_cast<Element*>(storage_[slot].data());
    for (int row = 0; row < 64; ++row) {
      for (int k = 0; k < kDepth; ++k)
        elements[transposed ? k * 64 + row : row * kDepth + k] = element<Element>(value(row, k));
    }
    const u32 width = span / sizeof(Element);
    return encode(
        slot, expose(storage_[slot]), sizeof(Element),
        {{width, 64, kRowBytes / span}, {kRowBytes, span}, {width, 64, kRowBytes / span}, span == 16 ? 0 : int(span)});
  }

  static u64 step_descriptor(SharedAddress start, int step, bool transposed, int span) {
    const int panel = 64 * span;
    if (!transposed) return descriptor(start + step * 32 / span * panel + step * 32 % span, panel, 8 * span, span);
    start += step * 16 * span;
    return span == 16 ? descriptor(start, 8 * span, panel, span) : descriptor(start, panel, 8 * span, span);
  }

  template <class A, class B, class Sum, bool kTransposeA = false, bool kTransposeB = false, bool kRegisters = false>
  void check_wgmma() {
    launch.threads = 128;
    for (const int span : {16, 32, 64, 128}) {
      SCOPED_TRACE(span);
      const auto* a = operand<A>(0, a_value, kTransposeA, span);
      const auto* b = operand<B>(1, b_value, kTransposeB, span);
      run_kernel([&](int thread) {
        start_barrier(1);
        if (thread == 0) {
          ptx::mbarrier_arrive_expecting(kBarrier, 2 * 8192);
          ptx::tma_load(kBase, a, {0, 0, 0}, kBarrier);
          ptx::tma_load(kBase + 8192, b, {0, 0, 0}, kBarrier);
        }
        ptx::mbarrier_wait(kBarrier, 0);
        Sum sums[24] = {1, 2, 3};
        u32 registers[4][4];
        for (int step = 0; step < 4; ++step) {
          const u64 b_descriptor = step_descriptor(kBase + 8192, step, kTransposeB, span);
          for (int i = 0; i < 4; ++i) {
            const int row = thread / 32 * 16 + thread % 32 / 4 + i % 2 * 8;
            registers[step][i] = fragment<A>(a_value, row, 8 * step + thread % 4 + i / 2 * 4);
          }
          ptx::wgmma_fence();
          if constexpr (kRegisters) {
            ptx::wgmma_from_registers<f32, 48, false>(sums, registers[step], b_descriptor, step > 0);
          } else {
            ptx::wgmma<A, B, 48, kTransposeA, kTransposeB>(sums, step_descriptor(kBase, step, kTransposeA, span),
                                                           b_descriptor, step > 0);
          }
          ptx::wgmma_commit();
          ptx::wgmma_wait<1>();
        }
        ptx::wgmma_wait<0>();
        if (!HasFailure()) expect_products(sums, thread, kRowBytes / sizeof(A));
      });
    }
  }

  template <class A, class B, class Sum>
  void check_mma() {
    run_kernel([](int lane) {
      u32 a[4];
      u32 b[2];
      for (int i = 0; i < 4; ++i) a[i] = fragment<A>(a_value, lane / 4 + i % 2 * 8, lane % 4 + i / 2 * 4);
      for (int i = 0; i < 2; ++i) b[i] = fragment<B>(b_value, lane / 4, lane % 4 + 4 * i);
      Sum sums[4] = {};
      ptx::mma<A, B>(sums, a, b);
      ptx::mma<A, B>(sums, a, b);
      expect_products(sums, lane, 32 / sizeof(A), 2);
    });
  }

 private:
  std::array<std::vector<u8>, 2> storage_{std::vector<u8>(8192), std::vector<u8>(8192)};
};

TEST_F(Products, WgmmaReadsWhatTmaWroteInEveryType) {
  check_wgmma<bf16, bf16, f32>();
  check_wgmma<f32, f32, f32>();
  check_wgmma<e4m3, e5m2, f32>();
  check_wgmma<i8, u8, i32>();
}

TEST_F(Products, WgmmaReadsTransposedOperands) {
  check_wgmma<f16, f16, f32, true, false>();
  check_wgmma<bf16, bf16, f32, false, true>();
}

TEST_F(Products, WgmmaTakesAFromRegisters) { check_wgmma<f32, f32, f32, false, false, true>(); }

TEST_F(Products, MmaMultipliesEveryType) {
  check_mma<f16, f16, f32>();
  check_mma<bf16, bf16, f32>();
  check_mma<f32, f32, f32>();
  check_mma<e5m2, e4m3, f32>();
  check_mma<i8, u8, i32>();
}

TEST_F(Products, MmaMultipliesF64) {
  run_kernel([](int lane) {
    f64 a[8];
    f64 b[4];
    for (int i = 0; i < 8; ++i) a[i] = a_value(lane / 4 + i % 2 * 8, lane % 4 + i / 2 * 4);
    for (int i = 0; i < 4; ++i) b[i] = b_value(lane / 4, lane % 4 + 4 * i);
    f64 small[2] = {};
    f64 large[4] = {};
    ptx::mma_f64_8x8(small, a[0], b[0]);
    ptx::mma_f64_16x8<16>(large, a, b);
    expect_products(small, lane, 4);
    expect_products(large, lane, 16);
  });
}

TEST(Elements, DecodeToTheirValues) {
  const auto value = [](Element type, u32 bits) {
    f32 decoded = 0;
    decode(type, &bits, size_of(type), &decoded, 1);
    return decoded;
  };
  EXPECT_EQ(value(Element::kF16, 0x7BFF), 65504);
  EXPECT_EQ(value(Element::kF16, 0x8001), -0x1p-24F);
  EXPECT_EQ(value(Element::kE4m3, 0x7E), 448);
  EXPECT_TRUE(std::isnan(value(Element::kE4m3, 0xFF)));
  EXPECT_EQ(value(Element::kE5m2, 0xFC), -INFINITY);
  EXPECT_EQ(value(Element::kTf32, 0x3F801FFF), 1) << "the tensor cores truncate";
  EXPECT_EQ(value(Element::kI8, 0x80), -128);
  EXPECT_EQ(value(Element::kU8, 0x80), 128);
  EXPECT_EQ(accumulated(0x7FFFFFFF, 2, true), 0x80000001);
}

}  // namespace
}  // namespace einfuse::emulator
