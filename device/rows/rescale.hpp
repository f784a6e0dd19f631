// Multiplies each part of each row of a tensor by its own factor, in place. It moves aligned vectors wherever a row
// starts, so a vector may span two parts.
#pragma once

#include "epilogue/convert.hpp"
#include "ptx/memory.hpp"
#include "ptx/thread.hpp"
#include "tile/schedule.hpp"

namespace einfuse::device {

/// A block takes kVectors vectors for each of its kThreads threads from one row. The block's number is spread over
/// Digits: coordinate 0 counts these segments, and the others say which row. Values is contiguous along its rows, of
/// Length elements; Factors steps along coordinate 0 from one part, of kWidth elements, to the next.
template <class Config>
class Rescale {
  using Values = typename Config::Values;
  using Factors = typename Config::Factors;
  using Element = typename Values::Element;
  using Factor = typename Factors::Element;
  using Bits = Vector<u32, 4>;
  static constexpr int kElements = sizeof(Bits) / sizeof(Element);
  using Elements = Vector<Element, kElements>;

 public:
  static EF_DEVICE void run(const TensorMap*, Words words) {
    int at[Config::Digits::kSize];
    // The rows that the product wrote last are still in L2.
    spread_digits<typename Config::Digits>(words, ptx::block_count() - 1 - ptx::block_index(), at);
    const int segment = at[0];
    at[0] = 0;
    const Rescale row(words, at);
    const int misalignment = static_cast<int>(row.values_ % sizeof(Bits) / sizeof(Element));
    const auto column_of = [&](int i) EF_LAMBDA {
      return ((segment * Config::kVectors + i) * Config::kThreads + ptx::thread_index()) * kElements - misalignment;
    };
    ptx::wait_for_earlier_kernels();
    ptx::release_next_kernel();

    Piece pieces[Config::kVectors];
    EF_UNROLL
    for (int i = 0; i < Config::kVectors; ++i) pieces[i] = row.load(column_of(i));
    EF_UNROLL
    for (int i = 0; i < Config::kVectors; ++i) row.store(column_of(i), pieces[i]);
    EF_NO_UNROLL
    for (int i = 0; i < Config::kVectors; ++i) row.scale_if_cut(column_of(i));
  }

 private:
  struct Piece {
    Bits bits;
    Factor first;  ///< Of its first element's part, and of its last element's.
    Factor last;
  };

  EF_DEVICE Rescale(Words words, const int* row)
      : values_(Values::address(words, dot(typename Values::Strides{}, words, row))),
        factors_(Factors::address(words, dot(typename Factors::Strides{}, words, row))),
        factor_bytes_(At<0, typename Factors::Strides>::get(words) * sizeof(Factor)),
        length_(static_cast<int>(Config::Length::get(words))) {}

  [[nodiscard]] EF_DEVICE bool is_whole(int column) const { return column >= 0 && column + kElements <= length_; }
  [[nodiscard]] EF_DEVICE GlobalAddress address(int column) const { return values_ + column * i64{sizeof(Element)}; }
  [[nodiscard]] EF_DEVICE Factor factor(u32 column, bool valid) const {
    return ptx::load_global<Factor>(factors_ + column / Config::kWidth * factor_bytes_, valid);
  }
  static EF_DEVICE Element scaled(Element value, Factor by) { return convert<Element>(convert<Factor>(value) * by); }

  [[nodiscard]] EF_DEVICE Piece load(int column) const {
    const bool whole = is_whole(column);
    return {ptx::load_global<Bits>(address(column), whole), factor(column, whole),
            factor(column + kElements - 1, whole)};
  }

  EF_DEVICE void store(int column, const Piece& piece) const {
    const int in_first = Config::kWidth - static_cast<int>(static_cast<u32>(column) % Config::kWidth);
    auto vector = bit_cast<Elements>(piece.bits);
    EF_UNROLL
    for (int i = 0; i < kElements; ++i) {
      vector.elements[i] = scaled(vector.elements[i], i < in_first ? piece.first : piece.last);
    }
    ptx::store_global(address(column), vector, is_whole(column));
  }

  /// At a row's two ends, the rest of a vector is not the row's.
  EF_DEVICE void scale_if_cut(int first) const {
    if (is_whole(first) || first >= length_) return;
    Element values[kElements];
    Factor factors[kElements];
    const auto exists = [&](int i) EF_LAMBDA { return first + i >= 0 && first + i < length_; };
    EF_UNROLL
    for (int i = 0; i < kElements; ++i) {
      values[i] = ptx::load_global<Element>(address(first + i), exists(i));
      factors[i] = factor(first + i, exists(i));
    }
    EF_UNROLL
    for (int i = 0; i < kElements; ++i) ptx::store_global(address(first + i), scaled(values[i], factors[i]), exists(i));
  }

  GlobalAddress values_;
  GlobalAddress factors_;
  u64 factor_bytes_;
  int length_;
};

}  // namespace einfuse::device
