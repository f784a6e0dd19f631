"""What a call costs and shows on the host: crossings, casts, the profiler, counted operations and memory."""

import collections
import gc
import weakref
from collections.abc import Callable
from typing import Any

import einfuse as ef
import pytest

pytestmark = pytest.mark.torch
torch = pytest.importorskip("torch")

import einfuse.torch as eft
import torch.nn.functional as F
from einfuse.torch import _total_loss
from torch.utils.flop_counter import FlopCounterMode
from torch_cases import CASES, DEVICES, LAYERS, SMALL, plain_einsum, values_and_gradients


def events_of(work: Callable[[], object]) -> collections.Counter[str]:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], acc_events=True) as profile:
        work()
    return collections.Counter(event.name for event in profile.events())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("swiglu", "einsum"),
        ("linear", "linear"),
        ("linear_layernorm_linear", "linear_layernorm_linear"),
        ("mean loss", "linear_cross_entropy"),
    ],
)
def test_each_pass_is_one_event_of_the_profiler(name: str, function: str, device: str) -> None:
    inputs = LAYERS[name].tensors(SMALL, torch.float32, device)

    def ours(work: Callable[[], object]) -> dict[str, int]:
        return {event: count for event, count in events_of(work).items() if event.startswith("einfuse::")}

    forward = f"einfuse::{function}"
    assert ours(lambda: values_and_gradients(LAYERS[name].ours, inputs)) == {forward: 1, f"{forward}_backward": 1}
    with torch.no_grad():
        assert ours(lambda: LAYERS[name].ours(*inputs)) == {forward: 1}


def test_a_layer_and_a_described_call_are_events_too() -> None:
    layer, x = eft.GatedMLP(8, 12), torch.ones(3, 8)
    events = events_of(lambda: [layer(x).sum().backward(), ef.gemm(x, x.numpy().T)])
    assert [events[f"einfuse::{name}"] for name in ("feed_forward", "feed_forward_backward", "gemm")] == [1, 1, 1]


def operations_of(work: Callable[[], object]) -> int:
    with FlopCounterMode(display=False) as counter:
        work()
    return int(counter.get_total_flops())


@pytest.mark.parametrize("name", LAYERS)
def test_operations_are_counted_as_pytorch_counts_them(name: str) -> None:
    case = LAYERS[name]
    inputs = case.tensors(SMALL)
    with torch.no_grad():
        forward = operations_of(lambda: case.plain(*inputs))
        assert operations_of(lambda: case.ours(*inputs)) == forward > 0
    # These run their product again in the backward pass.
    again = forward if "loss" in name or name in ("bias and gelu", "swiglu", "gemm") else 0
    counts = [operations_of(lambda f=f: values_and_gradients(f, inputs)) for f in (case.ours, case.plain)]
    assert counts[0] == counts[1] + again


def test_a_large_mean_loss_counts_three_products(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(_total_loss, "SLAB_ROWS", 128)
    monkeypatch.setattr(_total_loss, "LEAST_FEATURES", 1)
    case = CASES["mean loss"]
    inputs = case.tensors({"b": 3, "m": 150, "n": 40, "k": 24}, torch.bfloat16)
    assert operations_of(lambda: case.ours(*inputs).backward()) == 3 * 2 * 450 * 40 * 24


def test_only_the_backward_pass_may_be_watched() -> None:
    case = LAYERS["gemm"]
    inputs, gradients = case.tensors(SMALL), []
    y = case.ours(*inputs).sum()
    assert operations_of(lambda: gradients.extend(torch.autograd.grad(y, inputs))) > 0
    torch.testing.assert_close(gradients, list(torch.autograd.grad(case.plain(*inputs).sum(), inputs)))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("training", [False, True])
def test_autocast_casts_a_weight_once(training: bool, device: str) -> None:
    layer, x = eft.GatedMLP(8, 12, device=device), torch.ones(3, 8, dtype=torch.bfloat16, device=device)

    def casts(calls: int, **options: bool) -> int:
        def work() -> None:
            with torch.set_grad_enabled(training), torch.autocast(device, torch.bfloat16, **options):
                results = [layer(x) for _ in range(calls)]
            if training:
                torch.autograd.backward(results, [x] * calls)

        return events_of(work)["aten::_to_copy"]

    assert casts(3) == casts(1) < 2 * 3
    assert casts(3, cache_enabled=False) == 3 * 3


def test_the_halves_of_a_weight_share_its_cast() -> None:
    w, x = torch.randn(8, 4, requires_grad=True), torch.randn(3, 4, dtype=torch.bfloat16)

    @torch.autocast("cpu", torch.bfloat16)
    def halves(linear: Any, calls: int = 1) -> Any:
        return torch.cat([linear(x, half) for half in w.chunk(2) * calls])

    assert events_of(lambda: halves(eft.linear, 3))["aten::_to_copy"] == 2  # One is of an empty tensor.
    ours, theirs = (values_and_gradients(lambda _, f=f: halves(f), [w]) for f in (eft.linear, F.linear))
    torch.testing.assert_close([y.bfloat16() for y in ours], [y.bfloat16() for y in theirs])


@pytest.mark.parametrize("device", DEVICES)
def test_a_cast_weight_is_neither_stale_nor_kept(device: str) -> None:
    w, x, saved = torch.ones(4, 4, device=device, requires_grad=True), torch.ones(1, 4, device=device), []

    def pack(tensor: Any) -> None:
        saved.append(weakref.ref(tensor))

    with torch.autocast(device, torch.bfloat16):
        with torch.autograd.graph.saved_tensors_hooks(pack, lambda _: None):
            eft.linear(x.requires_grad_(), w)
        assert [cast().dtype for cast in saved] == [torch.bfloat16] * 2
        with torch.no_grad():
            assert (eft.linear(x, w.mul_(2)) == 8).all()
            with torch.autocast(device, torch.float16):
                assert eft.linear(x, w).dtype == torch.float16
            eft.linear(x, w)
    assert [cast() for cast in saved] == [None] * 2
    w.data.mul_(2)  # Its version stays the same.
    with torch.autocast(device, torch.bfloat16):
        assert (eft.linear(x, w) == 16).all()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", sorted(LAYERS.keys() - {"gemm"}))
def test_gradients_under_autocast_are_as_accurate_as_pytorch_s(name: str, device: str) -> None:
    """PyTorch's steps for `gemm` give f32, since they add an f32 tensor."""
    case = LAYERS[name]
    inputs = case.tensors({"b": 2, "m": 70, "n": 136, "k": 96, "h": 200}, torch.float32, device)
    exact = values_and_gradients(case.plain, [x.detach().double().requires_grad_() for x in inputs])
    ours, theirs = (
        values_and_gradients(torch.autocast(device, torch.bfloat16)(f), inputs) for f in (case.ours, case.plain)
    )
    for our, their, right in list(zip(ours, theirs, exact, strict=True))[-len(inputs) :]:
        assert our.dtype == torch.float32
        assert (our - right).norm() <= 1.25 * (their - right).norm() + 2**-20 * right.norm()


def test_a_saved_tensor_may_come_back_with_other_strides() -> None:
    case = CASES["mlp"]
    inputs = case.tensors(SMALL)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: torch.stack([x, x], -1).detach(), lambda x: x[..., 1]):
        ours = values_and_gradients(case.ours, inputs)
    torch.testing.assert_close(ours, values_and_gradients(case.plain, inputs))


def test_a_graph_holds_its_tensors_only_through_autograd() -> None:
    x, w = plain_einsum("mk,nk").tensors(SMALL)
    gc.disable()
    try:
        hidden = weakref.ref(x := x.clone())
        y = eft.linear(x, w, activation="gelu")
        del x
        y.sum().backward()
        assert hidden() is None
    finally:
        gc.enable()


def test_a_gradient_has_its_tensor_s_layout() -> None:
    x, w = torch.randn(5, 1, 4, requires_grad=True), torch.randn(4, 6).T.requires_grad_()
    assert [g.stride() for g in torch.autograd.grad(eft.linear(x, w).sum(), (x, w))] == [x.stride(), w.stride()]


def test_numbers_are_checked_in_every_call() -> None:
    x = torch.ones(3, 3)
    for good, bad, message in [
        (lambda: eft.linear_layernorm(x, x, None, eps=1.0), lambda: eft.linear_layernorm(x, x, None, eps=-1.0), "eps"),
        (lambda: eft.gemm(x, x, beta=0.0), lambda: eft.gemm(x, x, beta=2.0), "beta scales c"),
    ]:
        good()
        with pytest.raises(ef.ValueError, match=message):
            bad()


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.filterwarnings("error:Dynamo")
def test_a_compiled_function_may_call_backward() -> None:
    case = LAYERS["linear"]
    inputs = case.tensors(SMALL)
    y = case.ours(*inputs).sum()
    torch.compile(lambda: y.backward(), backend="aot_eager")()
    torch.testing.assert_close([x.grad for x in inputs], list(torch.autograd.grad(case.plain(*inputs).sum(), inputs)))


def test_the_operators_of_saved_graphs() -> None:
    ops, settings = torch.ops.einfuse, (None, False, None)
    x, w, bias = (tensor.detach() for tensor in LAYERS["bias and gelu"].tensors(SMALL))
    einsum = ("mk,nk->mn", "gelu(s * acc + bias[n])", "bias s", [x, w, bias], [0.5], *settings)
    expected, pullback = torch.func.vjp(lambda x, w, bias: F.gelu(0.5 * x @ w.T + bias), x, w, bias)
    torch.testing.assert_close(ops._einsum_forward([], *einsum), [expected])
    torch.testing.assert_close(ops._einsum_backward([expected], [False, True, True], *einsum), pullback(expected)[1:])

    target = torch.tensor([0, -100, 4])
    expected, pullback = torch.func.vjp(lambda *p: F.cross_entropy(F.linear(*p), target, reduction="none"), x, w, bias)
    losses, *terms = ops._cross_entropy_forward(x, w, bias, target, -100, *settings)
    gradients = ops._cross_entropy_backward(losses, None, *terms, [True] * 3, x, w, bias, target, -100, *settings)
    torch.testing.assert_close([losses, *gradients], [expected, *pullback(expected)])
