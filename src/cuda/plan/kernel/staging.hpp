// How a warpgroup's results pass through shared memory, in chunks, and how the epilogue's inputs are read.
#pragma once

#include <optional>
#include <vector>

#include "cuda/plan/kernel/shared_layout.hpp"
#include "cuda/plan/kernel/tiling.hpp"

namespace einfuse::cuda {

/// See Write in device/finish/staged_output.hpp.
enum class Write : std::uint8_t { kMatrices, kTransposedMatrices, kPairs, kSingles };

struct OutputStaging {
  SharedLayout layout;
  Write write = Write::kSingles;
  int offset = 0;              ///< Within a buffer.
  std::optional<TmaPlan> tma;  ///< Without it, threads drain the buffer.
  int vector = 1;              ///< The elements in one of their stores.
  bool shifts = false;         ///< They shift each line to 16-byte pieces instead.
  std::int64_t run_bytes = 0;  ///< What lies side by side in global memory within a chunk.
};

/// See Read in device/tile/inputs.hpp.
enum class Read : std::uint8_t { kSingles, kPairs, kPieces };

/// See InputAccess in device/tile/chunks.hpp.
struct InputAccess {
  Read read = Read::kSingles;
  int row_step = 0;
  int column_step = 0;
  int registers = 0;  ///< For one chunk.
};

struct Staging {
  int chunk_slabs = 1;
  int chunk_columns = 8;
  int buffer_bytes = 0;
  std::vector<OutputStaging> outputs;
  std::vector<InputAccess> inputs;

  [[nodiscard]] int input_registers() const;
  /// Whether every output does.
  [[nodiscard]] bool drains_by_tma() const;
};

/// A warpgroup's part of a tile, and what the GPU and the options allow.
struct StagingRequest {
  Box rows;
  Box columns;
  int slabs = 1;
  int width = 8;
  bool tma = true;
  bool matrices = true;
  /// The size preferred. Four such buffers leave room for four stages of the largest tile.
  int buffer_bytes = 8192;
};

/// There is none if the part cannot be cut into boxes that fit a buffer.
std::optional<Staging> plan_staging(const Arrangement& arrangement, const StagingRequest& request);

}  // namespace einfuse::cuda
