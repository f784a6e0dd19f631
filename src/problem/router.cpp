#include "problem/router.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "core/types.hpp"
#include "einfuse/error.hpp"
#include "problem/products.hpp"
#include "problem/rewrite.hpp"
#include "problem/routing.hpp"

namespace einfuse {
namespace {

using epilogue::list_of;

ModeSet modes_of(const std::vector<Array>& arrays) {
  ModeSet modes = 0;
  for (const Array& array : arrays) modes |= array.modes;
  return modes;
}

/// Neither a diagonal nor a broadcast.
bool is_regular(const Selector& selector) { return selector.mode != 0 && (selector.mode & selector.domain) == 0; }

/// Whether exactly one of the two modes of segments is summed.
bool is_ragged(const Selector& selector, ModeSet kept) {
  return selector.mark == Mark::kSegments && is_regular(selector) && selector.domain != 0 &&
         ((selector.domain & kept) == 0) != ((selector.mode & kept) == 0);
}

bool scatters(const Selector& selector, ModeSet kept) {
  return selector.mark != Mark::kSegments && is_regular(selector) && selector.domain != 0 &&
         (selector.mode & kept) != 0 && (selector.domain & kept) == 0;
}

/// A type for a copy of the array that loses nothing. Stores of FP8 would saturate infinities.
DType copy_type_of(const Array& array) {
  const DType type = array.tensor.type;
  return array.is_complex ? complex_of(type) : is_fp8(type) ? DType::kF16 : type;
}

/// The array at the positions that `index` gives along a mode that it no longer has, with this step.
Array looked_up(Array array, const Array& index, std::int64_t step, std::int64_t count) {
  array.lookup = {index.tensor, array.tensor.strides, step, count};
  for (std::size_t mode = 0; mode < array.tensor.strides.size(); ++mode) {
    std::int64_t& stride = array.tensor.strides[mode];
    // Neighbours along the index's modes are no neighbours in memory, so this is never 1.
    if (stride == 0) stride = std::max<std::int64_t>(std::abs(step), 2) * std::abs(index.tensor.strides[mode]);
  }
  array.modes |= index.selector->domain;
  return array;
}

void check_length(std::int64_t length, std::string_view what) {
  if (length <= limits::kSelectedRows) return;
  throw ValueError(concat("there are ", length, " ", what, "; the limit is ", limits::kSelectedRows, "."));
}

class Router {
 public:
  Router(Program& program, const Problem& blank, DType type) : program_(program), blank_(blank), type_(type) {}

  Sum product(std::vector<Array> factors, std::vector<Array> selectors, ModeSet kept) {
    std::vector<Mask> masks;
    while (look_up_one(factors, selectors, kept, masks)) {
    }
    if (selectors.size() > 1) {
      const auto is_kept = [&](const Array& array) { return (array.selector->mode & kept) != 0; };
      std::ranges::stable_partition(selectors, is_kept);
      const Array last = selectors.front();
      selectors.erase(selectors.begin());
      const ModeSet inner = (kept | last.modes) & (modes_of(factors) | modes_of(selectors));
      factors = {stored(product(std::move(factors), std::move(selectors), inner), result_type_of(type_), last)};
      selectors = {last};
    }
    Sum sum = selectors.empty() ? chain(std::move(factors), kept) : with(selectors.front(), std::move(factors), kept);
    sum.masks.insert(sum.masks.end(), masks.begin(), masks.end());
    return sum;
  }

  /// The domain of `selector` is the slowest in it.
  Array stored(const Sum& sum, DType type, const Array& selector, ModeSet further = 0) {
    std::vector<int> order = list_of(sum.kept | further);
    if (sum.factors.size() == 1) {
      std::ranges::stable_sort(order, std::greater{}, [&](int mode) {
        return contains(selector.selector->domain, mode) ? 0 : std::abs(sum.factors[0].tensor.strides[mode]);
      });
    }
    std::ranges::stable_partition(order, [&](int mode) { return contains(selector.selector->domain, mode); });
    const bool complex = std::ranges::any_of(sum.factors, &Array::is_complex);
    Array result = temporary_array(program_.buffers, complex ? complex_of(type) : real_part_of(type), order,
                                   blank_.extents, "what a segments or a one_hot selects");
    ProblemWriter writer(blank_);
    writer.store(result, writer.evaluate(sum));
    program_.problems.push_back(writer.finish());
    return result;
  }

  /// Its stride along the selector's whole domain, after a copy if it has no such stride.
  std::int64_t flatten(Array& array, const Array& selector) {
    const ModeSet domain = selector.selector->domain;
    if (const std::optional<std::int64_t> step = flat_step(array, domain)) return *step;
    array = copy_of(array, selector, {}, domain);
    return flat_step(array, domain).value();
  }

  void sort(const Array& one_hot, Sorting sorting) {
    Array keys{.tensor = one_hot.tensor, .modes = one_hot.selector->domain};
    sorting.step = flatten(keys, one_hot);
    sorting.keys = {keys.tensor.buffer, keys.tensor.offset, keys.tensor.type};
    sorting.length = elements_in(blank_, keys.modes);
    sorting.count = one_hot.selector->count;
    check_length(sorting.length, "indices to scatter by");
    check_length(sorting.count, "positions to scatter to");
    program_.problems.push_back({.sorting = std::move(sorting)});
  }

 private:
  [[nodiscard]] std::optional<std::int64_t> flat_step(const Array& array, ModeSet domain) const {
    if (array.lookup) return std::nullopt;
    std::int64_t step = 0;
    std::int64_t length = 1;
    const std::vector<int> modes = list_of(domain);
    for (const int mode : std::views::reverse(modes)) {
      if (blank_.extents[mode] == 1) continue;
      if (length == 1) step = array.tensor.strides[mode];
      if (array.tensor.strides[mode] != step * length) return std::nullopt;
      length *= blank_.extents[mode];
    }
    return step;
  }

  Array one(DType type) {
    Array array = temporary_array(program_.buffers, type, {}, blank_.extents, "a number");
    program_.problems.push_back(storing_one(array.tensor));
    return array;
  }

  /// It has no lookup, and is 0 where a mask fails.
  Array copy_of(const Array& array, const Array& selector, std::vector<Mask> masks = {}, ModeSet further = 0) {
    const DType type = copy_type_of(array);
    Sum sum = Router(program_, blank_, type).chain({array}, array.modes);
    sum.masks = std::move(masks);
    return stored(sum, type, selector, further);
  }

  /// Only a product can read a lookup or have groups, so a lone factor may be multiplied by 1.
  Sum chain(std::vector<Array> factors, ModeSet kept, bool needs_product = false) {
    if (factors.empty()) factors.push_back(one(real_part_of(type_)));
    if (factors.size() == 1 && (needs_product || factors[0].lookup)) factors.push_back(one(factors[0].tensor.type));
    return last_product(program_, blank_, std::move(factors), kept, type_);
  }

  /// Turns one selector into lookups. False if none can be.
  bool look_up_one(std::vector<Array>& factors, std::vector<Array>& selectors, ModeSet kept, std::vector<Mask>& masks) {
    const auto found = std::ranges::find_if(selectors, [&](const Array& array) {
      const Selector& selector = *array.selector;
      const auto has_mode = [&](const Array& other) { return (other.modes & selector.mode) != 0; };
      return selector.mark != Mark::kSegments && is_regular(selector) && (selector.mode & kept) == 0 &&
             std::ranges::count_if(selectors, has_mode) == 1 && std::ranges::any_of(factors, has_mode);
    });
    if (found == selectors.end()) return false;
    const Array index = std::move(*found);
    selectors.erase(found);
    const Selector& selector = *index.selector;

    // A zero that a lookup gives must not meet NaN. Either the sum or the other factors are masked.
    Mask range{index, true};
    range.index.modes = selector.domain;
    const bool needs_mask = selector.mark != Mark::kRows;
    const bool masks_sum = (selector.domain & ~kept) == 0;
    if (needs_mask && masks_sum && factors.size() > 1) masks.push_back(range);
    const int mode = first_mode(selector.mode);
    for (Array& factor : factors) {
      if (contains(factor.modes, mode)) {
        if (factor.lookup) factor = copy_of(factor, index);
        const std::int64_t step = std::exchange(factor.tensor.strides[mode], 0);
        factor.modes &= ~selector.mode;
        factor = looked_up(std::move(factor), index, step, selector.count);
      } else if (needs_mask && !masks_sum && (selector.domain & ~factor.modes) == 0) {
        factor = copy_of(factor, index, {range});
      }
    }
    copy_complex_lookups(factors, index);
    return true;
  }

  /// A product of two complex factors rearranges one of them.
  void copy_complex_lookups(std::vector<Array>& factors, const Array& selector) {
    if (std::ranges::count_if(factors, &Array::is_complex) < 2) return;
    for (Array& factor : factors) {
      if (factor.lookup && factor.is_complex) factor = copy_of(factor, selector);
    }
  }

  Sum with(const Array& array, std::vector<Array> factors, ModeSet kept) {
    const Selector& selector = *array.selector;
    if (is_ragged(selector, kept)) {
      check_length(elements_in(blank_, selector.domain), "rows in segments");
      check_length(selector.count, "groups in segments");
      return grouped({array.tensor, selector.domain, selector.mode, (selector.domain & kept) == 0}, std::move(factors),
                     kept);
    }
    if (scatters(selector, kept)) return scattered(array, std::move(factors), kept);

    const ModeSet inner = (kept | array.modes) & modes_of(factors);
    Sum sum = chain(std::move(factors), inner);
    if (sum.factors.size() > 1) sum = chain({stored(sum, computing_type_of(type_), array)}, inner);
    sum.kept = kept;
    sum.masks = {{selector.mark == Mark::kSegments ? as_one_hot(array) : array}};
    return sum;
  }

  /// Rows and groups count as kept until the last product, so earlier ones leave them apart if they can.
  Sum grouped(Groups groups, std::vector<Array> factors, ModeSet kept) {
    Sum sum = chain(std::move(factors), kept | groups.rows | groups.mode, true);
    sum.kept = kept;
    sum.groups = std::move(groups);
    return sum;
  }

  Sum scattered(const Array& one_hot, std::vector<Array> factors, ModeSet kept) {
    const Selector& selector = *one_hot.selector;
    const auto integers = [&](int mode) {
      return temporary_array(program_.buffers, DType::kI32, {mode}, blank_.extents, "the order of a one_hot");
    };
    Array order = integers(selector.flat_mode);
    order.selector = {.domain = order.modes};
    const Array ends = integers(first_mode(selector.mode));
    Sorting sorting;
    sorting.order = order.tensor;
    sorting.ends = ends.tensor;
    sort(one_hot, sorting);
    for (Array& factor : factors) {
      if ((factor.modes & selector.domain) == 0) continue;
      const std::int64_t step = flatten(factor, one_hot);
      for (const int mode : list_of(selector.domain)) factor.tensor.strides[mode] = 0;
      factor.modes &= ~selector.domain;
      factor = looked_up(std::move(factor), order, step, blank_.extents[selector.flat_mode]);
    }
    copy_complex_lookups(factors, order);
    return grouped({ends.tensor, order.modes, selector.mode, true}, std::move(factors), kept);
  }

  /// A row's group is the first whose end lies beyond it. On a diagonal, the spare mode takes the place of the rows.
  Array as_one_hot(const Array& segments) {
    const Selector& selector = *segments.selector;
    std::vector<int> rows;
    if (selector.domain != 0) rows.push_back(selector.flat_mode);
    Array groups = temporary_array(program_.buffers, DType::kI64, rows, blank_.extents, "the groups of segments");
    ProblemWriter writer(blank_);
    const Wire end = writer.builder().convert(writer.load(segments).real, DType::kI64);
    const Wire none = writer.scalar({.fixed = {static_cast<double>(selector.count), selector.count}}, DType::kI64, 0);
    const Wire group = where(less(writer.index(groups.modes), end), writer.index(selector.mode), none);
    writer.store(groups, {writer.builder().reduce(Op::kReduceMin, group, selector.mode)});
    program_.problems.push_back(writer.finish());

    if (selector.domain != 0)
      std::swap(groups.tensor.strides[selector.flat_mode], groups.tensor.strides[first_mode(selector.domain)]);
    groups.modes = segments.modes;
    groups.selector = selector;
    return groups;
  }

  Program& program_;
  const Problem& blank_;
  DType type_;
};

}  // namespace

Sum routed_product(Program& program, const Problem& blank, std::vector<Array> factors, ModeSet output, DType type,
                   const Path& path) {
  const auto is_plain = [](const Array& factor) { return !factor.selector; };
  if (std::ranges::all_of(factors, is_plain))
    return last_product(program, blank, std::move(factors), output, type, path);
  const auto tail = std::ranges::stable_partition(factors, is_plain);
  std::vector<Array> selectors(tail.begin(), tail.end());
  factors.erase(tail.begin(), tail.end());
  return Router(program, blank, type).product(std::move(factors), std::move(selectors), output);
}

bool routes_in_place(const std::vector<Array>& factors, ModeSet output) {
  int segments = 0;
  ModeSet looked_up = 0;
  for (const Array& factor : factors) {
    if (!factor.selector) continue;
    const Selector& selector = *factor.selector;
    if (is_ragged(selector, output) && segments++ == 0) continue;
    const auto has_mode = [&](const Array& other) { return (other.modes & selector.mode) != 0; };
    const auto is_looked_up = [&](const Array& other) { return !other.selector && has_mode(other); };
    if (selector.mark == Mark::kSegments || !is_regular(selector) || (selector.mode & output) != 0) return false;
    if (looked_up != 0 || (selector.domain & ~output) != 0) return false;
    if (std::ranges::count_if(factors, has_mode) != 2 || std::ranges::none_of(factors, is_looked_up)) return false;
    looked_up = selector.mode;
  }
  return std::ranges::count_if(factors, [](const Array& factor) { return !factor.selector; }) <= 2;
}

Array selected_from(Program& program, const Problem& blank, const Array& array, std::vector<Array> selectors) {
  ModeSet kept = array.modes;
  for (const Array& selector : selectors) kept = (kept | selector.selector->domain) & ~selector.selector->mode;
  const Array first = selectors.front();
  Router router(program, blank, copy_type_of(array));
  return router.stored(router.product({array}, std::move(selectors), kept), copy_type_of(array), first);
}

void append_sorting(Program& program, const Problem& blank, const Array& one_hot, Sorting sorting) {
  Router(program, blank, DType::kI32).sort(one_hot, std::move(sorting));
}

}  // namespace einfuse
