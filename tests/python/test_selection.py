"""topk and argtopk."""

import einfuse as ef
import numpy as np
import pytest
from oracle import argtopk, assert_close, logsumexp, softmax, wide

SPEC = "mk,nk->mn"
X, W = np.ones((4, 8), np.float32), np.ones((6, 8), np.float32)


def ranked(x, k, axis=-1):
    return np.take_along_axis(x, argtopk(x, k, axis), axis)


@pytest.mark.parametrize(("rows", "columns", "k"), [(37, 19, 1), (1, 1, 1), (5, 40, 40), (3, 100_003, 33), (0, 9, 2)])
def test_values_and_positions(place, rows, columns, k):
    generator = np.random.default_rng(0)
    x, w = (generator.integers(-3, 4, (count, 8)).astype("f") for count in (rows, columns))
    epilogue = f"topk(acc, n, k={k}), argtopk(acc, n, k={k})"
    values, positions = map(place.get, ef.einsum(SPEC, place.put(x), place.put(w), epilogue=epilogue))
    assert (values.dtype, positions.dtype) == (np.float32, np.int64)
    np.testing.assert_array_equal(positions, argtopk(x @ w.T, k), strict=True)
    np.testing.assert_array_equal(values, ranked(x @ w.T, k), strict=True)


def test_nan_wins_and_ties_go_to_the_lowest_position(place):
    x = np.array([[np.nan] * 6, [-np.inf] * 6, [1, 5, 5, 2, 5, 0], [-0.0, 0, -1, np.inf, -np.nan, -1]], "f")
    positions = ef.einsum("mn->mn", place.put(x), epilogue="argtopk(acc, n, k=3)")
    assert place.get(positions).tolist() == [[0, 1, 2], [0, 1, 2], [1, 2, 4], [4, 3, 0]]


@pytest.mark.parametrize(
    ("epilogue", "formula"),
    [
        ("softmax(topk(acc, n, k=3), n)", lambda x: softmax(ranked(x, 3))),
        ("topk(acc, n, k=3) - logsumexp(acc, n)", lambda x: ranked(x, 3) - logsumexp(x)[..., None]),
        (
            "mean(topk(acc, n, k=3), n) - min(topk(-acc, n, k=2), n)",
            lambda x: ranked(x, 3).mean(-1) - ranked(-x, 2)[..., 1],
        ),
        ("topk(acc, m, k=2)", lambda x: ranked(x, 2, 1)),
        ("topk(topk(acc, n, k=3), b, k=1)", lambda x: ranked(ranked(x, 3), 1, 0)),
        ("topk(-topk(acc, n, k=4), n, k=2)", lambda x: -ranked(x, 4)[..., :1:-1]),
        ("topk(acc[b=1] * acc[b=0], n, k=2)", lambda x: ranked(x[1] * x[0], 2)),
        ("topk(acc, n, k=2)[b=1]", lambda x: ranked(x[1], 2)),
        ("topk(max(acc, m), n, k=2)", lambda x: ranked(x.max(1), 2)),
        ("topk(sum(acc, n), n, k=2)", lambda x: x.sum(-1)[..., None].repeat(2, -1)),
        ("sum(topk(acc, n, k=2))", lambda x: ranked(x, 2).sum()),
        ("where(acc >= min(topk(acc, n, k=3), n), acc, 0)", lambda x: x * (x >= ranked(x, 3)[..., 2:])),
        ("topk(acc, n, k=2) * 1j + sum(acc * 1j, n)", lambda x: 1j * (ranked(x, 2) + x.sum(-1, keepdims=True))),
    ],
)
def test_an_epilogue_goes_on_with_the_ranks(place, normal, epilogue, formula):
    x, w = normal(2, 5, 8), normal(7, 8)
    y = ef.einsum("bmk,nk->bmn", place.put(x), place.put(w), epilogue=epilogue)
    assert_close(place.get(y), formula(wide(x) @ w.T))


def test_an_input_may_have_the_ranks(normal):
    x, discount = normal(5, 9), normal(3)
    y = ef.einsum("mn->mn", x, epilogue="sum(d[n] * topk(acc, n, k=3), n)", d=discount)
    assert_close(y, ranked(wide(x), 3) @ discount)


def test_positions_stay_integers():
    y = ef.einsum(SPEC, X, W, epilogue="where(topk(acc, n, k=2) > 0, argtopk(acc, n, k=2) + 1, -1)")
    np.testing.assert_array_equal(y, np.array([[1, 2]] * 4), strict=True)


def test_the_cpu_stores_no_product():
    plan = ef.plan(ef.einsum, SPEC, np.ones((2000, 8), "f"), np.ones((50_000, 8), "f"), epilogue="argtopk(acc, n, k=8)")
    assert plan.workspace_bytes < 2000 * 8 * 13


@pytest.mark.parametrize(
    ("epilogue", "message"),
    [
        *((f"topk(acc, n, k={k})", "k is a whole number.* from 1 to .* 6") for k in ("0", "-1", "7", "2.0", "acc")),
        ("topk(acc, n)", "takes a value, one mode and k"),
        ("argtopk(acc, m, n, k=2)", "takes a value, one mode and k"),
        ("topk(acc, k, k=2)", "not an output mode"),
        ("topk(acc, n, k=2) + acc", "2 ranks of a topk .* but 6 positions"),
        ("topk(acc, n, k=2) + topk(acc, n, k=3)", "3 ranks of a topk .* but 2 ranks"),
        ("topk(acc, n, k=2)[n=2]", "below its extent, 2"),
        ("topk(acc, n, k=2), acc[n=0]", "also slices"),
    ],
)
def test_errors(epilogue, message):
    with pytest.raises(ValueError, match=message):
        ef.einsum(SPEC, X, W, epilogue=epilogue)


def test_a_known_text_is_checked_against_a_new_extent():
    ef.einsum(SPEC, X, W, epilogue="topk(acc, n, k=5)")
    with pytest.raises(ValueError, match="which is 4"):
        ef.einsum(SPEC, X, W[:4], epilogue="topk(acc, n, k=5)")
