"""Ordinary inputs on which it is easy to go wrong."""

import itertools
import math
import warnings
from typing import Any

import einfuse as ef
import numpy as np
import pytest
from places import Place


@pytest.mark.parametrize("offset", [1e4, 1e6, 1e8])
def test_a_large_common_offset_does_not_blur_a_logsumexp(place: Place, offset: float) -> None:
    x, w, bias = (place.put(a) for a in (np.zeros((3, 8), "f"), np.zeros((4, 8), "f"), np.full(4, offset, "f")))
    loss = ef.linear_cross_entropy(x, w, place.put(np.zeros(3, np.int64)), bias=bias)
    np.testing.assert_allclose(place.get(loss), math.log(4), rtol=1e-6)
    epilogue = "z = acc + b[n]; return exp(z - logsumexp(z, n)), logsumexp(z, n) - logsumexp(z - log(1.0), n)"
    probabilities, difference = ef.einsum("mk,nk->mn", x, w, epilogue=epilogue, b=bias)
    np.testing.assert_allclose(place.get(probabilities), 0.25, rtol=1e-6)
    np.testing.assert_allclose(place.get(difference), 0, atol=1e-6)


@pytest.mark.parametrize(
    ("epilogue", "unused", "expected"),
    [
        ("y = 2 * acc\n + 3 * c[m,n]", 'line 1: the value "y"', 3),
        ("h = acc + c[m,n]; relu(acc)", 'the value "h"', 4),
        ("h = acc\nh = c[m,n]\nreturn h", 'line 1: the value "h"', 1),
    ],
)
def test_a_value_that_reaches_no_result_is_named(epilogue: str, unused: str, expected: int) -> None:
    arguments = ("mk,nk->mn", np.ones((2, 4)), np.ones((3, 4)))
    for _ in range(2):
        with pytest.warns(UserWarning, match=unused) as caught:
            assert (ef.einsum(*arguments, epilogue=epilogue, c=np.ones((2, 3))) == expected).all()
        assert [warning.filename for warning in caught] == [__file__]
    with pytest.warns(UserWarning, match=unused):
        assert unused in ef.plan(ef.einsum, *arguments, epilogue=epilogue, c=np.ones((2, 3))).explain()


def test_used_values_bring_no_warning() -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert ef.einsum("k->", np.ones(4), epilogue="k = 2; h = acc; h = h * -k; return h") == -8


SPECS = ["ij,jk", "ij,jk,kl->li", "ij,jk->", "ij,ij->ij", "ij->j", "ii->i"]
PAIRS = [("int64", other) for other in ("int64", "int8", "bool", "float16", "float32", "complex64")]
PAIRS += [("bool", other) for other in ("bool", "int32", "float16", "float32")]


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_integers_and_booleans_follow_numpy(place: Place, first: str, second: str) -> None:
    generator = np.random.default_rng(0)
    for spec in SPECS:
        types = itertools.islice(itertools.cycle([first, second]), spec.count(",") + 1)
        operands = [(generator.random((9, 9)) < 0.3).astype(dtype) for dtype in types]
        if first == "int64":
            operands[0] *= 2**40 + 1
        ours, right = place.get(ef.einsum(spec, *map(place.put, operands))), np.einsum(spec, *operands)
        np.testing.assert_array_equal(ours, right, strict=True)


def test_a_count_of_true_terms_does_not_wrap() -> None:
    everything = np.ones((256, 256), bool)
    assert ef.einsum("ab,bc,cd,de,ef->af", *[everything] * 5).all()


@pytest.mark.parametrize(
    "operands", [([[1, 2], [3, 4]], [[0.5, 1], [2, 3]]), (((1, 2),), np.ones((2, 2), "f")), ([[True]], [[False]])]
)
def test_nested_lists_are_arrays(operands: Any) -> None:
    np.testing.assert_array_equal(ef.einsum("ij,jk", *operands), np.einsum("ij,jk", *operands), strict=True)
    np.testing.assert_array_equal(ef.gemm(*operands), np.einsum("ij,jk", *operands), strict=True)


def test_a_ragged_list_is_refused() -> None:
    with pytest.raises(ef.TypeError, match="operand 0 is a list that makes no array"):
        ef.einsum("ij->", [[1, 2], [3]])


def test_numbers_beside_wide_integers_follow_numpy() -> None:
    for array, number in itertools.product([np.arange(3), np.array([True, False])], [2**40, 0.1, True, 2j]):
        np.testing.assert_array_equal(ef.einsum("i,", array, number), np.einsum("i,", array, number), strict=True)


def test_a_norm_needs_no_scale(normal: Any) -> None:
    x, w, ones = normal(5, 8), normal(8, 8), np.ones(8, "f")
    np.testing.assert_array_equal(ef.linear_layernorm(x, w, None), ef.linear_layernorm(x, w, ones))
    np.testing.assert_array_equal(
        ef.linear_layernorm_linear(x, w, None, None, w), ef.linear_layernorm_linear(x, w, ones, None, w)
    )
