"""Which modules `fuse_layers` takes for an MLP, and that a fused one stays right whatever happens later."""

import copy
import functools
import math
import random
from collections.abc import Callable
from typing import Any

import einfuse as ef
import pytest

pytestmark = pytest.mark.torch
torch = pytest.importorskip("torch")

import einfuse.torch as eft
import torch.nn.functional as F
from einfuse.torch._models import forms, recipe
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch_cases import values_and_gradients
from torch_models import recorded_runs

X = 3 * torch.randn(2, 3, 8, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
#: Read by some layers. No trace can know that it may change.
SWITCHES = {"on": False}


class Parts(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.up, self.gate, self.both, self.down = (
            nn.Linear(8, 12),
            nn.Linear(8, 12),
            nn.Linear(8, 24),
            nn.Linear(12, 8),
        )
        self.narrow, self.square, self.norm = nn.Linear(8, 1), nn.Linear(8, 8), nn.LayerNorm(8)
        self.act, self.relu, self.drop = nn.GELU(), nn.ReLU(inplace=True), nn.Dropout(0.25)
        self.function, self.scale, self.log = F.silu, 1.0, []
        self.register_buffer("calls", torch.zeros(()))


def layers(forward: Callable[..., Any]) -> tuple[Any, Any]:
    torch.manual_seed(0)
    stock = type("Layer", (Parts,), {"forward": forward})().double()
    return stock, copy.deepcopy(stock)


def assert_same(ours: Any, stock: Any, x: Any = X, **keywords: Any) -> None:
    def step(layer: Any) -> Any:
        torch.manual_seed(0)
        leaf = x.clone().requires_grad_()
        return values_and_gradients(lambda *_: layer(leaf, **keywords), [leaf, *layer.parameters()])

    for training in (True, False):
        torch.testing.assert_close(step(ours.train(training)), step(stock.train(training)))


def halves(m: Any, x: Any) -> Any:
    up, gate = m.both(x).split([12, 12], dim=-1)
    return m.down(up * F.gelu(gate))


def in_place(m: Any, x: Any) -> Any:
    hidden = alias = m.gate(x)
    m.relu(alias)
    product = alias = m.up(x)
    alias *= hidden
    return m.down(product)


def polynomial_gelu(m: Any, x: Any) -> Any:
    h = m.up(x)
    return m.down(h / 2 * (1 + torch.tanh(math.sqrt(2 / math.pi) * (h + 0.044715 * h**3))))


def spelt_out_gate(m: Any, x: Any) -> Any:
    gate = m.gate(x)
    return m.down(gate * m.up(x) * gate.sigmoid())


def block(m: Any, x: Any, mask: Any = None) -> Any:
    x = m.norm(x if mask is None else x * mask)
    batch, *_ = shape = x.shape
    _, length, _ = shape
    hidden = m.function(m.gate(x)) * m.up(x)
    x = x + m.down(F.dropout(hidden, 0.25, m.training)).view(batch, length, -1)
    return (x.clamp(-1, 1) if x.mean() > 0 else x), x.sum()


MLPS = {
    "plain": lambda m, x: m.drop(m.down(m.act(m.up(x)))),
    "squared ReLU": lambda m, x: m.down(F.relu(m.up(x)) ** 2),
    "function": lambda m, x: m.down(m.up(x) * m.function(m.gate(x))),
    "dropout between": lambda m, x: m.down(m.drop(torch.tanh(m.up(x)))),
    "scaled result": lambda m, x: x + 0.5 * m.down(m.act(m.up(x))),
    "one layer": lambda m, x: F.silu(m.up(x)),
    **{function.__name__: function for function in (halves, in_place, polynomial_gelu, spelt_out_gate, block)},
}


@pytest.mark.parametrize("name", MLPS)
def test_an_mlp_is_known_however_it_is_written(name: str) -> None:
    stock, fused = layers(MLPS[name])
    assert eft.fuse_layers(fused) == [""]
    assert_same(fused, stock)
    with recorded_runs() as runs:
        fused(X)
    assert runs


@pytest.mark.parametrize("rms", [False, True])
def test_a_norm_layer_whose_residual_comes_first_and_may_broadcast(rms: bool) -> None:
    stock, fused = layers(lambda m, residual, x: m.norm(residual + m.square(x)))
    if rms:
        stock.norm = fused.norm = nn.RMSNorm(8).double()
    assert eft.fuse_layers(fused) == [""]
    for x, is_fused in ((X.sin(), True), (X[:1], False)):
        with recorded_runs() as runs:
            torch.testing.assert_close(fused(X, x), stock(X, x))
        assert bool(runs) == is_fused


def test_pytorch_s_own_containers_and_layers() -> None:
    torch.manual_seed(0)
    stock = nn.Sequential(
        nn.Sequential(nn.Linear(8, 12), nn.SiLU(), nn.Linear(12, 8), nn.Dropout(0.25)),
        nn.Sequential(
            nn.LayerNorm(8), *[kind(*sizes) for _ in "12" for kind, *sizes in ((nn.Linear, 8, 8), (nn.ReLU,))]
        ),
        nn.TransformerEncoderLayer(8, 2, 12, batch_first=True),
        eft.MLP(8, 12),
    ).double()
    fused = copy.deepcopy(stock)
    assert eft.fuse_layers(fused) == ["0", "1", "2"]
    assert_same(fused, stock)
    with torch.no_grad():
        torch.testing.assert_close(fused(X), stock(X))
    assert_same(fused[0][:2], stock[0][:2])
    assert_same(fused[0].append(nn.Tanh()), stock[0].append(nn.Tanh()))


class Reversal(torch.autograd.Function):
    forward = staticmethod(lambda _, h: h * 1)
    backward = staticmethod(lambda _, upstream: -upstream)


def frozen_gate(m: Any, x: Any) -> Any:
    with torch.no_grad():
        gate = F.silu(m.gate(x))
    return m.down(gate * m.up(x))


def in_full_precision(m: Any, x: Any) -> Any:
    h = m.act(m.up(x))
    with torch.autocast("cpu", enabled=False):
        return m.down(h)


def remembering(m: Any, x: Any) -> Any:
    m.calls += 1 + 0 * random.random() * torch.rand(())
    m.log.append(m.act(m.up(x)))
    return m.down(m.log[-1])


def changing_input(m: Any, x: Any) -> Any:
    x = x.clone()
    h = m.act(m.up(x))
    x.zero_()
    return m.down(h)


def with_hidden(change: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda m, x: m.down(change(m, m.act(m.up(x))))


#: With a part of the reason.
LOOKALIKES = {
    "extra scale": (with_hidden(lambda m, h: 1.0001 * h), "no activation"),
    "wide clamp": (with_hidden(lambda m, h: h.clamp(max=6e4)), "`clamp`"),
    "clamp made of ReLU": (with_hidden(lambda m, h: h - F.relu(h - 1e9)), "no activation"),
    "notch": (with_hidden(lambda m, h: torch.where((h - 5).abs() < 1e-9, 0, h)), "`abs`"),
    "branch on the values": (with_hidden(lambda m, h: h / 2 if h.max() > 100 else h), "`max`"),
    "branch on the class": (with_hidden(lambda m, h: h / 2 if isinstance(h, torch.Tensor) else h), "class is tested"),
    "noise in training": (with_hidden(lambda m, h: h + torch.randn_like(h) if m.training else h), "`randn_like`"),
    "scale in training": (with_hidden(lambda m, h: 2 * h if m.training else h), "no activation"),
    "straight-through": (with_hidden(lambda m, h: h.detach() + 0 * h), "`detach`"),
    "own derivative": (with_hidden(lambda m, h: Reversal.apply(h)), "autograd.Function"),
    "branch on the input": (lambda m, x: m.down(m.act(m.up(x)) * (2 if x.sum() > 1e9 else 1)), "input is used"),
    "branch before": (lambda m, x: m.down((torch.sin if x.sum() > 1e9 else m.act)(m.up(x))), "`sin`"),
    "optional argument": (lambda m, x, s=None: m.down(m.act(m.up(x)) * (1 if s is None else s)), "`mul`"),
    "gate of width one": (lambda m, x: m.down(m.narrow(x).sigmoid() * m.up(x)), "widths"),
    "gate of another input": (lambda m, x: m.down(F.silu(m.gate(x.sin())) * m.up(x)), "`mul`"),
    "two activations": (lambda m, x: m.down(F.silu(m.gate(x)) * m.act(m.up(x))), "no activation"),
    "no activation": (lambda m, x: m.down(m.up(x)), "no activation"),
    "hidden values returned": (lambda m, x: (m.down(h := m.act(m.up(x))), h), "used twice"),
    "classifier": (lambda m, x: m.down(m.act(m.up(m.drop(x[:, 0])))), "too small a part"),
    "untraceable": (lambda m, x: m.down(m.act(m.up(x[: int(x.shape[0])]))), "tracing it fails"),
    "frozen gate": (frozen_gate, "gradients or autocast"),
    "full precision": (in_full_precision, "gradients or autocast"),
    "remembering": (remembering, "kept after the call"),
    "changing input": (changing_input, "input is used"),
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_a_lookalike_is_left_alone_and_undisturbed(name: str) -> None:
    forward, reason = LOOKALIKES[name]
    stock, layer = layers(forward)
    states = random.getstate(), torch.get_rng_state().tolist()
    names = eft.fuse_layers(layer)
    assert names == [] and type(layer) is type(stock)
    assert reason in names.left_alone[""]
    assert layer.calls == 0 and layer.log == [] and states == (random.getstate(), torch.get_rng_state().tolist())


def test_a_form_that_gives_other_values_is_not_trusted(monkeypatch: pytest.MonkeyPatch) -> None:
    run = forms.FeedForward.run
    monkeypatch.setattr(forms.FeedForward, "run", lambda *arguments: 1.00001 * run(*arguments))
    for name in ("plain", "block"):
        names = eft.fuse_layers(layers(MLPS[name])[1])
        assert names == [] and "other values" in names.left_alone[""]


def statistics_without_gradients(h: Any) -> Any:
    with torch.no_grad():
        largest = h.abs().max()
    return h / largest


def overwritten(h: Any) -> Any:
    h[..., 0] = 0
    return h.clamp_(max=1)


SURPRISES = {
    "scale": lambda h: 2 * h,
    "clamp": lambda h: h.clamp(max=1),
    "list": lambda h: torch.stack([h, h * h]).sum(0),
    "keyword": lambda h: torch.add(torch.ones(12), other=h),
    "shape": lambda h: h.reshape(-1, h.shape[-1]).view(h.size()),
    "branch": lambda h: h if (h > 0).any() else -h,
    "statistics": statistics_without_gradients,
    "overwritten": overwritten,
}


def surprising(change: Callable[[Any], Any]) -> Callable[..., Any]:
    def helper(h: Any) -> Any:
        return change(h) if SWITCHES["on"] else h

    def forward(m: Any, x: Any) -> Any:
        up = m.up(x)
        y = m.down(helper(F.silu(m.gate(x)) * up))
        return (y, up) if SWITCHES["on"] else y

    return forward


@pytest.mark.parametrize("name", SURPRISES)
def test_a_branch_that_was_not_traced_is_still_right(name: str, monkeypatch: pytest.MonkeyPatch) -> None:
    stock, fused = layers(surprising(SURPRISES[name]))
    assert eft.fuse_layers(fused) == [""]
    monkeypatch.setitem(SWITCHES, "on", True)
    assert_same(fused, stock)


def switched(h: Any) -> Any:
    return 2 * h if SWITCHES["on"] else h


def test_a_branch_in_a_helper_is_still_taken(monkeypatch: pytest.MonkeyPatch) -> None:
    def local(h: Any) -> Any:
        return switched(h)

    for forward in (lambda m, x: m.down(switched(m.act(m.up(x)))), lambda m, x: m.down(local(m.act(m.up(x))))):
        stock, fused = layers(forward)
        assert eft.fuse_layers(fused) == [""]
        with monkeypatch.context() as patch:
            patch.setitem(SWITCHES, "on", True)
            assert_same(fused, stock)


def test_a_gradient_is_never_lost_silently(monkeypatch: pytest.MonkeyPatch) -> None:
    _, fused = layers(surprising(Reversal.apply))
    assert eft.fuse_layers(fused) == [""]
    monkeypatch.setitem(SWITCHES, "on", True)
    with pytest.raises(ef.Error, match="unfuse_layers"):
        fused(X)


def counting(m: Any, x: Any) -> Any:
    m.scale += 1
    return m.down(m.act(m.up(x))) * m.scale


CHANGES = {
    "scale": (with_hidden(lambda m, h: h * m.scale), lambda m: setattr(m, "scale", 2.0)),
    "scale tensor": (with_hidden(lambda m, h: h * m.scale), lambda m: setattr(m, "scale", torch.arange(12))),
    "approximation": (MLPS["plain"], lambda m: setattr(m.act, "approximate", "tanh")),
    "function": (MLPS["function"], lambda m: setattr(m, "function", functools.partial(F.gelu, approximate="tanh"))),
    "own derivative": (block, lambda m: setattr(m, "function", Reversal.apply)),
    "dropout rate": (MLPS["dropout between"], lambda m: setattr(m.drop, "p", 0.5)),
    "written attribute": (counting, lambda m: m(X)),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_changed_attribute_is_seen(name: str) -> None:
    forward, change = CHANGES[name]
    stock, fused = layers(forward)
    assert eft.fuse_layers(fused) == [""]
    change(stock), change(fused)
    assert_same(fused, stock)


def test_keywords_and_nested_tensors() -> None:
    stock, fused = layers(lambda m, x: m.down(m.act(m.up(x))))
    assert eft.fuse_layers(fused) == [""]
    with recorded_runs() as runs:
        torch.testing.assert_close(fused(x=X), stock(X))
    assert runs
    jagged = torch.nested.nested_tensor([X[0], X[1, :2]], layout=torch.jagged)
    torch.testing.assert_close(fused(jagged).values(), stock(jagged).values())


@pytest.mark.parametrize("name", ["plain", "scaled result"])
def test_a_small_input_on_a_gpu_is_fused_only_where_the_host_gains(name: str, monkeypatch: pytest.MonkeyPatch) -> None:
    _, fused = layers(MLPS[name])
    assert eft.fuse_layers(fused) == [""]
    asked = []
    monkeypatch.setattr(forms.FeedForward, "run", lambda form, children, x: asked.append(x) or x)
    monkeypatch.setattr(nn.Linear, "forward", lambda linear, x: x)

    def is_fused(rows: int, training: bool) -> bool:
        asked.clear()
        with FakeTensorMode(), torch.no_grad():
            fused.train(training)(torch.empty(rows, 8, device="cuda"))
        return bool(asked)

    rows = recipe.LEAST_GPU_ELEMENTS // 8
    for training in (False, True):
        assert is_fused(rows, training)
        assert is_fused(rows - 1, training) == (name == "plain")
