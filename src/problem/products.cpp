#include "problem/products.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/integers.hpp"
#include "core/types.hpp"
#include "core/views.hpp"
#include "problem/network.hpp"
#include "problem/rewrite.hpp"

namespace einfuse {
namespace {

/// A mode that only one operand has is summed first. Those sums keep the computing type.
void sum_private_modes(Program& program, const Problem& blank, std::vector<Array>& operands, ModeSet output,
                       DType type) {
  for (Array& operand : operands) {
    if (operand.lookup) continue;
    ModeSet shared = output;
    for (const Array& other : operands) shared |= &other == &operand ? 0 : other.modes;
    const ModeSet kept = operand.modes & shared;
    if (elements_in(blank, operand.modes & ~shared) > 1) {
      const Sum sum{{operand}, kept, type, computing_type_of(type)};
      std::vector<int> order = epilogue::list_of(kept);
      std::ranges::stable_sort(order, std::greater{}, [&](int mode) { return std::abs(operand.tensor.strides[mode]); });
      auto [sums, bytes] = laid_out(blank, operand.is_complex ? complex_of(sum.sum_type) : sum.sum_type, order, {});
      sums.tensor.buffer = program.buffers.add_temporary(bytes);
      store_sum(program, blank, sum, sums);
      operand = std::move(sums);
    }
    operand.modes = kept;
  }
}

}  // namespace

Problem blank_problem(const Contraction& contraction, Precision precision, bool batch_invariant) {
  Problem blank;
  blank.extents = contraction.extents;
  blank.mode_names = contraction.mode_names;
  blank.precision = precision;
  blank.batch_invariant = batch_invariant;
  return blank;
}

std::int64_t padded_row(std::int64_t elements, DType type) {
  const int unit = Buffers::kLargestAlignmentClass / size_of(type);
  return elements < unit ? elements : round_up(elements, unit);
}

std::pair<Array, std::int64_t> laid_out(const Problem& blank, DType type, const std::vector<int>& rows,
                                        const std::vector<int>& row) {
  std::vector<int> order = rows;
  order.insert(order.end(), row.begin(), row.end());
  ConstView view{.type = type};
  for (const int mode : order) view.extents.push_back(blank.extents[mode]);
  checked_count(view.extents, size_of(type), "an intermediate product");
  view.strides.resize(order.size());
  std::int64_t elements = 1;
  for (std::size_t i = order.size(); i-- > 0;) {
    view.strides[i] = view.extents[i] == 1 ? 0 : elements;
    elements *= view.extents[i];
    if (i == rows.size()) elements = padded_row(elements, type);
  }
  return {array_of(0, view, order, blank.extents), elements * size_of(type)};
}

void store_sum(Program& program, const Problem& blank, const Sum& sum, const Array& array) {
  ProblemWriter writer(blank);
  writer.store(array, writer.evaluate(sum));
  program.problems.push_back(writer.finish());
}

Sum last_product(Program& program, const Problem& blank, std::vector<Array> operands, ModeSet output, DType type,
                 const Path& path) {
  type = real_part_of(type);
  if (operands.size() > 2) {
    std::vector<int> labels(blank.rank());
    std::iota(labels.begin(), labels.end(), 0);
    std::vector<Labelled> values;
    values.reserve(operands.size());
    for (Array& operand : std::exchange(operands, {})) values.push_back({std::move(operand), labels});
    for (const Labelled& factor : last_factors(program, blank, values, epilogue::list_of(output), type, path))
      operands.push_back(factor.over(labels));
  }
  if (operands.size() == 1) return {std::move(operands), output, type, computing_type_of(type)};
  sum_private_modes(program, blank, operands, output, type);
  DType operand_type = promote(operands[0].tensor.type, operands[1].tensor.type);
  if (size_of(type) > 1 || operand_type == DType::kBool) operand_type = promote(operand_type, type);
  return {std::move(operands), output, operand_type, computing_type_of(type)};
}

}  // namespace einfuse
