#include "cuda/plan/map/sort.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include "core/integers.hpp"
#include "cuda/codegen/kernel_builder.hpp"

namespace einfuse::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / 32;
constexpr int kMostDigitBits = 10;
constexpr int kMostDigits = 1 << kMostDigitBits;
// Each block reads the counts of all the others.
constexpr int kMostBlocks = 64;
// A second block costs a second kernel.
constexpr int kLeastBlockLength = 1024;

struct SortStep {
  std::string_view kind;
  int shift = 0;
  std::optional<Tensor> before{};
  std::optional<Tensor> order{};
  bool is_last = false;
  bool writes_ends = false;
};

class SortPlanner {
 public:
  SortPlanner(const Sorting& sorting, Context& context)
      : sorting_(sorting),
        context_(context),
        passes_(static_cast<int>(ceil_div(key_bits(), kMostDigitBits))),
        digit_bits_(static_cast<int>(ceil_div(key_bits(), passes_))),
        blocks_(std::min<std::int64_t>(ceil_div(sorting.length, kLeastBlockLength), kMostBlocks)),
        counts_(integers(blocks_ * kMostDigits)) {}

  void plan() {
    const std::array orders{sorting_.order, passes_ > 1 ? integers(sorting_.length) : sorting_.order};
    std::optional<Tensor> before;
    for (int pass = 0; pass < passes_; ++pass) {
      const Tensor& order = orders.at((passes_ - 1 - pass) % 2);
      if (blocks_ > 1) add({"kCount", pass * digit_bits_, before}, blocks_, "count digits");
      add({"kPlace", pass * digit_bits_, before, order, pass + 1 == passes_, passes_ == 1}, blocks_, "place by digits");
      before = order;
    }
    if (passes_ > 1)
      add({.kind = "kEnds", .before = before, .writes_ends = true}, ceil_div(sorting_.count, kThreads), "find ends");
  }

 private:
  /// The count itself is the key of what is out of range.
  [[nodiscard]] int key_bits() const { return std::bit_width(static_cast<std::uint64_t>(sorting_.count)); }

  Tensor integers(std::int64_t count) {
    return {.buffer = context_.plan.buffers.add_temporary(4 * count), .type = DType::kI32};
  }

  void add(const SortStep& step, std::int64_t blocks, std::string_view work) {
    context_.plan.steps.push_back(
        KernelBuilder::build(context_.gpu, [&](KernelBuilder& kernel) -> KernelBuilder::Launch {
          Members config;
          const auto array = [&](const Code& name, const std::optional<Tensor>& tensor, bool is_wanted = true) {
            config.type(name, kernel.address(tensor && is_wanted ? std::optional(address_of(*tensor)) : std::nullopt));
          };
          Tensor keys = sorting_.keys;
          keys.strides = {sorting_.step};
          config.integer("kThreads", kThreads)
              .text("  static constexpr auto kStep = map::SortStep::", step.kind, ";\n");
          config.type("Keys", kernel.tensor(keys, std::array{0})).type("Length", kernel.word(sorting_.length));
          config.type("Count", kernel.word(sorting_.count)).type("Shift", kernel.word(step.shift));
          config.type("Mask", kernel.word((1 << digit_bits_) - 1))
              .type("PerQuotient", kernel.divisor(sorting_.divisor));
          config.type("WarpLength", kernel.word(round_up(ceil_div(sorting_.length, blocks_ * kWarps), 32)));
          array("Counts", counts_);
          array("Before", step.before);
          array("Order", step.order);
          array("Ends", sorting_.ends, step.writes_ends);
          array("Places", sorting_.places, step.is_last);
          array("Quotients", sorting_.quotients, step.is_last);
          return {.name = "einfuse_sort",
                  .header = "map/sort.hpp",
                  .entry = Code("map::Sorter<", kernel.declare("Config", config), ">::run"),
                  .description = concat("sort ", sorting_.length, " indices under ", sorting_.count, ": ", work),
                  .blocks = blocks,
                  .threads = kThreads,
                  .shared_bytes = 4 * kWarps * (kMostDigits + 1)};
        }));
    context_.plan.work.emplace_back(PassWork{.bytes = 8 * real(sorting_.length)});
  }

  const Sorting& sorting_;
  Context& context_;
  int passes_;
  int digit_bits_;
  std::int64_t blocks_;
  Tensor counts_;
};

}  // namespace

void plan_sorting(const Sorting& sorting, Context& context) { SortPlanner(sorting, context).plan(); }

}  // namespace einfuse::cuda
