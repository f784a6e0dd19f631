// Turns A's codes in a stage into the registers that a 16-bit instruction of either family multiplies.
#pragma once

#include "ptx/mma.hpp"
#include "tile/operand.hpp"
#include "tile/scales.hpp"

namespace einfuse::device {

template <class Config>
inline constexpr bool kDecodes = !kSame<typename Config::A::Format, void>;

/// For each instruction a thread has two rows, and in each two pairs of codes that lie 8 apart. It loads its own pairs
/// of bytes. Unless 4-bit codes are interleaved, the four threads of a row all read its words, and each picks its own
/// bytes. It takes a round of kCount instructions at a time.
template <class Config, int kCount>
class Decoder {
  using A = typename Config::A;
  using Format = typename A::Format;
  using Scales = typename A::Scales;
  using Element = typename Config::B::Element;
  using Exact = typename Format::template Exact<Element>;

  struct Unscaled {
    using Tables = List<>;
    static constexpr int kGroups = 1;
    static constexpr bool kInPairs = kSame<Exact, Element>;
  };
  using Scaling = Select<kSame<Scales, void>, Unscaled, Scales>;
  static constexpr int kTables = Scaling::Tables::kSize;
  static constexpr int kDepth = 16;
  static constexpr int kGroupDepth = Config::kDepth / Scaling::kGroups;
  static constexpr bool kInBytes = Format::kBits == 8;
  static constexpr int kMatrices = kCount > 2 ? 4 : 2;
  static constexpr int kTileRows = Config::kGroupRows * Config::kSlabs * Lane::kSlabRows;

 public:
  /// What a round needs of one slab.
  struct Codes {
    u32 words[2][Format::kInterleaved ? kMatrices / 2 : 2 * kCount];
    u32 entries[2][(kCount * kDepth + kGroupDepth - 1) / kGroupDepth * (kTables > 0 ? kTables : 1)];
  };

  EF_DEVICE Decoder(Lane lane, int first_row)
      : codes_(first_row + (Format::kInterleaved ? lane.warp_row() + (lane.thread & 15) : lane.row(0)),
               kInBytes                                 ? 2 * (lane.thread & 3)
               : Format::kInterleaved && kMatrices == 4 ? lane.thread & 16
                                                        : 0),
        row_(first_row + lane.row(0)),
        selector_(0x4440 + (lane.thread & 3)) {}

  EF_DEVICE void load(SharedAddress stage, int slab, int plane, int instruction, Codes& to) const {
    if constexpr (Format::kInterleaved) {
      u32 matrices[kMatrices];
      ptx::load_matrices<kMatrices, false>(
          codes_.at(stage, plane * kTileRows + slab * Lane::kSlabRows, instruction / 2 * 16), matrices);
      EF_UNROLL
      for (int i = 0; i < kMatrices; ++i) to.words[i % 2][i / 2] = matrices[i] >> instruction % 2 * 8;
    }
    EF_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int row = slab * Lane::kSlabRows + 8 * half;
      if constexpr (kInBytes) {
        EF_UNROLL
        for (int i = 0; i < 2 * kCount; ++i) {
          to.words[half][i] = ptx::load_shared<u16>(
              codes_.at(stage, plane * kTileRows + row, (instruction + i / 2) * kDepth) + i % 2 * 8);
        }
      } else if constexpr (!Format::kInterleaved) {
        read(to.words[half], [&](int byte) EF_LAMBDA {
          return codes_.at(stage, plane * kTileRows + row, instruction * kDepth / 2 + byte);
        });
      }
      if constexpr (kTables > 0) {
        const SharedAddress first = stage + entry_offset<Scales>(0, row_, 0) + Scales::kOffset +
                                    entry_offset<Scales>(plane, row, instruction * kDepth / kGroupDepth);
        read(to.entries[half], [&](int byte) EF_LAMBDA { return first + byte; });
      }
    }
  }

  /// The registers of one of those instructions.
  EF_DEVICE void decode(const Codes& from, int instruction, u32 (&to)[4]) const {
    EF_UNROLL
    for (int i = 0; i < 4; ++i) {
      to[i] = scaled(pair(from.words[i % 2], 2 * instruction + i / 2),
                     from.entries[i % 2] + instruction * kDepth / kGroupDepth * kTables);
    }
  }

 private:
  /// Of the thread's pairs in a row of the round.
  [[nodiscard]] EF_DEVICE u32 pair(const u32* words, int number) const {
    if constexpr (Format::kInterleaved) {
      return Format::template pair<Element>(words[number / 4], number % 4 * 4);
    } else if constexpr (kInBytes) {
      return Format::template pair<Element>(words[number], 0);
    } else {
      // The product leaves the byte's halves at the start of the word's.
      return Format::template pair<Element>(ptx::pick_bytes(words[number], 0, selector_) * 0x1001, 0);
    }
  }

  template <int kLength, class Address>
  static EF_DEVICE void read(u32 (&words)[kLength], Address&& address) {
    constexpr int kAtOnce = lesser(kLength, 4);
    EF_UNROLL
    for (int first = 0; first < kLength; first += kAtOnce) {
      const auto piece = ptx::load_shared<Vector<u32, kAtOnce>>(address(4 * first));
      EF_UNROLL
      for (int i = 0; i < kAtOnce; ++i) words[first + i] = piece.elements[i];
    }
  }

  /// Only the last operation rounds to 16 bits.
  static EF_DEVICE u32 scaled(u32 pair, [[maybe_unused]] const u32* entry) {
    constexpr f32 kLack = Format::template kLack<Element>;
    if constexpr (Scaling::kInPairs && kTables > 1) {
      pair = formats::added<Exact>(pair, entry[1]);
    } else if constexpr (kLack != 0) {
      pair = formats::added<Exact>(pair, formats::twice(minifloat::encode<Exact>(kLack).bits));
    }
    if constexpr (Scaling::kInPairs) {
      return kTables > 0 ? formats::multiplied<Element>(pair, entry[0]) : pair;
    } else {
      f32 values[2];
      EF_UNROLL
      for (int i = 0; i < 2; ++i) {
        values[i] = convert<f32>(Exact{static_cast<u16>(pair >> 16 * i)});
        if constexpr (kTables > 1) values[i] += bit_cast<f32>(entry[1]);
        if constexpr (kTables > 0) values[i] *= bit_cast<f32>(entry[0]);
      }
      return convert_pair<Element>(values[0], values[1]);
    }
  }

  Reader<A> codes_;
  u32 row_;
  u32 selector_;
};

/// Takes the decoder's place where A has the type to multiply.
struct NoDecoder {
  EF_DEVICE NoDecoder(Lane, int) {}
};

template <class Config, int kCount>
using DecoderFor = Select<kDecodes<Config>, Decoder<Config, kCount>, NoDecoder>;

}  // namespace einfuse::device
