#include "cuda/plan/kernel/staging.hpp"

#include <algorithm>
#include <cmath>

#include "core/integers.hpp"

namespace einfuse::cuda {
namespace {

constexpr int kLineBytes = 128;
constexpr int kLargestBufferBytes = 32768;
constexpr int kPreferredInputRegisters = 32;

bool varies(const Tensor& tensor, const Box& box) {
  return std::ranges::any_of(box, [&](const BoxMode& part) { return part.size > 1 && tensor.strides[part.mode] != 0; });
}

/// Whether `count` neighbours along the mode are always one aligned access, and in range together.
bool moves_in_vectors(const Arrangement& arrangement, const Tensor& tensor, BoxMode line, int count) {
  const Problem& problem = arrangement.problem;
  const int bytes = count * size_of(tensor.type);
  if (line.mode == arrangement.ragged_mode) return false;
  if (tensor.strides[line.mode] != 1 || line.size % count != 0 || problem.extents[line.mode] % count != 0) return false;
  for (int mode = 0; mode < problem.rank(); ++mode) {
    if (mode != line.mode && tensor.strides[mode] % count != 0) return false;
  }
  return arrangement.buffers.alignment_of(tensor) >= bytes;
}

InputAccess plan_input(const Arrangement& arrangement, const Tensor& input, const StagingRequest& request,
                       int chunk_slabs, int chunk_columns) {
  const bool along_rows = varies(input, request.rows);
  const bool along_columns = varies(input, request.columns);
  const int bytes = size_of(input.type);
  const bool paired = moves_in_vectors(arrangement, input, request.columns[0], 2);
  InputAccess access{.read = paired ? Read::kPairs : Read::kSingles};
  const int per_group = paired ? static_cast<int>(ceil_div(bytes, 2)) : 2 * static_cast<int>(ceil_div(bytes, 4));
  access.registers = (along_rows ? 2 * chunk_slabs : 1) * (along_columns ? chunk_columns / 8 * per_group : 1);
  if (along_rows && along_columns) {
    // Wider elements gain nothing: a quad's pairs already fill a sector.
    constexpr int kPiece = 8;
    constexpr int kQuadColumns = 4 * kPiece;
    if (bytes == 2 && chunk_columns % kQuadColumns == 0 && request.columns[0].size % kQuadColumns == 0 &&
        moves_in_vectors(arrangement, input, request.columns[0], kPiece)) {
      access.read = Read::kPieces;
    }
    const auto step = [&](BoxMode line) {
      return input.strides[line.mode] == 1 ? std::min(line.size, 2 * kSectorBytes / bytes) : 1;
    };
    access.row_step = step(request.rows[0]);
    access.column_step = step(request.columns[0]);
    if (access.row_step * access.column_step == 1) access.row_step = access.column_step = 0;
  }
  return access;
}

OutputStaging plan_output(const Arrangement& arrangement, const Tensor& output, const Box& rows, const Box& columns,
                          const StagingRequest& request) {
  const Problem& problem = arrangement.problem;
  const int bytes = size_of(output.type);
  Box order = rows + columns;
  std::erase_if(order, [](const BoxMode& part) { return part.size == 1; });
  std::ranges::stable_sort(order, {}, [&](const BoxMode& part) {
    return std::pair(output.strides[part.mode] == 0, std::abs(output.strides[part.mode]));
  });
  const BoxMode line = order[0];
  const int line_bytes = line.size * bytes % kLineBytes == 0 ? kLineBytes : line.size * bytes;
  Box across(order.begin() + 1, order.end());

  OutputStaging staging{.run_bytes = run_bytes(output, order, {}, problem)};
  const bool along_columns = line.mode == columns[0].mode;
  if (request.matrices && bytes == 2 && line.size % 8 == 0 && (along_columns || line.mode == rows[0].mode)) {
    staging.write = along_columns ? Write::kMatrices : Write::kTransposedMatrices;
  } else if (along_columns && line.size % 2 == 0 && 2 * bytes <= kVectorBytes) {
    staging.write = Write::kPairs;
  }

  // TMA writes whole 16-byte pieces, and each line on its own: threads do better where short lines adjoin.
  std::vector<int> modes;
  for (int mode = 0; mode < problem.rank(); ++mode) {
    if (!contains(arrangement.product().contracted, mode)) modes.push_back(mode);
  }
  const bool short_lines_adjoin = line_bytes < kLineBytes && staging.run_bytes > line_bytes;
  if (request.tma && bytes < kVectorBytes && line_bytes % 16 == 0 && line_bytes <= 256 &&
      problem.extents[line.mode] * bytes % 16 == 0 && !short_lines_adjoin && line.mode != arrangement.ragged_mode &&
      tma_addresses(output, modes, line.mode, problem, arrangement.buffers)) {
    // The lanes of a warp spread over the first mode of the other side, and so over the banks.
    Box spread = across;
    const int other = size_along(columns, line.mode) > 1 ? rows[0].mode : columns[0].mode;
    std::ranges::stable_partition(spread, [&](const BoxMode& part) { return part.mode == other; });
    staging.layout = lay_out_panels({line}, spread, bytes, line_bytes);
    staging.tma = plan_tma(output, staging.layout, problem, 1);
    // Threads store the chunks that a group's end cuts.
    if (arrangement.picks_rows()) staging.vector = kVectorBytes / bytes;
    if (staging.tma && !staging.tma->folded) return staging;
    staging.tma.reset();
  }
  staging.layout = lay_out_panels({line}, across, bytes, line_bytes);
  staging.layout.swizzle = line_bytes % kSectorBytes == 0 ? kLineBytes : 16;
  staging.vector = 16 / bytes;
  while (staging.vector > 1 && !moves_in_vectors(arrangement, output, line, staging.vector)) staging.vector /= 2;
  constexpr int kRoundBytes = 2048;
  staging.shifts = (bytes == 2 || bytes == 4) && staging.vector * bytes <= 4 && output.strides[line.mode] == 1 &&
                   line_bytes == kLineBytes && staging.layout.bytes() % kRoundBytes == 0;
  if (staging.shifts) staging.vector = 1;
  return staging;
}

}  // namespace

int Staging::input_registers() const {
  int registers = 0;
  for (const InputAccess& input : inputs) registers += input.registers;
  return registers;
}

bool Staging::drains_by_tma() const {
  return std::ranges::all_of(outputs, [](const OutputStaging& output) { return output.tma.has_value(); });
}

std::optional<Staging> plan_staging(const Arrangement& arrangement, const StagingRequest& request) {
  const Problem& problem = arrangement.problem;
  int element_bytes = 0;
  for (const Tensor& output : problem.outputs) element_bytes += size_of(output.type);
  element_bytes = std::max(element_bytes, 1);

  // Long runs in global memory matter most, then few chunks, as long as buffers and registers stay small.
  Staging best;
  double best_score = 0;
  for (int slabs = 1; slabs <= request.slabs; ++slabs) {
    const auto rows = request.slabs % slabs == 0 ? leading_part(request.rows, slabs * kSlabRows) : std::nullopt;
    for (int width = 8; rows && width <= request.width; width += 8) {
      const int bytes = slabs * kSlabRows * width * element_bytes;
      if (bytes > kLargestBufferBytes) break;
      const auto columns = request.width % width == 0 ? leading_part(request.columns, width) : std::nullopt;
      if (!columns) continue;
      Staging staging{.chunk_slabs = slabs, .chunk_columns = width};
      staging.inputs.reserve(problem.inputs.size());
      for (const Tensor& input : problem.inputs) {
        staging.inputs.push_back(plan_input(arrangement, input, request, slabs, width));
      }
      double score = std::sqrt(std::sqrt(std::min(bytes, request.buffer_bytes)));
      for (const Tensor& output : problem.outputs) {
        const std::int64_t run = std::min<std::int64_t>(run_bytes(output, *rows, *columns, problem), kLineBytes);
        score *= std::pow(static_cast<double>(run), 0.7 / static_cast<double>(problem.outputs.size()));
      }
      score /= std::max(1.0, static_cast<double>(bytes) / request.buffer_bytes);
      score /= std::max(1.0, static_cast<double>(staging.input_registers()) / kPreferredInputRegisters);
      if (score > best_score) {
        best_score = score;
        best = std::move(staging);
      }
    }
  }
  if (best_score == 0) return std::nullopt;

  const Box rows = *leading_part(request.rows, best.chunk_slabs * kSlabRows);
  const Box columns = *leading_part(request.columns, best.chunk_columns);
  for (const Tensor& output : problem.outputs) {
    OutputStaging& staging = best.outputs.emplace_back(plan_output(arrangement, output, rows, columns, request));
    staging.offset = best.buffer_bytes;
    best.buffer_bytes += static_cast<int>(round_up(staging.layout.bytes(), kSwizzlePeriod));
  }
  return best;
}

}  // namespace einfuse::cuda
