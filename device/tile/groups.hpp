// The table through which a kernel finds the rows of a product's groups. map/groups.hpp writes it.
#pragma once

#include "ptx/memory.hpp"

namespace einfuse::device {

/// Rows of one group. The rows that lie in none have the count of groups for theirs.
struct alignas(16) GroupRows {
  int first;
  int end;
  int group;
  int unused;
};

/// It starts with the count of its entries, which takes as much room as one of them.
struct GroupTable {
  GlobalAddress address;

  [[nodiscard]] EF_DEVICE GlobalAddress address_of(u32 entry) const {
    return address + u64{entry + 1} * sizeof(GroupRows);
  }
  [[nodiscard]] EF_DEVICE u32 size() const { return ptx::load_global<u32>(address); }
  /// It has no rows unless it `exists`.
  [[nodiscard]] EF_DEVICE GroupRows at(u32 entry, bool exists) const {
    return ptx::load_global<GroupRows>(address_of(entry), exists);
  }
};

/// A product whose tiles each have rows of one group, or with kSumsRows one that sums a group's rows. The rows are the
/// kernel's mode kRagged: its only K mode, its first, or its only one along the columns. kMode is the groups' own.
template <bool kSumsRowsValue, int kRaggedValue, int kModeValue, class TableAddress, class VisitsPerEntry>
struct Groups {
  static constexpr bool kSumsRows = kSumsRowsValue;
  static constexpr bool kPicksRows = !kSumsRows;
  static constexpr int kRagged = kRaggedValue;
  static constexpr bool kInColumns = kPicksRows && kRagged > 0;
  static constexpr int kMode = kModeValue;
  using Visits = VisitsPerEntry;

  static EF_DEVICE GroupTable table(Words words) { return {static_cast<GlobalAddress>(TableAddress::get(words))}; }
};

struct NoGroups {
  static constexpr bool kSumsRows = false;
  static constexpr bool kPicksRows = false;
  static constexpr bool kInColumns = false;
};

}  // namespace einfuse::device
