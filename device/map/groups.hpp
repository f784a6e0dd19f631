// Turns the ends of groups into the table of tile/groups.hpp.
#pragma once

#include "map/scan.hpp"
#include "tile/groups.hpp"

namespace einfuse::device::map {

/// An end is clamped to lie from the end before it to the count of rows, so no two groups overlap, whatever the ends.
/// Every block works out all groups, kThreads at a time, and writes its share of their entries.
///
/// Config has kThreads, and:
///   Ends, Count, Rows   a tensor along one mode, its extent, and the rows
///   Table               its address
///   kCuts, Height       whether each group, and the rows of none, take an entry for every so many rows. If not, each
///                       group has one entry
///   Unit                empty entries fill the table to a multiple of it
template <class Config>
class GroupLister {
  using Ends = typename Config::Ends;
  static constexpr u32 kThreads = Config::kThreads;

 public:
  static EF_DEVICE void run(const TensorMap*, Words words) {
    GroupLister lister(words);
    ptx::wait_for_earlier_kernels();
    ptx::release_next_kernel();
    for (u32 first = 0; first < lister.count_ + (Config::kCuts ? 1 : 0); first += kThreads) lister.list(first);
    lister.close();
  }

 private:
  EF_DEVICE explicit GroupLister(Words words)
      : words_(words),
        table_{static_cast<GlobalAddress>(Config::Table::get(words))},
        count_(static_cast<u32>(Config::Count::get(words))) {}

  // In shared memory, each of these has the total before the round's groups, and then that up to each of them.
  static EF_DEVICE SharedAddress rows_before(u32 group) { return ptx::shared_base() + 4 * group; }
  static EF_DEVICE SharedAddress entries_before(u32 group) { return rows_before(kThreads + 1 + group); }
  static EF_DEVICE SharedAddress mailbox() { return entries_before(kThreads + 1); }

  [[nodiscard]] EF_DEVICE u32 end_of(u32 group) const {
    const i64 rows = Config::Rows::get(words_);
    const i64 offset = dot(typename Ends::Strides{}, words_, &group);
    const i64 end = ptx::load_global<typename Ends::Element>(Ends::address(words_, offset), group < count_);
    return static_cast<u32>(group >= count_ || end > rows ? rows : end < 0 ? 0 : end);
  }

  EF_DEVICE void list(u32 first_group) {
    const u32 thread = ptx::thread_index();
    const u32 group = first_group + thread;
    const u32 own_end = end_of(group);
    const u32 end = running_maximum(own_end < rows_ ? rows_ : own_end, mailbox());
    ptx::store_shared(rows_before(0), rows_, thread == 0);
    ptx::store_shared(rows_before(thread + 1), end);
    ptx::sync_block();
    u32 entries = group < count_ ? 1 : 0;
    if constexpr (Config::kCuts) {
      entries = end - ptx::load_shared<u32>(rows_before(thread)) + static_cast<u32>(Config::Height::get(words_)) - 1;
      Config::Height::take_digit(words_, entries);
    }
    ptx::store_shared(entries_before(0), entries_, thread == 0);
    ptx::store_shared(entries_before(thread + 1), entries_ + running_sum(entries, mailbox()));
    ptx::sync_block();

    const u32 last = ptx::load_shared<u32>(entries_before(kThreads));
    for_share(entries_, last, [&](u32 entry) EF_LAMBDA {
      const u32 owner =
          count_up_to(entry, kThreads, [](u32 i) EF_LAMBDA { return ptx::load_shared<u32>(entries_before(i + 1)); });
      const u32 skipped = (entry - ptx::load_shared<u32>(entries_before(owner))) * Config::Height::get(words_);
      return GroupRows{static_cast<int>(ptx::load_shared<u32>(rows_before(owner)) + skipped),
                       ptx::load_shared<int>(rows_before(owner + 1)), static_cast<int>(first_group + owner)};
    });
    entries_ = last;
    rows_ = ptx::load_shared<u32>(rows_before(kThreads));
  }

  EF_DEVICE void close() const {
    const auto unit = static_cast<u32>(Config::Unit::get(words_));
    const u32 size = (entries_ + unit - 1) / unit * unit;
    for_share(entries_, size, [&](u32) EF_LAMBDA { return GroupRows{0, 0, static_cast<int>(count_)}; });
    ptx::store_global(table_.address, size, ptx::block_index() == 0 && ptx::thread_index() == 0);
  }

  /// Writes the thread's share of these entries.
  template <class Entry>
  EF_DEVICE void for_share(u32 first, u32 end, Entry entry_at) const {
    const u32 mine = ptx::block_index() * kThreads + ptx::thread_index();
    for (u32 entry = first + mine; entry < end; entry += ptx::block_count() * kThreads)
      ptx::store_global(table_.address_of(entry), entry_at(entry));
  }

  Words words_;
  GroupTable table_;
  u32 count_;
  u32 rows_ = 0;  ///< Of the groups so far.
  u32 entries_ = 0;
};

}  // namespace einfuse::device::map
