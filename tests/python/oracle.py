"""Reference formulas in f64, which share nothing with the library."""

import math
from typing import Any

import numpy as np


def wide(array: Any) -> Any:
    return np.asarray(array).astype(np.complex128 if np.iscomplexobj(array) else np.float64)


def gelu(x: Any) -> Any:
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


def logsumexp(x: Any) -> Any:
    return np.logaddexp.reduce(x, axis=-1)


def softmax(x: Any) -> Any:
    return np.exp(x - logsumexp(x)[..., None])


def layer_norm(x: Any, eps: float = 1e-5) -> Any:
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps)


def philox(counter, key):
    """Philox2x32-10 of an array of 64-bit counters: the two words of each result."""
    first, second = counter & 0xFFFFFFFF, counter >> 32
    for _ in range(10):
        product = first * 0xD256D193
        first, second, key = product >> 32 ^ key ^ second, product & 0xFFFFFFFF, (key + 0x9E3779B9) % 2**32
    return first, second


def uniform(seed, shape):
    *rows, column = np.indices(shape, np.uint64)
    counter = np.zeros(shape, np.uint64)
    for coordinate in rows:
        counter = (counter + coordinate) * 6364136223846793005
    counter += column // 2 + (seed % 2**64 >> 32) * 0x9E3779B97F4A7C15 % 2**64
    return (np.choose((column % 2).astype(int), philox(counter, seed % 2**32)) >> 8) / 2**24


def argtopk(x, k, axis=-1):
    """NumPy sorts NaN last, and keeps the order of equal values."""
    rising = np.argsort(np.flip(x, axis), axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(rising, axis).take(range(k), axis)


def assert_close(actual: Any, expected: Any, tolerance: float = 2e-6) -> None:
    """The tolerance is a share of the largest expected value. The default suits short sums in f32."""
    assert actual.shape == np.shape(expected)
    bound = tolerance * np.abs(expected).max()
    np.testing.assert_allclose(wide(actual), expected, rtol=0, atol=bound, equal_nan=False)
