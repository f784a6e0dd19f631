"""torch.compile's back end, on small functions."""

import random

import pytest

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.torch, pytest.mark.usefixtures("fresh_compiler")]

import einfuse as ef
import einfuse.torch as eft
import torch.nn.functional as F
from einfuse.torch._compiler import graph_pass
from torch.utils.checkpoint import checkpoint
from torch_cases import needs_gpu
from torch_compiled import checked_report, fused_steps, pass_alone, tensors, values_and_gradients
from torch_models import recorded_runs


def rotary(x, w, cos):
    q, cos = (x @ w.T).view(2, 5, 3, 4).transpose(1, 2), cos.detach()
    return q * cos + torch.cat([-q[..., 2:], q[..., :2]], -1) * cos.sin()


def interleaved(x, w):
    y = x @ w
    return torch.stack([-y[..., 1::2], y[..., ::2]], -1).flatten(-2) + y


def gated(x, gate, up):
    return F.silu(F.linear(x, gate)) * F.linear(x, up)


def block(x, up, bias, down, scale):
    return F.layer_norm(x + F.gelu(F.linear(x, up, bias)) @ down, (8,), scale)


CUBES, MATRICES, BLOCK = [(6, 6, 6)] * 2, [(6, 8), (8, 12)], [(2, 5, 8), (12, 8), (12,), (12, 8), (8,)]
#: A function, its arguments' shapes, and steps that must be fused.
CASES = {
    "block": (block, BLOCK, "erf var_mean rsqrt sum"),
    "gated": (gated, [(2, 5, 8), (12, 8), (12, 8)], "mul"),
    "rotary": (rotary, [(2, 5, 8), (12, 8), (5, 4)], "cat neg"),
    "interleaved": (interleaved, MATRICES, "cat neg"),
    "halves": (lambda x, w: (y := x @ w)[:, :6] * y[:, -6:].sigmoid(), MATRICES, "sigmoid"),
    "thirds": (lambda x, w: [y.exp() for y in (x @ w).chunk(3, -1)], MATRICES, "exp"),
    "factors": (lambda a, b, c: torch.addmm(c, a, b, alpha=0.25, beta=-1).relu(), [*MATRICES, (6, 1)], "relu"),
    "batch factors": (lambda a, b, c: torch.baddbmm(c, a, b, beta=2).sin(), [*CUBES, (6, 6)], "sin"),
    "scaled addend": (lambda a, b, c: torch.sub(c, a @ b, alpha=3), [*MATRICES, (12,)], "sub"),
    "columns": (lambda a, b: (a @ b).softmax(0), MATRICES, "amax exp div"),
    "permuted": (lambda a, b: (a @ b.permute(1, 2, 0)).permute(2, 0, 1).contiguous().tanh(), CUBES, "tanh clone"),
    "transposed": (lambda a, b: (y := a @ b) + y.mT, CUBES, ""),
    "misaligned": (lambda a, b: (y := a @ b) - y.sum(-1), CUBES, ""),
    "outer": (lambda a, b: (y := (a @ b).sum(-1, True)) * y.mT, CUBES, "sum"),
    "einsum": (lambda a, b: torch.einsum("abk,kcb->cab", a, b).square().mean((0, 2)), CUBES, "mean"),
    "variance": (lambda a, b: ((y := a @ b).var(1), *torch.var_mean(y, 0, correction=2)), MATRICES, "var_mean"),
    "mask": (lambda a, b, c: (a @ b).masked_fill(c > 0, -torch.inf).softmax(-1), [*MATRICES, (12,)], "where exp"),
    "test": (lambda a, b: ((y := a @ b) > 0, (~(y < 1)).to(y.dtype) * y), MATRICES, "gt"),
    "one row": (lambda a, b: (a @ b).relu(), [(2, 1, 8), (2, 8, 12)], "relu"),
    "integers": (lambda a, b: (a @ b).mul(9).long() // 2, MATRICES, ""),
    "uneven": (lambda a, b: (a @ b)[:, 1:6].exp(), MATRICES, ""),
    "read early": (lambda a, b, c: ((y := a @ b).cumsum(0), (c.cumsum(0) * y).exp()), [*MATRICES, (12,)], "exp"),
    "read back": (lambda a, b: (y := a @ b).exp() * y.cumsum(0), MATRICES, "exp"),
}


@pytest.mark.usefixtures("any_gain")
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name):
    function, shapes, steps = CASES[name]
    report = checked_report(function, *tensors(*shapes), fullgraph=True)
    assert fused_steps(report) >= set(steps.split()), str(report)


def random_function(seed):
    def weight(x, c):
        return c[: 4 * x.shape[-1]].view(-1, 4)

    def step(choose, values, c):
        x = choose(values[-3:])
        dimension = choose(range(x.ndim))
        alike = [
            y for y in values if y.ndim == x.ndim and all(a in (b, 1) for a, b in zip(y.shape, x.shape, strict=True))
        ]
        half = max(x.shape[dimension] // 2, 1)
        return choose(
            [
                lambda: choose([torch.tanh, F.gelu, F.silu, torch.abs, torch.sin, F.softplus, torch.clone])(x),
                lambda: choose([torch.add, torch.mul, torch.sub])(x, choose(alike)),
                lambda: x * c.flatten()[: x.shape[-1]].cos(),
                lambda: x.transpose(dimension, -1),
                lambda: x.flatten(dimension) if dimension else x,
                lambda: x.unflatten(dimension, (-1, half)),
                lambda: choose(x.split(half, dimension)),
                lambda: torch.cat(x.split(half, dimension)[::-1], dimension),
                lambda: choose([torch.sum, torch.mean, torch.logsumexp])(x, dimension, True),
                lambda: x.softmax(dimension),
                lambda: x.mean(dimension, True).expand_as(x) - x,
                lambda: torch.where(x > 0.1, x, 0.5 * choose(alike)),
                lambda: x.cumsum(dimension),
                lambda: x @ weight(x, c),
                lambda: choose([torch.add, torch.sub])(x @ weight(x, c), choose([1, 3]) * (x.cos() @ weight(x, c[9:]))),
                lambda: (x * (x.square().mean(-1, True) + 1).rsqrt() * choose([2, choose(alike)])) @ weight(x, c),
            ]
        )()

    def function(a, b, d, c):
        choose, values = random.Random(seed).choice, [a @ b, a @ d]
        for _ in range(10):
            values.append(step(choose, values, c))
        return values[-1], values[-2], choose(values)

    return function


@pytest.mark.usefixtures("any_gain")
@pytest.mark.parametrize("seed", range(25))
def test_random_graphs(seed):
    arguments = tensors((4, 4, 6), (6, 4), (6, 4), (512,))
    traced = torch.fx.experimental.proxy_tensor.make_fx(random_function(seed))(*arguments)
    assert checked_report(traced, *arguments, fullgraph=True)


def test_gate_and_up_become_one_call():
    (finding,) = checked_report(gated, *tensors((64, 32), (96, 32), (96, 32), dtype=torch.float32, trains=False))
    assert len(finding.products) == 2
    assert "[2]" in finding.spec


def test_an_addend_with_no_share_is_not_read():
    a, b, c = torch.ones(4, 16), torch.ones(16, 8), torch.ones(4, 8)
    compiled = torch.compile(lambda c, beta: torch.addmm(c, a, b, alpha=0.25, beta=beta).relu(), backend=pass_alone)
    assert (compiled(c, -1) == 3).all()
    assert (compiled(c * torch.nan, 0) == 4).all()


def test_a_write_between_the_product_and_its_reader():
    def function(a, b):
        y = a @ b
        a.mul_(2)
        return y.relu() + a.sum()

    arguments, copies = (tensors(*MATRICES, dtype=torch.float32, trains=False) for _ in range(2))
    ours = torch.compile(function, backend="einfuse")(*arguments)
    torch.testing.assert_close((ours, arguments), (function(*copies), copies))


@pytest.mark.usefixtures("any_gain")
def test_one_graph_serves_all_sizes():
    def function(x, w):
        return (F.linear(x, w).unflatten(-1, (3, 4)).transpose(1, 2) / x.shape[1]).softmax(2)

    compiled = torch.compile(function, backend="einfuse", dynamic=True)
    with eft.compile_report() as report:
        for batch, length in (2, 5), (7, 9), (6, 33):
            x, w = tensors((batch, length, 8), (12, 8), trains=False)
            torch._dynamo.mark_static(w)
            torch.testing.assert_close(compiled(x, w), function(x, w))
    (finding,) = report
    assert "amax" in finding.steps


def test_through_inductor_with_checkpointing_and_its_options():
    seen = []
    options = {"post_grad_custom_pre_pass": seen.append}
    arguments = tensors(*BLOCK, dtype=torch.float32)
    with recorded_runs() as runs:
        report = checked_report(
            lambda *x: checkpoint(block, *x, use_reentrant=False), *arguments, backend="einfuse", options=options
        )
    assert len(runs) == sum(bool(finding.spec) for finding in report) > 0
    assert len(seen) == 2
    with pytest.raises(Exception, match="no_such_option"):
        torch.compile(gated, backend="einfuse", options={"no_such_option": 1})(*tensors((2, 8), (8, 8), (8, 8)))


def test_inductors_cache_keeps_the_two_back_ends_apart():
    arguments = tensors(*MATRICES, dtype=torch.float32, trains=False)
    counters = torch._dynamo.utils.counters["inductor"]
    for backend, calls, hits in ("einfuse", 1, 0), ("inductor", 0, 0), ("einfuse", 1, 1):
        torch.compiler.reset()
        before = counters["fxgraph_cache_hit"]
        with recorded_runs() as runs:
            torch.compile(lambda a, b: (a @ b).erf(), backend=backend)(*arguments)
        assert (len(runs), counters["fxgraph_cache_hit"] - before) == (calls, hits)


@needs_gpu
def test_cuda_graphs_follow_new_inputs():
    compiled = torch.compile(block, backend="einfuse", mode="reduce-overhead")
    arguments = tensors(*BLOCK, dtype=torch.float32, trains=False, device="cuda")
    for step in range(5):
        x = arguments[0] + step
        with recorded_runs() as runs:
            y = compiled(x, *arguments[1:]).clone()
        torch.testing.assert_close(y, block(x, *arguments[1:]), rtol=1e-4, atol=1e-4)
        assert runs if step == 0 else step < 3 or not runs


DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("device", DEVICES)
def test_error_under_autocast_is_near_inductors(device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")

    def function(x, up, bias, down, scale):
        with torch.autocast(device, torch.bfloat16):
            return F.layer_norm(x + F.gelu(F.linear(x, up, bias) / 4) @ down / 8, (64,), scale)

    shapes = (4, 64, 64), (256, 64), (256,), (256, 64), (64,)
    wide, narrow = (tensors(*shapes, dtype=dtype, device=device) for dtype in (torch.float64, torch.float32))
    exact = values_and_gradients(function, wide, wide)
    with eft.compile_report() as report:
        runs = [
            values_and_gradients(torch.compile(function, backend=b), narrow, narrow) for b in ("einfuse", "inductor")
        ]
    assert "erf" in fused_steps(report)
    for ours, theirs, expected in zip(*runs, exact, strict=True):
        assert (ours - expected).norm() <= 1.25 * (theirs - expected).norm()


def test_the_report_says_why(monkeypatch):
    a, b = tensors(*MATRICES, trains=False)
    (finding,) = checked_report(lambda a, b: (a @ b).exp().cumsum(0), a, b)
    assert str(finding) == "mm: fused with exp\n    cumsum: an epilogue has no such step"
    (finding,) = checked_report(lambda a, b: (a @ b).exp(), a.cdouble(), b.cdouble())
    assert str(finding) == "mm: left to Inductor\n    it is empty, or not of real floating numbers"
    monkeypatch.setattr(graph_pass, "gain_of", lambda cut, bare: -1)
    (finding,) = checked_report(lambda a, b: (a @ b).sin(), a, b)
    assert finding.reasons == ("sin: the cost model expects no gain",)


def test_an_error_in_the_pass_leaves_the_graph_as_it_was(monkeypatch):
    def fail(*arguments):
        raise ef.Error("refused")

    monkeypatch.setattr("einfuse.torch._compiler.writer.Writer.like", fail)
    arguments = tensors(*BLOCK, trains=False)
    with eft.compile_report() as report, recorded_runs() as runs:
        torch.testing.assert_close(torch.compile(block, backend=pass_alone)(*arguments), block(*arguments))
    assert (runs, report[0].reasons) == ([], ("Error: refused",))


@pytest.mark.parametrize("step", ["store_tables", "multiply_patches"])
def test_an_error_before_the_pass_fails_no_model(monkeypatch, step):
    monkeypatch.setattr(graph_pass, step, lambda graph: 1 / 0)
    assert checked_report(block, *tensors(*BLOCK, trains=False), backend="einfuse")


def test_kernels_compile_in_the_background(monkeypatch, tmp_path):
    monkeypatch.setenv("EINFUSE_CACHE_DIR", str(tmp_path))
    sketches, rewrite = [], graph_pass.rewrite
    monkeypatch.setattr(graph_pass, "rewrite", lambda cut: (sketches.append(graph_pass.Sketch.of(cut)), rewrite(cut)))
    checked_report(lambda a, b: (a @ b).cos(), *tensors((64, 64), (64, 64), dtype=torch.float32, trains=False))
    assert graph_pass.compile_meanwhile("h100", *sketches).result() > 0
    assert graph_pass.compile_meanwhile("h100", *sketches).result() == 0
