"""The calls of `einfuse.torch` and the operators `torch.ops.einfuse`, against PyTorch in values and gradients."""

import os
from collections.abc import Callable
from typing import Any

import einfuse as ef
import pytest
from released_010 import normal

pytestmark = pytest.mark.torch
torch = pytest.importorskip("torch")
eft = pytest.importorskip("einfuse.torch")
F, ops = torch.nn.functional, torch.ops.einfuse


def leaf(*shape: int, seed: int = 0) -> Any:
    return torch.tensor(normal(*shape, seed=seed), requires_grad=True)


LEAVES = leaf(5, 4), leaf(7, 4), leaf(7, 4, seed=1), leaf(5, 7), leaf(3, 7), leaf(3), leaf()
LEAVES += tuple(leaf(7, seed=seed) for seed in range(3))
X, W, GATE, C, W1, BIAS1, S, BIAS, GAMMA, BETA = LEAVES
TARGET = torch.tensor([0, 6, 2, 3, 2])
#: What the operators take last: out_dtype, precision, batch_invariant and options.
SETTINGS = {"out_dtype": [], "precision": "highest", "batch_invariant": False, "options": None}


def assert_same(found: Any, expected: Any) -> None:
    """Compares tensors or lists of them, and the gradients of a random weighting of their elements."""

    def with_gradients(results: Any) -> list[Any]:
        results = [results] if isinstance(results, torch.Tensor) else list(results)
        total = sum((y * torch.tensor(normal(*y.shape, seed=9))).sum() for y in results)
        return [*results, *torch.autograd.grad(total, LEAVES, retain_graph=True, materialize_grads=True)]

    torch.testing.assert_close(with_gradients(found), with_gradients(expected))


def softmax_results() -> list[Any]:
    logits = S * X @ W.T + 2 * C
    largest = logits.amax(1)
    return [logits.softmax(1), logits, largest, (logits - largest[:, None]).exp().sum(1)]


def norm_results(rms: bool) -> list[Any]:
    before = F.linear(X, W, BIAS) + C
    mean = before.mean(1) * (0 if rms else 1)
    factor = ((before - mean[:, None]).square().mean(1) + 0.125).rsqrt()
    after = F.rms_norm(before, (7,), GAMMA, 0.125) + BETA if rms else F.layer_norm(before, (7,), GAMMA, BETA, 0.125)
    return [after, before, mean, factor]


def chain_results(rms: bool) -> list[Any]:
    results = norm_results(rms)
    return [F.linear(results[0], W1, BIAS1).tanh(), *results]


BARE: dict[str, tuple[tuple[Any, ...], Callable[[], Any]]] = {
    "einsum": (("mk,nk->mn", X, W), lambda: X @ W.T),
    "gemm": ((X, W.T, C), lambda: X @ W.T + C),
    "linear": ((X, W, BIAS), lambda: F.linear(X, W, BIAS)),
    "gemm_softmax": ((X, W.T, C), lambda: (X @ W.T + C).softmax(1)),
    "linear_layernorm": ((X, W, GAMMA, BETA), lambda: F.layer_norm(X @ W.T, (7,), GAMMA, BETA)),
    "linear_layernorm_linear": ((X, W, GAMMA, BETA, W1), lambda: F.layer_norm(X @ W.T, (7,), GAMMA, BETA) @ W1.T),
    "linear_cross_entropy": ((X, W, TARGET), lambda: F.cross_entropy(X @ W.T, TARGET)),
}


@pytest.fixture(params=[ef, eft], ids=["ef", "eft"])
def calls(request: pytest.FixtureRequest) -> Any:
    return request.param


def test_names() -> None:
    imported: dict[str, Any] = {}
    exec("from einfuse.torch import *", imported)
    assert {*BARE, "Linear", "MLP", "GatedMLP", "LinearNorm", "LinearCrossEntropy", "fuse_layers"} <= imported.keys()


@pytest.mark.parametrize("name", BARE)
def test_keywords_of_every_call(calls: Any, name: str) -> None:
    call, (arguments, formula) = getattr(calls, name), BARE[name]
    expected = formula()
    assert_same(call(*arguments), expected)
    assert_same(call(*arguments, precision="tf32", batch_invariant=True, options="swap=0", optimize=True), expected)
    torch.testing.assert_close(call(*arguments, out_dtype=torch.float32), expected.float())
    with torch.no_grad():
        out = torch.full_like(expected, torch.nan)
        assert call(*arguments, out=out) is out
        torch.testing.assert_close(out, expected)
        torch.testing.assert_close(ef.plan(call, *arguments)(*arguments), expected)
    meta = call(*(x.to("meta") if isinstance(x, torch.Tensor) else x for x in arguments))
    assert (meta.is_meta, meta.shape, meta.dtype) == (True, expected.shape, expected.dtype)


def test_products(calls: Any) -> None:
    gated = calls.einsum(
        "mk,gnk->mgn", X, torch.stack([GATE, W]), epilogue="silu(acc[g=0]) * acc[g=1] + s * t * c[m,n]", s=S, t=2, c=C
    )
    assert_same(gated, F.silu(X @ GATE.T) * (X @ W.T) + 2 * S * C)
    assert_same(calls.gemm(a=X, b=W.T, c=C, alpha=S, beta=2, activation="gelu"), F.gelu(S * X @ W.T + 2 * C))
    assert_same(calls.linear(x=X, weight=W, bias=BIAS, activation="silu", residual=C), F.silu(F.linear(X, W, BIAS)) + C)
    assert_same(
        calls.gemm_softmax(a=X, b=W.T, c=C, alpha=S, beta=2, return_logits=True, return_stats=True), softmax_results()
    )


@pytest.mark.parametrize("rms", [False, True])
def test_norms(calls: Any, rms: bool) -> None:
    shared = {"x": X, "gamma": GAMMA, "beta": BETA, "residual": C, "eps": 0.125, "rms": rms}
    shared |= {"return_prenorm": True, "return_stats": True}
    assert_same(calls.linear_layernorm(weight=W, bias=BIAS, **shared), norm_results(rms))
    second = {"w1": W1, "bias1": BIAS1, "activation": "tanh", "return_normalized": True}
    assert_same(calls.linear_layernorm_linear(w0=W, bias0=BIAS, **second, **shared), chain_results(rms))


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_loss(calls: Any, reduction: str) -> None:
    assert_same(
        calls.linear_cross_entropy(x=X, weight=W, target=TARGET, bias=BIAS, ignore_index=2, reduction=reduction),
        F.cross_entropy(F.linear(X, W, BIAS), TARGET, ignore_index=2, reduction=reduction),
    )


def test_operators() -> None:
    def check(operator: Any, expected: Any, **arguments: Any) -> None:
        """The arguments are in the order of the operator's schema."""
        assert_same(operator(*arguments.values()), expected)
        assert_same(operator.default(**arguments), expected)

    acc = X @ W.T
    einsum = {"out_dtype": [], "spec": "mk,nk->mn", "epilogue": "t * acc + bias[n]", "names": "bias t"}
    check(ops.einsum, 2 * acc + BIAS, **einsum | {"tensors": [X, W, BIAS], "numbers": [2]} | SETTINGS)
    gemm = {"a": X, "b": W.T, "c": C, "alpha": S, "beta": None, "alpha_number": None, "beta_number": 2}
    check(ops.gemm, (S * acc + 2 * C).relu(), **gemm, activation="relu", **SETTINGS)
    check(ops.gemm_softmax, softmax_results(), **gemm, return_logits=True, return_stats=True, **SETTINGS)
    check(ops.linear, (acc + BIAS).tanh() + C, x=X, weight=W, bias=BIAS, residual=C, activation="tanh", **SETTINGS)

    norm = {"gamma": GAMMA, "beta": BETA, "residual": C, "eps": 0.125, "rms": False}
    norm |= {"return_prenorm": True, "return_stats": True}
    check(ops.linear_layernorm, norm_results(False), x=X, weight=W, bias=BIAS, **norm, dropout=0.0, **SETTINGS)
    second = {"w1": W1, "bias1": BIAS1, "activation": "tanh", "return_normalized": True}
    check(ops.linear_layernorm_linear, chain_results(False), x=X, w0=W, bias0=BIAS, **norm, **second, **SETTINGS)

    loss = {"x": X, "weight": W, "target": TARGET, "bias": BIAS, "ignore_index": 2, "reduction": "sum"}
    expected = F.cross_entropy(acc + BIAS, TARGET, ignore_index=2, reduction="sum")
    check(ops.linear_cross_entropy, expected, **loss, **SETTINGS)

    plain = F.linear(F.gelu(acc + BIAS), W1, BIAS1)
    check(ops.feed_forward, plain, x=X, weights=[W, W1], biases=[BIAS, BIAS1], activation="gelu")
    gated = F.linear(F.silu(F.linear(X, GATE, BIAS)) * acc, W1)
    check(ops.feed_forward, gated, x=X, weights=[W, GATE, W1], biases=[None, BIAS, None], activation="silu")


def test_only_the_torch_calls_follow_autocast() -> None:
    x, w, c = X.float(), W.float(), C.float()
    with torch.autocast("cpu", torch.bfloat16):
        narrow, wide = eft.linear(x, w), ef.linear(x, w)
        widened = eft.linear(x, w, residual=c), eft.gemm_softmax(x, w.T), eft.linear_layernorm(x, w, GAMMA.float())
    torch.testing.assert_close(narrow, F.linear(x.bfloat16(), w.bfloat16()))
    torch.testing.assert_close(wide, F.linear(x, w))
    assert [y.dtype for y in widened] == [torch.float32] * 3


def test_compiling() -> None:
    @torch.compile(fullgraph=True, dynamic=True, backend="aot_eager")
    def layers(x: Any, w: Any, w1: Any) -> Any:
        return ef.linear(eft.einsum("mk,gnk->mgn", x, w, epilogue="silu(acc[g=0]) * acc[g=1]"), w1)

    leaves = X, leaf(2, 7, 4), W1
    found, expected = layers(*leaves), (F.silu(X @ leaves[1][0].T) * (X @ leaves[1][1].T)) @ W1.T
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), leaves) for y in (found, expected)))


@pytest.mark.gpu
def test_tuning_on_a_gpu() -> None:
    if not torch.cuda.is_available():
        pytest.skip("it needs a GPU")
    x, w = (torch.ones(rows, 256, dtype=torch.bfloat16, device="cuda") for rows in (48, 128))
    phases = []
    dry = ef.tune(ef.linear, x, w, candidates=2, store=False, progress=lambda phase, done, total: phases.append(phase))
    assert isinstance(dry, ef.Tuning) and dry.file is None
    assert {"compiling", "timing"} <= set(phases)

    tuning = ef.tune(ef.linear, x, w, candidates=2)
    winner = tuning.winner
    assert 1 <= len(tuning.candidates) <= 2 and winner in tuning.candidates
    assert winner.seconds > 0 and winner.plan and not winner.failure
    assert tuning.speedup == pytest.approx(tuning.candidates[0].seconds / winner.seconds)
    assert tuning.file is None or os.path.exists(tuning.file)
    for y in (ef.linear(x, w), eft.linear(x, w, options=winner.options)):
        assert y.device == x.device and bool((y == 256).all())
