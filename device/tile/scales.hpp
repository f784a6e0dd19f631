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

/// One thread's share of an operand's entries, which kThreads threads fill. At most kBatch wait in its registers.
template <class Config, class Operand, Side kSide, int kThreads, class Scales = typename Operand::Scales>
class ScaleLoader {
  using Map = TileMap<typename Config::Modes>;
  using Corner = Position<Map::kRank + 1>;
  using Entry = ScaleEntry<Scales>;
  template <int kTable>
  using Tensor = At<kTable, typename Scales::Tables>;

  static constexpr int kTables = Scales::Tables::kSize;
  static constexpr u32 kPlanes = At<0, typename Scales::Planes>::kSize;
  static constexpr u32 kEntries = kPlanes * Scales::kCount * Scales::kGroups;
  static constexpr int kRounds = (kEntries + kThreads - 1) / kThreads;
  static constexpr int kBatch = lesser(kRounds, Scales::kBatch);
  template <int kTable>
  using Batch = typename Tensor<kTable>::Element[kBatch];

 public:
  EF_DEVICE ScaleLoader(Words words, int thread) : words_(words), thread_(thread) {}

  /// Starts to load the entries of the step at this corner. Those beyond the problem are read as zero bits.
  EF_DEVICE void fetch(const Corner& corner, bool exists) {
    corner_ = corner;
    exists_ = exists;
    load(0);
  }

  EF_DEVICE void deposit(SharedAddress stage) {
    store(stage, 0);
    EF_NO_UNROLL
    for (int round = kBatch; round < kRounds; round += kBatch) {
      load(round);
      store(stage, round);
    }
  }

 private:
  EF_DEVICE void load(int first_round) {
    // Or every round's address would be held across the steps.
    const u32 thread = ptx::opaque(thread_) & (kThreads - 1);
    EF_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      const u32 line = (first_round + i) * (kThreads / Scales::kGroups) + thread / Scales::kGroups;
      const int row = (kPlanes > 1 ? line % Scales::kCount : line) * Scales::kUnit;
      const auto step = kSide == Side::kRow ? Map::position(row, 0) : Map::position(0, row);
      Corner block = corner_;
      block.at[Map::kRank] += thread % Scales::kGroups * (Config::kDepth / Scales::kGroups);
      bool valid = exists_ && block.at[Map::kRank] < static_cast<int>(Scales::Depth::get(words_));
      valid &= kEntries % (kThreads * kBatch) == 0 || line < kPlanes * Scales::kCount;
      for_each(Range<Map::kRank + 1>{}, [&]<int kMode>() EF_LAMBDA {
        if constexpr (kMode < Map::kRank) {
          using Mode = At<kMode, typename Config::Modes>;
          if constexpr (Mode::kSide == kSide) {
            block.at[kMode] += step.at[kMode];
            valid &= block.at[kMode] < static_cast<int>(Mode::Extent::get(words_));
          }
        }
        auto number = static_cast<u32>(block.at[kMode]);
        At<kMode, typename Scales::Blocks>::take_digit(words_, number);
        block.at[kMode] = static_cast<int>(number);
      });
      int in_plane[kPlanes];
      EF_UNROLL
      for (u32 plane = 0; plane < kPlanes; ++plane) in_plane[plane] = line / Scales::kCount == plane ? 1 : 0;
      for_each(Range<kTables>{}, [&]<int kTable>() EF_LAMBDA {
        const i64 offset = dot(typename Tensor<kTable>::Strides{}, words_, block.at) +
                           dot(At<kTable, typename Scales::Planes>{}, words_, in_plane);
        get<kTable>(held_)[i] =
            ptx::load_global<typename Tensor<kTable>::Element>(Tensor<kTable>::address(words_, offset), valid);
      });
    }
  }

  EF_DEVICE void store(SharedAddress stage, int first_round) const {
    EF_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      Entry entry;
      if constexpr (kSame<typename Tensor<0>::Element, u8>) {
        entry.elements[0] = word_of(decode_e8m0(get<0>(held_)[i], 0));
      } else {
        entry.elements[0] = word_of(convert<f32>(get<0>(held_)[i]));
      }
      if constexpr (kTables > 1) {
        constexpr f32 kLack = Scales::kInPairs ? Operand::Format::template kLack<typename Config::B::Element> : 0;
        entry.elements[1] = word_of(kLack - convert<f32>(get<1>(held_)[i]));
      }
      const u32 number = (first_round + i) * kThreads + thread_;
      ptx::store_shared(stage + Scales::kOffset + number * sizeof(Entry), entry,
                        kEntries % (kThreads * kBatch) == 0 || number < kEntries);
    }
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
  Corner corner_;
  bool exists_;
  Table<kTables, Batch> held_;
};

template <class Config, class Operand, Side kSide, int kThreads>
struct ScaleLoader<Config, Operand, kSide, kThreads, void> {
  EF_DEVICE ScaleLoader(Words, int) {}
  template <class Corner>
  EF_DEVICE void fetch(const Corner&, bool) {}
  EF_DEVICE void deposit(SharedAddress) {}
};

template <class Config>
inline constexpr bool kHasScales = !kSame<typename Config::A::Scales, void> || !kSame<typename Config::B::Scales, void>;

/// Those of both operands.
template <class Config, int kThreads>
class ScaleLoaders {
 public:
  EF_DEVICE ScaleLoaders(Words words, int thread) : a_(words, thread), b_(words, thread) {}

  template <class Corner>
  EF_DEVICE void fetch(const Corner& corner, bool exists = true) {
    a_.fetch(corner, exists);
    b_.fetch(corner, exists);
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

 private:
  f32 rows_[2] = {1, 1};
  f32 columns_[kHeld];
};

}  // namespace einfuse::device
