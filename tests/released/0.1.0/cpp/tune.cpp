// <einfuse/tune.hpp>. It tunes where there is a GPU, and checks the refusals everywhere.
#include <einfuse/tune.hpp>

#include <einfuse/cache.hpp>
#include <einfuse/error.hpp>
#include <set>

#include "support.hpp"

namespace ef = einfuse;

bool has_gpu() {
  return !throws<ef::Error>([] { const ef::Precompiler probe("cuda:0"); });
}

/// A null address stands for random values.
ef::View matrix(std::int64_t rows, std::int64_t columns, ef::Device device) {
  return {nullptr, ef::DType::kBF16, device, {rows, columns}};
}

ef::Call layer(ef::Device device, const ef::Settings& settings = {}) {
  return ef::Call::linear(matrix(48, 256, device), matrix(128, 256, device), {.settings = settings});
}

void check_fields() {
  const ef::TuneOptions defaults;
  CHECK(defaults.candidates == 24 && defaults.store && !defaults.progress);

  const ef::Tuning::Candidate candidate{.options = "swap=1", .plan = "steps", .seconds = 0.5, .failure = "cause"};
  const ef::Tuning tuning{.candidates = {{}, candidate}, .winner = 1, .file = "winners.txt"};
  const ef::Tuning::Candidate& winner = tuning.candidates[tuning.winner];
  CHECK(winner.options == "swap=1" && winner.plan == "steps" && winner.seconds == 0.5 && winner.failure == "cause");
  CHECK(tuning.file == "winners.txt");
}

void check_on_gpu(const Scratch& scratch) {
  const ef::Device gpu = ef::Device::cuda(0);
  std::set<std::string> phases;
  const auto progress = [&](std::string_view phase, int done, int total) {
    CHECK(done >= 0 && done <= total);
    phases.emplace(phase);
  };
  const ef::Tuning dry =
      ef::tune(layer(gpu), {matrix(48, 128, gpu)}, {.candidates = 2, .store = false, .progress = progress});
  CHECK(!dry.candidates.empty() && dry.candidates.size() <= 2 && dry.winner < dry.candidates.size());
  CHECK(phases.contains("compiling") && phases.contains("timing"));
  CHECK(dry.file.empty() && !std::filesystem::exists(scratch.tuning_file()));

  const ef::Tuning tuning = ef::tune(layer(gpu), {}, {.candidates = 2});
  const ef::Tuning::Candidate& winner = tuning.candidates.at(tuning.winner);
  CHECK(winner.seconds > 0 && winner.failure.empty() && !winner.plan.empty());
  CHECK(tuning.file == (tuning.winner == 0 ? "" : scratch.tuning_file()));
  CHECK(!ef::Plan(layer(gpu, {.options = winner.options}), {matrix(48, 128, gpu)}).explain().empty());
}

int main() {
  const Scratch scratch;
  check_fields();
  CHECK(throws<ef::ValueError>([] { ef::tune(layer(ef::Device::cpu())); }));
  CHECK(throws<ef::ValueError>([] { ef::tune(layer(ef::Device::cuda(), {.batch_invariant = true})); }));
  if (has_gpu()) {
    check_on_gpu(scratch);
  } else {
    CHECK(throws<ef::DeviceError>([] { ef::tune(layer(ef::Device::cuda())); }));
  }
  return exit_status();
}
