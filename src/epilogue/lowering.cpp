#include "epilogue/lowering.hpp"

#include <algorithm>
#include <limits>

#include "core/types.hpp"
#include "epilogue/complex.hpp"

namespace einfuse::epilogue {
namespace {

using Form = Term::Form;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// What a reduction gives over nothing.
Number identity_of(Op op) {
  if (op == Op::kReduceMax) return {-kInfinity, std::numeric_limits<std::int64_t>::min()};
  if (op == Op::kReduceMin) return {kInfinity, std::numeric_limits<std::int64_t>::max()};
  return {};
}

/// Whether the term only selects or repeats its argument's elements, and so rounds nothing.
bool rearranges(const Term& term) { return term.form == Form::kSlice || term.is(Formula::kBroadcast); }

Wire floor_of(Wire x) {
  const Wire nearest = apply(Op::kRound, x);
  return where(less(x, nearest), nearest - x.like(1), nearest);
}

/// Small whole powers are products, which are cheaper and exact where they can be.
Wire power_of(Wire x, Wire exponent) {
  const Node& given = (*x.builder)[exponent];
  const double whole = given.op == Op::kConstant ? given.value.real : 0;
  if (whole == 1) return x;
  if (whole == 2) return x * x;
  return whole == 3 ? x * x * x : apply(Op::kPow, x, exponent);
}

}  // namespace

Lowering::Lowering(const Expression& expression, const Scope& scope, GraphBuilder& builder, Leaves& leaves,
                   ModeSet unrolled)
    : expression_(expression),
      scope_(scope),
      builder_(builder),
      leaves_(leaves),
      sliced_(expression.sliced_modes() | unrolled),
      known_(expression.terms.size()) {}

std::vector<std::pair<Positions, Parts>> Lowering::result(int term) {
  const Term& whole = expression_.terms[term];
  const int stored = whole.form == Form::kCast && !whole.to_four_bits ? whole.arguments[0] : term;
  std::vector<std::pair<Positions, Parts>> pieces;
  for (const Positions& positions : unroll(whole.modes)) {
    pieces.emplace_back(positions, exact_value(stored, positions));
  }
  return pieces;
}

std::vector<std::pair<Positions, Parts>> Lowering::whole(int term) {
  const Term& source = expression_.terms[term];
  std::vector<std::pair<Positions, Parts>> pieces;
  for (const Positions& positions : unroll(source.modes)) {
    pieces.emplace_back(positions, value(term, positions, real_part_of(source.type)));
  }
  return pieces;
}

std::vector<std::pair<Positions, std::array<Wire, 2>>> Lowering::selection(int term) {
  const Term& source = expression_.terms[term];
  const ModeSet rows = expression_.terms[source.arguments[0]].modes & ~source.over;
  std::vector<std::pair<Positions, std::array<Wire, 2>>> pieces;
  for (const Positions& positions : unroll(rows)) {
    const Wire x = value(source.arguments[0], positions, source.argument_type).real;
    pieces.emplace_back(positions, builder_.select(x, source.over, rows & ~sliced_, source.position));
  }
  return pieces;
}

std::vector<Positions> Lowering::unroll(const Positions& start, ModeSet modes) const {
  std::vector<Positions> all{start};
  for (const int mode : list_of(modes)) {
    const std::int64_t extent = expression_.extent_in(scope_, mode);
    if (extent == 0) return {};
    if (!contains(sliced_, mode)) continue;
    std::vector<Positions> longer;
    for (Positions& positions : all) {
      for (positions[mode] = 0; positions[mode] < extent; ++positions[mode]) longer.push_back(positions);
    }
    all = std::move(longer);
  }
  return all;
}

Parts Lowering::value(int term, const Positions& given, DType type) {
  const Term& source = expression_.terms[term];
  Positions cleared;
  if (const ModeSet lacking = sliced_ & ~source.modes; lacking != 0) {
    cleared = given;
    for (const int mode : list_of(lacking)) cleared[mode] = kEveryPosition;
  }
  const Positions& positions = cleared.empty() ? given : cleared;
  Parts parts;
  if (const std::optional<Parts> stored = leaves_.stored(term, positions)) {
    parts = *stored;
  } else if (source.arguments.empty() || rearranges(source)) {
    parts = evaluate(source, positions, type);
  } else if (const auto known = std::ranges::find(known_[term], positions, &std::pair<Positions, Parts>::first);
             known != known_[term].end()) {
    parts = known->second;
  } else {
    parts = evaluate(source, positions, real_part_of(source.type));
    known_[term].emplace_back(positions, parts);
  }
  return {builder_.convert(parts.real, type), parts.imag ? builder_.convert(parts.imag, type) : Wire{}};
}

Parts Lowering::exact_value(int term, const Positions& positions) {
  int origin = term;
  while (rearranges(expression_.terms[origin])) origin = expression_.terms[origin].arguments[0];
  const Term& source = expression_.terms[origin];
  const ConstView* array = source.form == Form::kInput ? scope_.inputs[source.input].value.array() : nullptr;
  if (array != nullptr) return value(term, positions, real_part_of(computing_type_of(array->type)));
  const bool is_host_number = source.form == Form::kLiteral || source.form == Form::kInput;
  return value(term, positions, is_host_number && is_floating(source.type) ? DType::kF64 : real_part_of(source.type));
}

Parts Lowering::evaluate(const Term& term, const Positions& positions, DType type) {
  switch (term.form) {
    case Form::kAccumulator:
      return leaves_.accumulator(positions);
    case Form::kInput:
      return leaves_.input(term, positions, type);
    case Form::kLiteral:
      return {builder_.constant(type, {term.literal.real, term.literal.integer}),
              is_complex(term.type) ? builder_.constant(type, {term.literal.imag}) : Wire{}};
    case Form::kIndex:
      return {index(list_of(term.over)[0], positions)};
    case Form::kExtent:
      return {leaves_.count(term.over, type)};
    case Form::kCast:
      return cast(term, positions);
    case Form::kSlice: {
      Positions cut = positions;
      cut[list_of(term.over)[0]] = term.position;
      return value(term.arguments[0], cut, type);
    }
    default:
      if (term.is(Formula::kUniform)) return {uniform(term, positions)};
      if (term.drops_out()) return {dropout(term, positions)};
      if (term.function->modes == Modes::kNone) return pointwise(term, positions);
      if (term.function->modes == Modes::kDrop) return reduction(term, positions);
      if (term.function->formula == Formula::kBroadcast) return value(term.arguments[0], positions, type);
      return {normalization(term, positions)};
  }
}

Wire Lowering::index(int mode, const Positions& positions) {
  const bool is_unrolled = positions[mode] != kEveryPosition;
  return is_unrolled ? builder_.constant(DType::kI64, {.integer = positions[mode]}) : leaves_.index(mode_bit(mode));
}

Parts Lowering::cast(const Term& term, const Positions& positions) {
  const Parts parts = exact_value(term.arguments[0], positions);
  const auto round = [&](Wire part) {
    return part ? builder_.cast(part, real_part_of(term.argument_type), real_part_of(term.type)) : Wire{};
  };
  if (!term.to_four_bits) return {round(parts.real), round(parts.imag)};
  const Wire byte = round(parts.real);
  const double lowest = term.argument_type == DType::kI8 ? -8 : 0;
  return {apply(Op::kMinimum, apply(Op::kMaximum, byte, byte.like(lowest)), byte.like(lowest + 15))};
}

Parts Lowering::pointwise(const Term& term, const Positions& positions) {
  const Function& function = *term.function;
  std::vector<Parts> arguments;
  std::vector<Wire> reals;
  arguments.reserve(term.arguments.size());
  reals.reserve(term.arguments.size());
  for (const int argument : term.arguments) {
    const bool is_condition = function.typing == Typing::kChoice && arguments.empty();
    arguments.push_back(value(argument, positions, is_condition ? DType::kBool : real_part_of(term.argument_type)));
    reals.push_back(arguments.back().real);
  }
  const Wire x = reals[0];
  switch (function.formula) {
    case Formula::kSwappedOp:
      return {apply(function.op, reals[1], x)};
    case Formula::kQuickGelu:
      return {x * apply(Op::kSigmoid, x * x.like(1.702))};
    case Formula::kSquaredRelu:
      return {apply(Op::kRelu, x) * apply(Op::kRelu, x)};
    case Formula::kLeakyRelu:
      return {where(less(x.like(0), x), x, x * reals[1])};
    case Formula::kClamp:
      return {apply(Op::kMinimum, apply(Op::kMaximum, x, reals[1]), reals[2])};
    case Formula::kFloor:
      return {floor_of(x)};
    case Formula::kCeil:
      return {-floor_of(-x)};
    case Formula::kSign:
      return {where(less(x.like(0), x), x.like(1), where(less(x, x.like(0)), x.like(-1), x.like(0)))};
    case Formula::kPower:
      return {power_of(x, reals[1])};
    case Formula::kIdentity:
      return arguments[0];
    case Formula::kConj:
      return {x, arguments[0].imag ? -arguments[0].imag : Wire{}};
    case Formula::kReal:
      return {x};
    case Formula::kImag:
      return {arguments[0].imag_or_zero()};
    default:
      if (is_complex(term.argument_type)) return apply_complex(function.op, arguments);
      return {builder_.pointwise(function.op, reals)};
  }
}

Wire Lowering::uniform(const Term& term, const Positions& positions) {
  // The powers of a good multiplier for a congruential generator (Knuth's, for MMIX) keep all rows' counters apart.
  constexpr std::uint64_t kMultiplier = 6364136223846793005;
  Wire row = builder_.constant(DType::kI64, {});
  Wire column = row;
  const auto add_to_row = [&](Wire coordinate, std::uint64_t weight) {
    row = row + coordinate * builder_.constant(DType::kI64, {.integer = static_cast<std::int64_t>(weight)});
  };
  const ModeSet flattened = term.is(Formula::kFlatDropout) ? term.over & (scope_.all_modes() >> 1U) : 0;
  if (flattened != 0) add_to_row(leaves_.index(flattened), kMultiplier);
  for (const int mode : list_of(term.over & ~flattened)) {
    std::uint64_t weight = 1;
    for (int later = expression_.origin_of(mode) + 1; later < expression_.output_rank; ++later) weight *= kMultiplier;
    if (weight == 1) {
      column = index(mode, positions);
    } else {
      add_to_row(index(mode, positions), weight);
    }
  }
  const Wire seed = value(term.arguments.back(), positions, DType::kI64).real;
  return builder_.convert(builder_.pointwise(Op::kUniform, {seed, row, column}), term.type);
}

Wire Lowering::dropout(const Term& term, const Positions& positions) {
  const Wire x = value(term.arguments[0], positions, term.type).real;
  const Wire given = value(term.arguments[1], positions, term.type).real;
  // A probability that lies on the device cannot be checked, so a wrong one gives NaN.
  const Wire is_valid =
      apply(Op::kAnd, apply(Op::kLessEqual, x.like(0), given), apply(Op::kLessEqual, given, x.like(1)));
  const Wire probability = where(is_valid, given, x.like(std::numeric_limits<double>::quiet_NaN()));
  return where(less(uniform(term, positions), probability), x.like(0), x * (x.like(1) / (x.like(1) - probability)));
}

Lowering::Row Lowering::row_of(const Term& term, const Positions& positions, bool imaginary) {
  Row row{{}, term.over & ~sliced_, real_part_of(term.argument_type)};
  for (const Positions& member : unroll(positions, term.over)) {
    const Parts parts = value(term.arguments[0], member, row.type);
    row.values.push_back(imaginary ? parts.imag_or_zero() : parts.real);
  }
  return row;
}

Wire Lowering::reduce(Op op, Row row) {
  if (row.values.empty()) {
    Number identity = identity_of(op);
    if (row.type == DType::kI32) identity.integer >>= 32;
    return builder_.constant(row.type, identity);
  }
  // The two-argument reductions take one value, so over several they are written out.
  if (row.values.size() > 1 && op == Op::kReduceSumExp) {
    const Wire shift = finite_shift(reduce(Op::kReduceMax, row));
    for (Wire& x : row.values) x = apply(Op::kExp, x - shift);
    op = Op::kReduceSum;
  } else if (row.values.size() > 1 && op == Op::kReduceSquaredDeviation) {
    const Wire count = leaves_.count(row.modes, row.type) * row.values[0].like(static_cast<double>(row.values.size()));
    const Wire mean = reduce(Op::kReduceSum, row) / count;
    for (Wire& x : row.values) x = (x - mean) * (x - mean);
    op = Op::kReduceSum;
  }
  Op combine = Op::kAdd;
  if (op == Op::kReduceMax) combine = Op::kMaximum;
  if (op == Op::kReduceMin) combine = Op::kMinimum;
  Wire total;
  for (const Wire x : row.values) total = total ? apply(combine, total, x) : x;
  return builder_.reduce(op, total, row.modes);
}

Parts Lowering::reduction(const Term& term, const Positions& positions) {
  const auto reduce_part = [&](const Row& row) {
    switch (term.function->formula) {
      case Formula::kMean:
        return reduce(Op::kReduceSum, row) / leaves_.count(term.over, row.type);
      case Formula::kVariance:
        return moments(row, leaves_.count(term.over, row.type)).second;
      case Formula::kLogSumExp:
        // Where the maximum is infinite, the logarithm is the same infinity.
        return reduce(Op::kReduceMax, row) + apply(Op::kLog, reduce(Op::kReduceSumExp, row));
      case Formula::kFirstExtremum:
        return first_extremum(term, positions, row);
      default:
        return reduce(term.function->op, row);
    }
  };
  return {reduce_part(row_of(term, positions)),
          is_complex(term.type) ? reduce_part(row_of(term, positions, true)) : Wire{}};
}

Wire Lowering::first_extremum(const Term& term, const Positions& positions, Row row) {
  if (row.values.empty()) return builder_.constant(DType::kI64, {.integer = -1});
  const Wire extremum = reduce(term.function->op, row);
  const Wire none = builder_.constant(DType::kI64, identity_of(Op::kReduceMin));
  const std::vector<Positions> members = unroll(positions, term.over);
  for (std::size_t i = 0; i < members.size(); ++i) {
    const Wire x = row.values[i];
    // If a row has NaN, its extremum equals nothing.
    const Wire wins = apply(Op::kOr, apply(Op::kEqual, x, extremum), apply(Op::kNotEqual, x, x));
    row.values[i] = where(wins, index(list_of(term.over)[0], members[i]), none);
  }
  row.type = DType::kI64;
  return reduce(Op::kReduceMin, std::move(row));
}

Wire Lowering::normalization(const Term& term, const Positions& positions) {
  const Formula formula = term.function->formula;
  const Wire x = value(term.arguments[0], positions, term.type).real;
  Row row = row_of(term, positions);
  if (formula == Formula::kSoftmax || formula == Formula::kLogSoftmax) {
    const Wire maximum = reduce(Op::kReduceMax, row);
    // The difference is 0, or NaN where the maximum is infinite: such a row is all NaN, as in PyTorch.
    const Wire sum = reduce(Op::kReduceSumExp, row) + (maximum - maximum);  // NOLINT(misc-redundant-expression)
    if (formula == Formula::kLogSoftmax) return (x - maximum) - apply(Op::kLog, sum);
    const Wire probability = apply(Op::kExp, x - maximum) * (x.like(1) / sum);
    if (term.arguments.size() == 1) return probability;
    return where(equal(maximum, -kInfinity), value(term.arguments[1], positions, term.type).real, probability);
  }

  const Term& given_eps = expression_.terms[term.arguments[1]];
  const Wire eps = given_eps.form == Form::kLiteral ? leaves_.fixed(given_eps.literal.real, term.type)
                                                    : value(term.arguments[1], positions, term.type).real;
  const Wire count = leaves_.count(term.over, term.type);
  if (formula == Formula::kRmsNorm) {
    for (Wire& member : row.values) member = member * member;
    return x * apply(Op::kRsqrt, reduce(Op::kReduceSum, row) / count + eps);
  }
  const auto [mean, variance] = moments(row, count);
  return (x - mean) * apply(Op::kRsqrt, variance + eps);
}

std::pair<Wire, Wire> Lowering::moments(const Row& row, Wire count) {
  // The sum of a constant row is rounded too, and a tiny eps would magnify x - mean from one ulp to 1.
  const Wire maximum = reduce(Op::kReduceMax, row);
  const Wire is_constant = apply(Op::kEqual, maximum, reduce(Op::kReduceMin, row));
  return {where(is_constant, maximum, reduce(Op::kReduceSum, row) / count),
          where(is_constant, count.like(0), reduce(Op::kReduceSquaredDeviation, row) / count)};
}

}  // namespace einfuse::epilogue
