"""Gradients against finite differences and against unfused PyTorch."""

from typing import Any

import einfuse as ef
import pytest

pytestmark = pytest.mark.torch
torch = pytest.importorskip("torch")

import einfuse.torch as eft
import torch.nn.functional as F
from torch_cases import (
    CASES,
    DEVICES,
    LAYERS,
    SMALL,
    as_tuple,
    assert_as_accurate,
    fused,
    plain_einsum,
    values_and_gradients,
)

ACTIVATIONS = {
    **{name: getattr(F, name) for name in ("relu", "gelu", "silu", "hardswish", "sigmoid", "tanh", "softplus")},
    **{
        name: getattr(torch, name)
        for name in ("erf", "exp", "exp2", "expm1", "sin", "cos", "abs", "floor", "ceil", "sign")
    },
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "squared_relu": lambda x: F.relu(x).square(),
}


@pytest.mark.parametrize("name", CASES)
def test_f64_matches_pytorch_and_finite_differences(name: str) -> None:
    case = CASES[name]
    inputs = case.tensors(SMALL)
    torch.testing.assert_close(values_and_gradients(case.ours, inputs), values_and_gradients(case.plain, inputs))
    assert torch.autograd.gradcheck(case.ours, inputs, fast_mode=True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", LAYERS)
def test_bf16_is_as_accurate_as_pytorch(name: str, device: str) -> None:
    assert_as_accurate(LAYERS[name], {"b": 2, "m": 70, "n": 136, "k": 96, "h": 200}, device)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations(name: str) -> None:
    inputs = LAYERS["linear"].tensors(SMALL)[:3]
    ours = values_and_gradients(lambda *x: eft.linear(*x, activation=name), inputs)
    torch.testing.assert_close(ours, values_and_gradients(lambda *x: ACTIVATIONS[name](F.linear(*x)), inputs))


def test_powers_at_zero_and_of_negative_numbers() -> None:
    x, y = torch.cartesian_prod(torch.tensor([-2.0, 0, 0.5, 1, 3]), torch.tensor([-1.0, 0, 0.5, 1, 2, 3])).double().T
    inputs = [x.clone().requires_grad_(), y.clone().requires_grad_()]
    ours = values_and_gradients(lambda x, y: eft.einsum("n->n", x, epilogue="pow(acc, y[n])", y=y), inputs)
    torch.testing.assert_close(ours, values_and_gradients(torch.pow, inputs), equal_nan=True)


def test_detach_stops_a_gradient() -> None:
    case = fused(
        "acc * c[n] + detach(round(acc) - acc * c[n])", lambda acc, c: acc * c + (acc.round() - acc * c).detach(), c="n"
    )
    inputs = case.tensors(SMALL)
    torch.testing.assert_close(values_and_gradients(case.ours, inputs), values_and_gradients(case.plain, inputs))


@pytest.mark.parametrize("real", [None, 0, 1, 2])
def test_complex(real: int | None) -> None:
    case = fused("conj(acc) * c[n]", lambda acc, c: acc.conj() * c, c="n")
    inputs = case.tensors(SMALL, torch.complex128)
    if real is not None:
        inputs[real] = inputs[real].real.detach().requires_grad_()
    expected = values_and_gradients(lambda *x: case.plain(*(y.to(torch.complex128) for y in x)), inputs)
    torch.testing.assert_close(values_and_gradients(case.ours, inputs), expected)


@pytest.mark.parametrize("name", LAYERS)
def test_one_gradient_at_a_time_from_a_stride_0_upstream(name: str) -> None:
    case = LAYERS[name]
    for position in range(len(case.inputs)):
        inputs = [x.requires_grad_(other == position) for other, x in enumerate(case.tensors(SMALL))]
        results = [function(*inputs) for function in (case.ours, case.plain)]
        totals = [(result[0] if isinstance(result, tuple) else result).sum() for result in results]
        torch.testing.assert_close(*(torch.autograd.grad(total, inputs[position]) for total in totals))


@pytest.mark.parametrize("extent", [0, 1])
@pytest.mark.parametrize("mode", "bmk")
@pytest.mark.parametrize("name", LAYERS)
def test_degenerate_extents(name: str, mode: str, extent: int) -> None:
    case = LAYERS[name]
    inputs = case.tensors({**SMALL, mode: extent})
    ours, theirs = values_and_gradients(case.ours, inputs), values_and_gradients(case.plain, inputs)
    torch.testing.assert_close(ours, theirs, equal_nan=True)  # The mean loss of no rows.


@pytest.mark.parametrize("name", LAYERS)
def test_strided_and_expanded_inputs(name: str) -> None:
    case = LAYERS[name]
    inputs = case.tensors(SMALL)
    for view in (lambda x: torch.stack([x, x], -1)[..., 1], lambda x: x[:1].expand(x.shape) if x.ndim else x):
        results = [
            values_and_gradients(lambda *x, f=f, view=view: f(*map(view, x)), inputs) for f in (case.ours, case.plain)
        ]
        torch.testing.assert_close(*results)


@pytest.mark.parametrize("name", LAYERS)
def test_a_retained_graph_runs_again(name: str) -> None:
    case = LAYERS[name]
    inputs = case.tensors(SMALL)
    total = as_tuple(case.ours(*inputs))[0].square().sum()
    first = torch.autograd.grad(total, inputs, retain_graph=True)
    torch.testing.assert_close(torch.autograd.grad(total, inputs), first, rtol=0, atol=0)


def test_an_upstream_gradient_without_memory() -> None:
    """That of `sgn` is a zero tensor with a null address."""
    inputs = LAYERS["linear"].tensors(SMALL)
    assert not any(x.any() for x in torch.autograd.grad(LAYERS["linear"].ours(*inputs).sgn().sum(), inputs))


def test_a_narrow_result_does_not_coarsen_the_gradient() -> None:
    x, w, gamma = LAYERS["bias and gelu"].tensors(SMALL)
    shift = torch.full((), 1000.0, dtype=torch.float64)
    for ours, plain in [
        (
            lambda x, w: eft.gemm_softmax(x, w.T, shift, out_dtype="bf16"),
            lambda x, w: (x @ w.T).softmax(-1).bfloat16(),
        ),
        (
            lambda x, w: eft.linear_layernorm(x, w, gamma, return_prenorm=True, out_dtype=("f64", "i8"))[0],
            lambda x, w: F.layer_norm(x @ w.T, gamma.shape, gamma),
        ),
    ]:
        torch.testing.assert_close(values_and_gradients(ours, [x, w]), values_and_gradients(plain, [x, w]))


def test_a_narrow_copy_of_the_normalized_values_is_not_passed_on() -> None:
    x, w0, gamma, w1, _ = LAYERS["linear_layernorm_linear"].tensors(SMALL)

    def chain() -> Any:
        return eft.linear_layernorm_linear(x, w0, gamma, None, w1, return_normalized=True, out_dtype=("f64", "i8"))

    torch.testing.assert_close(chain(), torch.no_grad()(chain)())


@pytest.mark.parametrize("activation", [None, "gelu"])
def test_what_the_backward_pass_does_not_read_may_change(activation: str | None) -> None:
    """The residual, and the input of a frozen weight."""
    x, w, _, residual = LAYERS["linear"].tensors(SMALL)
    w.requires_grad_(False)

    def ours(x: Any, residual: Any) -> Any:
        x, residual = x.clone(), residual.clone()
        y = eft.linear(x, w, activation=activation, residual=residual)
        x.zero_()
        return residual.add_(y)

    def plain(x: Any, residual: Any) -> Any:
        return (F.gelu(x @ w.T) if activation else x @ w.T) + 2 * residual

    torch.testing.assert_close(values_and_gradients(ours, [x, residual]), values_and_gradients(plain, [x, residual]))


def test_what_the_backward_pass_reads_may_not_change() -> None:
    x, w = plain_einsum("mk,nk").tensors(SMALL)
    y = eft.linear(x := x.clone(), w)
    x.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_learnt_factor_has_a_gradient_at_zero() -> None:
    a, b = plain_einsum("mk,kn").tensors(SMALL)
    alpha = torch.zeros((), dtype=torch.float64, requires_grad=True)
    eft.gemm(a, b, alpha=alpha).sum().backward()
    torch.testing.assert_close(alpha.grad, (a @ b).sum())


def test_results_may_be_changed_in_place() -> None:
    inputs = LAYERS["linear"].tensors(SMALL)
    ours = values_and_gradients(lambda *x: LAYERS["linear"].ours(*x).mul_(2), inputs)
    torch.testing.assert_close(ours, values_and_gradients(lambda *x: 2 * LAYERS["linear"].plain(*x), inputs))


@pytest.mark.parametrize("name", ["linear", "mlp", "mean loss"])
def test_checkpointing(name: str) -> None:
    from torch.utils.checkpoint import checkpoint

    case = CASES[name]
    inputs = case.tensors(SMALL)
    ours = values_and_gradients(lambda *x: checkpoint(case.ours, *x, use_reentrant=False), inputs)
    torch.testing.assert_close(ours, values_and_gradients(case.plain, inputs))


def test_a_plain_call_keeps_the_gradient() -> None:
    inputs = LAYERS["linear"].tensors(SMALL)[:3]
    for position in range(3):
        inputs = [x.requires_grad_(other == position) for other, x in enumerate(inputs)]
        totals = ef.linear(*inputs, activation="gelu").sum(), F.gelu(F.linear(*inputs)).sum()
        torch.testing.assert_close(*(torch.autograd.grad(total, inputs[position]) for total in totals))


def test_what_would_lose_a_derivative_is_refused() -> None:
    x, w = plain_einsum("mk,nk").tensors(SMALL)
    with pytest.raises(ef.ValueError, match="requires a gradient"):
        ef.plan(ef.linear, x, w)(x, w)
    with pytest.raises(ef.ValueError, match="`out` cannot be used with gradients"):
        ef.linear(x, w, out=torch.empty(3, 5, dtype=torch.float64))
    with pytest.raises(ef.Error, match="no second derivatives"):
        torch.autograd.grad(ef.linear(x, w).sum(), x, create_graph=True)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(ef.ValueError, match="tangent"):
        ef.linear(torch.autograd.forward_ad.make_dual(x.detach(), x.detach()), w.detach())


def test_autograd_notices_that_out_was_overwritten() -> None:
    x = torch.ones(4, 4, requires_grad=True)
    saved = torch.ones(4, 4)
    total = (x * saved).sum()
    ef.linear(x.detach(), x.detach(), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()
