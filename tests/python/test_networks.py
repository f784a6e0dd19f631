"""Many operands: paths, labels, limits and slices."""

import math
import time

import einfuse as ef
import numpy as np
import opt_einsum
import pytest

CHAIN = "ab,bc,cd,de->ae"


def whole_numbers(*shapes, dtype=np.float64):
    generator = np.random.default_rng(0)
    return [generator.integers(-2, 3, shape).astype(dtype) for shape in shapes]


def chain():
    return whole_numbers((30, 2), (2, 40), (40, 3), (3, 50))


def ring(matrices):
    """The arguments for the trace of their product, with labels that are large and negative too."""
    labels = [(-1) ** i * 10**12 * i for i in range(len(matrices))]
    return [item for i, x in enumerate(matrices) for item in (x, [labels[i - 1], labels[i]])]


def rotations(count):
    angles = np.random.default_rng(0).uniform(size=count)
    return [np.array([[np.cos(t), -np.sin(t)], [np.sin(t), np.cos(t)]]) for t in angles], 2 * np.cos(angles.sum())


@pytest.mark.parametrize("prefix", [[], ["einsum_path"]])
@pytest.mark.parametrize("path", [[(0, 1), (0, 2), (0, 1)], [(0, 3), (0, 1), (1, 0)], [(1, 2), (0, 2), (0, 1)]])
def test_a_path_is_followed(place, prefix, path):
    operands = [place.put(x) for x in chain()]
    planned = ef.plan(ef.einsum, CHAIN, *operands, optimize=prefix + path)
    np.testing.assert_array_equal(place.get(planned(*operands)), np.einsum(CHAIN, *chain()))
    ours, given = (opt_einsum.contract_path(CHAIN, *chain(), optimize=one)[1] for one in (planned.path, path))
    assert (ours.opt_cost, sorted(ours.size_list)) == (given.opt_cost, sorted(given.size_list))


def test_a_path_decides_the_workspace():
    outer = ef.plan(ef.einsum, CHAIN, *chain(), optimize=[(0, 3), (0, 2), (0, 1)])
    assert outer.workspace_bytes >= 30 * 2 * 3 * 50 * 8 > ef.plan(ef.einsum, CHAIN, *chain()).workspace_bytes


@pytest.mark.parametrize("path", [[(0, 1, 2, 3)], [(2,), (0, 1, 3), (0, 1)], np.einsum_path(CHAIN, *chain())[0]])
def test_steps_of_any_length(path):
    np.testing.assert_array_equal(ef.einsum(CHAIN, *chain(), optimize=path), np.einsum(CHAIN, *chain()))


@pytest.mark.parametrize(
    "optimize", [True, False, None, "greedy", "auto-hq", ("optimal", 1000), opt_einsum.RandomGreedy()]
)
def test_other_values_leave_the_order_to_the_library(optimize):
    assert ef.plan(ef.einsum, CHAIN, *chain(), optimize=optimize).path == ef.plan(ef.einsum, CHAIN, *chain()).path


def test_the_chosen_order_is_a_path():
    planned = ef.plan(ef.einsum, CHAIN, *chain())
    ours, best = (opt_einsum.contract_path(CHAIN, *chain(), optimize=one)[1] for one in (planned.path, "optimal"))
    assert ours.opt_cost == best.opt_cost
    assert "path: {" in planned.explain()
    assert ef.plan(ef.einsum, "ab,bc", *chain()[:2]).path == []


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ([(0, 4), (0, 1), (0, 1)], r"step 1 of the path is \(0, 4\), but it must name different positions from 0 to 3"),
        ([(0, 1), (1, 1), (0, 1)], "step 2"),
        ([(0, 1), (-1, 0), (0, 1)], "step 2"),
        ([(0, 1)], "the path leaves 3 values of 4 operands"),
        ([0, 1], "a path is a list of tuples of positions"),
    ],
)
def test_a_wrong_path_is_refused(path, message):
    with pytest.raises(ef.Error, match=message):
        ef.einsum(CHAIN, *chain(), optimize=path)


def test_any_letters(place):
    a, b, bias = whole_numbers((3, 4), (4, 5), 5)
    result = ef.einsum("αж,ж字->α字", *map(place.put, (a, b)), epilogue="sum(acc + β[字], α)", β=place.put(bias))
    np.testing.assert_array_equal(place.get(result), (a @ b + bias).sum(0))
    np.testing.assert_array_equal(place.get(ef.einsum("éÀ,Àa", *map(place.put, (a, b)))), (a @ b).T)
    with pytest.raises(ef.ValueError, match="mode ж is 4 in operand 0"):
        ef.einsum("λж,жa", a, b.T)


def test_every_symbol_of_opt_einsum_below_punctuation():
    for first in range(0, 8000, 50):
        letters = "".join(map(opt_einsum.get_symbol, range(first, first + 50)))
        assert ef.einsum(letters + "->", np.full([1] * 50, 3.0)) == 3


@pytest.mark.parametrize(
    "spec", ["ij\u2192ji", "ij\u2013>ji", "i\uff0cj", "i\u00a0j", "\u2026j", "\ufeffij", "\u201cij"]
)
def test_lookalikes_are_no_letters(spec):
    with pytest.raises(ef.ValueError, match="of the spec is"):
        ef.einsum(spec, np.ones((2, 2)))


def test_integer_labels_keep_their_order():
    (x,) = whole_numbers((2, 3, 4))
    np.testing.assert_array_equal(ef.einsum(x, [700, -3, 52]), x.transpose(1, 2, 0), strict=True)


def test_a_thousand_operands():
    matrices, trace = rotations(1000)
    assert ef.einsum(*ring(matrices), []) == pytest.approx(trace, abs=1e-11)


def test_a_wide_network_on_any_device(place):
    matrices, trace = rotations(140)
    result = ef.einsum(*ring([place.put(x) for x in matrices]), [], epilogue="2 * acc")
    assert place.get(result) == pytest.approx(2 * trace, abs=1e-11)


def test_a_wide_network_with_no_terms():
    assert ef.einsum(*ring([np.ones((0, 0))] * 140), []) == 0


@pytest.mark.torch
def test_gradients_of_a_wide_network():
    torch = pytest.importorskip("torch")
    matrices = [torch.tensor(x) for x in rotations(140)[0]]
    ef.einsum(*ring([matrices[0].requires_grad_(), *matrices[1:]]), []).backward()
    torch.testing.assert_close(matrices[0].grad, torch.linalg.multi_dot(matrices[1:]).T)


def test_sixty_four_dimensions():
    shape = [2 if i % 9 == 0 else 1 for i in range(64)]
    a, b = whole_numbers(shape, shape, dtype=np.complex64)
    labels = list(range(100, 164))
    np.testing.assert_array_equal(ef.einsum(a, labels, b, labels, labels[::-1]), (a * b).T, strict=True)
    np.testing.assert_array_equal(ef.einsum("...,...->...", a, b, epilogue="acc + c[...]", c=a), a * b + a, strict=True)
    np.testing.assert_array_equal(ef.einsum(a, labels, b, list(range(64)), labels), a * b.sum(), strict=True)


def test_past_the_limits_comes_a_quick_refusal():
    x, started = np.ones([1] * 40), time.process_time()
    with pytest.raises(ef.ValueError, match="1001 operands; the limits are 1 and 1000"):
        ef.einsum(*ring([np.eye(2)] * 1001), [])
    with pytest.raises(ef.ValueError, match="the output has 80 modes; the limit is 64"):
        ef.einsum(x, range(40), x, range(40, 80))
    with pytest.raises(ef.ValueError, match="20000 different labels; the limit is 16384"):
        ef.einsum(*[item for i in range(500) for item in (x, range(40 * i, 40 * i + 40))], [])
    with pytest.raises(ef.ValueError, match="too large"):
        ef.einsum("abc,def,ghi,adg,beh,cfi->", *[np.broadcast_to(1.0, [1 << 16] * 3)] * 6)
    assert time.process_time() - started < 10


def test_a_long_chain_reuses_its_temporaries():
    state, gate = np.empty((1 << 16, 4)), np.eye(4)
    arguments = [state, [-1, 0], *[item for i in range(200) for item in (gate, [i, i + 1])], [-1, 200]]
    path = [(0, 1), *[(0, last) for last in range(199, 0, -1)]]
    assert ef.plan(ef.einsum, *arguments, optimize=path).workspace_bytes <= 3 * state.nbytes


@pytest.mark.parametrize("output", ["", "a", "ad"])
@pytest.mark.parametrize("dtype", [np.float64, np.complex64])
def test_a_huge_intermediate_is_sliced(place, output, dtype):
    """The path's first product has 101 * 103 * 107 * 109 elements, or 970 MB."""
    spec = f"ab,cd,bc->{output}"
    operands = whole_numbers((101, 103), (107, 109), (103, 107), dtype=dtype)
    arrays = [place.put(x) for x in operands]
    # The last operand keeps each mode of that product in use.
    arrays.append(place.put(np.ones((101, 109), dtype)))
    planned = ef.plan(
        ef.einsum, spec.replace("->", ",ad->"), *arrays, epilogue="acc + 1", optimize=[(0, 1), (0, 2), (0, 1)]
    )
    assert planned.workspace_bytes < 0.6 * math.prod([101, 103, 107, 109]) * 8
    np.testing.assert_array_equal(place.get(planned(*arrays)), np.einsum(spec, *operands, optimize=True) + 1)


def test_the_last_product_is_sliced_too():
    spec, operands = "ab,cd,ac,bd->", whole_numbers((101, 103), (107, 109), (101, 107), (103, 109))
    planned = ef.plan(ef.einsum, spec, *operands, optimize=[(0, 1)] * 3, epilogue="2 * acc")
    assert planned.workspace_bytes < 1.2 * math.prod([101, 103, 107, 109]) * 8
    assert planned(*operands) == 2 * np.einsum(spec, *operands, optimize=True)
