// What a design asks of the hardware.
#include <algorithm>
#include <cmath>

#include "core/integers.hpp"
#include "cuda/plan/cost/count.hpp"
#include "cuda/plan/small/small.hpp"
#include "epilogue/expression.hpp"
#include "problem/rewrite.hpp"

namespace einfuse::cuda::small {
namespace {

constexpr double kLineBytes = 128;
// Memory serves longer runs no faster.
constexpr double kLongRunBytes = 512;
constexpr int kMultiprocessorRegisters = 65536;
constexpr int kMultiprocessorThreads = 1536;
constexpr int kMostBlocks = 16;
// The system takes as much of a multiprocessor's shared memory for each block.
constexpr int kReservedSharedBytes = 1024;
// For a chunk's address and its access, and more for each run that it is numbered in.
constexpr double kChunkInstructions = 6;
constexpr double kRunInstructions = 5;
// For a tile's corner and its barriers, and more for each mode.
constexpr double kTileInstructions = 40;
constexpr double kModeInstructions = 8;

/// Of a tile's part of the tensor in global memory, the bytes that adjoin.
double run_bytes_of(const Task& task, const Design& design, Role role, int element_bytes) {
  std::int64_t run = 1;
  for (const int mode : task.orders[role]) {
    if (task.tensors[role].strides[mode] != run) break;
    run *= design.sizes[mode];
    if (design.sizes[mode] < task.extent(mode)) break;
  }
  return real(run * element_bytes);
}

/// Before the lanes are chosen, an access is taken to be free of conflicts, and to share what it can.
double passes_of(const Task& task, const Design& design, Role role) {
  const Staged& staged = design.staged[role];
  if (staged.passes > 0) return staged.passes;
  const std::vector<int>& across = role == kLeft ? task.modes.n : task.modes.m;
  const bool is_shared = role != kSums && design.own_in(across) < design.size_in(across);
  return std::max(1.0, staged.width * task.element_bytes(role) / (is_shared ? 8.0 : 4.0));
}

}  // namespace

SmallWork work_of(const Task& task, const Design& design, const Gpu& gpu) {
  const ModeLists& modes = task.modes;
  const ModeSet summed = epilogue::set_of(modes.k);
  const double steps = real(tiles_in(task, design.sizes, summed));
  const double depth = steps * design.size_in(modes.k);
  const double warps = real(ceil_div(design.workers(), kWarpThreads));
  const int batches = design.own_in(modes.batch);
  const PerRole<int> values{batches * design.own_in(modes.m), batches * design.own_in(modes.n),
                            batches * design.own_in(modes.m) * design.own_in(modes.n)};
  SmallWork work{.tiles = real(tiles_in(task, design.sizes, ~summed)), .steps = steps, .warps = warps};

  double terms = warps * depth * values[kSums];
  int registers = 32 + values[kSums] * task.element_bytes(kSums) / 4;
  work.instructions =
      real(design.threads() / kWarpThreads) * (kTileInstructions + kModeInstructions * task.finish.rank());
  for (const Role role : kRoles) {
    const Staged& staged = design.staged[role];
    const int element_bytes = role == kSums ? size_of(task.finish.outputs.front().type) : task.element_bytes(role);
    const double elements = (role == kSums ? 1 : steps) * design.size_in(task.orders[role]);
    const double accesses = warps * (role == kSums ? 1 : depth) * values[role] / staged.width;
    const double run = run_bytes_of(task, design, role, element_bytes);
    const double chunk = kChunkInstructions + kRunInstructions * real(std::ssize(runs_of(task, design, role)));
    work.instructions += accesses + elements / staged.vector / kWarpThreads * chunk;
    work.shared_clocks +=
        accesses * passes_of(task, design, role) + elements * task.element_bytes(role) / kLineBytes +
        elements * element_bytes / std::min({run, kLineBytes, real(kWarpThreads * staged.vector * element_bytes)});
    work.l2_bytes += elements * element_bytes * std::ceil(run / kSectorBytes) * kSectorBytes / run;
    work.bytes += task.bytes[role];
    work.runs += task.bytes[role] * std::max(0.0, 1 / run - 1 / kLongRunBytes);
    if (role == kSums) {
      work.instructions += elements / kWarpThreads * epilogue_instructions(task.finish) / 2;
      continue;
    }
    if (element_bytes == 2) work.instructions += warps * depth * values[role];
    if (is_complex(task.tensors[role].type)) terms *= 2;
    registers += values[role] * design.own_in(modes.k) * std::max(element_bytes, 4) / 4;
  }
  for (const Tensor& input : std::span(task.finish.inputs).subspan(1)) work.bytes += bytes_of(task.finish, input);
  work.instructions += terms;
  // Without tensor cores, f64 runs at half their rate.
  const bool is_double = real_part_of(task.tensors[kSums].type) == DType::kF64;
  work.multiply_clocks = terms * kWarpThreads /
                         (is_double ? std::max(2.0, terms_per_clock(Unit::kDouble, DType::kF64, gpu) / 2)
                                    : terms_per_clock(Unit::kScalar, DType::kF32, gpu));
  const int threads = design.threads();
  work.resident = std::min(
      {(gpu.shared_bytes_per_block + kReservedSharedBytes) / (shared_bytes_of(task, design) + kReservedSharedBytes),
       registers > 255 ? 0
                       : kMultiprocessorRegisters / (threads * static_cast<int>(round_up(std::max(registers, 56), 8))),
       kMultiprocessorThreads / threads, kMostBlocks});
  return work;
}

}  // namespace einfuse::cuda::small
