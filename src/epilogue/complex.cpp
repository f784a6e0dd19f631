#include "epilogue/complex.hpp"

#include <limits>
#include <numbers>

#include "core/text.hpp"
#include "einfuse/error.hpp"

namespace einfuse::epilogue {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A null wire is an exact zero: it costs nothing, and makes no NaN of an infinite partner.
Wire plus(Wire x, Wire y) {
  if (!x || !y) return x ? x : y;
  return x + y;
}
Wire minus(Wire x, Wire y) {
  if (!y) return x;
  return x ? x - y : -y;
}
Wire times(Wire x, Wire y) { return x && y ? x * y : Wire{}; }
Wire over(Wire x, Wire y) { return x ? x / y : Wire{}; }

Parts multiply(Parts x, Parts y) {
  return {minus(x.real * y.real, times(x.imag, y.imag)), plus(times(x.real, y.imag), times(x.imag, y.real))};
}

Parts choose(Wire condition, Parts x, Parts y) {
  return {where(condition, x.real, y.real), where(condition, x.imag_or_zero(), y.imag_or_zero())};
}

Wire larger_part(Parts z) { return apply(Op::kMaximum, apply(Op::kAbs, z.real), apply(Op::kAbs, z.imag_or_zero())); }

Parts divide(Parts x, Parts y) {
  if (!y.imag) return {x.real / y.real, over(x.imag, y.real)};
  // Scaling keeps the squares in range.
  const Wire scale = larger_part(y);
  const Parts unit{y.real / scale, -y.imag / scale};
  const Wire divisor = y.real * unit.real - y.imag * unit.imag;
  const Parts product = multiply(x, unit);
  return {product.real / divisor, product.imag / divisor};
}

Wire magnitude(Parts z) {
  const Wire scale = larger_part(z);
  const Wire ratio = apply(Op::kMinimum, apply(Op::kAbs, z.real), apply(Op::kAbs, z.imag)) / scale;
  const Wire is_extreme = apply(Op::kOr, equal(scale, 0), equal(scale, kInfinity));
  return where(is_extreme, scale, scale * apply(Op::kSqrt, scale.like(1) + ratio * ratio));
}

/// Counts -0 as negative, which picks the side of a branch cut.
Wire is_negative(Wire x) { return less(where(equal(x, 0), x.like(1) / x, x), x.like(0)); }

Wire angle(Parts z) {
  const Wire x = apply(Op::kAbs, z.real);
  const Wire y = apply(Op::kAbs, z.imag);
  const Wire larger = larger_part(z);
  const Wire slope = where(equal(larger, 0), larger, apply(Op::kMinimum, x, y) / larger);
  // The guess at atan(slope) is within 0.005; a Newton step on the tangent cubes the error.
  Wire turn = slope / (x.like(1) + x.like(0.28125) * slope * slope);
  for (int step = 0; step < 2; ++step) {
    const Wire sine = apply(Op::kSin, turn);
    const Wire cosine = apply(Op::kCos, turn);
    turn = turn + (slope * cosine - sine) / (cosine + slope * sine);
  }
  turn = where(less(x, y), x.like(std::numbers::pi / 2) - turn, turn);
  turn = where(is_negative(z.real), x.like(std::numbers::pi) - turn, turn);
  return where(is_negative(z.imag), -turn, turn);
}

Parts exponential(Parts z) {
  const Wire length = apply(Op::kExp, z.real);
  return {length * apply(Op::kCos, z.imag), where(equal(z.imag, 0), z.imag, length * apply(Op::kSin, z.imag))};
}

Parts square_root(Parts z) {
  const Wire half = z.real.like(0.5);
  const Wire large = apply(Op::kSqrt, half * magnitude(z) + half * apply(Op::kAbs, z.real));
  const Wire small = where(equal(large, 0), large, half * apply(Op::kAbs, z.imag) / large);
  const Wire on_left = less(z.real, z.real.like(0));
  const Wire imag = where(on_left, large, small);
  return {where(on_left, small, large), where(is_negative(z.imag), -imag, imag)};
}

Wire hyperbolic_cosine(Wire x) { return x.like(0.5) * (apply(Op::kExp, x) + apply(Op::kExp, -x)); }

/// Unlike a difference of exponentials, this does not cancel near 0.
Wire hyperbolic_sine(Wire x) { return apply(Op::kTanh, x) * hyperbolic_cosine(x); }

Parts hyperbolic_tangent(Parts z) {
  const Wire tangent = apply(Op::kTanh, z.real);
  const Wire sine = apply(Op::kSin, z.imag);
  const Wire cosine = apply(Op::kCos, z.imag);
  return divide({tangent * cosine, sine}, {cosine, tangent * sine});
}

/// exp(z) / (1 + exp(z)) on the left half plane and 1 / (1 + exp(-z)) on the right, so that nothing overflows.
Parts sigmoid(Parts z) {
  const Wire on_left = less(z.real, z.real.like(0));
  const Wire one = z.real.like(1);
  const Parts power = exponential(choose(on_left, z, {-z.real, -z.imag}));
  return divide(choose(on_left, power, {one}), {one + power.real, power.imag});
}

Parts apply_unary(Op op, Parts z) {
  switch (op) {
    case Op::kNegate:
      return {-z.real, -z.imag};
    case Op::kAbs:
      return {magnitude(z)};
    case Op::kExp:
      return exponential(z);
    case Op::kLog:
      return {apply(Op::kLog, magnitude(z)), angle(z)};
    case Op::kSqrt:
      return square_root(z);
    case Op::kRsqrt:
      return divide({z.real.like(1)}, square_root(z));
    case Op::kSin:
      return {apply(Op::kSin, z.real) * hyperbolic_cosine(z.imag), apply(Op::kCos, z.real) * hyperbolic_sine(z.imag)};
    case Op::kCos:
      return {apply(Op::kCos, z.real) * hyperbolic_cosine(z.imag), -apply(Op::kSin, z.real) * hyperbolic_sine(z.imag)};
    case Op::kTanh:
      return hyperbolic_tangent(z);
    case Op::kSigmoid:
      return sigmoid(z);
    default:
      throw TypeError(concat(function_of(op), " is not defined for complex values."));
  }
}

}  // namespace

Parts apply_complex(Op op, std::span<const Parts> arguments) {
  const Parts& x = arguments.front();
  const Parts& y = arguments.back();
  switch (op) {
    case Op::kAdd:
      return {x.real + y.real, plus(x.imag, y.imag)};
    case Op::kSubtract:
      return {x.real - y.real, minus(x.imag, y.imag)};
    case Op::kMultiply:
      return multiply(x, y);
    case Op::kDivide:
      return divide(x, y);
    case Op::kWhere:
      return choose(x.real, arguments[1], y);
    case Op::kEqual:
    case Op::kNotEqual:
      return {apply(op == Op::kEqual ? Op::kAnd : Op::kOr, apply(op, x.real, y.real),
                    apply(op, x.imag_or_zero(), y.imag_or_zero()))};
    default:
      return apply_unary(op, {x.real, x.imag_or_zero()});
  }
}

}  // namespace einfuse::epilogue
