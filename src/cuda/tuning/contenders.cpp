#include "cuda/tuning/contenders.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "core/text.hpp"
#include "einfuse/error.hpp"

namespace einfuse::cuda {
namespace {

// The cost model's errors are far smaller than this factor.
constexpr double kHopeless = 2;
// Variants of one tile have nearly equal estimates, and would crowd out the other tiles.
constexpr int kVariantsPerTile = 3;

/// Equal for plans that launch the same kernels in the same way.
std::string identity_of(const Steps& steps) {
  std::string text;
  for (const Step& step : steps.steps) {
    text += concat(step.source, step.blocks, " ", step.dependent_launch, " ", join(step.words, ","), "\n");
  }
  return text;
}

/// The choices that suit every product of a program, where it has several.
Options tile_of(const Options& options) {
  return {.swap = options.swap, .reduce = options.reduce, .schedule = options.schedule, .tile = options.tile};
}

class Field {
 public:
  Field(const Program& program, const Gpu& gpu) : program_(program), gpu_(gpu) {}

  std::vector<Contender> fill(std::size_t count) {
    enter({});
    const auto products =
        std::ranges::count_if(program_.problems, [](const Problem& each) { return each.product.has_value(); });
    // These are choices that the search does not vary, or that the cost model finds hardest to weigh.
    for (const FamilyName family : {FamilyName::kMap, FamilyName::kSm80, FamilyName::kSm90, FamilyName::kSmall})
      enter({.family = family});
    for (const int sums : {1024, 2048, 4096, 8192}) enter({.family = FamilyName::kSmall, .sums = sums});
    for (const RowMethod method : {RowMethod::kWhole, RowMethod::kParts, RowMethod::kRescale, RowMethod::kTwice,
                                   RowMethod::kNarrow, RowMethod::kDetour}) {
      enter({.reduce = method});
    }
    for (const bool fold : {false, true}) enter({.fold = fold});
    for (const Drain drain : {Drain::kTma, Drain::kThreads}) enter({.drain = drain});

    const std::size_t enough = contenders_.size() + count;
    std::map<std::string, int> variants;
    for (const Candidate& candidate : survey(program_, gpu_, {}, Breadth::kWide, kHopeless)) {
      if (contenders_.size() >= enough) break;
      const Options tile = tile_of(candidate.options);
      if (++variants[tile.text()] <= (products > 1 ? 1 : kVariantsPerTile))
        enter(products > 1 ? tile : candidate.options);
    }
    std::ranges::stable_sort(contenders_.begin() + 1, contenders_.end(), {},
                             [](const Contender& contender) { return contender.steps.estimated_seconds; });
    contenders_.resize(std::min(contenders_.size(), count));
    return std::move(contenders_);
  }

 private:
  void enter(const Options& options) {
    Steps steps;
    try {
      steps = plan(program_, gpu_, options);
    } catch (const ValueError&) {
      if (contenders_.empty()) throw;
      return;
    }
    if (!contenders_.empty() && steps.estimated_seconds > kHopeless * contenders_[0].steps.estimated_seconds) return;
    if (seen_.insert(identity_of(steps)).second) contenders_.push_back({options, std::move(steps)});
  }

  const Program& program_;
  const Gpu& gpu_;
  std::vector<Contender> contenders_;
  std::set<std::string> seen_;
};

}  // namespace

std::vector<Contender> contenders_of(const Program& program, const Gpu& gpu, int count) {
  return Field(program, gpu).fill(count);
}

}  // namespace einfuse::cuda
