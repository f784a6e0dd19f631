"""`conj`, and complex operands that are read in place."""

import einfuse as ef
import numpy as np
import pytest


def drawn(*shapes, dtype=np.complex128):
    generator = np.random.default_rng(0)
    return [(generator.integers(-3, 4, s) + 1j * generator.integers(-3, 4, s)).astype(dtype) for s in shapes]


@pytest.mark.parametrize("conjugated", [(0,), (1,), (0, 1)])
@pytest.mark.parametrize("spec", ["k,k->", "mk,k->m", "k,kn->n", "mk,nk->mn", "bij,bjk->bik", "mk,mk->mk", "mj,n->mn"])
def test_equals_numpy(place, spec, conjugated):
    extents = {"m": 37, "n": 21, "k": 5000 if spec.count("k") == 2 and "b" not in spec else 3, "b": 9, "i": 3, "j": 3}
    operands = drawn(*[[extents[mode] for mode in modes] for modes in spec.split("->")[0].split(",")])
    given = [ef.conj(place.put(x)) if i in conjugated else place.put(x) for i, x in enumerate(operands)]
    expected = np.einsum(spec, *[x.conj() if i in conjugated else x for i, x in enumerate(operands)])
    np.testing.assert_array_equal(place.get(ef.einsum(spec, *given)), expected)


def test_it_stands_for_its_dense_form(place):
    (x,) = drawn((3, 4))
    np.testing.assert_array_equal(place.get(ef.conj(place.put(x)).dense()), x.conj())
    np.testing.assert_array_equal(place.get(ef.einsum("ij->ji", ef.conj(ef.conj(place.put(x))))), x.T)
    np.testing.assert_array_equal(place.get(ef.einsum("ij->ji", ef.conj(place.put(x.real.copy())))), x.real.T)


def test_it_goes_wherever_an_array_does():
    a, b, c, number = drawn((3, 4), (4, 5), (3, 5), ())
    np.testing.assert_array_equal(ef.gemm(ef.conj(a), b, ef.conj(c)), a.conj() @ b + c.conj())
    np.testing.assert_array_equal(ef.einsum("ij,->ij", a, ef.conj(np.array(number))), a * number.conj())
    for stack in ef.conj(ef.stack([a, 2 * a])), ef.stack([ef.conj(a), a]):
        for spec in "gmk,kn->gmn", "gmk,kn->mn":
            np.testing.assert_array_equal(ef.einsum(spec, stack, b), np.einsum(spec, stack.dense(), b))
    rows = ef.one_hot(np.array([2, 0, -1]), 3)
    np.testing.assert_array_equal(ef.einsum("tm,mk,kn->tn", rows, ef.conj(a), b), rows.dense() @ a.conj() @ b)
    with pytest.raises(ef.TypeError, match="conj: give an array, not str"):
        ef.conj("a")


def test_a_plan_tells_a_conjugate_from_its_array(place):
    x = place.put(drawn(8)[0])
    with pytest.raises(ef.ValueError, match="conjugated"):
        ef.plan(ef.einsum, "k,k->", x, x)(ef.conj(x), x)


@pytest.mark.parametrize(
    ("spec", "shapes"),
    [
        ("k,k->", [1 << 21, 1 << 21]),
        ("aibjc,klij->akblc", [(64, 2, 32, 2, 256), (2, 2, 2, 2)]),
        ("xab,xbc->xac", [(1 << 17, 3, 3)] * 2),
    ],
)
def test_no_operand_is_copied(place, spec, shapes):
    first, second = (place.put(np.zeros(shape, np.complex128)) for shape in shapes)
    assert ef.plan(ef.einsum, spec, ef.conj(first), second).workspace_bytes < 1e5


@pytest.mark.torch
def test_gradients_pass_through_it():
    torch = pytest.importorskip("torch")
    operands = [torch.tensor(x, requires_grad=True) for x in drawn((3, 4), (5, 4))]
    assert torch.autograd.gradcheck(lambda a, b: ef.einsum("mk,nk->mn", ef.conj(a), b.conj()).conj(), operands)
    assert torch.autograd.gradcheck(lambda a, b: ef.einsum("mk,nk->mn", a, ef.conj(b), epilogue="acc * acc"), operands)
