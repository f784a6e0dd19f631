"""Each call gives its formula's values, in every framework."""

from collections.abc import Callable
from typing import Any

import einfuse as ef
import numpy as np
import pytest
from oracle import assert_close, gelu, layer_norm, logsumexp, softmax, wide
from places import Place

Normal = Callable[..., Any]


def test_einsum_with_an_epilogue(place: Place, normal: Normal) -> None:
    x, w, bias = normal(37, 24), normal(19, 24), normal(19)
    operand = place.put(x)
    y = ef.einsum("mk,nk->mn", operand, place.put(w), epilogue="gelu(acc + bias[n])", bias=place.put(bias))
    assert type(y) is type(operand)
    assert (y.dtype, y.device) == (operand.dtype, operand.device)
    assert_close(place.get(y), gelu(wide(x) @ w.T + bias))


def test_several_results_come_as_a_tuple(place: Place, normal: Normal) -> None:
    x, w = normal(9, 8), normal(5, 8)
    epilogue = "h = scale * acc; return relu(h), sum(h, n), max(h, m, n), min(h, m, n)"
    results = ef.einsum("mk,nk->mn", place.put(x), place.put(w), epilogue=epilogue, scale=0.5)
    h = 0.5 * wide(x) @ w.T
    assert isinstance(results, tuple)
    for result, expected in zip(results, [np.maximum(h, 0), h.sum(1), h.max(), h.min()], strict=True):
        assert_close(place.get(result), expected)


def test_every_kind_of_scalar(place: Place, normal: Normal) -> None:
    x = normal(3, 4)
    on_device = place.put(np.array(2, np.float32))
    for two in (2, 2.0, np.float32(2), np.int16(2), np.array(2, np.float32), on_device):
        assert_close(place.get(ef.einsum("mn->mn", place.put(x), epilogue="two * acc", two=two)), 2 * x, 0)
    for flag in (True, np.False_):
        chosen = ef.einsum("mn->mn", place.put(x), epilogue="where(flag, acc, -acc)", flag=flag)
        assert_close(place.get(chosen), x if flag else -x, 0)
    assert_close(place.get(ef.einsum("mn->mn", place.put(x), epilogue="i * acc", i=1j)), 1j * x, 0)


def test_numbers_as_operands_and_lists_of_labels(place: Place, normal: Normal) -> None:
    a, b = normal(2, 3, 4), normal(4, 5)
    assert_close(place.get(ef.einsum(",ij->ji", 3, place.put(b))), 3 * b.T)
    assert_close(
        place.get(ef.einsum(place.put(a), [..., 30], place.put(b), [30, 1], [1, ...])), np.einsum("...k,kn->n...", a, b)
    )
    assert_close(place.get(ef.einsum(place.put(b), [26, 0], optimize=True)), b.T, 0)


@pytest.mark.parametrize(("number", "dtype"), [(2**24 + 1, "int32"), (200, "uint8"), (-3, "uint8"), (-129, "int8")])
def test_an_integer_operand_keeps_integers_exact(number: int, dtype: str) -> None:
    result = ef.einsum(",i->i", number, np.array([1, 7], dtype))
    assert (result.dtype, result.tolist()) == (np.int32, [number, 7 * number])


def test_gemm(place: Place, normal: Normal) -> None:
    a, b, c = normal(3, 7, 8), normal(8, 5), normal(5)
    d = ef.gemm(*map(place.put, (a, b, c)), alpha=0.5, beta=-2, activation="relu")
    assert_close(place.get(d), np.maximum(0.5 * wide(a) @ b - 2 * c, 0))
    assert_close(place.get(ef.gemm(*map(place.put, (a, b, c)))), wide(a) @ b + c)


def test_a_zero_factor_ignores_nan_after_a_call_with_another_value(place: Place, normal: Normal) -> None:
    a, b, c = normal(4, 8), normal(8, 5), normal(4, 5)
    assert np.isnan(place.get(ef.gemm(*map(place.put, (a, b, c * np.nan)), beta=1.0))).all()
    assert_close(place.get(ef.gemm(*map(place.put, (a, b, c * np.nan)), beta=0.0)), wide(a) @ b)
    assert_close(place.get(ef.gemm(*map(place.put, (a * np.nan, b, c)), alpha=0, beta=2)), 2 * c)


def test_linear(place: Place, normal: Normal) -> None:
    x, w, bias, residual = normal(2, 7, 16), normal(5, 16), normal(5), normal(2, 7, 5)
    y = ef.linear(*map(place.put, (x, w, bias)), activation="gelu", residual=place.put(residual))
    assert_close(place.get(y), gelu(wide(x) @ w.T + bias) + residual)


def test_gemm_softmax(place: Place, normal: Normal) -> None:
    a, b = normal(2, 7, 8), normal(2, 8, 11)
    results = ef.gemm_softmax(place.put(a), place.put(b), alpha=0.25, return_logits=True, return_stats=True)
    logits = 0.25 * wide(a) @ b
    top = logits.max(-1)
    for result, expected in zip(results, [softmax(logits), logits, top, np.exp(logsumexp(logits) - top)], strict=True):
        assert_close(place.get(result), expected)


def test_linear_layernorm(place: Place, normal: Normal) -> None:
    x, w, gamma, beta, bias, residual = normal(7, 8), normal(12, 8), normal(12), normal(12), normal(12), normal(7, 12)
    h = wide(x) @ w.T + bias + residual
    for eps in (1e-5, 3.0):
        results = ef.linear_layernorm(
            *map(place.put, (x, w, gamma, beta)),
            bias=place.put(bias),
            residual=place.put(residual),
            eps=eps,
            return_prenorm=True,
            return_stats=True,
        )
        expected = [layer_norm(h, eps) * gamma + beta, h, h.mean(-1), (h.var(-1) + eps) ** -0.5]
        for result, value in zip(results, expected, strict=True):
            assert_close(place.get(result), value)


def test_linear_layernorm_linear(place: Place, normal: Normal) -> None:
    x, w0, gamma, w1, bias1 = normal(7, 8), normal(12, 8), normal(12), normal(5, 12), normal(5)
    y, normalized = ef.linear_layernorm_linear(
        *map(place.put, (x, w0, gamma)),
        None,
        place.put(w1),
        rms=True,
        bias1=place.put(bias1),
        activation="gelu",
        return_normalized=True,
    )
    h = wide(x) @ w0.T
    expected = h / np.sqrt((h * h).mean(-1, keepdims=True) + 1e-5) * gamma
    assert_close(place.get(normalized), expected)
    assert_close(place.get(y), gelu(expected @ w1.T + bias1))


def test_linear_cross_entropy(place: Place, normal: Normal) -> None:
    x, w, bias, target = normal(6, 8), normal(15, 8), normal(15), np.array([0, 14, 3, 7, 7, 1])
    logits = wide(x) @ w.T + bias
    for ignored in (-100, 7):
        kept = target != ignored
        losses = (logsumexp(logits) - logits[np.arange(6), target]) * kept
        for reduction, expected in [("none", losses), ("sum", losses.sum()), ("mean", losses[kept].mean())]:
            options: dict[str, Any] = {"bias": place.put(bias), "ignore_index": ignored, "reduction": reduction}
            assert_close(place.get(ef.linear_cross_entropy(*map(place.put, (x, w, target)), **options)), expected)


@pytest.mark.parametrize(
    ("operands", "result"),
    [
        *((name, name) for name in ("float16", "bfloat16", "float32", "float64", "complex64", "complex128")),
        *((name, "bfloat16") for name in ("float8_e4m3fn", "float8_e5m2")),
        *((name, "int32") for name in ("int8", "uint8")),
    ],
)
def test_element_types(place: Place, operands: str, result: str) -> None:
    if place.name == "cupy" and "float8" in operands:
        pytest.skip("CuPy has no FP8 arrays")
    x, w = np.arange(48).reshape(3, 16) % 5, np.arange(32).reshape(2, 16) % 3
    y = place.get(ef.linear(place.put(x.astype(operands)), place.put(w.astype(operands))))
    assert y.dtype.name == result
    assert_close(y, x @ w.T, 0)


def test_out_dtype_takes_names_and_types(place: Place, normal: Normal) -> None:
    x, w, half = place.put(normal(3, 8)), place.put(normal(2, 8)), place.put(np.zeros(1, np.float16))
    for dtype in ("f16", "float16", np.float16, half.dtype):
        assert ef.linear(x, w, out_dtype=dtype).dtype == half.dtype
    narrow, full = ef.einsum("mk,nk->mn", x, w, epilogue="return acc, acc", out_dtype=("f16", "f32"))
    assert (narrow.dtype, full.dtype) == (half.dtype, x.dtype)


def test_empty_arrays(place: Place, normal: Normal) -> None:
    assert ef.linear(place.put(normal(0, 8)), place.put(normal(3, 8))).shape == (0, 3)
    bias = normal(3)
    y = ef.linear(place.put(normal(2, 0)), place.put(normal(3, 0)), place.put(bias))
    assert_close(place.get(y), np.broadcast_to(bias, (2, 3)), 0)


def test_out_is_returned_and_its_neighbours_stay(mutable_place: Place, normal: Normal) -> None:
    x, w = normal(5, 8), normal(6, 8)
    for start in (0, 1):
        buffer = mutable_place.put(np.full((5, 9), -127, np.float32))
        out = buffer[:, start : start + 6]
        assert ef.linear(mutable_place.put(x), mutable_place.put(w), out=out) is out
        expected = np.full((5, 9), -127.0)
        expected[:, start : start + 6] = wide(x) @ w.T
        assert_close(mutable_place.get(buffer), expected, 1e-7)


def test_out_may_be_c(mutable_place: Place, normal: Normal) -> None:
    a, b, c = normal(5, 8), normal(8, 6), normal(5, 6)
    total = mutable_place.put(c)
    ef.gemm(mutable_place.put(a), mutable_place.put(b), total, out=total)
    assert_close(mutable_place.get(total), wide(a) @ b + c)
