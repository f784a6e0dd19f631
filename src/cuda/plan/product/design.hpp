// A product kernel's configuration, and all that follows from it for one arrangement.
#pragma once

#include <optional>

#include "cuda/plan/context.hpp"
#include "cuda/plan/product/staging.hpp"

namespace einfuse::cuda {

/// How the two consumer warpgroups share the work.
enum class Schedule : std::uint8_t {
  kCooperative,  ///< One tile, one above the other.
  kSideBySide,   ///< One tile, one beside the other.
  kPingPong,     ///< A tile each, in turns.
};

/// See Method in device/sm90/multiply.hpp.
enum class Method : std::uint8_t { kDirect, kPromoted, kFromRegisters };

/// The free choices.
struct Config {
  Schedule schedule = Schedule::kCooperative;
  int slabs = 1;   ///< Of 64 rows, in each warpgroup.
  int width = 8;   ///< A warpgroup's columns, for each accumulator.
  int depth = 64;  ///< Elements of K in a stage.
  Box rows;
  Box columns;
  Box depths;
  int cluster_rows = 1;  ///< Blocks above one another share B.
  int cluster_columns = 1;
  int splits = 1;

  [[nodiscard]] int group_rows() const { return schedule == Schedule::kCooperative ? 2 : 1; }
  [[nodiscard]] int group_columns() const { return schedule == Schedule::kSideBySide ? 2 : 1; }
  [[nodiscard]] int tile_rows() const { return group_rows() * slabs * kSlabRows; }
  [[nodiscard]] int tile_columns() const { return group_columns() * width; }
  [[nodiscard]] int cluster() const { return cluster_rows * cluster_columns; }
};

/// How TMA can read an operand.
struct Reading {
  int line_mode = 0;        ///< The contiguous mode.
  bool transposed = false;  ///< It is an M or N mode.
};

struct Readings {
  Reading a;
  Reading b;
  Method method = Method::kDirect;
};

/// One operand's place in a stage. See Panels in device/tile/operand.hpp.
struct OperandStage {
  SharedLayout layout;  ///< Of one accumulator's share.
  int lines = 0;
  int share_offset = 0;  ///< From one accumulator's share to the next.
  int bytes = 0;
  int offset = 0;
};

struct Design {
  Config config;
  Readings readings;
  OperandStage a;
  OperandStage b;
  Staging staging;
  int stage_bytes = 0;
  int stages = 0;
  int buffers = 2;  ///< Of staging, for each warpgroup.
  bool loads_ahead = false;

  [[nodiscard]] int staging_offset() const { return stages * stage_bytes; }
  [[nodiscard]] int barrier_offset() const { return staging_offset() + 2 * buffers * staging.buffer_bytes; }
  [[nodiscard]] int shared_bytes() const { return barrier_offset() + 16 * (stages + 1); }
};

/// How many tiles and steps cover the problem, and how many clusters visit them.
struct Grid {
  std::int64_t rows = 1;  ///< In clusters.
  std::int64_t columns = 1;
  std::int64_t batches = 1;  ///< Splits included.
  std::int64_t steps = 1;
  std::int64_t steps_per_split = 1;
  std::int64_t clusters = 1;

  [[nodiscard]] std::int64_t visits() const { return rows * columns * batches; }
};

Grid grid_of(const Arrangement& arrangement, const Config& config, const Gpu& gpu);

/// There are none if the kernel cannot read these operands.
std::optional<Readings> readings_of(const Arrangement& arrangement, const Context& context);

/// There is none if the configuration breaks a rule of the hardware or does not fit its registers or shared memory.
std::optional<Design> design_of(const Arrangement& arrangement, const Readings& readings, const Config& config,
                                const Context& context);

/// A's copies or those of one accumulator's share of B.
std::optional<TmaPlan> plan_operand(const Arrangement& arrangement, const Design& design, bool is_a, int accumulator);

/// A rough count of the instructions that the epilogue takes for each element.
double epilogue_instructions(const Problem& problem);

}  // namespace einfuse::cuda
