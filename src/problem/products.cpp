#include "problem/products.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "core/integers.hpp"
#include "core/types.hpp"
#include "core/views.hpp"
#include "problem/order.hpp"

namespace einfuse {
namespace {

using epilogue::list_of;
using epilogue::set_of;

/// From slowest to fastest in `model`; in rising order where it has no say.
std::vector<int> ordered_like(const Array& model, ModeSet modes) {
  std::vector<int> order = list_of(modes);
  const Strides& strides = model.tensor.strides;
  if (!strides.empty())
    std::ranges::stable_sort(order, std::greater{}, [&](int mode) { return std::abs(strides[mode]); });
  return order;
}

class ProductChain {
 public:
  ProductChain(Program& program, const Problem& blank, DType type)
      : program_(program), blank_(blank), type_(real_part_of(type)), part_(blank.rank() - 1), extents_(blank.extents) {}

  Sum last_product(std::vector<Array> values, ModeSet output) {
    if (values.size() == 1) return {std::move(values), output, type_, computing_type_of(type_)};
    // Every choice below is made from these extents, so with constant ones it does not depend on the count of rows.
    constexpr std::int64_t kNominalExtent = 1024;
    for (const int mode : list_of(blank_.batch_invariant ? output : 0)) extents_[mode] = kNominalExtent;

    sum_private_modes(values, output);
    if (values.size() == 2) return real_product(values[0], values[1], output);
    Network network{{}, list_of(output), extents_};
    for (const Array& value : values) network.operands.push_back(list_of(value.modes));
    const std::vector<Pairing> order = order_products(network);
    const std::size_t operands = values.size();
    values.resize(operands + order.size());

    for (std::size_t step = 0; step + 1 < order.size(); ++step) {
      const auto number = static_cast<int>(operands + step);
      const Sum sum = real_product(values[order[step].left], values[order[step].right], set_of(order[step].kept));
      const Pairing& consumer = *std::ranges::find_if(
          order, [&](const Pairing& later) { return later.left == number || later.right == number; });
      const Array& partner = values[consumer.left == number ? consumer.right : consumer.left];
      const ModeSet later = set_of(consumer.kept);
      values[number] =
          materialize(sum, result_type_of(type_), list_of(sum.kept & later), ordered_like(partner, sum.kept & ~later));
    }
    return real_product(values[order.back().left], values[order.back().right], output);
  }

 private:
  /// A mode that only one operand has is summed first. Those sums keep the computing type.
  void sum_private_modes(std::vector<Array>& operands, ModeSet output) {
    for (Array& operand : operands) {
      if (operand.lookup) continue;
      ModeSet shared = output;
      for (const Array& other : operands) shared |= &other == &operand ? 0 : other.modes;
      const Sum sum{{operand}, operand.modes & shared, type_, computing_type_of(type_)};
      if (count(operand.modes & ~shared) > 1)
        operand = materialize(sum, sum.sum_type, ordered_like(operand, sum.kept), {});
      operand.modes = sum.kept;
    }
  }

  [[nodiscard]] double count(ModeSet modes) const {
    double elements = 1;
    for (const int mode : list_of(modes)) elements *= static_cast<double>(extents_[mode]);
    return elements;
  }

  /// `copies` arrays with modes from slowest to fastest; the second copy is the first one's imaginary part.
  Array temporary(DType type, const std::vector<int>& rows, const std::vector<int>& row, int copies) {
    std::vector<int> order = rows;
    order.insert(order.end(), row.begin(), row.end());
    std::vector<std::int64_t> extents;
    extents.reserve(order.size());
    for (const int mode : order) extents.push_back(blank_.extents[mode]);
    checked_count(extents, size_of(type) * copies, "an intermediate product");

    Array array{.tensor = {.type = type, .strides = Strides(blank_.extents.size())}};
    std::int64_t elements = 1;
    for (std::size_t i = order.size(); i-- > 0;) {
      array.tensor.strides[order[i]] = extents[i] == 1 ? 0 : elements;
      array.modes |= mode_bit(order[i]);
      elements *= extents[i];
      if (i == rows.size()) elements = padded_row(elements, type);
    }
    array.tensor.buffer = program_.buffers.add_temporary(elements * copies * size_of(type));
    if (copies == 2) array.imag_offset = elements;
    return array;
  }

  /// A real array whose last mode holds two parts, as a complex one.
  [[nodiscard]] Array as_complex(Array array) const {
    array.imag_offset = std::exchange(array.tensor.strides[part_], 0);
    array.modes &= ~mode_bit(part_);
    return array;
  }

  Array materialize(const Sum& sum, DType type, const std::vector<int>& rows, std::vector<int> row) {
    const bool complex = std::ranges::any_of(sum.factors, &Array::is_complex);
    if (complex) row.push_back(part_);
    const Array result = complex ? as_complex(temporary(type, rows, row, 1)) : temporary(type, rows, row, 1);
    ProblemWriter writer(blank_);
    writer.store(result, writer.evaluate(sum));
    program_.problems.push_back(writer.finish());
    return result;
  }

  Sum real_product(Array a, Array b, ModeSet kept) {
    DType operand_type = promote(a.tensor.type, b.tensor.type);
    if (size_of(type_) > 1 || operand_type == DType::kBool) operand_type = promote(operand_type, type_);
    if (a.is_complex() && b.is_complex()) {
      const bool a_is_smaller = count(a.modes) < count(b.modes);
      expand(a_is_smaller ? a : b, a_is_smaller ? b : a, kept);
    }
    return {{std::move(a), std::move(b)}, kept, operand_type, computing_type_of(type_)};
  }

  /// With the parts of `other` as one more summed mode, (re, -im) gives the product's real part and (im, re) its
  /// imaginary one.
  void expand(Array& smaller, Array& other, ModeSet kept) {
    ModeSet varying = smaller.modes;
    for (const int mode : list_of(varying)) varying &= smaller.tensor.strides[mode] == 0 ? ~mode_bit(mode) : varying;
    std::vector<int> row = ordered_like(other, varying & ~kept);
    row.push_back(part_);
    Array expanded = temporary(type_, ordered_like(smaller, varying & kept), row, 2);

    ProblemWriter writer(blank_);
    const Parts parts = writer.load(smaller);
    Array half = as_complex(expanded);
    writer.store(half, {parts.real, -parts.imag});
    half.tensor.offset += expanded.imag_offset;
    writer.store(half, {parts.imag, parts.real});
    program_.problems.push_back(writer.finish());

    expanded.modes |= smaller.modes;
    smaller = std::move(expanded);
    other.tensor.strides[part_] = std::exchange(other.imag_offset, 0);
    other.modes |= mode_bit(part_);
  }

  Program& program_;
  const Problem& blank_;
  DType type_;  ///< The real type to which the operands promote.
  int part_;
  std::vector<std::int64_t> extents_;  ///< Those by which costs are compared.
};

}  // namespace

Problem blank_problem(const Contraction& contraction, Precision precision, bool batch_invariant) {
  Problem blank;
  blank.extents = contraction.extents;
  blank.extents.push_back(2);
  blank.mode_names = contraction.mode_names;
  blank.mode_names.emplace_back("'");
  blank.precision = precision;
  blank.batch_invariant = batch_invariant;
  return blank;
}

std::int64_t padded_row(std::int64_t elements, DType type) {
  const int unit = Buffers::kLargestAlignmentClass / size_of(type);
  return elements < unit ? elements : round_up(elements, unit);
}

Sum last_product(Program& program, const Problem& blank, std::vector<Array> operands, ModeSet output, DType type) {
  return ProductChain(program, blank, type).last_product(std::move(operands), output);
}

}  // namespace einfuse
