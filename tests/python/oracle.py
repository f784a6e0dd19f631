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


def assert_close(actual: Any, expected: Any, tolerance: float = 2e-6) -> None:
    """The tolerance is a share of the largest expected value. The default suits short sums in f32."""
    assert actual.shape == np.shape(expected)
    bound = tolerance * np.abs(expected).max()
    np.testing.assert_allclose(wide(actual), expected, rtol=0, atol=bound, equal_nan=False)
