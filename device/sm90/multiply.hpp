// The main loop of a consumer warpgroup: the product of its rows of A and columns of B over a tile's steps.
#pragma once

#include "ptx/memory.hpp"
#include "ptx/wgmma.hpp"
#include "tile/operand.hpp"

namespace einfuse::device::sm90 {

enum class Method {
  kDirect,         ///< Both operands from shared memory, summed in place.
  kPromoted,       ///< Each step's product is added to the sums by the f32 adder, which rounds better.
  kFromRegisters,  ///< A passes through registers, as a transposed TF32 operand must.
};

/// wgmma's description of the operand from this row on, at depth 0.
template <class Operand>
EF_DEVICE u64 describe(SharedAddress stage, u32 row) {
  using Layout = Panels<Operand>;
  constexpr u64 kSwizzleCode = Operand::kSpan == 128 ? 1 : Operand::kSpan == 64 ? 2 : Operand::kSpan == 32 ? 3 : 0;
  constexpr u64 kPanels = Layout::kPanelBytes >> 4;
  constexpr u64 kEightLines = 8 * Operand::kSpan >> 4;
  // The two strides trade places for a transposed operand with no swizzle.
  constexpr bool kTraded = Operand::kTransposed && Operand::kSpan == 16;
  const u32 start = (stage + Operand::kOffset + Layout::offset(row, 0)) >> 4 & 0x3FFF;
  return start | (kTraded ? kEightLines : kPanels) << 16 | (kTraded ? kPanels : kEightLines) << 32 | kSwizzleCode << 62;
}

/// What each step's product counts for, where f32 operands are cut into scaled parts: of the six products along K,
/// three are scaled up twice, then two once.
struct PartWeights {
  int first_step;
  int all_steps;

  [[nodiscard]] EF_DEVICE f32 of(int step) const {
    const int part_steps = all_steps / 6;
    return first_step + step < 3 * part_steps ? 0x1p-14F : first_step + step < 5 * part_steps ? 0x1p-7F : 1.0F;
  }
};

template <class Config>
class Multiplier {
  using A = typename Config::A;
  using B = typename Config::B;
  using Sum = typename Config::Sum;

  static constexpr int kWidth = Config::kAccumulators * Config::kColumns;
  static constexpr int kInstructionDepth = 32 / sizeof(typename A::Element);
  static constexpr int kInstructions = Config::kDepth / kInstructionDepth;
  static constexpr int kClosingSteps = 16;

 public:
  using Slab = Sum[kWidth / 2];
  using Sums = Slab[Config::kSlabs];

  EF_DEVICE Multiplier(Lane lane, int first_row, int first_column)
      : lane_(lane), first_row_(first_row), first_column_(first_column) {}

  /// Calls `on_closing` some microseconds before its end, and `on_issued` once it has no more work to give to the
  /// tensor cores. Promoted sums must start as zero.
  template <class Ring, class Closing, class Issued>
  EF_DEVICE void multiply(Ring& ring, int steps, PartWeights weights, Sums& sums, Closing&& on_closing,
                          Issued&& on_issued) const {
    const int closing = steps > kClosingSteps ? steps - kClosingSteps : 0;
    if constexpr (Config::kMethod == Method::kDirect) {
      u32 previous = 0;
      EF_NO_UNROLL
      for (int step = 0; step < steps; ++step, ring.advance()) {
        ring.wait_until_filled();
        ptx::wgmma_fence();
        EF_UNROLL
        for (int i = 0; i < kInstructions; ++i) {
          EF_UNROLL
          for (int slab = 0; slab < Config::kSlabs; ++slab) issue(sums[slab], ring.stage(), slab, i, step > 0 || i > 0);
        }
        ptx::wgmma_commit();
        if (step == closing) on_closing();
        ptx::wgmma_wait<1>();
        if (step > 0) ring.release(previous, lane_.lane());
        previous = ring.slot();
      }
      on_issued();
      ptx::wgmma_wait<0>();
      ring.release(previous, lane_.lane());
    } else {
      // These methods wait for every step; meanwhile the other warpgroup keeps the tensor cores busy.
      EF_NO_UNROLL
      for (int step = 0; step < steps; ++step, ring.advance()) {
        ring.wait_until_filled();
        if constexpr (Config::kMethod == Method::kPromoted) {
          step_promoted(sums, ring.stage(), Config::kInParts ? weights.of(step) : 1);
        } else {
          step_from_registers(sums, ring.stage(), step);
        }
        ring.release(ring.slot(), lane_.lane());
        if (step == closing) on_closing();
      }
      on_issued();
    }
    EF_UNROLL
    for (int slab = 0; slab < Config::kSlabs; ++slab) pin(sums[slab]);
  }

 private:
  static EF_DEVICE void pin(Slab& sums) {
    EF_UNROLL
    for (int i = 0; i < kWidth / 2; ++i) ptx::pin(sums[i]);
  }

  [[nodiscard]] EF_DEVICE u64 describe_b(SharedAddress stage, int instruction) const {
    return describe<B>(stage, first_column_) + (Panels<B>::offset(0, instruction * kInstructionDepth) >> 4);
  }

  EF_DEVICE void issue(Slab& sums, SharedAddress stage, int slab, int instruction, bool add) const {
    const u32 a_offset = Panels<A>::offset(slab * Lane::kSlabRows, instruction * kInstructionDepth);
    ptx::wgmma<typename A::Element, typename B::Element, kWidth, A::kTransposed, B::kTransposed>(
        sums, describe<A>(stage, first_row_) + (a_offset >> 4), describe_b(stage, instruction), add);
  }

  EF_DEVICE void step_promoted(Sums& sums, SharedAddress stage, f32 weight) const {
    EF_UNROLL
    for (int slab = 0; slab < Config::kSlabs; ++slab) {
      Slab partial;
      ptx::wgmma_fence();
      EF_UNROLL
      for (int i = 0; i < kInstructions; ++i) issue(partial, stage, slab, i, i > 0);
      ptx::wgmma_commit();

      ptx::wgmma_wait<0>();
      pin(partial);
      EF_UNROLL
      for (int i = 0; i < kWidth / 2; ++i) sums[slab][i] += weight * partial[i];
    }
  }

  EF_DEVICE void step_from_registers(Sums& sums, SharedAddress stage, int step) const {
    u32 a[kInstructions][Config::kSlabs][4];
    EF_UNROLL
    for (int i = 0; i < kInstructions * Config::kSlabs * 4; ++i) {
      const int instruction = i / 4 / Config::kSlabs;
      const int slab = i / 4 % Config::kSlabs;
      // Eight steps of depth are a whole period of the swizzle, and so is a slab.
      const SharedAddress first = Panels<A>::address(stage, lane_.row(i % 2), (lane_.thread & 3) + i / 2 % 2 * 4);
      a[instruction][slab][i % 4] = ptx::load_shared<u32>(
          first + Panels<A>::offset(first_row_ + slab * Lane::kSlabRows, instruction * kInstructionDepth));
    }
    ptx::wgmma_fence();
    EF_UNROLL
    for (int i = 0; i < kInstructions; ++i) {
      EF_UNROLL
      for (int slab = 0; slab < Config::kSlabs; ++slab) {
        ptx::wgmma_from_registers<kWidth>(sums[slab], a[i][slab], describe_b(stage, i), step > 0 || i > 0);
      }
    }
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>();
  }

  Lane lane_;
  int first_row_;
  int first_column_;
};

}  // namespace einfuse::device::sm90
