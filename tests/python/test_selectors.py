"""Segments, one-hots and the mixture of experts, on arrays of every framework."""

import einfuse as ef
import numpy as np
import pytest
from oracle import SELECTIONS, assert_close, selection_operands, sum_of_einsums


def placed(place, operand):
    return getattr(ef, operand[0])(place.put(operand[1]), operand[2]) if type(operand) is tuple else place.put(operand)


@pytest.mark.parametrize("spec", SELECTIONS)
def test_selectors_mean_their_arrays(place, spec):
    plain, operands = selection_operands(spec, np.float32)
    expected = sum_of_einsums(np, plain, [x[3] if type(x) is tuple else x for x in operands])
    np.testing.assert_array_equal(
        place.get(ef.einsum(plain, *[placed(place, x) for x in operands])), expected, strict=True
    )


@pytest.mark.parametrize("dtype", [np.float16, np.int32, np.complex128])
def test_other_types(dtype):
    for spec in SELECTIONS:
        plain, operands = selection_operands(spec, dtype)
        given = [getattr(ef, x[0])(x[1], x[2]) if type(x) is tuple else x for x in operands]
        expected = sum_of_einsums(np, plain, [x[3] if type(x) is tuple else x for x in operands])
        np.testing.assert_array_equal(ef.einsum(plain, *given), expected, spec, strict=True)


@pytest.mark.parametrize("spec", ["Sme,mk->ek", "Omgt,mk->tk"])
def test_the_dense_array(place, spec):
    selector, _ = selection_operands(spec, np.uint8)[1]
    np.testing.assert_array_equal(place.get(placed(place, selector).dense()), selector[3], strict=True)


def test_what_is_not_selected_reaches_nothing(place):
    x, w, bias = np.ones((5, 8), np.float32), np.ones((3, 4, 8), np.float32), np.ones((3, 4), np.float32)
    x[4] = w[1] = bias[1] = np.nan
    groups, rows = ef.segments(place.put(np.array([1, 1, 4])), 5), ef.one_hot(place.put(np.array([0, -1, 3, 3, 4])), 5)
    x, w, bias = map(place.put, (x, w, bias))
    y = ef.einsum("me,mk,enk->mn", groups, x, w, epilogue="acc + bias[e,n] + 2", bias=bias)
    assert place.get(y)[:, 0].tolist() == [11, 11, 11, 11, 2]
    assert place.get(ef.einsum("me,mk,mj->ekj", groups, x, x))[:, 0, 0].tolist() == [1, 0, 3]
    assert place.get(ef.einsum("me,mt,tk,enk->mn", groups, rows, x, w))[:, 0].tolist() == [8, 0, 8, 8, 0]
    assert place.get(ef.einsum("mt,mk->tk", rows, x))[:4, 0].tolist() == [1, 0, 0, 2]


def test_tiles_that_cross_a_group(mutable_place):
    put, sizes = mutable_place.put, [1, 17, 130, 3]
    w = np.arange(1, 5, dtype=np.float16)[:, None, None] * np.ones((24, 40), np.float16)
    buffer, expected = put(np.full((155, 40), -1, np.float16)), np.full((155, 40), -1, np.float16)
    groups = ef.segments(put(np.cumsum(sizes)), 151)
    ef.einsum("me,mk,enk->mn", groups, put(np.ones((151, 40), np.float16)), put(w), out=buffer[2:153, 8:32])
    expected[2:153, 8:32] = np.repeat([40, 80, 120, 160], sizes)[:, None]
    np.testing.assert_array_equal(mutable_place.get(buffer), expected)


def test_one_plan_follows_new_integers(place):
    x, w = place.put(np.ones((4, 2), np.float32)), place.put(np.arange(6, dtype=np.float32).reshape(3, 2))
    routings = [ef.segments(place.put(np.array(ends)), 4) for ends in ([1, 2, 4], [0, 3, 3])]
    plan = ef.plan(ef.einsum, "me,mk,ek->m", routings[0], x, w)
    assert [place.get(plan(groups, x, w)).tolist() for groups in routings] == [[1, 5, 9, 9], [5, 5, 5, 0]]
    assert "group" in plan.explain()


def test_beside_stacks_numbers_and_lists(normal):
    x, gate, up = normal(5, 4), normal(2, 3, 4), normal(2, 3, 4)
    y = ef.einsum("me,,mk,genk->mgn", ef.segments([2, 5], 5), 0.5, x, ef.stack([gate, up]))
    assert_close(y, np.einsum("mk,gmnk->mgn", x, np.stack([gate, up])[:, [0, 0, 1, 1, 1]]) / 2)
    assert_close(ef.linear(ef.one_hot([3, 0], 4), x), x.T[[3, 0]])


def mixture(x, gate_up, down, experts, weights):
    gate, up = np.split(np.einsum("tk,tjnk->tjn", x, gate_up[experts], dtype=float), 2, axis=-1)
    each = np.einsum("tjn,tjkn->tjk", gate / (1 + np.exp(-gate)) * up, down[experts])
    return np.einsum("tj,tjk->tk", weights * (experts >= 0), each)


@pytest.mark.parametrize(
    ("tokens", "choices", "count"), [(1, 1, 1), (1, 3, 8), (37, 2, 5), (700, 4, 3), (0, 2, 3), (3, 0, 2)]
)
def test_mixture_of_experts(place, normal, tokens, choices, count):
    experts = np.random.default_rng(0).integers(-(count > 1), count, (tokens, choices))
    arrays = normal(tokens, 24), normal(count, 20, 24) / 4, normal(count, 24, 10), experts, normal(tokens, choices)
    np.testing.assert_allclose(place.get(ef.mixture_of_experts(*map(place.put, arrays))), mixture(*arrays), atol=1e-4)


X, W = np.ones((4, 2)), np.ones((3, 2, 2))
EXPERTS = {"x": X, "gate_up": np.ones((3, 4, 2)), "down": W, "experts": np.zeros((4, 2), int), "weights": X}


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ef.segments(np.ones(2), 4), TypeError, "ends is float64; it must be int32 or int64"),
        (lambda: ef.segments(np.ones((2, 2), int), 4), ValueError, "one number for each group"),
        (lambda: ef.segments(3, 4), TypeError, "ends must be an array"),
        (lambda: ef.one_hot([1], 4.0), TypeError, "count must be an integer"),
        (lambda: ef.one_hot([1], -4), ValueError, "count is -4"),
        (lambda: ef.einsum("me,mk,enk->mn", ef.segments([2, 1, 4], 4), X, W), ValueError, "operand 0.*1"),
        (lambda: ef.einsum("me,mk,enk->mn", ef.segments([1, 2, 5], 4), X, W), ValueError, "operand 0.*5"),
        (lambda: ef.einsum("me,mk,enk->mn", ef.segments([1, 2], 4), X, W), ValueError, "mode .*e"),
        (lambda: ef.einsum("mt,tk->mk", ef.one_hot([0, 4], 4), X), ValueError, "operand 0.*4"),
        (lambda: ef.einsum("mt,mk->tk", ef.one_hot([0, 1, -2, 1], 4), X), ValueError, "operand 0.*-2"),
        (lambda: ef.mixture_of_experts(**EXPERTS | {"experts": np.full((4, 2), 3)}), ValueError, "experts.*3"),
        (lambda: ef.mixture_of_experts(**EXPERTS | {"experts": X}), TypeError, "experts is f64"),
        (lambda: ef.mixture_of_experts(**EXPERTS | {"gate_up": W}), ValueError, r"gate_up is .*\(experts, 2N, K\)"),
        (lambda: ef.mixture_of_experts(**EXPERTS | {"weights": X[:, :1]}), ValueError, "weights is"),
        (lambda: ef.mixture_of_experts(**EXPERTS, activation="swish2"), ValueError, "swish2"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, ef.Error)
