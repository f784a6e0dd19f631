// Products that fill no tensor-core tile: many tiny matrices, a small operand on a huge one, a batch mode that is the
// fastest in memory.
//
// A block takes a tile with any size along each mode. It copies both operands' parts into shared memory in the order in
// which they lie, each thread multiplies a box of the tile, and the sums pass through shared memory again to leave in
// the result's order. So each array moves once and in runs, however the modes are ordered.
#pragma once

#include "map/chunk.hpp"
#include "ptx/async_copy.hpp"
#include "ptx/math.hpp"
#include "ptx/thread.hpp"
#include "small/layout.hpp"

namespace einfuse::device::small {

/// sum + a * b, or with the conjugate of a. Either factor may be real or complex.
template <bool kConjugates, class A, class B, class Sum>
EF_DEVICE Sum multiply_add(A a, B b, Sum sum) {
  if constexpr (kIsComplex<A> && kIsComplex<B>) {
    const auto imag = kConjugates ? -a.imag : a.imag;
    return multiply_add<false>(imag, B{-b.imag, b.real}, multiply_add<false>(a.real, b, sum));
  } else if constexpr (kIsComplex<A>) {
    return multiply_add<false>(b, a, sum);
  } else if constexpr (kIsComplex<B>) {
    return {multiply_add<false>(a, b.real, sum.real), multiply_add<false>(a, b.imag, sum.imag)};
  } else {
    return ptx::fma(convert<Sum>(a), convert<Sum>(b), sum);
  }
}

/// The epilogue's first input stands for the sums. Besides what map::Chunk needs, Config has:
///   kThreads, kConjugatesA
///   A, B                 each with its Source tensor, a Walk to copy it, a Fragment, and its kOffset in a stage
///   Sum, Sums, Results   the type of the sums, a thread's Fragment of them, and the Walk of the epilogue
///   kInFlight            the chunks that a thread loads at once there
///   Tiles, Steps         the Cuts of the other modes, and of the summed ones. StepCount counts the latter
///   kStages, kStageBytes
///   Threads              Digits of a thread's number, whose sums are its places in A, B and the sums
///   kBatches, kRows, kColumns    its box
///   Rounds, Slices       Digits of a stage's depth, likewise for A and B. A slice is kDepth deep, and a round's
///                        slices are unrolled
template <class Config, class Epilogue>
class Product {
 public:
  static EF_DEVICE void run(const TensorMap*, Words words) {
    const Tile tile = placed(typename Config::Tiles{}, words, ptx::block_index(), Tile{});
    const u32 thread = static_cast<u32>(ptx::thread_index()) % kThreads;
    const bool multiplies = Threads::kCount == kThreads || thread < Threads::kCount;
    ptx::wait_for_earlier_kernels();
    ptx::release_next_kernel();

    Sum sums[Config::Sums::kCount] = {};
    constexpr int kAhead = kStages > 1 ? kStages - 1 : 1;
    EF_NO_UNROLL
    for (int step = 0; step < kAhead; ++step) fill_stage(words, tile, thread, step);
    EF_NO_UNROLL
    for (int step = 0; step < Config::StepCount::get(words); ++step) {
      ptx::wait_for_copies<kAhead - 1>();
      ptx::sync_block();
      if constexpr (kStages > 1) fill_stage(words, tile, thread, step + kAhead);
      if (multiplies) multiply(stage_of(step), thread, sums);
    }
    ptx::sync_block();
    if (multiplies) Config::Sums::store(ptx::shared_base() + Threads::template sum<2>(thread) * u32{sizeof(Sum)}, sums);
    ptx::sync_block();
    finish(words, tile, thread);
  }

 private:
  using A = typename Config::A;
  using B = typename Config::B;
  using Sum = typename Config::Sum;
  using Threads = typename Config::Threads;
  using Work = map::Chunk<Config, Epilogue>;
  using Here = map::Place<Epilogue>;
  using Tile = Corner<A::Source::Strides::kSize>;

  static constexpr int kThreads = Config::kThreads;
  static constexpr int kStages = Config::kStages;

  template <class... Cuts>
  static EF_DEVICE Tile placed(List<Cuts...>, [[maybe_unused]] Words words, [[maybe_unused]] u32 number, Tile tile) {
    (Cuts::place(words, number, tile), ...);
    return tile;
  }

  static EF_DEVICE SharedAddress stage_of(u32 step) {
    return ptx::shared_base() + step % kStages * Config::kStageBytes;
  }

  /// Calls `visit(first)` for each group of kGroup chunks that the thread has. They lie kThreads apart.
  template <int kChunks, int kGroup, int kMostUnrolled, class Visit>
  static EF_DEVICE void for_each_group(u32 thread, Visit&& visit) {
    if constexpr (kChunks <= kMostUnrolled * kGroup * kThreads) {
      EF_UNROLL
      for (u32 first = 0; first < kChunks; first += kGroup * kThreads) visit(first + thread);
    } else {
      EF_NO_UNROLL
      for (u32 first = 0; first < kChunks; first += kGroup * kThreads) visit(first + thread);
    }
  }

  /// What lies beyond the tensor becomes zero.
  template <class Operand>
  static EF_DEVICE void copy(Words words, const Tile& tile, u32 thread, SharedAddress stage) {
    using Source = typename Operand::Source;
    using Walk = typename Operand::Walk;
    constexpr u32 kBytes = sizeof(typename Source::Element);
    constexpr int kGroup = 4;
    const GlobalAddress corner = Source::address(words, dot(typename Source::Strides{}, words, tile.origin));
    for_each_group<Walk::kChunks, kGroup, 4>(thread, [&](u32 first) EF_LAMBDA {
      EF_UNROLL
      for (int i = 0; i < kGroup; ++i) {
        if (first + i * kThreads >= Walk::kChunks) break;
        const auto spot = Walk::at(first + i * kThreads, tile);
        ptx::copy_async<Walk::kVector * kBytes>(
            stage + Operand::kOffset + spot.shared * kBytes,
            corner + dot<u64>(typename Source::Strides{}, words, spot.coordinates) * kBytes, spot.count * kBytes);
      }
    });
  }

  static EF_DEVICE void fill_stage(Words words, const Tile& tile, u32 thread, int step) {
    if (step < Config::StepCount::get(words)) {
      const Tile deep = placed(typename Config::Steps{}, words, step, tile);
      copy<A>(words, deep, thread, stage_of(step));
      copy<B>(words, deep, thread, stage_of(step));
    }
    ptx::commit_copies();
  }

  /// Values are numbered by depth, then by row or column, then by batch; and sums by column, row and batch.
  static EF_DEVICE void multiply(SharedAddress stage, u32 thread, Sum (&sums)[Config::Sums::kCount]) {
    constexpr int kDepth = Config::kDepth;
    constexpr int kRows = Config::kRows;
    constexpr int kColumns = Config::kColumns;
    EF_NO_UNROLL
    for (u32 round = 0; round < Config::Rounds::kCount; ++round) {
      EF_UNROLL
      for (int slice = 0; slice < Config::Slices::kCount; ++slice) {
        typename A::Source::Element a[A::Fragment::kCount];
        typename B::Source::Element b[B::Fragment::kCount];
        A::Fragment::load(slice_address<A, 0>(stage, thread, round, slice), a);
        B::Fragment::load(slice_address<B, 1>(stage, thread, round, slice), b);
        EF_UNROLL
        for (int k = 0; k < kDepth; ++k) {
          EF_UNROLL
          for (int i = 0; i < Config::Sums::kCount; ++i) {
            const int column = i / (kRows * kColumns) * kColumns + i % kColumns;
            sums[i] = multiply_add<Config::kConjugatesA>(a[i / kColumns * kDepth + k], b[column * kDepth + k], sums[i]);
          }
        }
      }
    }
  }

  template <class Operand, int kSum>
  static EF_DEVICE SharedAddress slice_address(SharedAddress stage, u32 thread, u32 round, u32 slice) {
    constexpr u32 kBytes = sizeof(typename Operand::Source::Element);
    return stage + (Threads::template sum<kSum>(thread) + Config::Rounds::template sum<kSum>(round)) * kBytes +
           (Operand::kOffset + Config::Slices::template sum<kSum>(slice) * kBytes);
  }

  static EF_DEVICE void finish(Words words, const Tile& tile, u32 thread) {
    using Walk = typename Config::Results;
    using Staged = typename Work::template Input<0>;
    constexpr int kGroup = Config::kInFlight;
    const Here corner = Here::origin(words, Walk::kVector) + Here::offset(words, tile.origin, Walk::kVector);
    for_each_group<Walk::kChunks, kGroup, 1>(thread, [&](u32 first) EF_LAMBDA {
      Work chunks[kGroup];
      Here places[kGroup];
      EF_UNROLL
      for (int i = 0; i < kGroup; ++i) {
        const auto spot = Walk::at(first + i * kThreads, tile);
        const bool exists = Walk::kChunks % (kGroup * kThreads) == 0 || first + i * kThreads < Walk::kChunks;
        places[i] = corner + Here::offset(words, spot.coordinates, exists ? spot.count : 0);
        chunks[i].load(typename Config::DirectInputs{}, words, places[i]);
        EF_UNROLL
        for (int piece = 0; piece < Staged::kPieces; ++piece) {
          get<0>(chunks[i].inputs).pieces[piece] = ptx::load_shared<typename Staged::Piece>(
              ptx::shared_base() + spot.shared * u32{sizeof(Sum)} + piece * u32{sizeof(typename Staged::Piece)});
        }
      }
      EF_UNROLL
      for (int i = 0; i < kGroup; ++i) {
        typename Work::Totals none;
        chunks[i].template run<0>(Range<Epilogue::Outputs::kSize>{}, words, places[i], none);
      }
    });
  }
};

}  // namespace einfuse::device::small
