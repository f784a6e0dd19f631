// Plans the kernel of device/map/sweep.hpp. Its problems are simplified; every reduction is a sum, a maximum or a
// minimum over the same modes, and every output has all the other modes.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "cuda/plan/context.hpp"

namespace einfuse::cuda::map {

/// An input that lies where another one, the lookup's index, says.
struct IndexedInput {
  int slot = 0;
  int index_slot = 0;
  Lookup lookup;
};

struct Sweep {
  std::vector<int> kept;       ///< Fastest first; just -1 where there is no such mode.
  std::vector<int> reduced;    ///< Fastest first; empty in a pointwise map.
  bool along_reduced = false;  ///< Which axis the chunks and neighbouring threads follow.
  int vector = 1;
  int threads = 128;
  int lanes = 1;
  int rows = 1;
  int steps = 1;
  std::int64_t parts = 1;        ///< How many blocks share a row. Their results need a further pass.
  std::int64_t part_length = 0;  ///< In positions along the reduced axis.
  /// If it is not negative, a long row's chunks are aligned in this output, wherever the row starts.
  int guide = -1;
  std::vector<int> stashed{};  ///< The inputs whose chunks wait in shared memory for the later phases.
  int stashed_steps = 0;       ///< Of each thread. It loads the others again.
  bool holds_rows = false;     ///< Its chunks stay in registers instead.
  std::vector<IndexedInput> indexed{};
  /// If it is not negative, the input with the entry of each row's group, whose rows are the last reduced mode.
  int group_slot = -1;

  [[nodiscard]] int lead() const { return along_reduced ? reduced.front() : kept.front(); }
};

Sweep arrange_sweep(const Problem& problem, ModeSet reduced, const Context& context);

/// The positions along the reduced axis.
std::int64_t reduced_length(const Problem& problem, const Sweep& sweep);

/// The shared memory through which a team's warps merge their reductions.
int mailbox_bytes(const Problem& problem, const Sweep& sweep);

/// Whether the tensor's chunks are aligned wherever those of the sweep's guide are.
bool follows_guide(const Problem& problem, const Sweep& sweep, const Tensor& tensor, const Buffers& buffers);

/// Whether some large tensor that lacks the reduced modes would be read or written across its fastest mode.
bool scatters(const Problem& problem, const Sweep& sweep);

/// With several parts, the problem's last mode numbers them, and the outputs are its reductions.
Step sweep_step(const Problem& problem, const Sweep& sweep, std::string_view purpose, const Context& context);

}  // namespace einfuse::cuda::map
