#include "cpu/walk.hpp"

#include <algorithm>
#include <cstdlib>

namespace einfuse::cpu {

// NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init)
Walk::Walk(const Sizes& sizes, const Modes& order, ModeSet modes, const Strides& to, const Strides& from) {
  axes_[0] = {.extent = 1, .to = 1, .from = 1};
  axes_[1] = {.extent = 1, .to = 0, .from = 0};
  for (const int mode : order) {
    if (!contains(modes, mode) || sizes[mode] == 1) continue;
    Axis& last = axes_[std::max(count_ - 1, 0)];
    if (count_ > 0 && to[mode] == last.to * last.extent && from[mode] == last.from * last.extent) {
      last.extent *= sizes[mode];
    } else {
      axes_[count_++] = {.extent = sizes[mode], .to = to[mode], .from = from[mode]};
    }
  }
}

bool Walk::is_contiguous() const { return count_ <= 1 && axes_[0].to == 1 && axes_[0].from == 1; }

void Walk::copy(std::byte* to, const std::byte* from, int element_bytes) {
  if (count_ > 2) {
    // The first axis is innermost in one array. The others follow the other array, whose innermost then comes second.
    const bool follow_source = axes_[0].from != 1 || (axes_[0].to == 1 && axes_[1].to == axes_[0].extent);
    const auto key = [&](const Axis& axis) {
      return static_cast<std::uint64_t>(std::abs(follow_source ? axis.from : axis.to)) - 1;
    };
    std::sort(&axes_[1], &axes_[1] + (count_ - 1), [&](const Axis& x, const Axis& y) { return key(x) < key(y); });
  }
  const CopyLoop loop = copy_loop(element_bytes);
  for_each_from(2, [&](std::int64_t to_offset, std::int64_t from_offset) {
    loop(to + to_offset * element_bytes, from + from_offset * element_bytes, axes_[0], axes_[1]);
  });
}

}  // namespace einfuse::cpu
