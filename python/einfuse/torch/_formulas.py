"""Each call as einsums that autograd can follow. The arguments are already checked, and `dtypes` are the results'."""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from einfuse.torch._autograd import Sequel, differentiable, needs_autograd
from einfuse.torch._backward import product_type
from einfuse.torch._cross_entropy import RowLosses
from einfuse.torch._einsum import Einsum, Settings
from einfuse.torch._feed_forward import affine
from einfuse.torch._total_loss import TotalLoss, is_worthwhile

Types = Sequence[torch.dtype]


def is_distributed(tensors: Sequence[Any]) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and any(isinstance(tensor, module.DTensor) for tensor in tensors)


def contract(einsum: Einsum, sequel: Sequel | None, dtypes: Types) -> list[Tensor]:
    if is_distributed([*einsum.tensors(), *(sequel.inputs.values() if sequel else ())]):
        from einfuse.torch._distributed import sharded_einsum

        return sharded_einsum(einsum, sequel, dtypes)
    return differentiable(einsum, sequel, dtypes)


def _extended(einsum: Einsum, epilogue: str, **inputs: Any) -> Einsum:
    return einsum._replace(epilogue=epilogue, inputs={**einsum.inputs, **inputs})


def _plus_residual(layer: Einsum, residual: Tensor | None) -> Einsum:
    return layer if residual is None else _extended(layer, f"{layer.epilogue} + residual[...]", residual=residual)


def _scaled(name: str, factor: Any, value: str) -> str:
    if factor is None:
        return value
    # A zero factor ignores NaN, as in BLAS; but one that is being learnt needs its gradient at zero too.
    is_learnt = isinstance(factor, Tensor) and factor.requires_grad
    return f"{name} * {value}" if is_learnt else f"where({name} == 0.0, 0, {name} * {value})"


def _gemm(settings: Settings, a: Tensor, b: Tensor, c: Tensor | None, alpha: Any, beta: Any) -> Einsum:
    epilogue, inputs = _scaled("alpha", alpha, "acc"), {"alpha": alpha}
    if c is not None:
        epilogue, inputs = f"{epilogue} + {_scaled('beta', beta, 'c[...]')}", {**inputs, "c": c, "beta": beta}
    given = {name: value for name, value in inputs.items() if value is not None}
    return Einsum("...mk,...kn->...mn", [a, b], epilogue, given, settings)


def gemm(dtypes: Types, settings: Settings, activation: str | None, **arguments: Any) -> list[Tensor]:
    return contract(_gemm(settings, **arguments), Sequel([f"{activation}(h)"]) if activation else None, dtypes)


def gemm_softmax(
    dtypes: Types, settings: Settings, return_logits: bool, return_stats: bool, **arguments: Any
) -> list[Tensor]:
    statistics = ["max(h, n)", "sum(exp(h - where(abs(max(h, n)) == inf, 0, max(h, n))), n)"]
    results = ["softmax(h, n)"] + ["h"] * return_logits + statistics * return_stats
    return contract(_gemm(settings, **arguments), Sequel(results), dtypes)


def linear(
    dtypes: Types,
    settings: Settings,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    activation: str | None,
) -> list[Tensor]:
    layer = affine(x, weight, bias, settings)
    if not activation:
        return contract(_plus_residual(layer, residual), None, dtypes)
    if residual is None:
        return contract(layer, Sequel([f"{activation}(h)"]), dtypes)
    return contract(layer, Sequel([f"{activation}(h) + residual[...]"], {"residual": residual}), dtypes)


def _norm(
    gamma: Tensor | None,
    beta: Tensor | None,
    eps: float,
    rms: bool,
    return_prenorm: bool,
    return_stats: bool,
    copies: int = 1,
) -> Sequel:
    normalized, inputs = f"{'rms_norm' if rms else 'layer_norm'}(h, n, eps=eps)", {"eps": eps}
    if gamma is not None:
        normalized, inputs = f"{normalized} * gamma[n]", {**inputs, "gamma": gamma}
    if beta is not None:
        normalized, inputs = f"{normalized} + beta[n]", {**inputs, "beta": beta}
    # A constant row's mean is exact, as in layer_norm.
    mean = "where(max(h, n) == min(h, n), max(h, n), mean(h, n))"
    centred = "h" if rms else f"(h - {mean})"
    variance = f"mean({centred} * {centred}, n)"
    zero = f"where({variance} < 0, {variance}, 0)"  # It has a statistic's modes.
    statistics = [zero if rms else "mean(h, n)", f"rsqrt({variance} + eps)"]
    return Sequel([normalized] * copies + ["h"] * return_prenorm + statistics * return_stats, inputs)


def linear_layernorm(
    dtypes: Types,
    settings: Settings,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    dropout: float = 0.0,
    **norm: Any,
) -> list[Tensor]:
    layer = affine(x, weight, bias, settings)
    if dropout:
        shape = (*x.shape[:-1], weight.shape[0])
        keep = torch.empty_like(x[..., :1].expand(shape), dtype=torch.bool, memory_format=torch.contiguous_format)
        scale = 1 / (1 - dropout) if dropout < 1 else 0.0
        epilogue = f"where(keep[...], scale * ({layer.epilogue}), 0)"
        layer = _extended(layer, epilogue, keep=keep.bernoulli_(1 - dropout), scale=scale)
    return contract(_plus_residual(layer, residual), _norm(**norm), dtypes)


def linear_layernorm_linear(
    dtypes: Types,
    settings: Settings,
    x: Tensor,
    w0: Tensor,
    bias0: Tensor | None,
    w1: Tensor,
    bias1: Tensor | None,
    activation: str | None,
    return_normalized: bool,
    **norm: Any,
) -> list[Tensor]:
    # What passes between the products has the operands' type, whichever the returned copy has.
    between = product_type([x, w0])
    is_shared = return_normalized and dtypes[1] == between
    first_types = dtypes[1:] if is_shared else [between, *dtypes[1:]]
    firsts = linear_layernorm(first_types, settings, x, w0, bias0, copies=1 + return_normalized - is_shared, **norm)
    return linear(dtypes[:1], settings, firsts[0], w1, bias1, None, activation) + firsts[0 if is_shared else 1 :]


def linear_cross_entropy(
    dtypes: Types,
    settings: Settings,
    x: Tensor,
    weight: Tensor,
    target: Tensor,
    bias: Tensor | None,
    ignore_index: int,
    reduction: str,
) -> list[Tensor]:
    target = target.long()  # PyTorch would wrap `ignore_index` and the count of classes into a narrower type.
    if is_distributed([x, weight, target, bias]):
        from einfuse.torch._distributed import sharded_losses

        loss = sharded_losses(x, weight, bias, target, ignore_index, settings)
    elif reduction != "none" and needs_autograd([x, weight, bias]) and is_worthwhile(x, weight, target, settings):
        loss = TotalLoss.apply(x.flatten(0, -2), weight, bias, target.flatten(), ignore_index, settings)
    else:
        loss, *_ = RowLosses.apply(x, weight, bias, target, ignore_index, settings)
    if reduction != "none":
        loss = loss.sum() if reduction == "sum" else loss.sum() / (target != ignore_index).sum()
    return [loss.to(dtypes[0])]
