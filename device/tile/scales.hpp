// The scales of quantised operands, on their way through a stage. Threads bring them there, from any type and layout.
//
// An operand's stage has an entry for each plane, each kUnit of its rows and each of kGroups parts of the depth, the
// last fastest. See ScaleConfig in config.hpp.
#pragma once

#include "epilogue/codes.hpp"
#include "ptx/memory.hpp"
#include "ptx/thread.hpp"
#include "tile/formats.hpp"
#include "tile/tile_map.hpp"

namespace einfuse::device {

/// A scale, and then what is added to a code where there are zero points. Each is an f32, or with kInPairs twice the
/// same number of the type to multiply.
template <class Scales>
using ScaleEntry = Vector<u32, Scales::Tables::kSize>;

template <class Scales>
EF_DEVICE u32 entry_offset(u32 plane, u32 row, u32 group) {
  return ((plane * Scales::kCount + row / Scales::kUnit) * Scales::kGroups + group) * sizeof(ScaleEntry<Scales>);
}

template <class Scales>
EF_DEVICE constexpr int steps_of_a_load() {
  if constexpr (!kSame<Scales, void>) return (Scales::kVector + Scales::kGroups - 1) / Scales::kGroups;
  return 1;
}

/// One thread's share of an operand's entries, which kThreads threads fill: all those of one row in each round.
///
/// Its instructions delay the warps that multiply, so a step only adds to offsets that are worked out for each tile.
/// What lies beyond the problem takes the last block's entry, which then meets only zeros or goes unstored.
template <class Config, class Operand, Side kSide, int kThreads, class Scales = typename Operand::Scales>
class ScaleLoader {
  using Map = TileMap<typename Config::Modes>;
  template <int kTable>
  using Tensor = At<kTable, typename Scales::Tables>;
  /// Neighbours along the depth.
  template <int kTable>
  using Piece = Vector<typename Tensor<kTable>::Element, Scales::kVector>;

  static constexpr int kTables = Scales::Tables::kSize;
  static constexpr int kPlanes = At<0, typename Scales::Planes>::kSize;
  static constexpr int kRounds = (Scales::kCount + kThreads - 1) / kThreads;
  /// The steps that share a piece, and the entries that each takes of it.
  static constexpr int kSteps = steps_of_a_load<Scales>();
  static constexpr int kTaken = Scales::kVector / kSteps;
  static constexpr int kRowPieces = Scales::kGroups / kTaken;
  static constexpr int kPieces = kRowPieces * kPlanes * kRounds;
  /// So many wait in registers at once.
  static constexpr int kBatch = lesser(kPieces, Scales::kBatch);
  static_assert(kSteps == 1 || (kBatch == kPieces && kTables == 1 && kSame<typename Tensor<0>::Element, f32>));
  template <int kTable>
  using Batch = Vector<u32, (sizeof(Piece<kTable>) + 3) / 4>[kBatch];

 public:
  EF_DEVICE ScaleLoader(Words words, int thread) : words_(words), thread_(thread) {}

  EF_DEVICE void start(const Position<Map::kRank>& origin) {
    is_first_ = true;
    EF_UNROLL
    for (int round = 0; round < kRounds; ++round) {
      const int row = lesser(round * kThreads + thread_, Scales::kCount - 1) * Scales::kUnit;
      const auto place = origin + (kSide == Side::kRow ? Map::position(row, 0) : Map::position(0, row));
      u32 block[Map::kRank + 1] = {};
      for_each(Range<Map::kRank>{}, [&]<int kMode>() EF_LAMBDA {
        block[kMode] = block_at<kMode, typename At<kMode, typename Config::Modes>::Extent>(place.at[kMode]);
      });
      for_each(Range<kTables>{}, [&]<int kTable>() EF_LAMBDA {
        offsets_[kTable][round] =
            ptx::opaque(static_cast<int>(dot<u32>(typename Tensor<kTable>::Strides{}, words_, block)));
      });
    }
  }

  /// Starts to load the entries of the step that begins at this depth.
  EF_DEVICE void fetch(int depth) {
    depth_ = depth;
    if (is_first_ || turn() == 0) load(0);
    is_first_ = false;
  }

  EF_DEVICE void deposit(SharedAddress stage) {
    EF_UNROLL
    for (int first = 0; first < kPieces; first += kBatch) {
      if (first > 0) load(first);
      EF_UNROLL
      for (int i = 0; i < kBatch && first + i < kPieces; ++i) store(stage, first + i);
    }
  }

 private:
  /// The step's, among those that share a piece.
  [[nodiscard]] EF_DEVICE u32 turn() const { return static_cast<u32>(depth_) / Config::kDepth % kSteps; }

  template <int kMode, class Extent>
  [[nodiscard]] EF_DEVICE u32 block_at(int coordinate) const {
    u32 number = lesser(static_cast<u32>(coordinate), static_cast<u32>(Extent::get(words_)) - 1);
    At<kMode, typename Scales::Blocks>::take_digit(words_, number);
    return number;
  }

  EF_DEVICE void load(int first) {
    EF_UNROLL
    for (int piece = first; piece < first + kBatch && piece < kPieces; ++piece) {
      const int depth = depth_ + piece % kRowPieces * (Config::kDepth / kRowPieces);
      u32 block[Map::kRank + 1] = {};
      block[Map::kRank] = block_at<Map::kRank, typename Scales::Depth>(depth) / Scales::kVector * Scales::kVector;
      int in_plane[kPlanes] = {};
      in_plane[piece / kRowPieces % kPlanes] = 1;
      for_each(Range<kTables>{}, [&]<int kTable>() EF_LAMBDA {
        const i64 start = dot(typename Tensor<kTable>::Strides{}, words_, block) +
                          dot(At<kTable, typename Scales::Planes>{}, words_, in_plane);
        const i64 offset = offsets_[kTable][piece / kRowPieces / kPlanes];
        const GlobalAddress address =
            Tensor<kTable>::address(words_, start) + offset * sizeof(typename Tensor<kTable>::Element);
        auto& held = get<kTable>(held_)[piece % kBatch];
        if constexpr (sizeof(Piece<kTable>) < 4) {
          held.elements[0] = ptx::load_global<Select<sizeof(Piece<kTable>) == 1, u8, u16>>(address);
        } else {
          held = ptx::load_global<Vector<u32, sizeof(Piece<kTable>) / 4>>(address);
        }
      });
    }
  }

  EF_DEVICE void store(SharedAddress stage, int piece) const {
    constexpr int kWords = kTaken * kTables;
    constexpr int kAtOnce = lesser(kWords, 4);
    const int round = piece / kRowPieces / kPlanes;
    const SharedAddress to = stage + entry_offset<Scales>(0, thread_ * Scales::kUnit, 0) + Scales::kOffset +
                             entry_offset<Scales>(piece / kRowPieces % kPlanes, round * kThreads * Scales::kUnit,
                                                  piece % kRowPieces * kTaken);
    EF_UNROLL
    for (int first = 0; first < kWords; first += kAtOnce) {
      Vector<u32, kAtOnce> words;
      EF_UNROLL
      for (int i = 0; i < kAtOnce; i += kTables) {
        words.elements[i] = scale_of(get<0>(held_)[piece % kBatch].elements, (first + i) / kTables);
        if constexpr (kTables > 1)
          words.elements[i + 1] = addend_of(get<1>(held_)[piece % kBatch].elements, (first + i) / kTables);
      }
      EF_UNROLL
      for (u32 later = 1; later < kSteps; ++later) {
        // Or the compiler would index the piece, and keep it in local memory.
        const u32 word = ptx::opaque(static_cast<int>(get<0>(held_)[piece].elements[later]));
        words.elements[0] = turn() == later ? word : words.elements[0];
      }
      ptx::store_shared(to + 4 * first, words,
                        (round + 1) * kThreads <= Scales::kCount || round * kThreads + thread_ < Scales::kCount);
    }
  }

  template <int kTable>
  static EF_DEVICE auto element_of(const u32* words, int number) {
    using Element = typename Tensor<kTable>::Element;
    if constexpr (sizeof(Element) == 8) {
      return bit_cast<Element>(Vector<u32, 2>{{words[2 * number], words[2 * number + 1]}});
    } else {
      constexpr int kInWord = 4 / sizeof(Element);
      return bit_cast<Vector<Element, kInWord>>(words[number / kInWord]).elements[number % kInWord];
    }
  }

  static EF_DEVICE u32 scale_of(const u32* words, int number) {
    using Element = typename Tensor<0>::Element;
    if constexpr (Scales::kInPairs && kSame<Element, typename Config::B::Element>) {
      return ptx::pick_bytes(words[number / 2], 0, 0x1010 + number % 2 * 0x2222);
    } else if constexpr (!kSame<Element, u8>) {
      return word_of(convert<f32>(element_of<0>(words, number)));
    } else if constexpr (shrinkage() > 0) {
      return (ptx::pick_bytes(words[number / 4], 0, 0x4040 + number % 4 * 0x0101) + formats::twice(shrinkage())) << 7;
    } else {
      return word_of(decode_e8m0(element_of<0>(words, number), 0));
    }
  }

  static EF_DEVICE u32 addend_of(const u32* words, int number) {
    constexpr f32 kLack = Scales::kInPairs ? Operand::Format::template kLack<typename Config::B::Element> : 0;
    return word_of(kLack - convert<f32>(element_of<1>(words, number)));
  }

  static EF_DEVICE constexpr int shrinkage() {
    if constexpr (!kSame<typename Operand::Format, void>) return Operand::Format::kShrinkage;
    return 0;
  }

  static EF_DEVICE u32 word_of(f32 value) {
    if constexpr (Scales::kInPairs) {
      return convert_pair<typename Config::B::Element>(value, value);
    } else {
      return bit_cast<u32>(value);
    }
  }

  Words words_;
  int thread_;
  int depth_;
  bool is_first_ = true;
  int offsets_[kTables][kRounds];  ///< In elements. The planner sees to it that they fit.
  Table<kTables, Batch> held_;
};

template <class Config, class Operand, Side kSide, int kThreads>
struct ScaleLoader<Config, Operand, kSide, kThreads, void> {
  EF_DEVICE ScaleLoader(Words, int) {}
  template <class Origin>
  EF_DEVICE void start(const Origin&) {}
  EF_DEVICE void fetch(int) {}
  EF_DEVICE void deposit(SharedAddress) {}
};

template <class Config>
inline constexpr bool kHasScales = !kSame<typename Config::A::Scales, void> || !kSame<typename Config::B::Scales, void>;

/// Those of both operands.
template <class Config, int kThreads>
class ScaleLoaders {
 public:
  EF_DEVICE ScaleLoaders(Words words, int thread) : a_(words, thread), b_(words, thread) {}

  template <class Origin>
  EF_DEVICE void start(const Origin& origin) {
    a_.start(origin);
    b_.start(origin);
  }
  /// `step` counts from the start of K, which is one mode.
  EF_DEVICE void fetch(int step) {
    a_.fetch(step * Config::kDepth);
    b_.fetch(step * Config::kDepth);
  }
  EF_DEVICE void deposit(SharedAddress stage) {
    a_.deposit(stage);
    b_.deposit(stage);
  }

 private:
  ScaleLoader<Config, typename Config::A, Side::kRow, kThreads> a_;
  ScaleLoader<Config, typename Config::B, Side::kColumn, kThreads> b_;
};

/// What a step's product of FP8 operands counts for, in one slab and kWidth columns of one accumulator.
template <class Config, int kWidth>
class StepWeights {
  using OfRows = typename Config::A::Scales;
  using OfColumns = typename Config::B::Scales;

  static EF_DEVICE constexpr int column_unit() {
    if constexpr (!kSame<OfColumns, void>) return OfColumns::kUnit;
    return kWidth;
  }
  static constexpr int kUnit = column_unit();
  static constexpr int kHeld = kUnit == 1 ? kWidth / 4 : (kWidth + kUnit - 1) / kUnit;

 public:
  /// `row` is the slab's first.
  EF_DEVICE StepWeights(SharedAddress stage, Lane lane, int row, int plane) {
    if constexpr (!kSame<OfRows, void>) {
      const SharedAddress first = stage + OfRows::kOffset + entry_offset<OfRows>(0, row + lane.row(0), 0);
      EF_UNROLL
      for (int i = 0; i < 2; ++i) rows_[i] = ptx::load_shared<f32>(first + entry_offset<OfRows>(0, 8 * i, 0));
    }
    if constexpr (kSame<OfColumns, void>) {
      columns_[0] = 1;
    } else {
      const SharedAddress first = stage + OfColumns::kOffset + entry_offset<OfColumns>(plane, lane.first_column(), 0);
      EF_UNROLL
      for (int i = 0; i < kHeld; i += kUnit == 1 ? 2 : 1) {
        if constexpr (kUnit == 1) {
          const auto both = ptx::load_shared<Vector<f32, 2>>(first + 4 * i * sizeof(f32));
          columns_[i] = both.elements[0];
          columns_[i + 1] = both.elements[1];
        } else {
          columns_[i] = ptx::load_shared<f32>(first + i * sizeof(f32));
        }
      }
    }
  }

  /// That of one of the thread's sums.
  [[nodiscard]] EF_DEVICE f32 of(int sum) const {
    return rows_[sum / 2 % 2] * columns_[kUnit == 1 ? sum / 4 * 2 + sum % 2 : sum / 4 * 8 / kUnit];
  }

  /// Ties the scales to a value, with a zero that the assembler cannot know. It would otherwise multiply them, and so
  /// wait for their loads, between two of the instructions that give that value.
  EF_DEVICE void hold_until(f32 value, u32 zero) {
    EF_UNROLL
    for (f32& row : rows_) row = bit_cast<f32>(ptx::masked_xor(bit_cast<u32>(value), zero, bit_cast<u32>(row)));
  }

  /// Adds the thread's share of the step's product to its sums.
  EF_DEVICE void add(const f32* product, f32* sums) const {
    EF_UNROLL
    for (int i = 0; i < kWidth / 2; ++i) sums[i] += of(i) * product[i];
  }

 private:
  f32 rows_[2] = {1, 1};
  f32 columns_[kHeld];
};

}  // namespace einfuse::device
