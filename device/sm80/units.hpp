// The ways in which a warp multiplies a slice of a stage. Each unit declares kSlice, the slice's depth, and Fragments,
// the registers that hold it; `load` fills them and `multiply` adds their product to the sums.
#pragma once

#include "ptx/math.hpp"
#include "ptx/memory.hpp"
#include "ptx/mma.hpp"
#include "ptx/thread.hpp"
#include "tile/decoder.hpp"

namespace einfuse::device::sm80 {

/// A warp has 16 rows of each slab, and all of its warpgroup's groups of 8 columns.
template <class Config>
struct WarpTile {
  using A = typename Config::A;
  using B = typename Config::B;
  using Sum = typename Config::Sum;

  static constexpr int kSlabs = Config::kSlabs;
  static constexpr int kShareGroups = Config::kColumns / 8;
  static constexpr int kGroups = Config::kAccumulators * kShareGroups;
  using Sums = Sum[kSlabs][4 * kGroups];

  /// Where a group lies in B's stage, from the warpgroup's first column.
  static EF_DEVICE int column_of(int group) {
    return group / kShareGroups * Config::kGroupColumns * Config::kColumns + group % kShareGroups * 8;
  }

  /// Calls `function(slab, group, four sums)` in a winding order, in which neighbours share an operand.
  template <class Function>
  static EF_DEVICE void for_each_block(Sums& sums, Function&& function) {
    EF_UNROLL
    for (int i = 0; i < kSlabs * kGroups; ++i) {
      const int group = i / kSlabs;
      const int slab = group % 2 == 0 ? i % kSlabs : kSlabs - 1 - i % kSlabs;
      Sum* block = sums[slab] + 4 * group;
      Sum four[4] = {block[0], block[1], block[2], block[3]};
      function(slab, group, four);
      EF_UNROLL
      for (int j = 0; j < 4; ++j) block[j] = four[j];
    }
  }
};

/// Tensor cores, for elements of up to 4 bytes. With kWidens, FP8 is multiplied as f16.
/// Where A is decoded, it has the accumulators' planes in place of B.
template <class Config, bool kWidens>
class TensorUnit {
  using Tile = WarpTile<Config>;
  using A = typename Config::A;
  using B = typename Config::B;
  static constexpr int kBytes = sizeof(typename B::Element);
  static constexpr int kHalf = 16 / kBytes;
  static constexpr int kPlanesOfA = kDecodes<Config> ? Config::kAccumulators : 1;
  static constexpr int kGroupsOfB = Tile::kGroups / kPlanesOfA;

  /// ldmatrix transposes 16-bit elements only.
  template <class Operand>
  static constexpr bool kByMatrices = !Operand::kMnMajor || kBytes == 2;
  template <class Operand>
  static constexpr f32 kShrinkage = kWidens && kSame<typename Operand::Element, e4m3> ? 256 : 1;

 public:
  static constexpr int kSlice = 2 * kHalf;
  /// What the products lack.
  static constexpr f32 kScale = kShrinkage<A> * kShrinkage<B>;

  struct Fragments {
    u32 a[kPlanesOfA * Tile::kSlabs][4];
    u32 b[kGroupsOfB][2];
  };

  EF_DEVICE TensorUnit(Lane lane, int first_row, int first_column)
      : a_(reader<A>(lane.lane(), first_row + lane.warp_row(), lane.lane() >> 3 & 1, lane.lane() >> 4)),
        b_(reader<B>(lane.lane(), first_column, lane.lane() >> 4, lane.lane() >> 3 & 1)),
        decoder_(lane, first_row) {}

  EF_DEVICE void load(SharedAddress stage, int depth, Fragments& to) const {
    EF_UNROLL
    for (int slab = 0; slab < Tile::kSlabs; ++slab) {
      const int row = slab * Lane::kSlabRows;
      if constexpr (kDecodes<Config>) {
        EF_UNROLL
        for (int plane = 0; plane < kPlanesOfA; ++plane) {
          typename Decoder<Config, 1>::Codes codes;
          decoder_.load(stage, slab, plane, depth / kSlice, codes);
          decoder_.decode(codes, 0, to.a[plane * Tile::kSlabs + slab]);
        }
      } else if constexpr (kByMatrices<A>) {
        ptx::load_matrices<4, A::kMnMajor>(a_.at(stage, row, depth), to.a[slab]);
      } else {
        EF_UNROLL
        for (int i = 0; i < 4; ++i) to.a[slab][i] = a_.template read<u32>(stage, row + i % 2 * 8, depth + i / 2 * 4);
      }
    }
    EF_UNROLL
    for (int group = 0; group < kGroupsOfB; ++group) {
      const int column = Tile::column_of(group);
      if constexpr (!kByMatrices<B>) {
        EF_UNROLL
        for (int i = 0; i < 2; ++i) to.b[group][i] = b_.template read<u32>(stage, column, depth + i * 4);
      } else if (group % Tile::kShareGroups % 2 == 1) {
        u32 both[4];
        ptx::load_matrices<4, B::kMnMajor>(b_.at(stage, column - 8, depth), both);
        EF_UNROLL
        for (int i = 0; i < 4; ++i) to.b[group - 1 + i / 2][i % 2] = both[i];
      } else if ((group + 1) % Tile::kShareGroups == 0) {
        ptx::load_matrices<2, B::kMnMajor>(b_.at(stage, column, depth), to.b[group]);
      }
    }
  }

  static EF_DEVICE void multiply(Fragments from, typename Tile::Sums& sums) {
    using formats::widened;
    using ElementA = typename Select<kDecodes<Config>, B, A>::Element;
    using ElementB = typename B::Element;
    if constexpr (kBytes == 4) {
      round(from.a);
      round(from.b);
    }
    EF_UNROLL
    for (int half = 0; half < (kWidens ? 2 : 1); ++half) {
      Tile::for_each_block(sums, [&](int slab, int group, auto& four) EF_LAMBDA {
        if constexpr (kWidens) {
          // Both operands reorder K in the same way.
          const u32* rows = from.a[slab] + 2 * half;
          const u32 column = from.b[group][half];
          const u32 a[4] = {widened<ElementA>(rows[0], 0), widened<ElementA>(rows[1], 0), widened<ElementA>(rows[0], 1),
                            widened<ElementA>(rows[1], 1)};
          const u32 b[2] = {widened<ElementB>(column, 0), widened<ElementB>(column, 1)};
          ptx::mma<f16, f16>(four, a, b);
        } else {
          ptx::mma<ElementA, ElementB>(four, from.a[group / kGroupsOfB * Tile::kSlabs + slab],
                                       from.b[group % kGroupsOfB]);
        }
      });
    }
  }

 private:
  /// The lane points to a line of the matrix that is the `across`-th 8 rows and the `deep`-th half of the slice.
  template <class Operand>
  static EF_DEVICE Reader<Operand> reader(int lane, int first, int across, int deep) {
    if constexpr (!kByMatrices<Operand>) return {first + (lane >> 2), lane & 3};
    const int line = lane & 7;
    return {first + 8 * across + (Operand::kMnMajor ? 0 : line), kHalf * deep + (Operand::kMnMajor ? line : 0)};
  }

  template <int kCount, int kEach>
  static EF_DEVICE void round(u32 (&registers)[kCount][kEach]) {
    EF_UNROLL
    for (int i = 0; i < kCount * kEach; ++i) {
      u32& bits = registers[i / kEach][i % kEach];
      bits = ptx::round_to_tf32(bit_cast<f32>(bits));
    }
  }

  Reader<A> a_;
  Reader<B> b_;
  DecoderFor<Config, 1> decoder_;
};

/// The FP64 tensor cores. Their instruction has kRows rows: 8, or from sm_90 on 16. Complex operands have two
/// accumulators, the real and the imaginary parts, and one of them may be conjugated.
template <class Config, int kRows, int kDepth, bool kConjugatesA, bool kConjugatesB>
class DoubleUnit {
  using Tile = WarpTile<Config>;
  using Element = typename Config::A::Element;
  static constexpr int kGroupsOfB = kIsComplex<Element> ? Tile::kShareGroups : Tile::kGroups;

 public:
  static constexpr int kSlice = kDepth;

  struct Fragments {
    Element a[Tile::kSlabs][kDepth / 2];
    Element b[kGroupsOfB][kDepth / 4];
  };

  EF_DEVICE DoubleUnit(Lane lane, int first_row, int first_column)
      : a_(first_row + lane.row(0), lane.thread & 3), b_(first_column + (lane.lane() >> 2), lane.thread & 3) {}

  EF_DEVICE void load(SharedAddress stage, int depth, Fragments& to) const {
    EF_UNROLL
    for (int slab = 0; slab < Tile::kSlabs; ++slab) {
      EF_UNROLL
      for (int i = 0; i < kDepth / 2; ++i) {
        to.a[slab][i] = a_.template read<Element>(stage, slab * Lane::kSlabRows + i % 2 * 8, depth + i / 2 * 4);
      }
    }
    EF_UNROLL
    for (int group = 0; group < kGroupsOfB; ++group) {
      EF_UNROLL
      for (int i = 0; i < kDepth / 4; ++i) {
        to.b[group][i] = b_.template read<Element>(stage, Tile::column_of(group), depth + i * 4);
      }
    }
  }

  static EF_DEVICE void multiply(const Fragments& from, typename Tile::Sums& sums) {
    EF_UNROLL
    for (int part = 0; part < (kIsComplex<Element> ? 2 : 1); ++part) {
      Tile::for_each_block(sums, [&](int slab, int group, f64(&four)[4]) EF_LAMBDA {
        if constexpr (kIsComplex<Element>) {
          const int other = part ^ group / kGroupsOfB;
          const bool negates = ((part & other) ^ (part & int{kConjugatesA}) ^ (other & int{kConjugatesB})) != 0;
          f64 a[kDepth / 2];
          f64 b[kDepth / 4];
          take_part(from.a[slab], part, false, a);
          take_part(from.b[group % kGroupsOfB], other, negates, b);
          multiply_block(four, a, b);
        } else {
          multiply_block(four, from.a[slab], from.b[group]);
        }
      });
    }
  }

 private:
  /// Flipping the bit keeps a negation out of the FP64 units.
  template <int kCount>
  static EF_DEVICE void take_part(const Element (&numbers)[kCount], int part, bool negates, f64 (&to)[kCount]) {
    EF_UNROLL
    for (int i = 0; i < kCount; ++i)
      to[i] = bit_cast<f64>(bit_cast<u64>(part == 0 ? numbers[i].real : numbers[i].imag) ^ u64{negates} << 63);
  }

  static EF_DEVICE void multiply_block(f64 (&four)[4], const f64 (&a)[kDepth / 2], const f64 (&b)[kDepth / 4]) {
    if constexpr (kRows == 16) {
      ptx::mma_f64_16x8<kDepth>(four, a, b);
    } else {
      static_assert(kDepth == 4);
      EF_UNROLL
      for (int row = 0; row < 2; ++row) {
        f64 two[2] = {four[2 * row], four[2 * row + 1]};
        ptx::mma_f64_8x8(two, a[row], b[0]);
        four[2 * row] = two[0];
        four[2 * row + 1] = two[1];
      }
    }
  }

  Reader<typename Config::A> a_;
  Reader<typename Config::B> b_;
};

/// Plain f32 multiply-adds. A thread reads its own rows and columns.
template <class Config>
class ScalarUnit {
  using Tile = WarpTile<Config>;

 public:
  static constexpr int kSlice = 4;
  using Line = Vector<f32, kSlice>;

  struct Fragments {
    Line a[2 * Tile::kSlabs];
    Line b[2 * Tile::kGroups];
  };

  EF_DEVICE ScalarUnit(Lane lane, int first_row, int first_column)
      : a_(first_row + lane.row(0), 0), b_(first_column + lane.first_column(), 0) {}

  EF_DEVICE void load(SharedAddress stage, int depth, Fragments& to) const {
    EF_UNROLL
    for (int i = 0; i < 2 * Tile::kSlabs; ++i) {
      const int row = i / 2 * Lane::kSlabRows + i % 2 * 8;
      if constexpr (Config::A::kMnMajor) {
        EF_UNROLL
        for (int k = 0; k < kSlice; ++k) to.a[i].elements[k] = a_.template read<f32>(stage, row, depth + k);
      } else {
        to.a[i] = a_.template read<Line>(stage, row, depth);
      }
    }
    EF_UNROLL
    for (int group = 0; group < Tile::kGroups; ++group) {
      Line* pair = to.b + 2 * group;
      if constexpr (Config::B::kMnMajor) {
        EF_UNROLL
        for (int k = 0; k < kSlice; ++k) {
          const auto both = b_.template read<Vector<f32, 2>>(stage, Tile::column_of(group), depth + k);
          pair[0].elements[k] = both.elements[0];
          pair[1].elements[k] = both.elements[1];
        }
      } else {
        EF_UNROLL
        for (int i = 0; i < 2; ++i) pair[i] = b_.template read<Line>(stage, Tile::column_of(group) + i, depth);
      }
    }
  }

  static EF_DEVICE void multiply(const Fragments& from, typename Tile::Sums& sums) {
    EF_UNROLL
    for (int k = 0; k < kSlice; ++k) {
      Tile::for_each_block(sums, [&](int slab, int group, f32(&four)[4]) EF_LAMBDA {
        EF_UNROLL
        for (int i = 0; i < 4; ++i) {
          four[i] = ptx::fma(from.a[2 * slab + i / 2].elements[k], from.b[2 * group + i % 2].elements[k], four[i]);
        }
      });
    }
  }

 private:
  Reader<typename Config::A> a_;
  Reader<typename Config::B> b_;
};

}  // namespace einfuse::device::sm80
