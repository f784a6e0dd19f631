"""Prints the constants of device/epilogue/functions_f32.hpp, lowest power first. It needs only NumPy."""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Curve = Callable[[Array], Array]
erfc: Curve = np.vectorize(math.erfc)
erf: Curve = np.vectorize(math.erf)


def minimax(basis: Array, target: Array) -> Array:
    """Lawson's iteration: least squares, reweighted until the largest error is least."""
    weight = np.ones_like(target)
    for _ in range(300):
        root = np.sqrt(weight)
        solution: Array = np.linalg.lstsq(basis * root[:, None], target * root, rcond=None)[0].astype(np.float64)
        weight *= np.abs(basis @ solution - target) + 1e-30
        weight /= weight.sum()
    return solution


def fit(name: str, curve: Curve, weight: Curve, low: float, high: float, terms: int) -> None:
    """Rounds one coefficient to f32 at a time, so that the later ones make up for it."""
    x = low + (high - low) * (1 - np.cos((np.arange(600) + 0.5) * np.pi / 600)) / 2
    basis = x[:, None] ** np.arange(terms) * weight(x)[:, None]
    rest = curve(x) * weight(x)
    coefficients = []
    for power in range(terms):
        coefficients.append(np.float32(minimax(basis[:, power:], rest)[0]))
        rest = rest - basis[:, power] * coefficients[-1]
    print(f"{name} (weighted error {np.abs(rest).max():.2g}):", ", ".join(f"{c!s}F" for c in coefficients))


def normal_tail(x: Array) -> Array:
    return erfc(x / math.sqrt(2)) / 2


def tail_exponent(x: Array) -> Array:
    return (np.log2(normal_tail(x)) + 1) / x


def print_quarter_turns() -> None:
    """2/pi as two doubles, less the leading bits that give whole turns on a multiple of 2^shift."""

    def arctan_of_reciprocal(n: int) -> Fraction:
        return sum((Fraction((-1) ** k, (2 * k + 1) * n ** (2 * k + 1)) for k in range(80)), Fraction(0))

    two_over_pi = 2 / (16 * arctan_of_reciprocal(5) - 4 * arctan_of_reciprocal(239))
    for shift in (0, 32, 64, 96):
        value = two_over_pi % Fraction(4, 2**shift)
        print(f"quarter turns, 2^{shift}:", float(value).hex(), float(value - Fraction(float(value))).hex())


def main() -> None:
    fit("gelu", tail_exponent, lambda x: x * normal_tail(x), 0, 6, 8)
    fit("narrow gelu", tail_exponent, lambda x: x * normal_tail(x) / (normal_tail(x) + 5e-3), 0, 6, 5)
    fit("erf near 0", lambda s: erf(np.sqrt(s)) / np.sqrt(s) - 1, np.ones_like, 0, 1, 7)
    fit("erf tail", lambda x: np.log2(erfc(x)), erfc, 1, 4, 7)
    fit("tanh", lambda s: (np.tanh(np.sqrt(s)) / np.sqrt(s) - 1) / s, lambda s: s, 0, 0.36, 5)
    fit("log", lambda f: (np.log1p(f) - f) / f**2, np.abs, -1 / 3, 1 / 3, 9)
    fit("softplus", lambda e: (np.log1p(e) - e) / e**2, np.abs, 0, 1, 9)
    fit("sin", lambda s: (np.sin(np.sqrt(s)) / np.sqrt(s) - 1) / s, lambda s: s, 0, 0.62, 3)
    fit("cos", lambda s: (np.cos(np.sqrt(s)) - 1) / s, lambda s: s, 0, 0.62, 4)
    fit("host exp2", lambda f: np.expm1(f * math.log(2)) / f, lambda f: np.abs(f) / 2**f, -0.5, 0.5, 6)
    print_quarter_turns()


if __name__ == "__main__":
    main()
