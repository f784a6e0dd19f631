#include "cuda/tuning/candidates.hpp"

#include <algorithm>
#include <charconv>
#include <optional>
#include <set>

#include "core/text.hpp"
#include "cuda/jit/parallel.hpp"
#include "cuda/plan/product/cost.hpp"
#include "einfuse/error.hpp"

namespace einfuse::cuda {
namespace {

// The cost model's errors are far smaller than this factor.
constexpr double kHopeless = 3;
// Variants of one tile have nearly equal estimates, and would crowd out the other tiles.
constexpr std::size_t kVariantsPerTile = 3;

/// The number that follows `words` in the step's description, or 0.
double number_after(std::string_view words, const Step& step) {
  const std::string& text = step.description;
  const std::size_t place = text.rfind(words);
  double number = 0;
  if (place != std::string::npos) std::from_chars(&text[place + words.size()], text.data() + text.size(), number);
  return number;
}

double estimate_of(const Steps& steps, const Program& program, const Gpu& gpu) {
  double seconds = steps.estimated_seconds;
  if (seconds > 0) return seconds;
  for (const Problem& problem : program.problems) seconds += map_seconds(problem, gpu);
  return seconds;
}

/// Equal for plans that launch the same kernels in the same way.
std::string identity_of(const Steps& steps) {
  std::string text;
  for (const Step& step : steps.steps) text += concat(step.source, step.blocks, " ", join(step.words, ","), "\n");
  return text;
}

/// `base` with each value of one more option.
void vary(const Overrides& base, const std::string& key, const std::vector<std::string>& values,
          std::vector<Overrides>& variants) {
  for (const std::string& value : values) {
    variants.push_back(base);
    variants.back()[key] = value;
  }
}

/// Other ways through the whole problem, each with the tile that the cost model likes for it.
std::vector<Overrides> routes() {
  std::vector<Overrides> options;
  vary({}, "family", {"map", "sm80", "sm90"}, options);
  vary({}, "reduce", {"whole", "parts", "rescale", "twice", "detour"}, options);
  vary({}, "pack", {"none", "a", "b", "ab"}, options);
  vary({}, "detour", {"0", "1"}, options);
  vary({}, "swap", {"0", "1"}, options);
  vary({}, "room", {"0", "1"}, options);
  vary({}, "drain", {"tma", "threads"}, options);
  vary({}, "schedule", {"cooperative", "pingpong", "sidebyside"}, options);
  return options;
}

std::vector<Overrides> tiles() {
  std::vector<Overrides> options;
  for (const int rows : {64, 128, 192, 256}) {
    for (int columns = 8; columns <= 256; columns += columns < 16 ? 8 : 16) {
      vary({{"tile", concat(rows, "x", columns)}}, "swap", {"0", "1"}, options);
    }
  }
  return options;
}

std::vector<Overrides> variants_of(const Candidate& tile) {
  std::vector<Overrides> options;
  vary(tile.options, "schedule", {"cooperative", "pingpong"}, options);
  vary(tile.options, "cluster", {"1x1", "2x1", "1x2", "2x2", "4x1", "1x4", "1x1x2", "1x1x3"}, options);
  vary(tile.options, "room", {"0", "1"}, options);
  vary(tile.options, "depth", {"32", "128"}, options);
  int splits = 1;
  for (const Step& step : tile.steps.steps) splits = std::max(splits, static_cast<int>(number_after("K split ", step)));
  vary(tile.options, "split", {concat(2 * splits), concat((splits + 1) / 2)}, options);
  if (splits > 1) vary(tile.options, "detour", {"0"}, options);
  return options;
}

class Search {
 public:
  Search(const Program& program, const Gpu& gpu) : program_(program), gpu_(gpu) {}

  std::vector<Candidate> run(std::size_t count) {
    Candidate own = planned({});
    const std::string own_identity = identity_of(own.steps);
    const double limit = kHopeless * own.estimated_seconds;

    std::vector<Candidate> pool = ranked(routes());
    std::vector<Candidate> best_tiles = ranked(tiles());
    best_tiles.resize(std::min(best_tiles.size(), (count + 1) / 2));
    for (Candidate& tile : best_tiles) {
      std::set<std::string> seen{identity_of(tile.steps)};
      for (Candidate& variant : ranked(variants_of(tile))) {
        if (seen.size() < kVariantsPerTile && seen.insert(identity_of(variant.steps)).second) {
          pool.push_back(std::move(variant));
        }
      }
      pool.push_back(std::move(tile));
    }
    std::ranges::stable_sort(pool, {}, &Candidate::estimated_seconds);

    std::set<std::string> seen{own_identity};
    std::vector<Candidate> chosen;
    chosen.push_back(std::move(own));
    for (Candidate& candidate : pool) {
      if (chosen.size() >= count || candidate.estimated_seconds > limit) break;
      if (seen.insert(identity_of(candidate.steps)).second) chosen.push_back(std::move(candidate));
    }
    return chosen;
  }

 private:
  [[nodiscard]] Candidate planned(const Overrides& options) const {
    Steps steps = plan(program_, gpu_, options);
    const double seconds = estimate_of(steps, program_, gpu_);
    return {.options = options, .steps = std::move(steps), .estimated_seconds = seconds};
  }

  /// The plans of the options that the planner takes, the best first.
  [[nodiscard]] std::vector<Candidate> ranked(const std::vector<Overrides>& options) const {
    std::vector<std::optional<Candidate>> plans(options.size());
    for_each_in_parallel(options.size(), [&](std::size_t index) {
      try {
        plans[index] = planned(options[index]);
      } catch (const ValueError&) {
        plans[index] = std::nullopt;
      }
    });
    std::vector<Candidate> taken;
    for (std::optional<Candidate>& candidate : plans) {
      if (candidate) taken.push_back(std::move(*candidate));
    }
    std::ranges::stable_sort(taken, {}, &Candidate::estimated_seconds);
    return taken;
  }

  const Program& program_;
  const Gpu& gpu_;
};

}  // namespace

std::vector<Candidate> candidates_of(const Program& program, const Gpu& gpu, int count) {
  return Search(program, gpu).run(count);
}

}  // namespace einfuse::cuda
