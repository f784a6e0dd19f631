// A stable sort of positions by their keys, one digit after another from the lowest. It uses no atomics, so the order
// is the same on every run.
#pragma once

#include "map/scan.hpp"

namespace einfuse::device::map {

enum class SortStep {
  kCount,  ///< Each block stores how many of its keys have each digit. A single block needs no such step.
  kPlace,  ///< Each position goes to its place in the order by this digit.
  kEnds,   ///< After several digits, a search finds where each key ends.
};

/// Each warp takes WarpLength consecutive positions, 32 at a time. Config has kThreads, kStep, and:
///   Keys, Length, Count   a tensor along one mode, and its extent. A key that is not under Count is taken for Count
///   Shift, Mask           of the digit, which has at most 4 * kThreads values
///   Counts                for each block, how many have each value
///   Before, Order         the order by the lower digits, and the one to write
///   Ends, Places, Quotients   see Sorting in src/problem/problem.hpp, whose divisor is PerQuotient
/// An address of 0 stands for an array that the step lacks.
template <class Config>
class Sorter {
  using Keys = typename Config::Keys;
  using Four = Vector<u32, 4>;
  static constexpr u32 kThreads = Config::kThreads;
  static constexpr u32 kWarps = kThreads / 32;
  static constexpr u32 kRowBytes = kThreads * sizeof(Four);

 public:
  static EF_DEVICE void run(const TensorMap*, Words words) {
    const Sorter sorter{words};
    ptx::wait_for_earlier_kernels();
    ptx::release_next_kernel();
    if constexpr (Config::kStep == SortStep::kEnds) {
      sorter.find_ends();
    } else {
      const Four counts = sorter.count();
      if constexpr (Config::kStep == SortStep::kCount) {
        ptx::store_global(sorter.counts_of(ptx::block_index()), counts, sorter.has_digits());
      } else {
        sorter.find_starts(counts);
        sorter.place();
      }
    }
  }

  Words words;

 private:
  template <class Value>
  [[nodiscard]] EF_DEVICE u32 number() const {
    return static_cast<u32>(Value::get(words));
  }
  template <class Array>
  [[nodiscard]] EF_DEVICE bool has() const {
    return Array::get(words) != 0;
  }
  template <class Array>
  [[nodiscard]] EF_DEVICE GlobalAddress element(u32 position) const {
    return static_cast<GlobalAddress>(Array::get(words)) + u64{position} * 4;
  }

  // Each warp has a counter for each digit. Between the sweeps, each thread looks after four digits.
  static EF_DEVICE SharedAddress counter(u32 warp, u32 digit) {
    return ptx::shared_base() + warp * kRowBytes + 4 * digit;
  }
  static EF_DEVICE u32 first_digit() { return 4 * ptx::thread_index(); }
  [[nodiscard]] EF_DEVICE bool has_digits() const { return first_digit() <= number<typename Config::Mask>(); }
  [[nodiscard]] EF_DEVICE GlobalAddress counts_of(u32 block) const {
    return element<typename Config::Counts>(block * 4 * kThreads + first_digit());
  }

  static EF_DEVICE Four sum_of(Four x, const Four& y) {
    EF_UNROLL
    for (int i = 0; i < 4; ++i) x.elements[i] += y.elements[i];
    return x;
  }

  /// The position that stands here in the order by the lower digits.
  [[nodiscard]] EF_DEVICE u32 position_at(u32 place, bool exists) const {
    using Before = typename Config::Before;
    return has<Before>() ? ptx::load_global<u32>(element<Before>(place), exists) : place;
  }

  [[nodiscard]] EF_DEVICE u32 key_of(u32 position, bool exists) const {
    const GlobalAddress address = Keys::address(words, dot(typename Keys::Strides{}, words, &position));
    const i64 key = ptx::load_global<typename Keys::Element>(address, exists);
    return static_cast<u32>(lesser(static_cast<u64>(key), u64{number<typename Config::Count>()}));
  }

  /// Adds each of the warp's keys to its digit's counter, in order. `visit` gets a position, its key, and the counter's
  /// value before it.
  template <class Visit>
  EF_DEVICE void sweep(Visit visit) const {
    const int lane = ptx::thread_index() % 32;
    const u32 warp = ptx::thread_index() / 32;
    const u32 length = number<typename Config::WarpLength>();
    const u32 first = (ptx::block_index() * kWarps + warp) * length;
    for (u32 place = first + lane; place < first + length; place += 32) {
      const bool exists = place < number<typename Config::Length>();
      const u32 position = position_at(place, exists);
      const u32 key = key_of(position, exists);
      const u32 digit = exists ? key >> number<typename Config::Shift>() & number<typename Config::Mask>() : ~0U;
      u32 earlier = 0;
      int last = lane;
      EF_UNROLL
      for (int other = 0; other < 32; ++other) {
        if (ptx::shuffle(digit, other) != digit) continue;
        earlier += other < lane ? 1 : 0;
        last = other;
      }
      u32 before = 0;
      if (exists && lane == last) {
        before = ptx::load_shared<u32>(counter(warp, digit));
        ptx::store_shared(counter(warp, digit), before + earlier + 1);
      }
      before = ptx::shuffle(before, last);
      if (exists) visit(position, key, before + earlier);
      ptx::sync_block();
    }
  }

  /// The block's counts of the thread's digits. Each counter is left with the count in the warps before its own.
  [[nodiscard]] EF_DEVICE Four count() const {
    for (u32 warp = 0; warp < kWarps; ++warp) ptx::store_shared(counter(warp, first_digit()), Four{});
    ptx::sync_block();
    sweep([](u32, u32, u32) EF_LAMBDA {});
    Four total{};
    for (u32 warp = 0; warp < kWarps; ++warp) {
      const Four own = ptx::load_shared<Four>(counter(warp, first_digit()));
      ptx::store_shared(counter(warp, first_digit()), total);
      total = sum_of(total, own);
    }
    return total;
  }

  /// Moves each counter on to where its warp's first position with its digit goes.
  EF_DEVICE void find_starts(const Four& own) const {
    Four all = own;
    Four starts{};
    for (u32 block = 0; block < ptx::block_count(); ++block) {
      const Four counts = ptx::load_global<Four>(counts_of(block), has_digits() && block != ptx::block_index());
      all = sum_of(all, counts);
      if (block < ptx::block_index()) starts = sum_of(starts, counts);
    }
    const u32 total = all.elements[0] + all.elements[1] + all.elements[2] + all.elements[3];
    u32 end = running_sum(total, counter(kWarps, 0)) - total;
    EF_UNROLL
    for (u32 i = 0; i < 4; ++i) {
      starts.elements[i] += end;
      end += all.elements[i];
      const u32 key = first_digit() + i;
      ptx::store_global(
          element<typename Config::Ends>(key), end,
          has<typename Config::Ends>() && ptx::block_index() == 0 && key < number<typename Config::Count>());
    }
    for (u32 warp = 0; warp < kWarps; ++warp) {
      const SharedAddress address = counter(warp, first_digit());
      ptx::store_shared(address, sum_of(starts, ptx::load_shared<Four>(address)));
    }
    ptx::sync_block();
  }

  EF_DEVICE void place() const {
    using Places = typename Config::Places;
    using Quotients = typename Config::Quotients;
    sweep([&](u32 position, u32 key, u32 place) EF_LAMBDA {
      ptx::store_global(element<typename Config::Order>(place), position);
      ptx::store_global(element<Places>(position), key < number<typename Config::Count>() ? place : ~0U, has<Places>());
      ptx::store_global(element<Quotients>(place), Config::PerQuotient::quotient(words, position), has<Quotients>());
    });
  }

  EF_DEVICE void find_ends() const {
    const u32 key = ptx::block_index() * kThreads + ptx::thread_index();
    if (key >= number<typename Config::Count>()) return;
    const auto key_at = [&](u32 place) EF_LAMBDA { return key_of(position_at(place, true), true); };
    ptx::store_global(element<typename Config::Ends>(key), count_up_to(key, number<typename Config::Length>(), key_at));
  }
};

}  // namespace einfuse::device::map
