// A product kernel as one value. The printer and the cost model both read it.
#pragma once

#include <optional>

#include "cuda/plan/kernel/staging.hpp"
#include "cuda/plan/kernel/tiling.hpp"

namespace einfuse::cuda {

/// How an operand reaches shared memory.
struct Loader {
  int line_mode = 0;      ///< The mode that is contiguous there.
  bool mn_major = false;  ///< That is an M or N mode.
  int vector = 0;         ///< The elements that a thread of the gather copies at once; 0 if TMA copies them.
  int piece = 16;         ///< The bytes that the swizzle keeps together.

  [[nodiscard]] bool gathers() const { return vector > 0; }
};
using Loaders = PerSide<Loader>;

inline bool gathers(const Loaders& loaders) { return loaders[kA].gathers() || loaders[kB].gathers(); }

/// One operand's place in a stage, at the kernel's capacity. See Panels in device/tile/operand.hpp.
struct StageLayout {
  SharedLayout plane;
  int lines = 0;        ///< In a panel.
  int plane_pitch = 0;  ///< In bytes, from one plane to the next.
  int bytes = 0;
  int offset = 0;
};

/// The place of an operand's scales in a stage. See device/tile/scales.hpp.
struct ScalePlan {
  int groups = 1;  ///< Along the depth.
  int vector = 1;
  int batch = 1;
  bool in_pairs = false;
  int bytes = 0;
  int offset = 0;
};

struct OperandPlan {
  std::vector<Tensor> planes;      ///< One for each accumulator on the side that `plane_side_of` names, and else one.
  DType type = DType::kF16;        ///< In a stage.
  int bits = 16;                   ///< Of an element there, or of a code.
  const Format* format = nullptr;  ///< If it is decoded in registers.
  std::optional<ScalePlan> scales{};
  Loader loader;
  StageLayout stage;
  int sharers = 1;        ///< The blocks of a cluster that read the same tile of it.
  bool resident = false;  ///< Each stage always holds the same box, so it is loaded once.
  bool looks_up = false;  ///< An index says where its rows lie.

  [[nodiscard]] const Tensor& tensor() const { return planes.front(); }
  [[nodiscard]] int plane_count() const { return static_cast<int>(planes.size()); }
  [[nodiscard]] int bytes_of(int elements) const { return elements * bits / 8; }
  [[nodiscard]] int packing() const { return format != nullptr ? format->packing() : 1; }
  /// A stage's box along K, in the elements of its tensor.
  [[nodiscard]] Box stored(Box depths) const {
    depths[0].size /= packing();
    return depths;
  }
};

/// What multiplies. The first is Hopper's; device/sm80/units.hpp has the others.
enum class Unit : std::uint8_t { kWgmma, kTensor, kWidening, kDouble, kScalar };

/// How a step's product joins the sums. See device/sm90/multiply.hpp.
enum class Summation : std::uint8_t { kDirect, kPromoted, kFromRegisters, kDecoded, kScaled, kScaledAhead };

struct MainLoop {
  Unit unit = Unit::kWgmma;
  Summation summation = Summation::kDirect;
  int producer_threads = 0;  ///< They only load. Without any, the threads that multiply also gather.
  bool compact = false;      ///< The kernel does with so few registers that it can leave room.
  int stages = 0;
  int stage_bytes = 0;
};

/// From the sums to the results.
struct Finish {
  Staging staging;
  double instructions = 0;  ///< Of the epilogue's arithmetic, for each element.
  int buffers = 2;          ///< Of staging, for each warpgroup.
  int message_bytes = 0;    ///< One block's sums for one chunk, where a cluster splits K.
  int inbox_bytes = 0;
  int exchange_bytes = 0;
  bool loads_ahead = false;
  bool loops_over_chunks = false;  ///< The epilogue's code is one chunk's.
};

/// Where each region of shared memory starts. The stages come first.
struct SharedMemory {
  int staging = 0;
  int inbox = 0;
  int exchange = 0;
  int barriers = 0;
  int end = 0;
};

/// The shared memory that a kernel may fill.
struct Limits {
  int shared_bytes = 0;
  int most_stages = 0;
  int most_buffers = 2;
};

struct KernelSpec {
  Tiling tiling;
  PerSide<OperandPlan> operands;
  MainLoop main_loop;
  Schedule schedule;
  Finish finish;
  Limits limits;

  [[nodiscard]] Loaders loaders() const { return {operands[kA].loader, operands[kB].loader}; }
  [[nodiscard]] int gathering_threads() const {
    return main_loop.producer_threads > 0 ? main_loop.producer_threads : kWarpgroupThreads * tiling.warpgroups();
  }
  [[nodiscard]] int threads() const { return main_loop.producer_threads + kWarpgroupThreads * tiling.warpgroups(); }
  [[nodiscard]] SharedMemory shared_memory() const;
};

/// What a family of kernels has to offer to a spec.
struct Resources {
  MainLoop main_loop;  ///< With no stages yet.
  int shared_bytes = 0;
  int most_stages = 0;
  int spare_registers = 0;  ///< A thread's, less its sums, addresses and loop state.
  int loop_registers = 0;   ///< Those of them that the main loop needs.
  int scale_registers = 0;  ///< Those in which a thread that loads scales may hold them.
  /// If it is not 0, so many threads load the scales of every step, and may hold those of the next steps too.
  int scale_threads = 0;
  bool tma = false;
  bool stores_matrices = false;
};

/// Lays out a stage and the staging buffers: all that is compiled into an elastic kernel. There is no spec if the
/// tiling does not fit the registers.
std::optional<KernelSpec> lay_out(const Arrangement& arrangement, const Loaders& loaders, const Tiling& tiling,
                                  const Resources& resources, const Context& context);

/// Completes a spec for this tiling and schedule, and fills shared memory with stages. False if two do not fit. An
/// elastic kernel's spec takes any tiling of that kernel, again and again.
bool fit(KernelSpec& spec, const Arrangement& arrangement, const Tiling& tiling, const Schedule& schedule,
         const Context& context);

/// The planes that a kernel reads of an operand.
std::vector<Tensor> planes_of(const Product& product, Side side);

/// Whether each stage's product is added to the sums by the f32 adder. Tensor cores drop low bits as they add.
bool promotes_sums(const Problem& problem);

/// A rough count of the instructions that the epilogue takes for each element.
double epilogue_instructions(const Problem& problem);

/// How many parts of a row meet in the kernel.
inline int parts_of(const RowFusion& fusion, const Tiling& tiling) {
  return fusion.request.whole ? tiling.group_columns * tiling.cluster.columns : 1;
}

/// The most blocks that a cluster can have on every GPU.
constexpr int kLargestCluster = 8;
/// The most blocks that share a tile's K range. One kernel serves each count.
constexpr int kMostClusterDepth = 6;

/// Whether the kernel reduces rows that are whole tiles of its capacity, and so needs no masks.
inline bool fills_rows(const Arrangement& arrangement, const Tiling& tiling) {
  return arrangement.rows && !has_group_inputs(arrangement.problem) && tiling.width == tiling.capacity() &&
         arrangement.problem.extents[arrangement.rows->along] % tiling.tile_columns() == 0;
}

/// The statistics that a thread sends to the other parts of its rows.
int message_bytes_of(const RowFusion& fusion, const Tiling& tiling);

/// The warpgroups of a block that hold different rows.
inline int inboxes_of(const Tiling& tiling) { return tiling.teams * tiling.group_rows; }

}  // namespace einfuse::cuda
