#include "problem/summands.hpp"

#include <algorithm>
#include <functional>
#include <iterator>
#include <span>
#include <utility>

#include "core/types.hpp"
#include "problem/coding.hpp"
#include "problem/products.hpp"
#include "problem/rewrite.hpp"
#include "problem/router.hpp"

namespace einfuse {
namespace {

using epilogue::kEveryPosition;
using epilogue::list_of;
using epilogue::Positions;

/// Its factors.
using Summand = std::vector<Array>;

/// A stack alone unrolls an epilogue to at most so many positions, which one kernel holds side by side.
constexpr double kMostUnrolled = 4;
/// Each takes room in a kernel's parameter.
constexpr std::size_t kMostAddends = 7;

using einfuse::modes_of;

ModeSet modes_of(const Summand& summand) {
  ModeSet modes = 0;
  for (const Array& factor : summand) modes |= factor.modes;
  return modes;
}

ModeSet routed_modes_of(const Sum& sum) {
  ModeSet modes = sum.groups ? sum.groups->rows | sum.groups->mode : 0;
  for (const Mask& mask : sum.masks) modes |= mask.index.modes;
  for (const Array& factor : sum.factors) modes |= factor.lookup ? modes_of(factor.lookup->index.strides) : 0;
  return modes;
}

class Summands {
 public:
  Summands(Program& program, const Problem& blank, const Contraction& contraction, DType type)
      : program_(program), blank_(blank), contraction_(contraction), output_(contraction.output_modes()), type_(type) {}

  Sum whole_sum(std::vector<Array> arrays, const epilogue::Expression& expression) {
    Sum sum{.sum_type = real_part_of(computing_type_of(type_))};
    std::vector<Summand> summands = written_summands(std::move(arrays));
    std::erase_if(summands, [&](const Summand& summand) { return count(modes_of(summand) | output_) == 0; });
    decode_unreadable(summands, expression.sliced_modes());
    if (contraction_.has_stacks()) summands = with_stacks_resolved(std::move(summands), expression);
    // The longest sum takes the epilogue, since it hides most of it.
    std::ranges::stable_sort(summands, {}, [&](const Summand& summand) { return count(modes_of(summand) & ~output_); });
    if (summands.empty()) return sum;
    sum = routed_product(program_, blank_, std::move(summands.back()), output_, type_, contraction_.path);
    summands.pop_back();
    for (Summand& summand : summands) {
      Sum other = routed_product(program_, blank_, std::move(summand), output_, type_, contraction_.path);
      if (std::optional<Addend> addend = as_addend(other, sum)) {
        sum.addends.push_back(std::move(*addend));
      } else {
        other.earlier = sum.earlier;
        sum.earlier = stored(other);
      }
    }
    // An epilogue that slices a mode fixes its position, which the routing cannot follow.
    if ((routed_modes_of(sum) & expression.sliced_modes()) == 0) return sum;
    return {{stored(sum)}, output_, sum.sum_type, sum.sum_type};
  }

 private:
  [[nodiscard]] double count(ModeSet modes) const {
    double elements = 1;
    for (const int mode : list_of(modes)) elements *= static_cast<double>(blank_.extents[mode]);
    return elements;
  }

  [[nodiscard]] Positions only_at(int mode, int position) const {
    Positions positions(blank_.extents.size(), kEveryPosition);
    positions[mode] = position;
    return positions;
  }

  /// Whether a product will read the factor's codes as they are.
  [[nodiscard]] bool stays_coded(const Array& factor, const Summand& summand, ModeSet sliced) const {
    const Coding& coding = *factor.coding;
    ModeSet shared = output_;
    ModeSet routed = 0;
    int others = 0;
    for (const Array& other : summand) {
      if (&other == &factor) continue;
      shared |= other.modes;
      others += other.selector ? 0 : 1;
      if (!other.selector || other.selector->mark == Mark::kSegments) continue;
      const bool only_looks_up = other.selector->mark == Mark::kRows && (other.selector->mode & output_) == 0;
      routed |= only_looks_up ? other.selector->mode : other.modes;
    }
    const ModeSet varying = modes_of(factor.tensor.strides);
    const auto fits = [&](const Tensor& table) { return (modes_of(table.strides) & ~varying) == 0; };
    const bool is_in_lines = coding.packed == 0 || factor.tensor.strides[first_mode(coding.packed)] == 1;
    return others > 0 && !is_complex(type_) && (factor.modes & (routed | ~shared)) == 0 && is_in_lines &&
           (coding.packed & sliced) == 0 && coding.tables[0].type != DType::kF64 &&
           std::ranges::all_of(coding.tables, fits);
  }

  void decode_unreadable(std::vector<Summand>& summands, ModeSet sliced) {
    for (const Factor& factor : contraction_.factors) sliced |= factor.is_stack() ? mode_bit(factor.stack_mode) : 0;
    for (Summand& summand : summands) {
      for (Array& factor : summand) {
        if (!factor.coding || stays_coded(factor, summand, sliced)) continue;
        factor = factor.members.empty() ? decoded(factor) : dense_stack(factor);
      }
    }
  }

  /// An array that can take the values of `model`, with its modes in the same order and before them any `slowest`.
  Array temporary_like(const Array& model, std::vector<int> slowest, const std::string& what) {
    std::vector<int> order = list_of(model.modes);
    std::ranges::stable_sort(order, std::greater{}, [&](int own) { return std::abs(model.tensor.strides[own]); });
    order.insert(order.begin(), slowest.begin(), slowest.end());
    DType type = model.is_complex ? complex_of(model.tensor.type) : model.tensor.type;
    if (model.coding) type = decoded_type_of(*model.coding, real_part_of(type_));
    return temporary_array(program_.buffers, type, order, blank_.extents, what);
  }

  void copy(const Array& from, const Array& to) {
    if (from.coding) {
      std::ranges::move(decoding_of(blank_, from.tensor, *from.coding, to.tensor, program_.buffers),
                        std::back_inserter(program_.problems));
      return;
    }
    ProblemWriter writer(blank_);
    writer.store(to, writer.load(from));
    program_.problems.push_back(writer.finish());
  }

  Array decoded(const Array& coded) {
    Array values = temporary_like(coded, {}, "a decoded operand");
    copy(coded, values);
    return values;
  }

  std::vector<Summand> written_summands(std::vector<Array> arrays) {
    std::vector<Summand> summands(contraction_.summands());
    for (const Factor& factor : contraction_.factors) {
      const auto own = std::span(arrays).subspan(factor.first, factor.arrays);
      summands[factor.summand].push_back(own.size() == 1 ? std::move(own[0]) : stack_of(own, factor.stack_mode));
    }
    return summands;
  }

  Array stack_of(std::span<const Array> members, int mode) {
    Array stack = members[0];
    stack.modes |= mode_bit(mode);
    const auto lies_alike = [&](const Array& member) {
      return member.tensor.strides == stack.tensor.strides && member.is_conjugated == stack.is_conjugated &&
             (!stack.coding ||
              std::ranges::equal(member.coding->tables, stack.coding->tables, {}, &Tensor::strides, &Tensor::strides));
    };
    if (count(stack.modes) != 0 && !std::ranges::all_of(members, lies_alike)) return dense_stack(members, mode);
    stack.stack_mode = mode;
    for (const Array& member : members) stack.members.push_back(member.tensor.buffer);
    return stack;
  }

  Array dense_stack(std::span<const Array> members, int mode) {
    Array dense = temporary_like(members[0], {mode}, "a stack");
    for (int position = 0; position < std::ssize(members); ++position)
      copy(members[position], moved_to(dense, only_at(mode, position)));
    return dense;
  }

  Array dense_stack(const Array& stack) {
    std::vector<Array> members;
    members.reserve(stack.members.size());
    for (int i = 0; i < std::ssize(stack.members); ++i)
      members.push_back(moved_to(stack, only_at(stack.stack_mode, i)));
    return dense_stack(members, stack.stack_mode);
  }

  /// A stack along a summed mode becomes a summand for each of its arrays. One along an output mode stays if the last
  /// product reads it and the epilogue can be unrolled along that mode, and is copied otherwise.
  std::vector<Summand> with_stacks_resolved(std::vector<Summand> summands, const epilogue::Expression& expression) {
    const auto is_summed_stack = [&](const Array& x) { return !x.members.empty() && !contains(output_, x.stack_mode); };
    const ModeSet sliced = expression.sliced_modes();
    ModeSet unrolled = sliced;
    for (Summand& summand : summands) {
      ModeSet selected = 0;
      for (const Array& factor : summand) selected |= factor.selector ? factor.modes : 0;
      const bool is_last_product = summands.size() == 1 && routes_in_place(summand, output_) && !is_complex(type_) &&
                                   std::ranges::none_of(summand, is_summed_stack) && (selected & sliced) == 0;
      for (Array& factor : summand) {
        if (factor.members.empty()) continue;
        const ModeSet mode = mode_bit(factor.stack_mode);
        if ((selected & mode) != 0) factor = dense_stack(factor);
        if (factor.members.empty() || is_summed_stack(factor)) continue;
        ModeSet shared = output_;
        for (const Array& other : summand) shared |= &other == &factor ? 0 : other.modes;
        const bool unrolls =
            (sliced & mode) != 0 || (expression.ranked.empty() && count(unrolled | mode) <= kMostUnrolled);
        if (is_last_product && unrolls && (factor.modes & ~shared) == 0) {
          unrolled |= mode;
        } else {
          factor = dense_stack(factor);
        }
      }
    }
    std::vector<Summand> resolved;
    for (std::size_t next = 0; next < summands.size(); ++next) {
      Summand summand = std::move(summands[next]);
      const auto stack = std::ranges::find_if(summand, is_summed_stack);
      if (stack == summand.end()) {
        resolved.push_back(std::move(summand));
        continue;
      }
      const int mode = stack->stack_mode;
      // Each further mode would multiply the count of summands.
      for (Array& factor : summand) {
        if (is_summed_stack(factor) && factor.stack_mode != mode) factor = dense_stack(factor);
      }
      for (int position = 0; position < std::ssize(stack->members); ++position) {
        for (Array& factor : summands.emplace_back(summand)) factor = moved_to(factor, only_at(mode, position));
      }
    }
    return resolved;
  }

  [[nodiscard]] bool are_alike(const Array& x, const Array& y) const {
    return x.tensor.type == y.tensor.type && std::ranges::all_of(list_of(output_), [&](int mode) {
             return blank_.extents[mode] == 1 || (x.tensor.strides[mode] == 0) == (y.tensor.strides[mode] == 0);
           });
  }

  /// There is none unless its summed modes lie as one in both factors.
  [[nodiscard]] std::optional<Addend> as_addend(const Sum& sum, const Sum& host) const {
    // Whether one kernel takes addends depends on strides, and so could change a row's bits with the count of rows.
    if (sum.is_routed() || host.is_routed()) return std::nullopt;
    const auto is_coded = [](const Array& factor) { return factor.coding.has_value(); };
    if (std::ranges::any_of(sum.factors, is_coded) || std::ranges::any_of(host.factors, is_coded)) return std::nullopt;
    if (blank_.batch_invariant || is_complex(type_) || !is_floating(sum.sum_type)) return std::nullopt;
    if (sum.factors.size() != 2 || host.factors.size() != 2 || sum.operand_type != host.operand_type ||
        host.addends.size() == kMostAddends)
      return std::nullopt;
    const std::size_t first = are_alike(sum.factors[0], host.factors[0]) ? 0 : 1;
    const Array& a = sum.factors[first];
    const Array& b = sum.factors[1 - first];
    if (!are_alike(a, host.factors[0]) || !are_alike(b, host.factors[1])) return std::nullopt;

    Addend addend{.a = {a.tensor}, .b = {b.tensor}};
    for (const int mode : in_order_of(a.tensor.strides, (a.modes | b.modes) & ~output_)) {
      for (Addend::Operand* operand : {&addend.a, &addend.b}) {
        const std::int64_t stride = std::exchange(operand->tensor.strides[mode], 0);
        if (addend.depth == 1) operand->step = stride;
        if (blank_.extents[mode] > 1 && stride != operand->step * addend.depth) return std::nullopt;
      }
      addend.depth *= blank_.extents[mode];
    }
    return addend;
  }

  Array stored(const Sum& sum) {
    Array total = sum.earlier ? *sum.earlier
                              : temporary_array(program_.buffers, computing_type_of(type_), list_of(output_),
                                                blank_.extents, "a sum of products");
    ProblemWriter writer(blank_);
    writer.store(total, writer.evaluate(sum));
    program_.problems.push_back(writer.finish());
    return total;
  }

  Program& program_;
  const Problem& blank_;
  const Contraction& contraction_;
  ModeSet output_;
  DType type_;
};

}  // namespace

Sum whole_sum(Program& program, const Problem& blank, const Contraction& contraction, std::vector<Array> arrays,
              DType type, const epilogue::Expression& expression) {
  return Summands(program, blank, contraction, type).whole_sum(std::move(arrays), expression);
}

}  // namespace einfuse
