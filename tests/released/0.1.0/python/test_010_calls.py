"""The calls of `einfuse`, with every keyword, against NumPy."""

import builtins
import re
from typing import Any

import einfuse as ef
import ml_dtypes
import numpy as np
import pytest
from released_010 import assert_close, logsumexp, norm, normal, softmax

X, W, C, W1 = normal(5, 4), normal(7, 4), normal(5, 7), normal(3, 7)
BIAS, GAMMA, BETA, BIAS1 = normal(7), normal(7, seed=1), normal(7, seed=2), normal(3)
TARGET = np.array([0, 6, 2, 3, 2])
ACC = X @ W.T
LOSSES = logsumexp(ACC) - ACC[range(5), TARGET]

#: Each call with only what it needs, and its result.
BARE = {
    "einsum": (("mk,nk->mn", X, W), ACC),
    "gemm": ((X, W.T), ACC),
    "linear": ((X, W), ACC),
    "gemm_softmax": ((X, W.T), softmax(ACC)),
    "linear_layernorm": ((X, W, GAMMA), norm(ACC)[0] * GAMMA),
    "linear_layernorm_linear": ((X, W, GAMMA, None, W1), (norm(ACC)[0] * GAMMA) @ W1.T),
    "linear_cross_entropy": ((X, W, TARGET), LOSSES.mean()),
}


def test_names() -> None:
    imported: dict[str, Any] = {}
    exec("from einfuse import *", imported)
    classes = {"CacheCounters", "DeviceError", "Error", "Plan", "Precompiler", "Tuning"}
    assert {*BARE, *classes, "allow_compiling", "cache_counters", "plan", "tune"} <= imported.keys()
    assert not {"ValueError", "TypeError"} & imported.keys()
    assert re.match(r"\d+\.\d+\.\d+", ef.__version__)


@pytest.mark.parametrize("name", BARE)
def test_keywords_of_every_call(name: str) -> None:
    call, (arguments, expected) = getattr(ef, name), BARE[name]
    result = call(*arguments)
    assert isinstance(result, np.ndarray) and result.dtype == np.float64 and result.flags.c_contiguous
    assert_close(result, expected)

    out = np.full(np.shape(expected), np.nan)
    assert call(*arguments, out=out) is out
    assert_close(out, expected)
    narrow = call(*arguments, out_dtype=np.float32)
    assert narrow.dtype == np.float32
    assert_close(narrow, expected, 1e-5)

    for keywords in (
        *({"precision": precision} for precision in ("highest", "tf32", "fast")),
        *({"optimize": optimize} for optimize in (True, False, "greedy", "optimal")),
        {"batch_invariant": True},
        {"options": "swap=0,pack=none"},
        {"options": ""},
        {"out": None, "out_dtype": None, "precision": None, "batch_invariant": False, "options": None},
    ):
        assert_close(call(*arguments, **keywords), expected)
    assert_close(ef.plan(call, *arguments)(*arguments), expected)


@pytest.mark.parametrize(
    ("spec", "shapes"),
    [
        ("mk,kn", [(5, 4), (4, 7)]),
        ("mK, Kn -> nm", [(5, 4), (4, 7)]),
        ("...mk,...kn->...mn", [(2, 1, 5, 4), (3, 4, 7)]),
        ("ii->i", [(4, 4)]),
        ("ij->j", [(5, 4)]),
        ("ij,jk,kl->il", [(5, 4), (4, 7), (7, 3)]),
        ("k,k->", [(9,), (9,)]),
        ("mk,kn->mn", [(5, 0), (0, 7)]),
    ],
)
def test_specs(spec: str, shapes: list[tuple[int, ...]]) -> None:
    operands = [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    assert_close(ef.einsum(spec, *operands), np.einsum(spec, *operands))


def test_einsum_as_numpy_spells_it() -> None:
    assert_close(ef.einsum(X, [0, 1], W, [2, 1], [2, 0]), ACC.T)
    assert_close(ef.einsum(X, [..., 1], W, [2, 1]), ACC)
    assert_close(ef.einsum("mk,->mk", X, 2.5), 2.5 * X)
    assert_close(ef.einsum("mk,nk->mn", X[::-1, ::2], W[:, 1::2], epilogue=None), X[::-1, ::2] @ W[:, 1::2].T)
    assert_close(ef.einsum("mk,nk,pn->mp", X, W, W1, optimize=["einsum_path", (0, 1), (0, 1)]), ACC @ W1.T)


def test_several_results() -> None:
    def both(**keywords: Any) -> Any:
        return ef.einsum("mk,nk->mn", X, W, epilogue="acc + bias[n], sum(acc, n)", bias=BIAS, **keywords)

    expected = (ACC + BIAS, ACC.sum(1))
    assert_close(both(), expected)
    out = (np.empty((7, 5)).T, np.empty(5))
    assert all(given is returned for given, returned in zip(out, both(out=out), strict=True))
    assert_close(out, expected)
    assert [y.dtype for y in both(out_dtype=("f16", np.float32))] == [np.float16, np.float32]


@pytest.mark.parametrize(
    ("short", "dtype", "result"),
    [
        ("i8", np.int8, np.int32),
        ("u8", np.uint8, np.int32),
        ("i32", np.int32, np.int32),
        ("e4m3", ml_dtypes.float8_e4m3fn, ml_dtypes.bfloat16),
        ("e5m2", ml_dtypes.float8_e5m2, ml_dtypes.bfloat16),
        ("f16", np.float16, np.float16),
        ("bf16", ml_dtypes.bfloat16, ml_dtypes.bfloat16),
        ("f32", np.float32, np.float32),
        ("f64", np.float64, np.float64),
        ("c64", np.complex64, np.complex64),
        ("c128", np.complex128, np.complex128),
    ],
)
def test_element_types(short: str, dtype: Any, result: Any) -> None:
    a, b = np.array([[1, 0, 2], [1, 1, 1]]), np.array([[1], [3], [2]])
    y = ef.gemm(a.astype(dtype), b.astype(dtype))
    assert y.dtype == result and y.astype(complex).tolist() == [[5], [6]]
    for spelling in (short, dtype, np.dtype(dtype), np.dtype(dtype).name):
        y = ef.gemm(a.astype(np.float32), b.astype(np.float32), out_dtype=spelling)
        assert y.dtype == dtype and y.astype(complex).tolist() == [[5], [6]]


def test_gemm() -> None:
    assert_close(ef.gemm(X, W.T, C), ACC + C)
    assert_close(ef.gemm(a=X, b=W.T, c=BIAS, alpha=0.5, beta=-2, activation="tanh"), np.tanh(0.5 * ACC - 2 * BIAS))
    assert_close(ef.gemm(X, W.T, C, alpha=np.array(3.0), beta=np.float32(0.5)), 3 * ACC + 0.5 * C)
    assert_close(ef.gemm(normal(2, 5, 4), W.T), normal(2, 5, 4) @ W.T)
    assert_close(ef.gemm(X, W.T, C * np.nan, beta=0), ACC)
    assert_close(ef.gemm(X * np.nan, W.T, C, alpha=0), C)
    c = C.copy()
    ef.gemm(X, W.T, c, alpha=0.5, out=c)
    assert_close(c, C + 0.5 * ACC)


def test_linear() -> None:
    assert_close(ef.linear(X, W, BIAS), ACC + BIAS)
    assert_close(ef.linear(x=X, weight=W, bias=BIAS, activation="relu", residual=C), np.maximum(ACC + BIAS, 0) + C)
    assert_close(ef.linear(normal(2, 5, 4), W), normal(2, 5, 4) @ W.T)


def test_batch_invariance() -> None:
    x, w = normal(40, 300).astype(np.float32), normal(24, 300).astype(np.float32)
    assert np.array_equal(ef.linear(x, w, batch_invariant=True)[:3], ef.linear(x[:3], w, batch_invariant=True))


def test_gemm_softmax() -> None:
    assert_close(ef.gemm_softmax(X, W.T, C), softmax(ACC + C))
    logits = 0.5 * ACC + 2 * C
    largest = logits.max(1)
    assert_close(
        ef.gemm_softmax(a=X, b=W.T, c=C, alpha=0.5, beta=2, return_logits=True, return_stats=True),
        (softmax(logits), logits, largest, np.exp(logits - largest[:, None]).sum(1)),
    )


@pytest.mark.parametrize("rms", [False, True])
def test_norms(rms: bool) -> None:
    assert_close(ef.linear_layernorm(X, W, GAMMA, BETA, rms=rms), norm(ACC, rms=rms)[0] * GAMMA + BETA)
    before = ACC + BIAS + C
    normalised, *statistics = norm(before, 0.125, rms)
    after = normalised * GAMMA + BETA
    shared = {"x": X, "gamma": GAMMA, "beta": BETA, "residual": C, "eps": 0.125, "rms": rms}
    assert_close(
        ef.linear_layernorm(weight=W, bias=BIAS, return_prenorm=True, return_stats=True, **shared),
        (after, before, *statistics),
    )
    flags = {"return_normalized": True, "return_prenorm": True, "return_stats": True}
    assert_close(
        ef.linear_layernorm_linear(w0=W, w1=W1, bias0=BIAS, bias1=BIAS1, activation="tanh", **flags, **shared),
        (np.tanh(after @ W1.T + BIAS1), after, before, *statistics),
    )


def test_linear_cross_entropy() -> None:
    losses = np.where(TARGET == 2, 0, logsumexp(ACC + BIAS) - (ACC + BIAS)[range(5), TARGET])
    for reduction, expected in [("none", losses), ("sum", losses.sum()), ("mean", losses.sum() / 3)]:
        loss = ef.linear_cross_entropy(x=X, weight=W, target=TARGET, bias=BIAS, ignore_index=2, reduction=reduction)
        assert_close(loss, expected)
    assert_close(ef.linear_cross_entropy(X, W, np.array([0, 6, -100, -100, -100], np.int32)), LOSSES[:2].mean())


def test_errors() -> None:
    assert issubclass(ef.Error, Exception)
    for ours, builtin in [(ef.ValueError, "ValueError"), (ef.TypeError, "TypeError"), (ef.DeviceError, "RuntimeError")]:
        assert issubclass(ours, ef.Error) and issubclass(ours, getattr(builtins, builtin))
    out = C.copy()
    with pytest.raises(ef.ValueError):
        ef.einsum("mk,nk->mn", X, W.T, out=out)
    with pytest.raises(ef.ValueError):
        ef.linear(X, W, activation="no_such_function", out=out)
    with pytest.raises(ef.TypeError):
        ef.linear(X, object(), out=out)
    assert np.array_equal(out, C)


def test_a_dlpack_exporter_after_the_first_array() -> None:
    class Exporter:
        __dlpack__, __dlpack_device__ = W.__dlpack__, W.__dlpack_device__

    assert_close(ef.linear(X, Exporter()), ACC)


@pytest.mark.gpu
def test_jax_arrays() -> None:
    jax = pytest.importorskip("jax")
    y = ef.linear(*(jax.numpy.array(array.astype(np.float32)) for array in (X, W, BIAS)))
    assert isinstance(y, jax.Array)
    assert_close(np.asarray(y), ACC + BIAS, 1e-4)
