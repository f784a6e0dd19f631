// How a box of a tensor lies in shared memory, and the TMA copies that move it. Mirrors device/tile/shared_layout.hpp.
#pragma once

#include <optional>
#include <vector>

#include "cuda/plan/kernel/box.hpp"
#include "cuda/types/gpu.hpp"
#include "cuda/types/step.hpp"

namespace einfuse::cuda {

/// The widest swizzle repeats after so many bytes.
constexpr int kSwizzlePeriod = 1024;

/// `extent` steps, `pitch` bytes apart, each of `unit` coordinates along a mode.
struct Axis {
  int mode = 0;
  int unit = 1;
  int extent = 1;
  int pitch = 0;
};

struct SharedLayout {
  std::vector<Axis> axes;  ///< By pitch. The first is a line.
  int swizzle = 16;        ///< The span in bytes; 16 is none.

  [[nodiscard]] int line_bytes() const { return axes[0].extent * axes[0].pitch; }
  [[nodiscard]] int bytes() const { return axes.back().extent * axes.back().pitch; }
};

/// Lines of `line_bytes` along the first mode of `along`, one for each position of `across`, make a panel; panels
/// follow each other through the rest of `along`. A panel may leave room for `spare_lines` more.
SharedLayout lay_out_panels(const Box& along, const Box& across, int element_bytes, int line_bytes,
                            int spare_lines = 0);

/// Whether TMA can address the tensor over these modes, with lines along `line_mode`. Modes of extent 1 do not count.
bool tma_addresses(const Tensor& tensor, const std::vector<int>& modes, int line_mode, const Problem& problem,
                   const Buffers& buffers);

struct TmaCopy {
  int offset = 0;
  std::vector<int> shifts;  ///< Per dimension.
};

struct TmaPlan {
  TensorMapSpec map;
  std::vector<Strides> dimensions;  ///< What a step along each of the problem's modes adds to each coordinate.
  std::vector<TmaCopy> copies;
  /// Several modes share the last dimension, so TMA does not notice a coordinate that is out of its own mode's range.
  bool folded = false;
};

/// The copies of a tensor that tma_addresses accepts, in a count that `parts` divides where the box can be cut so.
/// There are none if it has too many modes.
std::optional<TmaPlan> plan_tma(const Tensor& tensor, const SharedLayout& layout, const Problem& problem, int parts);

/// The same copies, cut off after `extent` steps along a mode. Their corner's coordinate along it counts in `unit`s.
struct TmaTail {
  TmaPlan plan;
  int unit = 1;
};
TmaTail tail_of(const TmaPlan& plan, int mode, int extent);

/// The same copies, of up to `rows` positions along a mode. A further dimension says where those start, and takes its
/// coordinate from a further mode, numbered after the problem's. The mode's own is negative where there are fewer.
TmaPlan from_any_start(TmaPlan plan, int mode, int rows);

}  // namespace einfuse::cuda
