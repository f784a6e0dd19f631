// The ways in which a chunk of one tensor moves between global memory and registers. A chunk is kVector elements along
// mode kLead, of which the first `count` exist; unless kRagged, that is all or none.
//
// A load leaves raw bits in registers and `operator[]` unpacks them, so that several loads are in flight before the
// thread waits for any.
#pragma once

#include "ptx/memory.hpp"

namespace einfuse::device::map {

template <int kBytes>
using Bits = Select<kBytes == 1, u8, Select<kBytes == 2, u16, Vector<u32, (kBytes + 3) / 4>>>;

/// Loads the first `count` of kCount contiguous elements, one at a time.
template <class Element, int kCount>
EF_DEVICE Bits<sizeof(Element) * kCount> gather(GlobalAddress address, int count) {
  Vector<Bits<sizeof(Element)>, kCount> values;
  EF_UNROLL
  for (int i = 0; i < kCount; ++i) {
    values.elements[i] = ptx::load_global<Bits<sizeof(Element)>>(address + i * sizeof(Element), i < count);
  }
  return bit_cast<Bits<sizeof(Element) * kCount>>(values);
}

/// Aligned accesses of kWidth contiguous elements. With a width of 1 the stride is free.
template <int kWidth>
struct Pieces {
  template <class Tensor, int kLead, int kVector, bool kRagged>
  struct Held {
    using Element = typename Tensor::Element;
    using Piece = Bits<sizeof(Element) * kWidth>;
    using Unpacked = Vector<Element, kWidth>;
    static constexpr bool kBroadcast = !Tensor::template kHas<kLead>;
    static constexpr int kPieces = kBroadcast ? 1 : kVector / kWidth;

    Piece pieces[kPieces];

    static EF_DEVICE u64 piece_bytes(Words words) {
      return static_cast<u64>(At<kLead, typename Tensor::Strides>::get(words)) * sizeof(Piece);
    }
    static EF_DEVICE bool is_cut(int piece, int count) {
      return kRagged && kWidth > 1 && count > piece * kWidth && count < (piece + 1) * kWidth;
    }
    static EF_DEVICE bool exists(int piece, int count) { return count > (kRagged ? piece * kWidth : 0); }

    EF_DEVICE void load(Words words, GlobalAddress address, int count) {
      EF_UNROLL
      for (int piece = 0; piece < kPieces; ++piece, address += piece_bytes(words)) {
        if (is_cut(piece, count)) {
          pieces[piece] = gather<Element, kWidth>(address, count - piece * kWidth);
        } else {
          pieces[piece] = ptx::load_global<Piece>(address, exists(piece, count));
        }
      }
    }

    EF_DEVICE Element operator[](int i) const {
      return bit_cast<Unpacked>(pieces[kBroadcast ? 0 : i / kWidth]).elements[i % kWidth];
    }

    [[nodiscard]] EF_DEVICE auto bits() const { return bit_cast<Bits<sizeof(pieces)>>(pieces); }
    EF_DEVICE void assign(const Bits<sizeof(pieces)>& whole) { *this = bit_cast<Held>(whole); }

    static EF_DEVICE void store(Words words, GlobalAddress address, const Element (&values)[kVector], int count) {
      EF_UNROLL
      for (int piece = 0; piece < kPieces; ++piece, address += piece_bytes(words)) {
        Unpacked unpacked;
        EF_UNROLL
        for (int i = 0; i < kWidth; ++i) unpacked.elements[i] = values[piece * kWidth + i];
        if (is_cut(piece, count)) {
          EF_UNROLL
          for (int i = 0; i < kWidth - 1; ++i) {
            ptx::store_global(address + i * sizeof(Element), unpacked.elements[i], piece * kWidth + i < count);
          }
        } else {
          ptx::store_global(address, unpacked, exists(piece, count));
        }
      }
    }
  };
};

/// Reads a misaligned chunk of 16 contiguous bytes as the two aligned vectors around it. The tensor's bytes run from
/// Begin to End with no gap, so these belong to it, except at its two ends, where chunks are gathered.
template <class Begin, class End>
struct Window {
  template <class Tensor, int kLead, int kVector, bool kRagged>
  struct Held {
    using Element = typename Tensor::Element;
    static_assert(sizeof(Element) * kVector == 16);

    Bits<16> low;
    Bits<16> high;
    u32 shift_bytes;

    EF_DEVICE void load(Words words, GlobalAddress address, int count) {
      const GlobalAddress origin = Tensor::address(words, 0);
      const GlobalAddress aligned = address & ~u64{15};
      if (aligned >= origin + Begin::get(words) && aligned + 32 <= origin + End::get(words)) {
        low = ptx::load_global<Bits<16>>(aligned, count > 0);
        high = ptx::load_global<Bits<16>>(aligned + 16, count > 0);
        shift_bytes = static_cast<u32>(address & 15);
      } else {
        low = gather<Element, kVector>(address, count);
        high = {};
        shift_bytes = 0;
      }
    }

    EF_DEVICE Element operator[](int i) const { return bit_cast<Vector<Element, kVector>>(bits()).elements[i]; }

    EF_DEVICE void assign(const Bits<16>& whole) { *this = {whole, {}, 0}; }

    [[nodiscard]] EF_DEVICE Bits<16> bits() const {
      // Registers cannot be indexed at run time, so whole words move by selection.
      u32 bits[8];
      EF_UNROLL
      for (int word = 0; word < 8; ++word) bits[word] = (word < 4 ? low : high).elements[word % 4];
      EF_UNROLL
      for (int word = 0; word < 6; ++word) bits[word] = (shift_bytes & 8) != 0 ? bits[word + 2] : bits[word];
      EF_UNROLL
      for (int word = 0; word < 5; ++word) bits[word] = (shift_bytes & 4) != 0 ? bits[word + 1] : bits[word];
      const u32 shift_bits = sizeof(Element) < 4 ? shift_bytes % 4 * 8 : 0;
      Bits<16> shifted;
      EF_UNROLL
      for (int word = 0; word < 4; ++word) {
        shifted.elements[word] = static_cast<u32>(((u64{bits[word + 1]} << 32) | bits[word]) >> shift_bits);
      }
      return shifted;
    }
  };
};

}  // namespace einfuse::device::map
