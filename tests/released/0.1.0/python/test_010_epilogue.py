"""Every form, operator and function of the epilogue language, against NumPy."""

import math
from typing import Any

import einfuse as ef
import ml_dtypes
import numpy as np
import pytest
from released_010 import assert_close, logsumexp, norm, normal, softmax

X, W, C, BIAS = normal(5, 4), normal(7, 4), normal(5, 7), normal(7)
A = X @ W.T
M, N = np.indices(A.shape)
erf = np.vectorize(math.erf)

ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * (1 + erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "silu": lambda x: x / (1 + np.exp(-x)),
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.log1p(np.exp(x)),
    "erf": erf,
    **{name: getattr(np, name) for name in ("tanh", "exp", "sin", "cos", "abs", "round")},
}
EPILOGUES = {
    "": A,
    "log(abs(acc)), sqrt(abs(acc)), rsqrt(abs(acc))": (np.log(abs(A)), np.sqrt(abs(A)), abs(A) ** -0.5),
    "-acc + 2 * +acc / 0.5 - 1e-2": 3 * A - 0.01,
    "h = acc * 2  # A name.\r\n\tg = (h +\n 1); return g, h": (2 * A + 1, 2 * A),
    "acc < 0 | acc >= 1 & ~(acc > 2)": (A < 0) | (A >= 1) & ~(A > 2),
    "index(m) == index(n), index(m) != index(n), index(m) <= index(n)": (M == N, M != N, M <= N),
    "acc * extent(n) + extent(m, n)": 7 * A + 35,
    "where(acc > 0, acc, 3)": np.where(A > 0, A, 3),
    "leaky_relu(acc, 0.25), clamp(acc, -1, 0.5)": (np.where(A > 0, A, A / 4), np.clip(A, -1, 0.5)),
    "minimum(acc, 1), maximum(acc, 1)": (np.minimum(A, 1), np.maximum(A, 1)),
    "conj(acc + 2j), real(acc + 2j), imag(acc * 2j)": (A - 2j, A, 2 * A),
    "sum(acc, m), mean(acc, n), max(acc, m, n), min(acc)": (A.sum(0), A.mean(1), A.max(), A.min()),
    "logsumexp(acc, n), softmax(acc, n), log_softmax(acc, m)": (logsumexp(A), softmax(A), np.log(softmax(A.T).T)),
    "softmax(where(index(m) > 0, acc, -inf), n, empty=0)": np.where(M > 0, softmax(A), 0),
    "layer_norm(acc, n), layer_norm(acc, n, eps=0.5)": (norm(A)[0], norm(A, 0.5)[0]),
    "rms_norm(acc, n), rms_norm(acc, n, eps=0.5)": (norm(A, rms=True)[0], norm(A, 0.5, rms=True)[0]),
    "broadcast(sum(acc, n), n)": A.sum(1)[M],
    "acc[m=1] * acc[m=4]": A[1] * A[4],
}
CASTS = {
    "f64": np.float64,
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "i64": np.int64,
    "i32": np.int32,
    "i8": np.int8,
    "u8": np.uint8,
    "c64": np.complex64,
    "c128": np.complex128,
}


def run(epilogue: str, **inputs: Any) -> Any:
    return ef.einsum("mk,nk->mn", X, W, epilogue=epilogue, **inputs)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations(name: str) -> None:
    assert_close(run(f"{name}(acc)"), ACTIVATIONS[name](A))
    assert_close(ef.linear(X, W, activation=name), ACTIVATIONS[name](A))


@pytest.mark.parametrize("epilogue", EPILOGUES)
def test_epilogues(epilogue: str) -> None:
    assert_close(run(epilogue), EPILOGUES[epilogue])


@pytest.mark.parametrize("name", CASTS)
def test_casts(name: str) -> None:
    y = ef.einsum("m->m", np.array([0.5, 1.5, 2.5, 96]), epilogue=f"{name}(acc)")
    assert y.dtype == CASTS[name]
    assert y.astype(complex).tolist() == ([0, 2, 2, 96] if name[0] in "iu" else [0.5, 1.5, 2.5, 96])


def test_casts_saturate() -> None:
    results = ef.einsum("m->m", np.array([-1e6, 1e6]), epilogue="i8(acc), u8(acc), e4m3(acc), e5m2(acc)")
    assert [y.astype(float).tolist() for y in results] == [[-128, 127], [0, 255], [-448, 448], [-57344, 57344]]


def test_inputs() -> None:
    assert_close(run("s * acc + t * bias[n] + c[n,m]", s=2, t=np.array(0.5), bias=BIAS, c=C.T), 2 * A + BIAS / 2 + C)
    assert_close(run("where(keep[m,n] & on, z * acc, 0)", keep=C > 0, on=True, z=1j), np.where(C > 0, 1j * A, 0))
    assert_close(run("acc + c[...] + bias[...]", c=C, bias=BIAS), A + C + BIAS)
    assert_close(run("acc[m=0] + c[m=2,n]", c=C), A[0] + C[2])


def test_ellipsis() -> None:
    x, c = normal(2, 3, 5, 4), normal(3, 5, 7)
    found = ef.einsum("...mk,nk->...mn", x, W, epilogue="acc + c[...,m,n], sum(acc, ..., n), sum(acc, _1)", c=c)
    assert_close(found, (x @ W.T + c, (x @ W.T).sum((0, 1, 3)), (x @ W.T).sum(1)))


@pytest.mark.parametrize(
    "name", "n sin eps k p seed pow sign floor dropout uniform argmax topk softcap temperature device axes".split()
)
def test_an_input_may_have_any_name_that_this_release_left_free(name: str) -> None:
    assert_close(run(f"acc * {name}", **{name: 3}), 3 * A)
    assert_close(run(f"acc + {name}[n]", **{name: BIAS}), A + BIAS)
    assert_close(run(f"{name} = acc + 1; 2 * {name}"), 2 * A + 2)
