#include "problem/selectors.hpp"

#include <algorithm>

#include "core/limits.hpp"
#include "core/quoting.hpp"
#include "core/text.hpp"
#include "einfuse/error.hpp"
#include "problem/quantized.hpp"

namespace einfuse {
namespace {

/// The dimension along which its view repeats the integers.
std::size_t repeated_dimension(Mark mark, const ConstView& view) {
  return mark == Mark::kSegments ? 0 : view.extents.size() - 1;
}

std::span<const int> domain_of(const std::vector<int>& dimensions) {
  return std::span(dimensions).first(dimensions.size() - 1);
}

}  // namespace

void check_selectors(const Contraction& contraction, std::span<const Input> operands) {
  for (const Factor& factor : contraction.factors) {
    if (!factor.selects()) continue;
    const auto& [name, value] = operands[factor.first];
    const ConstView& view = *value.array();
    const std::string_view kind = factor.mark == Mark::kSegments ? "segments" : "one_hot";
    if (view.type != DType::kI32 && view.type != DType::kI64)
      throw TypeError(concat(name, " is a ", kind, " of ", view.type, " data; it must be i32 or i64."));
    const bool has_rank = factor.mark == Mark::kSegments ? view.extents.size() == 2 : !view.extents.empty();
    if (!has_rank || (!view.strides.empty() && view.strides[repeated_dimension(factor.mark, view)] != 0)) {
      throw ValueError(concat(name, " (", shape_text(view.extents), ") is marked ", text_of(factor.mark),
                              ", but is not what ", kind, "() gives."));
    }
  }
}

std::vector<epilogue::FixedMode> fixed_modes_of(const Contraction& contraction, std::span<const Input> operands) {
  std::vector<epilogue::FixedMode> fixed;
  for (const Factor& factor : contraction.factors) {
    if (!factor.selects()) continue;
    const std::vector<int>& dimensions = contraction.dimensions[factor.first];
    ModeSet domain = 0;
    for (const int mode : domain_of(dimensions)) domain |= mode_bit(mode);
    if (dimensions.back() < contraction.output_rank || (domain & ~contraction.output_modes()) != 0) continue;
    fixed.push_back({contraction.mode_names[dimensions.back()], operands[factor.first].value.array()->extents.back(),
                     domain, factor.first});
  }
  return fixed;
}

Contraction with_flat_modes(Contraction contraction) {
  for (const Factor& factor : contraction.factors) {
    if (!factor.selects()) continue;
    const std::span<const int> domain = domain_of(contraction.dimensions[factor.first]);
    std::int64_t length = 1;
    std::string name;
    for (const int mode : epilogue::list_of(epilogue::set_of({domain.begin(), domain.end()}))) {
      length *= contraction.extents[mode];
      name += contraction.mode_names[mode];
    }
    contraction.extents.push_back(length);
    contraction.mode_names.push_back(name);
  }
  return contraction;
}

Array operand_of(const Contraction& contraction, int position, int buffer, const ConstView& view,
                 std::span<const std::int64_t> extents) {
  const std::vector<int>& dimensions = contraction.dimensions[position];
  Array array = coded_array_of(buffer, view, dimensions, extents);
  const Factor& factor = contraction.factor_of(position);
  if (!factor.selects()) return array;
  const auto later = std::count_if(&factor, contraction.factors.data() + contraction.factors.size(),
                                   [](const Factor& other) { return other.selects(); });
  Selector selector{.mark = factor.mark,
                    .mode = view.extents.back() == extents[dimensions.back()] ? mode_bit(dimensions.back()) : 0,
                    .count = view.extents.back(),
                    .flat_mode = contraction.rank() - static_cast<int>(later)};
  for (const int mode : domain_of(dimensions)) selector.domain |= mode_bit(mode);
  // Segments of one row that broadcast have that row everywhere.
  if (factor.mark == Mark::kSegments && view.extents.front() != extents[dimensions.front()]) selector.domain = 0;
  array.modes = selector.domain | selector.mode;
  array.selector = selector;
  return array;
}

Requirement requirement_of(Mark mark, std::string name, int buffer, ConstView view) {
  const auto repeated = static_cast<std::ptrdiff_t>(repeated_dimension(mark, view));
  const std::int64_t limit = view.extents[repeated];
  view.extents.erase(view.extents.begin() + repeated);
  view.strides.erase(view.strides.begin() + repeated);
  view.data = nullptr;
  return {std::move(name), buffer, std::move(view), limit, mark == Mark::kSegments};
}

}  // namespace einfuse
