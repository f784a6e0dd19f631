// Chooses a tile: long runs first, then reuse, then batches.
#include <algorithm>
#include <bit>
#include <cmath>

#include "core/integers.hpp"
#include "cuda/plan/small/design.hpp"
#include "epilogue/expression.hpp"
#include "problem/rewrite.hpp"

namespace einfuse::cuda::small {
namespace {

int power_of_two_within(std::int64_t number) {
  return static_cast<int>(std::bit_floor(static_cast<std::uint64_t>(std::max<std::int64_t>(number, 1))));
}

class Tiler {
 public:
  explicit Tiler(const Task& task) : task_(task), sizes_(task.finish.rank(), 1) {}

  Sizes tile(const TileRequest& request) && {
    constexpr double kLightShare = 1.0 / 16;
    for (const Role role : kRoles) {
      if (task_.bytes[role] >= kLightShare * std::ranges::max(task_.bytes))
        lengthen(task_.orders[role], request.run_bytes / stored_bytes(role));
    }
    fill_sides(request.sums);
    fill(in_order(task_.modes.batch, heavier(kLeft, heavier(kRight, kSums))),
         request.sums / (size_in(task_.modes.m) * size_in(task_.modes.n)));
    fill_depth(request.stage_bytes);
    return std::move(sizes_);
  }

 private:
  [[nodiscard]] int stored_bytes(Role role) const {
    return role == kSums ? size_of(task_.finish.outputs.front().type) : task_.element_bytes(role);
  }
  [[nodiscard]] Role heavier(Role first, Role second) const {
    return task_.bytes[first] >= task_.bytes[second] ? first : second;
  }
  [[nodiscard]] std::int64_t size_in(const std::vector<int>& modes) const {
    std::int64_t size = 1;
    for (const int mode : modes) size *= sizes_[mode];
    return size;
  }
  [[nodiscard]] std::int64_t length_of(const std::vector<int>& modes) const {
    return elements_in(task_.finish, epilogue::set_of(modes));
  }
  [[nodiscard]] std::vector<int> in_order(const std::vector<int>& modes, Role role) const {
    return in_order_of(task_.tensors[role].strides, epilogue::set_of(modes));
  }

  /// A mode that is little longer than wanted stays whole, and one of a few tiles is cut evenly.
  void grow(int mode, int wanted) {
    constexpr std::int64_t kFewTiles = 8;
    const std::int64_t extent = task_.extent(mode);
    const std::int64_t tiles = ceil_div(extent, wanted);
    std::int64_t size = tiles > kFewTiles ? wanted : round_up(ceil_div(extent, tiles), std::min(wanted, 4));
    if (2 * extent <= std::int64_t{3} * wanted) size = extent;
    sizes_[mode] = std::max(sizes_[mode], static_cast<int>(std::min(size, extent)));
  }

  void lengthen(const std::vector<int>& order, std::int64_t elements) {
    for (std::int64_t run = 1; const int mode : order) {
      if (run >= elements) return;
      grow(mode, static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(ceil_div(elements, run)))));
      if (sizes_[mode] < task_.extent(mode)) return;
      run *= sizes_[mode];
    }
  }

  void fill(const std::vector<int>& order, std::int64_t elements) {
    for (const int mode : order) {
      const std::int64_t room = elements / (size_in(order) / sizes_[mode]);
      if (room >= task_.extent(mode)) sizes_[mode] = static_cast<int>(task_.extent(mode));
      if (room > sizes_[mode]) grow(mode, power_of_two_within(room));
    }
  }

  /// The shorter side is whole if that leaves the tile near enough to a square, so that the longer is read once.
  void fill_sides(int sums) {
    std::vector<int> shorter = in_order(task_.modes.m, heavier(kLeft, kSums));
    std::vector<int> longer = in_order(task_.modes.n, heavier(kRight, kSums));
    if (length_of(shorter) > length_of(longer)) shorter.swap(longer);
    const std::int64_t area = sums / size_in(task_.modes.batch);
    const auto side = static_cast<std::int64_t>(std::sqrt(real(area)));
    fill(shorter, length_of(shorter) <= 2 * side ? length_of(shorter) : side);
    fill(longer, area / size_in(shorter));
  }

  void fill_depth(int stage_bytes) {
    const ModeLists& modes = task_.modes;
    const std::int64_t bytes = size_in(modes.batch) * (size_in(modes.m) * task_.element_bytes(kLeft) +
                                                       size_in(modes.n) * task_.element_bytes(kRight));
    const bool is_whole = length_of(modes.k) <= std::int64_t{2} * stage_bytes / bytes;
    fill(in_order(modes.k, heavier(kLeft, kRight)), is_whole ? length_of(modes.k) : stage_bytes / bytes);
  }

  const Task& task_;
  Sizes sizes_;
};

}  // namespace

Sizes tile_for(const Task& task, const TileRequest& request) { return Tiler(task).tile(request); }

std::int64_t tiles_in(const Task& task, const Sizes& sizes, ModeSet modes) {
  std::int64_t tiles = 1;
  for (int mode = 0; mode < std::ssize(sizes); ++mode)
    tiles *= contains(modes, mode) ? ceil_div(task.extent(mode), sizes[mode]) : 1;
  return tiles;
}

}  // namespace einfuse::cuda::small
