"""The backward pass of an epilogue whose results are only reductions works in slabs."""

import pytest

pytestmark = pytest.mark.torch
torch = pytest.importorskip("torch")

import einfuse.torch as eft
import torch.nn.functional as F
from einfuse.torch import _operators, _perform
from torch.profiler import profile
from torch_cases import DEVICES, fused, values_and_gradients

CASES = {
    "entropy and a target": fused(
        "l = log_softmax(s * acc + b[n], n); return -sum(exp(l) * l, n), sum(where(index(n) == 3 * index(m), l, 0), n)",
        lambda acc, s, b: (-((log := (s * acc + b).log_softmax(1)).exp() * log).sum(1), log[:, ::3].diagonal()),
        s="",
        b="n",
    ),
    "rows and columns": fused(
        "mean(logsumexp(acc, n)) + mean(logsumexp(acc + r[m], m))",
        lambda acc, r: acc.logsumexp(1).mean() + (acc + r[:, None]).logsumexp(0).mean(),
        r="m",
    ),
    "softmax": fused("sum(softmax(acc, n, empty=0) * v[n], n)", lambda acc, v: acc.softmax(1) @ v, v="n"),
    "norms": fused(
        "sum(sin(layer_norm(acc, n)) * rms_norm(acc, n, eps=0.5), n)",
        lambda acc: (F.layer_norm(acc, acc.shape[1:]).sin() * F.rms_norm(acc, acc.shape[1:], eps=0.5)).sum(1),
    ),
    "no acc in the derivative": fused("mean(acc * v[n], n)", lambda acc, v: (acc * v).mean(1), v="n"),
    "a maximum, in slabs of rows": fused("max(acc + b[n], n)", lambda acc, b: (acc + b).amax(1), b="n"),
    "topk": fused("topk(acc, n, k=4) - logsumexp(acc, n)", lambda acc: acc.log_softmax(1).topk(4)[0]),
}
EXTENTS = {"m": 560, "n": 7 * 256 + 2, "k": 3}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", CASES)
def test_gradients_are_right_and_no_product_is_stored(name, device, monkeypatch):
    def perform(request):
        request.attributes["slab_elements"] = 1
        return _perform.perform(request)

    monkeypatch.setattr(_operators, "perform", perform)
    case = CASES[name]
    inputs = case.tensors(EXTENTS, device=device)
    with profile(profile_memory=True) as run:
        ours = values_and_gradients(case.ours, inputs)
    torch.testing.assert_close(ours, values_and_gradients(case.plain, inputs))
    if device == "cpu":
        assert 0 < max(event.self_cpu_memory_usage for event in run.events()) < EXTENTS["m"] * EXTENTS["n"] * 8 / 2


def test_a_large_product_is_cut_unasked():
    x, w = torch.randn(2048, 4, requires_grad=True), torch.randn(100_000, 4)
    with profile(profile_memory=True) as run:
        eft.einsum("mk,nk->mn", x, w, epilogue="logsumexp(acc, n)").sum().backward()
    assert 0 < max(event.self_cpu_memory_usage for event in run.events()) <= 4 << 26
    torch.testing.assert_close(x.grad[-9:], ((x[-9:].double() @ w.double().T).softmax(1) @ w.double()).float())
