"""Stacks as operands, and sums of products."""

import einfuse as ef
import numpy as np
import pytest
from oracle import STACKS_AND_SUMS, integer_operands, sum_of_einsums

X, W = np.ones((4, 8), np.float32), np.ones((6, 8), np.float32)


def given(operands, put):
    return [ef.stack([put(one) for one in x]) if isinstance(x, list) else put(x) for x in operands]


@pytest.mark.parametrize("spec", STACKS_AND_SUMS)
def test_equals_numpy(place, spec):
    plain, operands = integer_operands(spec, np.float32)
    result = place.get(ef.einsum(plain, *given(operands, place.put)))
    np.testing.assert_array_equal(result, sum_of_einsums(np, plain, operands), strict=True)


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.int64, np.float16, np.float64, np.complex64])
@pytest.mark.parametrize("spec", STACKS_AND_SUMS)
def test_in_every_kind_of_type(spec, dtype):
    plain, operands = integer_operands(spec, dtype)
    result = ef.einsum(plain, *given(operands, np.asarray))
    wide = [np.asarray(x).astype(np.int32 if dtype == np.int8 else dtype) for x in operands]
    np.testing.assert_array_equal(result, sum_of_einsums(np, plain, wide), strict=True)


@pytest.mark.parametrize(
    "epilogue",
    [
        "silu(acc[g=0]) * acc[g=1]",
        "acc[g=1]",
        "softmax(acc, g, n), sum(acc * index(g), m)",
        "argmax(acc, g), argmax(acc, n)",
        "topk(acc, n, k=2)",
        "topk(acc[g=0] - acc[g=1], n, k=2)",
        "topk(acc, g, k=1)",
        "dropout(acc, 0.5, 7)",
    ],
)
def test_an_epilogue_sees_the_dense_array(place, epilogue):
    spec, (x, weights) = integer_operands("mk,[g]nk->mgn", np.float32)
    x, weights = given([x, weights], place.put)
    ours, dense = (ef.einsum(spec, x, w, epilogue=f"{epilogue}, acc") for w in (weights, weights.dense()))
    for result, expected in zip(ours, dense, strict=True):
        np.testing.assert_allclose(place.get(result), place.get(expected), rtol=1e-5, atol=1e-30, strict=True)


def test_a_gated_product_copies_nothing_and_follows_its_arrays():
    gate, up = np.ones((64, 32), "f"), np.ones((64, 32), "f")
    x, weights = np.ones((8, 32), "f"), ef.stack([gate, up])
    plan = ef.plan(ef.einsum, "mk,gnk->mgn", x, weights, epilogue="acc[g=0] - acc[g=1]")
    assert plan.workspace_bytes == 0
    gate *= 3
    assert (ef.einsum("mk,gnk->mgn", x, weights, epilogue="acc[g=0] - acc[g=1]") == 64).all()
    assert (ef.einsum("mk,gnk->mgn", x, ef.stack([up, gate]), epilogue="acc[g=0] - acc[g=1]") == -64).all()


def test_arrays_with_different_strides(normal):
    x, gate, up = normal(4, 8), normal(6, 8), normal(8, 12).T[::-2]
    expected = np.einsum("mk,gnk->mgn", x, np.stack([gate, up]))
    np.testing.assert_allclose(ef.einsum("mk,gnk->mgn", x, ef.stack([gate, up])), expected, atol=1e-5)


def test_any_call_takes_a_stack(normal):
    rows = [normal(8) for _ in range(40)]
    dense = np.stack(rows)
    np.testing.assert_array_equal(ef.linear(X, ef.stack(rows)), ef.linear(X, dense))
    np.testing.assert_array_equal(ef.einsum("...k,nk", ef.stack(rows), W), ef.einsum("...k,nk", dense, W))
    np.testing.assert_array_equal(ef.einsum("mk,nk", ef.stack(rows), W), ef.einsum("mk,nk", dense, W))
    np.testing.assert_array_equal(ef.einsum("kk->k", ef.stack(rows[:8])), dense.diagonal())


def test_each_product_has_its_own_summed_modes_and_the_sum_rounds_once():
    big, one = np.full((1, 3), 2048, np.float16), np.ones((1, 5), np.float16)
    assert ef.einsum("mk,nk + mk,nk + mj,nj -> mn", big, big, one, one, -big, big).item() == 5


def test_a_sum_may_be_written_over_its_input():
    c = np.ones((4, 6), np.float32)
    ef.einsum("mk,nk + mr,nr -> mn", X, W, X[:, :2], W[:, :2], epilogue="acc + c[m,n]", c=c, out=c)
    assert (c == 11).all()


@pytest.mark.parametrize(
    ("spec", "operands", "message"),
    [
        ("mk,nk + mk,nk", (X, W, X, W), "needs its output"),
        ("mk,nk + mk -> mn", (X, W, X), "mode n is in no operand of product 2"),
        ("mk,nk + mk,nk -> mn", (X, W, X, W[:5]), "mode n is 6 in operand 1 .* but 5 in operand 3"),
        ("mk,nk -> mn + mn", (X, W), "only one output"),
        ("mk,[2]gnk->mgn", (X, W), "names 3 operands, but the call has 2"),
        ("mk,[2]gnk->mgn", (X, W, W[:5]), "in one stack, so they need the same shape"),
        ("mk,[2]gnk->mgn", (X, W, W.astype("d")), "in one stack, so they need the same type"),
        ("mk,[2]...k->m...", (X, W, W), "must start with a letter"),
        ("mk,[2]mnk->mn", (X, W, W), "mode m is 4 in operand 0 .* but 2 in the stack that starts at operand 1"),
        *((f"mk,{bad}->mn", (X, W), "counted before its modes") for bad in ("[0]gnk", "[33]g", "g[1]nk", "[1", "[]n")),
    ],
)
def test_errors(spec, operands, message):
    with pytest.raises(ef.Error, match=message):
        ef.einsum(spec, *operands)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [([], "at least one"), (3, "a list"), ([W, 1], "item 1"), ([W, X], "shape"), ([W, W.astype("d")], "float64")],
)
def test_errors_of_stack(arrays, message):
    with pytest.raises(ef.Error, match=message):
        ef.stack(arrays)
