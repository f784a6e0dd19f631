"""The gradients of stacks and of sums of products."""

import numpy as np
import pytest
from oracle import STACKS_AND_SUMS, integer_operands, sum_of_einsums

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch

import einfuse as ef
import einfuse.torch as eft


def assert_same_step(spec, dtype, einsum, device="cpu"):
    plain, arrays = integer_operands(spec, dtype)
    leaves = []

    def leaf(array):
        leaves.append(torch.tensor(array, device=device, requires_grad=True))
        return leaves[-1]

    operands = [[leaf(one) for one in x] if isinstance(x, list) else leaf(x) for x in arrays]
    ours, stock = einsum(plain, operands), sum_of_einsums(torch, plain, operands)
    stock = stock * stock
    upstream = torch.arange(stock.numel(), device=device).reshape(stock.shape).remainder(5).to(stock.dtype)
    steps = [(y, torch.autograd.grad(y, leaves, upstream, materialize_grads=True)) for y in (ours, stock)]
    torch.testing.assert_close(*steps)


def squared(spec, operands):
    return eft.einsum(spec, *[ef.stack(x) if isinstance(x, list) else x for x in operands], epilogue="acc * acc")


@pytest.mark.parametrize("dtype", [np.float64, np.complex64])
@pytest.mark.parametrize("spec", STACKS_AND_SUMS)
def test_gradients(spec, dtype):
    assert_same_step(spec, dtype, squared)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("spec", STACKS_AND_SUMS)
def test_gradients_on_a_gpu(spec):
    assert_same_step(spec, np.float32, squared, "cuda")


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("spec", ["mk,[g]nk->mgn", "mk,[u]nk->mun", "mk,[g]nk + mr,nr -> mn"])
def test_compiled(spec):
    assert_same_step(spec, np.float64, torch.compile(squared, backend="aot_eager", fullgraph=True, dynamic=True))


def test_a_named_call_gives_a_stack_its_gradients():
    rows = [torch.randn(8, requires_grad=True) for _ in range(3)]
    x = torch.randn(4, 8)
    eft.linear(x, ef.stack(rows)).sum().backward()
    torch.testing.assert_close([row.grad for row in rows], [x.sum(0)] * 3)
