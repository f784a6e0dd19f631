#include "problem/complex.hpp"

#include <algorithm>
#include <utility>

#include "core/views.hpp"
#include "problem/products.hpp"
#include "problem/rewrite.hpp"
#include "problem/routing.hpp"
#include "problem/writer.hpp"

namespace einfuse {
namespace {

/// With the parts of the other operand as one more summed mode, (re, -im) gives the product's real part and (im, re)
/// its imaginary one.
class Expansion {
 public:
  Expansion(const Problem& problem, bool of_a)
      : blank_(blank(problem, ~ModeSet{0})), product_(*problem.product), of_a_(of_a), strides_(problem.rank()) {
    const Tensor& other = of_a ? product_.b : product_.a;
    const ModeSet modes = modes_of(operand().strides);
    const ModeSet summed = product_.contracted & ~group_modes_of(product_);
    const auto lay = [&](const Tensor& model, ModeSet some) {
      for (const int mode : in_order_of(model.strides, some))
        strides_[mode] = std::exchange(elements_, elements_ * problem.extents[mode]);
    };
    checked_count(blank(problem, modes).extents, 4 * size_of(product_.operand_type), "a rearranged operand");
    lay(other, modes & summed);
    elements_ = padded_row(elements_, product_.operand_type);
    lay(operand(), modes & ~summed);
  }

  /// Of each of a plane's two halves.
  [[nodiscard]] std::int64_t elements() const { return elements_; }
  [[nodiscard]] Tensor at(int buffer, std::int64_t offset) const {
    return {buffer, offset, product_.operand_type, strides_};
  }

  [[nodiscard]] Problem pass(const Plane& plane, Tensor to) const {
    ProblemWriter writer(blank_);
    const auto [real, imag] = writer.load({.tensor = part_of(plane.of(operand()), 0),
                                           .is_complex = true,
                                           .is_conjugated = of_a_ && product_.conjugates_a});
    const bool conjugates_other = !of_a_ && product_.conjugates_a;
    writer.store({.tensor = to, .is_complex = true}, {real, conjugates_other ? imag : -imag});
    to.offset += elements_;
    writer.store({.tensor = to, .is_complex = true}, {imag, conjugates_other ? -real : real});
    return writer.finish();
  }

 private:
  [[nodiscard]] const Tensor& operand() const { return of_a_ ? product_.a : product_.b; }

  Problem blank_;
  Product product_;
  bool of_a_;
  Strides strides_;
  std::int64_t elements_ = 2;
};

}  // namespace

Tensor as_complex(Tensor real) {
  real.type = complex_of(real.type);
  real.offset /= 2;
  for (std::int64_t& stride : real.strides) stride /= 2;
  return real;
}

Tensor part_of(Tensor complex, int part) {
  complex.type = real_part_of(complex.type);
  complex.offset = 2 * complex.offset + part;
  for (std::int64_t& stride : complex.strides) stride *= 2;
  return complex;
}

bool are_parts(const Tensor& real, const Tensor& imaginary) {
  return (real.type == DType::kF32 || real.type == DType::kF64) && part_of(as_complex(real), 0) == real &&
         part_of(as_complex(real), 1) == imaginary;
}

bool is_one_complex_sum(const Product& product) {
  const std::vector<Accumulator>& sums = product.accumulators;
  return sums.size() == 2 && !sums[0].is_imaginary && sums[1].is_imaginary && sums[0].a == sums[1].a &&
         sums[0].b == sums[1].b;
}

std::vector<Problem> with_real_operands(Problem problem, Buffers& buffers) {
  Product& product = *problem.product;
  // The choice changes the order of an imaginary part's terms, so it must not follow the count of rows.
  const bool of_a = !problem.batch_invariant && elements_in(problem, modes_of(product.a.strides)) <
                                                    elements_in(problem, modes_of(product.b.strides));
  const Expansion expansion(problem, of_a);
  const std::int64_t pitch = 2 * expansion.elements();
  const std::vector<Plane> planes = renumber_planes(product, of_a, pitch);
  const int buffer = buffers.add_temporary(std::ssize(planes) * pitch * size_of(product.operand_type));
  std::vector<Problem> problems;
  problems.reserve(planes.size() + 1);
  for (const Plane& plane : planes)
    problems.push_back(expansion.pass(plane, expansion.at(buffer, std::ssize(problems) * pitch)));

  for (Accumulator& sums : product.accumulators) {
    (of_a ? sums.a : sums.b).offset += std::exchange(sums.is_imaginary, false) ? expansion.elements() : 0;
    (of_a ? sums.b : sums.a).offset *= 2;
  }
  Tensor& other = of_a ? product.b : product.a;
  other = part_of(other, 0);
  (of_a ? product.a : product.b) = expansion.at(buffer, 0);
  product.conjugates_a = false;
  const int part = add_mode(problem, 2, "'");
  product.a.strides[part] = product.b.strides[part] = 1;
  product.contracted |= mode_bit(part);
  problems.push_back(simplified(std::move(problem)));
  return problems;
}

int add_term(Graph& graph, const Product& product, const Accumulator& accumulator,
             const std::function<int(Tensor)>& operand) {
  const Tensor a = accumulator.a.of(product.a);
  const Tensor b = accumulator.b.of(product.b);
  const auto times = [&](Tensor left, Tensor right) {
    const int first = operand(std::move(left));
    return add_pointwise(graph, Op::kMultiply, product.sum_type, {first, operand(std::move(right))});
  };
  if (!is_complex(a.type)) return times(a, b);
  const int crossed = accumulator.is_imaginary ? 1 : 0;
  const int first = times(part_of(a, 0), part_of(b, crossed));
  const int second = times(part_of(a, 1), part_of(b, 1 - crossed));
  const bool subtracts = accumulator.is_imaginary == product.conjugates_a;
  return add_pointwise(graph, subtracts ? Op::kSubtract : Op::kAdd, product.sum_type, {first, second});
}

}  // namespace einfuse
