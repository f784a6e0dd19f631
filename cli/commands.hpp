// The commands, and the flags that each takes. Commands throw einfuse's errors.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/report.hpp"
#include "einfuse/tune.hpp"

namespace einfuse::cli {

/// What every command that makes a call takes.
struct CallFlags {
  std::string device;  ///< Empty means the first GPU if there is one.
  std::string precision = "highest";
  std::vector<std::string> out_types;
  bool batch_invariant = false;
  std::string options;
};

/// What the commands that make their own inputs take.
struct MeasureFlags {
  CallFlags call;
  std::string type = "f16";
  std::uint64_t seed = 2022;
  int iterations = 20;
  bool verify = true;
  std::optional<double> tolerance;
};

struct GemmFlags {
  MeasureFlags measure{.call = {.precision = "tf32"}, .type = "f32"};
  std::int64_t m = 1024, n = 1024, k = 1024;
  std::optional<std::string> activation;
  double alpha = 1, beta = 1;
  bool bias = false;
  std::string layout_a = "row", layout_b = "row", layout_c = "row";
};

struct SoftmaxFlags {
  MeasureFlags measure;
  std::int64_t m = 16, n = 24, k = 64, batches = 16;
  double alpha = 1, beta = 0;
  bool all_results = false;
};

struct LayerNormFlags {
  MeasureFlags measure;
  std::int64_t hidden = 768, words = 4096;
  std::string layout = "row";
  bool all_results = false;
};

/// Modes are listed fastest first.
struct GettFlags {
  MeasureFlags measure;
  std::vector<std::string> modes_a, modes_b, modes_c, extents;
  double alpha = 1, beta = 1;
};

struct EinsumFlags {
  CallFlags call;
  std::string spec;
  std::vector<std::string> operands;
  std::string epilogue;
  std::string epilogue_file;
  std::vector<std::string> inputs;  ///< Each "name=value".
};

struct RunFlags {
  EinsumFlags einsum;
  std::vector<std::string> outputs;
  bool force = false;
};

struct PlanningFlags {
  EinsumFlags einsum;
  std::string gpu;
  std::vector<std::string> ranges;
};

struct TuneFlags {
  EinsumFlags einsum;
  int candidates = TuneOptions{}.candidates;
  bool dry_run = false;
};

Report gemm_command(const GemmFlags& flags);
Report softmax_command(const SoftmaxFlags& flags);
Report layernorm_command(const LayerNormFlags& flags);
Report gett_command(const GettFlags& flags);
Report run_command(const RunFlags& flags);
Report explain_command(const PlanningFlags& flags);
Report prepare_command(const PlanningFlags& flags);
Report tune_command(const TuneFlags& flags);
Report info_command();
/// `action` is "list", "size" or "clear".
Report cache_command(const std::string& action);

}  // namespace einfuse::cli
