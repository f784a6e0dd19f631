// The main loop of a consumer warpgroup: the product of its rows of A and columns of B over a tile's steps.
#pragma once

#include "ptx/memory.hpp"
#include "ptx/thread.hpp"
#include "ptx/wgmma.hpp"
#include "sm90/descriptors.hpp"
#include "tile/decoder.hpp"

namespace einfuse::device::sm90 {

enum class Summation {
  kDirect,         ///< Both operands from shared memory, summed in place.
  kPromoted,       ///< Each step's product is added to the sums by the f32 adder, which rounds better.
  kFromRegisters,  ///< A passes through registers, as a transposed TF32 operand must.
  kDecoded,        ///< A's codes are decoded in registers, while the instructions before them run.
  kScaled,         ///< As kPromoted, times the step's scales.
  kScaledAhead,    ///< As kScaled, while the next step's instructions run. For one slab and accumulator.
};

/// What each step's product counts for, where f32 operands are cut into scaled limbs: of the six products along K,
/// three are scaled up twice, then two once.
struct LimbWeights {
  int first_step;
  int all_steps;

  [[nodiscard]] EF_DEVICE f32 of(int step) const {
    const int limb_steps = all_steps / 6;
    return first_step + step < 3 * limb_steps ? 0x1p-14F : first_step + step < 5 * limb_steps ? 0x1p-7F : 1.0F;
  }
};

template <class Config>
class Multiplier {
  using A = typename Config::A;
  using B = typename Config::B;
  using Sum = typename Config::Sum;

  using Widths = typename Config::InstructionWidths;

  static constexpr int kCapacity = Config::kAccumulators * Config::kColumns;
  static constexpr int kInstructionDepth = 32 / sizeof(typename B::Element);
  static constexpr int kInstructions = Config::kDepth / kInstructionDepth;
  static constexpr int kClosingSteps = 16;
  /// The accumulators that one instruction covers.
  static constexpr int kJoined = Config::kSummation >= Summation::kDecoded ? 1 : Config::kAccumulators;
  /// Whether instructions run on from one step into the next.
  static constexpr bool kOverlaps = Config::kSummation == Summation::kDirect || kDecodes<Config>;

  // A is decoded a round of instructions at a time, for each slab and accumulator. Two rounds are in registers.
  static constexpr int kBlocks = Config::kSlabs * Config::kAccumulators;
  static constexpr int kRound = kBlocks == 1 && kInstructions >= 8 ? 4 : 2;
  using Decoded = u32[2][kBlocks][kRound][4];

 public:
  using Slab = Sum[kCapacity / 2];
  using Sums = Slab[Config::kSlabs];

  EF_DEVICE Multiplier(Words words, SharedAddress stages, Lane lane, int first_row, int first_column)
      : words_(words),
        stages_(stages),
        lane_(lane),
        first_row_(first_row),
        a_(stages, first_row),
        b_(stages, first_column),
        decoder_(lane, first_row) {}

  /// Calls `on_closing` some microseconds before its end, and `on_issued` once it has no more work to give to the
  /// tensor cores. Promoted sums must start as zero.
  template <class Ring, class Closing, class Issued>
  EF_DEVICE void multiply(Ring& ring, int steps, LimbWeights weights, Sums& sums, Closing&& on_closing,
                          Issued&& on_issued) const {
    const int closing = steps > kClosingSteps ? steps - kClosingSteps : 0;
    SharedAddress previous = 0;
    [[maybe_unused]] Decoded decoded;
    with_width<0, Widths::kSize>([&]<int kWidth>() EF_LAMBDA {
      if constexpr (Config::kSummation == Summation::kScaledAhead) {
        return run_ahead<kWidth>(ring, steps, sums[0], [&](int step) EF_LAMBDA {
          if (step / 2 == closing / 2) on_closing();
        });
      }
      int step = 0;
      EF_NO_UNROLL
      do {
        ring.wait_until_filled();
        if constexpr (Config::kSummation == Summation::kDirect) {
          start_step<kWidth>(sums, ring.offset(), step);
          if (step == closing) on_closing();
          ptx::wgmma_wait<1>();
          ring.release(previous, step > 0);
          previous = ring.slot();
        } else if constexpr (kDecodes<Config>) {
          step_decoded<kWidth>(sums, decoded, ring.offset(), step,
                               [&]() EF_LAMBDA { ring.release(previous, step > 0); });
          if (step == closing) on_closing();
          previous = ring.slot();
        } else {
          // These methods wait for every step; meanwhile the other warpgroup keeps the tensor cores busy.
          if constexpr (Config::kSummation == Summation::kPromoted) {
            step_promoted<kWidth>(sums, ring.offset(), Config::kInLimbs ? weights.of(step) : 1);
          } else if constexpr (Config::kSummation >= Summation::kScaled) {
            step_scaled<kWidth>(sums, ring.offset());
          } else {
            step_from_registers<kWidth>(sums, ring.offset(), step);
          }
          ring.release(ring.slot());
          if (step == closing) on_closing();
        }
        ring.advance();
      } while (++step < steps);
    });
    on_issued();
    if constexpr (kOverlaps) {
      ptx::wgmma_wait<0>();
      // It runs once. Outside a loop, the assembler may put the release at the end of the epilogue.
      EF_NO_UNROLL
      for (int left = lesser(steps, 1); left > 0; left -= lesser(steps, 1)) ring.release(previous);
    }
    EF_UNROLL
    for (int slab = 0; slab < Config::kSlabs; ++slab) pin<kCapacity>(sums[slab]);
    if constexpr (Config::kElastic && kJoined > 1) {
      with_width<0, Widths::kSize>([&]<int kWidth>() EF_LAMBDA { spread<kWidth / Config::kAccumulators>(sums); });
    }
  }

 private:
  /// An instruction's width is part of its encoding, so an elastic kernel has a loop for each.
  template <int kFirst, int kEnd, class Function>
  EF_DEVICE void with_width(Function&& function) const {
    constexpr int kMiddle = (kFirst + kEnd) / 2;
    if constexpr (kFirst == kMiddle) {
      function.template operator()<At<kFirst, Widths>::value>();
    } else if (kJoined * static_cast<int>(Config::Width::get(words_)) < At<kMiddle, Widths>::value) {
      with_width<kFirst, kMiddle>(function);
    } else {
      with_width<kMiddle, kEnd>(function);
    }
  }

  /// An instruction leaves the accumulators kColumns apart. The epilogue finds them at the kernel's capacity.
  template <int kColumns>
  static EF_DEVICE void spread(Sums& sums) {
    EF_UNROLL
    for (auto& slab : sums) {
      EF_UNROLL
      for (int i = Config::kAccumulators * kColumns / 2 - 1; kColumns < Config::kColumns && i >= kColumns / 2; --i) {
        Sum& moved = slab[i / (kColumns / 2) * (Config::kColumns / 2) + i % (kColumns / 2)];
        moved = slab[i];
        ptx::pin(moved);  // Or the moves would become selects.
      }
    }
  }

  template <int kWidth>
  static EF_DEVICE void pin(Sum* sums) {
    EF_UNROLL
    for (int i = 0; i < kWidth / 2; ++i) ptx::pin(sums[i]);
  }

  template <int kWidth>
  EF_DEVICE void issue(Sum* sums, u32 stage, int slab, int instruction, bool add, int column = 0) const {
    const int depth = instruction * kInstructionDepth;
    ptx::wgmma<typename A::Element, typename B::Element, kWidth, A::kMnMajor, B::kMnMajor>(
        sums, a_.at(stage, slab * Lane::kSlabRows, depth), b_.at(stage, column, depth), add);
  }

  template <int kWidth>
  EF_DEVICE void start_step(Sums& sums, u32 stage, int step) const {
    ptx::wgmma_fence();
    EF_UNROLL
    for (int i = 0; i < kInstructions; ++i) {
      EF_UNROLL
      for (int slab = 0; slab < Config::kSlabs; ++slab) issue<kWidth>(sums[slab], stage, slab, i, step > 0 || i > 0);
    }
    ptx::wgmma_commit();
  }

  /// Starts a step's product of one slab. With more registers than the instruction sets, the assembler would
  /// serialise it.
  template <int kWidth>
  EF_DEVICE void start_partial(Sum (&partial)[kWidth / 2], u32 stage, int slab, int column) const {
    ptx::wgmma_fence();
    EF_UNROLL
    for (int i = 0; i < kInstructions; ++i) issue<kWidth>(partial, stage, slab, i, i > 0, column);
    ptx::wgmma_commit();
  }

  template <int kWidth>
  EF_DEVICE void step_promoted(Sums& sums, u32 stage, f32 weight) const {
    EF_UNROLL
    for (int slab = 0; slab < Config::kSlabs; ++slab) {
      Sum partial[kWidth / 2];
      start_partial<kWidth>(partial, stage, slab, 0);
      ptx::wgmma_wait<0>();
      pin<kWidth>(partial);
      EF_UNROLL
      for (int i = 0; i < kWidth / 2; ++i) sums[slab][i] += weight * partial[i];
    }
  }

  /// Reads a partial product's weights while the tensor cores work. kLater products were started after it.
  template <int kWidth, int kLater>
  EF_DEVICE auto await_partial(Sum* partial, u32 stage, int slab, int plane) const {
    StepWeights<Config, kWidth> weights(stages_ + stage, lane_, first_row_ + slab * Lane::kSlabRows, plane);
    ptx::wgmma_wait<kLater>();
    pin<kWidth>(partial);
    weights.hold_until(partial[0], stage >> 30);
    return weights;
  }

  template <int kWidth>
  EF_DEVICE void step_scaled(Sums& sums, u32 stage) const {
    EF_UNROLL
    for (int block = 0; block < kBlocks; ++block) {
      const int slab = block / Config::kAccumulators;
      const int plane = block % Config::kAccumulators;
      Sum partial[kWidth / 2];
      start_partial<kWidth>(partial, stage, slab, plane * kWidth);
      await_partial<kWidth, 0>(partial, stage, slab, plane).add(partial, sums[slab] + plane * Config::kColumns / 2);
    }
  }

  /// The steps take turns with two partial products. Calls `on_second` for each odd step but the last.
  template <int kWidth, class Ring, class Second>
  EF_DEVICE void run_ahead(Ring& ring, int steps, Sum* sums, Second&& on_second) const {
    Sum partials[2][kWidth / 2];
    u32 stages[2];
    SharedAddress slots[2];
    const auto start = [&](int turn) EF_LAMBDA {
      ring.wait_until_filled();
      stages[turn] = ring.offset();
      slots[turn] = ring.slot();
      start_partial<kWidth>(partials[turn], stages[turn], 0, 0);
      ring.advance();
    };
    const auto end = [&]<int kLater>(int turn, Int<kLater>) EF_LAMBDA {
      const auto weights = await_partial<kWidth, kLater>(partials[turn], stages[turn], 0, 0);
      ring.release(slots[turn]);
      weights.add(partials[turn], sums);
      pin<kWidth>(sums);
    };
    start(0);
    int step = 1;
    EF_NO_UNROLL
    for (; step + 1 < steps; step += 2) {
      start(1);
      end(0, Int<1>{});
      start(0);
      end(1, Int<1>{});
      on_second(step);
    }
    if (step < steps) {
      start(1);
      end(0, Int<1>{});
      end(1, Int<0>{});
    } else {
      end(0, Int<0>{});
    }
  }

  /// Calls `on_leaving` once the step before has been read.
  template <int kWidth, class Leaving>
  EF_DEVICE void step_decoded(Sums& sums, Decoded& decoded, u32 stage, int step, Leaving&& on_leaving) const {
    constexpr int kRounds = kInstructions / kRound;
    static_assert(kRounds % 2 == 0);
    // A narrow tile's instructions are too short to hide a load, and leave registers for the next round's codes.
    constexpr bool kLoadsAhead = kRound == 4;
    typename Decoder<Config, kRound>::Codes codes[2];
    if constexpr (kLoadsAhead) decoder_.load(stages_ + stage, 0, 0, 0, codes[0]);
    EF_UNROLL
    for (int round = 0; round < kRounds; ++round) {
      if (kLoadsAhead && round + 1 < kRounds)
        decoder_.load(stages_ + stage, 0, 0, (round + 1) * kRound, codes[(round + 1) % 2]);
      EF_UNROLL
      for (int block = 0; block < kBlocks; ++block) {
        if constexpr (!kLoadsAhead) {
          decoder_.load(stages_ + stage, block / Config::kAccumulators, block % Config::kAccumulators, round * kRound,
                        codes[round % 2]);
        }
        EF_UNROLL
        for (int i = 0; i < kRound; ++i) {
          decoder_.decode(codes[round % 2], i, decoded[round % 2][block][i]);
          EF_UNROLL
          for (u32& pair : decoded[round % 2][block][i]) ptx::pin(pair);
        }
      }
      ptx::wgmma_fence();
      EF_UNROLL
      for (int i = 0; i < kRound * kBlocks; ++i) {
        const int block = i % kBlocks;
        const int instruction = round * kRound + i / kBlocks;
        ptx::wgmma_from_registers<typename B::Element, kWidth, B::kMnMajor>(
            sums[block / Config::kAccumulators] + block % Config::kAccumulators * Config::kColumns / 2,
            decoded[round % 2][block][i / kBlocks], b_.at(stage, 0, instruction * kInstructionDepth),
            step > 0 || instruction > 0);
      }
      ptx::wgmma_commit();
      ptx::wgmma_wait<1>();
      if (round == 0) on_leaving();
    }
  }

  template <int kWidth>
  EF_DEVICE void step_from_registers(Sums& sums, u32 stage, int step) const {
    u32 a[kInstructions][Config::kSlabs][4];
    EF_UNROLL
    for (int i = 0; i < kInstructions * Config::kSlabs * 4; ++i) {
      const int instruction = i / 4 / Config::kSlabs;
      const int slab = i / 4 % Config::kSlabs;
      // Eight steps of depth are a whole period of the swizzle, and so is a slab.
      const SharedAddress first =
          Panels<A>::address(stages_ + stage, lane_.row(i % 2), (lane_.thread & 3) + i / 2 % 2 * 4);
      a[instruction][slab][i % 4] = ptx::load_shared<u32>(
          first + Panels<A>::offset(first_row_ + slab * Lane::kSlabRows, instruction * kInstructionDepth));
    }
    ptx::wgmma_fence();
    EF_UNROLL
    for (int i = 0; i < kInstructions; ++i) {
      EF_UNROLL
      for (int slab = 0; slab < Config::kSlabs; ++slab) {
        ptx::wgmma_from_registers<f32, kWidth, false>(sums[slab], a[i][slab], b_.at(stage, 0, i * kInstructionDepth),
                                                      step > 0 || i > 0);
      }
    }
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>();
  }

  Words words_;
  SharedAddress stages_;
  Lane lane_;
  int first_row_;
  Descriptors<A> a_;
  Descriptors<B> b_;
  DecoderFor<Config, kRound> decoder_;
};

}  // namespace einfuse::device::sm90
