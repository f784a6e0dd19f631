#include "cuda/plan/map/groups.hpp"

#include <algorithm>
#include <array>

#include "core/integers.hpp"
#include "cuda/codegen/kernel_builder.hpp"
#include "problem/rewrite.hpp"

namespace einfuse::cuda {

Tensor plan_group_table(const Problem& problem, const std::optional<RowCuts>& cuts, Context& context) {
  constexpr int kThreads = 512;
  constexpr int kEntriesPerThread = 4;
  constexpr int kSharedBytes = 4 * (2 * (kThreads + 1) + kThreads / 32);
  const Groups& groups = problem.product->groups.value();
  const std::int64_t count = elements_in(problem, groups.mode);
  const std::int64_t entries = cuts ? cuts->entries : count;
  const Tensor table{.buffer = context.plan.buffers.add_temporary((1 + entries) * kGroupEntryLength * 4),
                     .type = DType::kI32};
  const std::array modes{groups.mode == 0 ? -1 : first_mode(groups.mode)};
  context.plan.steps.push_back(KernelBuilder::build(context.gpu, [&](KernelBuilder& kernel) -> KernelBuilder::Launch {
    Members config;
    config.integer("kThreads", kThreads).flag("kCuts", cuts.has_value());
    config.type("Ends", kernel.tensor(groups.ends, modes)).type("Count", kernel.word(count));
    config.type("Rows", kernel.word(elements_in(problem, groups.rows)))
        .type("Table", kernel.address(address_of(table)));
    config.type("Height", kernel.divisor(cuts ? cuts->height : 1)).type("Unit", kernel.word(cuts ? cuts->unit : 1));
    return {
        .name = "einfuse_groups",
        .header = "map/groups.hpp",
        .entry = Code("map::GroupLister<", kernel.declare("Config", config), ">::run"),
        .description = concat("list ", count, " groups", cuts ? concat(" in pieces of ", cuts->height, " rows") : ""),
        .blocks = std::min<std::int64_t>(ceil_div(entries, kThreads * kEntriesPerThread), context.gpu.multiprocessors),
        .threads = kThreads,
        .shared_bytes = kSharedBytes};
  }));
  context.plan.work.emplace_back(PassWork{});
  return table;
}

}  // namespace einfuse::cuda
