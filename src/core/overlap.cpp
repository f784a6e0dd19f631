#include "core/overlap.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

#include "core/integers.hpp"
#include "core/views.hpp"

namespace einfuse {
namespace {

using Walk = Footprint::Walk;

/// Decides whether steps along the walks can add up to a distance. That is a bounded knapsack problem, so the search
/// has a budget; slices of one dense array need a few tries per dimension.
class WalkSearch {
 public:
  explicit WalkSearch(std::vector<Walk> walks) {
    std::ranges::sort(walks, std::greater{}, &Walk::stride);
    for (const Walk& walk : walks) {
      if (walks_.empty() || walks_.back().stride != walk.stride) walks_.push_back({walk.stride, 0});
      walks_.back().steps += walk.steps;
    }
    reach_.resize(walks_.size() + 1);
    for (std::size_t i = walks_.size(); i-- > 0;) reach_[i] = reach_[i + 1] + walks_[i].stride * walks_[i].steps;
  }

  /// The distance is within the reach of the walks from `first` on.
  bool may_reach(std::size_t first, std::int64_t distance) {
    if (first == walks_.size() || --budget_ < 0) return true;
    // The longer strides move in multiples of their common divisor; the shorter ones must make up the remainder.
    std::int64_t divisor = 0;
    for (std::size_t i = first; i < walks_.size(); ++i) {
      divisor = std::gcd(divisor, walks_[i].stride);
      if (distance % divisor > reach_[i + 1]) return false;
    }
    const Walk& walk = walks_[first];
    const std::int64_t fewest = ceil_div(std::max<std::int64_t>(distance - reach_[first + 1], 0), walk.stride);
    const std::int64_t most = std::min(walk.steps, distance / walk.stride);
    for (std::int64_t steps = fewest; steps <= most; ++steps) {
      if (may_reach(first + 1, distance - steps * walk.stride)) return true;
    }
    return false;
  }

 private:
  std::vector<Walk> walks_;
  std::vector<std::int64_t> reach_;
  int budget_ = 1 << 14;
};

}  // namespace

Footprint::Footprint(const ConstView& view) {
  if (is_empty(view.extents)) return;
  end_ = size_of(view.type);
  walks_.reserve(view.extents.size() + 1);
  for (std::size_t dimension = 0; dimension < view.extents.size(); ++dimension) {
    const std::int64_t stride = view.strides[dimension] * size_of(view.type);
    const std::int64_t steps = view.extents[dimension] - 1;
    (stride < 0 ? begin_ : end_) += stride * steps;
    if (steps > 0) walks_.push_back({std::abs(stride), steps});
  }
  std::ranges::sort(walks_, {}, &Walk::stride);
  walks_.insert(walks_.begin(), {1, size_of(view.type) - 1});
}

bool Footprint::may_overlap_itself() const {
  std::int64_t reach = 0;
  for (const Walk& walk : walks_) {
    if (walk.stride <= reach) return true;
    reach += walk.stride * walk.steps;
  }
  return false;
}

bool Footprint::may_interleave(const Footprint& other, std::int64_t distance) const {
  // A shared byte is reached both by walking up from this array's lowest byte and down from the other's highest.
  std::vector<Walk> walks = walks_;
  walks.insert(walks.end(), other.walks_.begin(), other.walks_.end());
  std::erase_if(walks, [](const Walk& walk) { return walk.stride == 0; });
  return WalkSearch(std::move(walks)).may_reach(0, distance + other.end_ - 1 - begin_);
}

}  // namespace einfuse
