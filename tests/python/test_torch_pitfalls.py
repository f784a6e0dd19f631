"""A call means the same with and without gradients, also where rounding or infinities interfere."""

import math

import pytest

pytestmark = pytest.mark.torch
torch = pytest.importorskip("torch")

import einfuse.torch as eft
from torch_cases import DEVICES


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("offset", [1e4, 1e6, 1e8])
def test_a_large_common_offset_does_not_blur_a_gradient(offset: float, device: str) -> None:
    with torch.device(device):
        x, w, target = torch.zeros(1, 1), torch.zeros(4, 1), torch.tensor([0])
        bias = torch.full((4,), offset, requires_grad=True)
        losses = [
            eft.linear_cross_entropy(x, w, target, bias=bias),
            eft.einsum("n->n", bias, epilogue="logsumexp(acc, n) - sum(where(index(n) == 0, acc, 0), n)"),
        ]
        for loss in losses:
            assert loss.item() == pytest.approx(math.log(4), rel=1e-6)
            torch.testing.assert_close(torch.autograd.grad(loss, bias)[0], torch.tensor([-0.75, 0.25, 0.25, 0.25]))


@pytest.mark.parametrize("device", DEVICES)
def test_statistics_do_not_depend_on_gradients(device: str) -> None:
    with torch.device(device):
        a, b, c = torch.zeros(3, 4, requires_grad=True), torch.ones(4, 7), torch.rand(3, 7)
        c[0], c[1] = -torch.inf, 1000.1

    def statistics() -> list[torch.Tensor]:
        norm = eft.linear_layernorm(a[1:], b.T, None, residual=c[1:], eps=1e-12, return_stats=True)
        return [*eft.gemm_softmax(a, b, c, return_stats=True)[1:], *norm]

    with torch.no_grad():
        expected = statistics()
    assert expected[1][0] == 0 and expected[4][0].item() == pytest.approx(1e6)
    torch.testing.assert_close(statistics(), expected)
