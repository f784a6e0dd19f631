#include "interpreter.hpp"

#include <functional>

#include "reference/elements.hpp"

namespace einfuse::fuzz {
namespace {

using epilogue::Term;
using Form = Term::Form;
using reference::is_complex;
using reference::is_integer;

class Interpreter {
 public:
  Interpreter(const Contraction& contraction, const std::vector<ConstView>& operands, const epilogue::Scope& scope)
      : contraction_(contraction), operands_(operands), scope_(scope), coordinates_(contraction.rank()) {}

  std::vector<std::vector<Dual>> results_of(const epilogue::Expression& expression) {
    for (const Term& term : expression.terms) {
      Table table{term.modes};
      for_each_position(term.modes, [&] {
        Dual element = evaluate(term);
        if (is_integer(term.type)) element.slope = 0;
        if (!is_exact(element.slope)) element.slope = kUnknown;
        table.elements.push_back(element);
      });
      tables_.push_back(std::move(table));
    }
    std::vector<std::vector<Dual>> results;
    results.reserve(expression.results.size());
    for (const int result : expression.results) results.push_back(tables_[result].elements);
    return results;
  }

 private:
  struct Table {
    ModeSet modes = 0;
    std::vector<Dual> elements{};
  };

  /// In row-major order. The coordinates end as they began.
  void for_each_position(ModeSet modes, const std::function<void()>& visit) {
    if (modes == 0) return visit();
    const int mode = first_mode(modes);
    const std::int64_t saved = coordinates_[mode];
    for (coordinates_[mode] = 0; coordinates_[mode] < contraction_.extents[mode]; ++coordinates_[mode]) {
      for_each_position(modes & ~mode_bit(mode), visit);
    }
    coordinates_[mode] = saved;
  }

  [[nodiscard]] std::int64_t place_in(ModeSet modes) const {
    std::int64_t place = 0;
    for (int mode = 0; mode < contraction_.output_rank; ++mode) {
      if (contains(modes, mode)) place = place * contraction_.extents[mode] + coordinates_[mode];
    }
    return place;
  }

  [[nodiscard]] Dual known(int term) const { return tables_[term].elements.at(place_in(tables_[term].modes)); }

  [[nodiscard]] Dual read(const ConstView& view, const std::vector<int>& modes) const {
    std::int64_t offset = 0;
    std::int64_t place = 0;
    for (std::size_t i = 0; i < modes.size(); ++i) {
      const std::int64_t coordinate = view.extents[i] == 1 ? 0 : coordinates_[modes[i]];
      offset += coordinate * view.strides[i];
      place = place * view.extents[i] + coordinate;
    }
    return {element_of(view, offset), direction_at(place, view.type)};
  }

  Dual accumulator() {
    Complex sum = 0;
    double magnitude = 0;
    for_each_position((mode_bit(contraction_.rank()) - 1) & ~contraction_.output_modes(), [&] {
      Complex product = 1;
      for (std::size_t i = 0; i < operands_.size(); ++i)
        product *= read(operands_[i], contraction_.dimensions[i]).value;
      sum += product;
      magnitude += std::abs(product);
    });
    // What passes between two products may be bf16, which holds the integers up to 256.
    if (operands_.size() > 2 && magnitude > 256) return {};
    return {sum, direction_at(place_in(scope_.all_modes()), scope_.accumulator_type)};
  }

  [[nodiscard]] Dual cast(const Term& term) const {
    const Dual argument = known(term.arguments[0]);
    if (!is_exact(argument.value)) return {};
    const DType part = reference::part_of(term.argument_type);
    return {{reference::round_to(part, argument.value.real()), argument.value.imag()}, argument.slope};
  }

  Dual slice(const Term& term) {
    std::int64_t& coordinate = coordinates_[first_mode(term.over)];
    const std::int64_t saved = std::exchange(coordinate, term.position);
    const Dual element = known(term.arguments[0]);
    coordinate = saved;
    return element;
  }

  Dual call(const Term& term) {
    std::vector<Dual> values;
    const epilogue::Modes modes = term.function->modes;
    if (modes == epilogue::Modes::kNone) {
      for (const int argument : term.arguments) values.push_back(known(argument));
      return apply_pointwise(term.function->name, values);
    }
    for_each_position(term.over, [&] { values.push_back(known(term.arguments[0])); });
    return apply_to_row(term.function->name, values,
                        modes == epilogue::Modes::kKeep ? known(term.arguments[0]) : Dual{},
                        term.arguments.size() > 1 ? known(term.arguments[1]) : Dual{});
  }

  Dual evaluate(const Term& term) {
    const auto constant = [](const HostScalar& number) { return Dual{{number.real, number.imag}, 0}; };
    switch (term.form) {
      case Form::kAccumulator:
        return accumulator();
      case Form::kInput: {
        const Value& value = scope_.inputs[term.input].value;
        return value.array() != nullptr ? read(*value.array(), term.dimensions) : constant(*value.scalar());
      }
      case Form::kLiteral:
        return constant(term.literal);
      case Form::kIndex:
        return constant(coordinates_[first_mode(term.over)]);
      case Form::kExtent: {
        int count = 0;
        for_each_position(term.over, [&] { ++count; });
        return constant(count);
      }
      case Form::kCast:
        return cast(term);
      case Form::kSlice:
        return slice(term);
      default:
        return call(term);
    }
  }

  const Contraction& contraction_;
  const std::vector<ConstView>& operands_;
  const epilogue::Scope& scope_;
  std::vector<std::int64_t> coordinates_;
  std::vector<Table> tables_;
};

}  // namespace

Complex direction_at(std::int64_t place, DType type) {
  const auto step = [&](int period) { return static_cast<double>(place * 3 % period - 2); };
  return {step(5), is_complex(type) ? step(7) : 0};
}

Complex element_of(const ConstView& view, std::int64_t offset) {
  const int bytes = reference::bytes_of(view.type);
  const std::byte* element = static_cast<const std::byte*>(view.data) + offset * bytes;
  const DType part = reference::part_of(view.type);
  return {reference::decode(part, element), is_complex(view.type) ? reference::decode(part, element + bytes / 2) : 0};
}

std::vector<std::vector<Dual>> interpret(const Contraction& contraction, const std::vector<ConstView>& operands,
                                         const epilogue::Scope& scope, const epilogue::Expression& expression) {
  return Interpreter(contraction, operands, scope).results_of(expression);
}

}  // namespace einfuse::fuzz
