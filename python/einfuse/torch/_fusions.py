"""The fused form of each pattern of children. Each gives None where the layer must call its children instead."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from einfuse import _signatures
from einfuse.torch._children import are_calls_observed, can_read, is_plain, parameter_of
from einfuse.torch._operators import feed_forward_request, run
from einfuse.torch._tensors import is_distributed


def activated_linear(x: Tensor, dense: Any, activation: str) -> Tensor | None:
    if not is_plain(dense, nn.Linear) or are_calls_observed():
        return None
    weight, bias = parameter_of(dense, "weight"), parameter_of(dense, "bias")
    return run(_signatures.linear(x, weight, bias, activation=activation)) if can_read((x, weight, bias)) else None


def feed_forward(
    x: Tensor, layers: Sequence[Any], activation: str, dropout: Any = None, kind: type = nn.Linear
) -> Tensor | None:
    """`layers` are the up projection, the gate if there is one, and the down projection, all of the class `kind`.

    Any other class than `nn.Linear` has transposed weights. `dropout` is a module that follows the last product.
    """
    weights, biases = [], []
    for layer in layers:
        if not is_plain(layer, kind):
            return None
        weights.append(parameter_of(layer, "weight"))
        biases.append(parameter_of(layer, "bias"))
    if are_calls_observed() or not can_read((x, *weights, *biases)):
        return None
    # Beside DTensors the seed would have to be one.
    drops = is_plain(dropout, nn.Dropout) and dropout.training and dropout.p and not is_distributed([x, *weights])
    y = run(feed_forward_request(x, weights, biases, activation, dropout.p if drops else 0.0, kind is not nn.Linear))
    return y if drops or dropout is None else dropout(y)


def joint_feed_forward(x: Tensor, layers: Sequence[Any], activation: str, gate_half: int) -> Tensor | None:
    """`layers` are one that is both the gate and the up projection, a half each, and the down projection."""
    if not all(is_plain(layer, nn.Linear) for layer in layers) or are_calls_observed():
        return None
    weights, biases = ([parameter_of(layer, name) for layer in layers] for name in ("weight", "bias"))
    if not can_read((x, *weights, *biases)):
        return None
    for tensors in (weights, biases):
        halves = (None, None) if tensors[0] is None else tensors[0].chunk(2)
        tensors[:1] = halves[1 - gate_half], halves[gate_half]
    return run(feed_forward_request(x, weights, biases, activation))


def _default_rms_eps(*tensors: Tensor | None) -> float:
    """`nn.RMSNorm` takes the epsilon of the type that it computes in."""
    is_wide = any(x is not None and x.dtype == torch.float64 for x in tensors)
    return torch.finfo(torch.float64 if is_wide else torch.float32).eps


def linear_norm(
    x: Tensor, residual: Tensor | None, dense: Any, dropout: Any, norm: Any, stock_mask: bool = False
) -> Tensor | None:
    """With `stock_mask`, an eager call draws a whole mask, which on the CPU is the one that `dropout` would draw."""
    rms = type(norm) is nn.RMSNorm
    are_plain = (
        is_plain(dense, nn.Linear)
        and is_plain(dropout, nn.Dropout)
        and is_plain(norm, nn.RMSNorm if rms else nn.LayerNorm)
    )
    if not are_plain or are_calls_observed() or len(norm.normalized_shape) != 1:
        return None
    weight, bias = parameter_of(dense, "weight"), parameter_of(dense, "bias")
    gamma, beta = parameter_of(norm, "weight"), None if rms else parameter_of(norm, "bias")
    if not can_read((x, residual, weight, bias, gamma, beta)):
        return None
    eps = _default_rms_eps(x, weight) if rms and norm.eps is None else norm.eps
    request = _signatures.linear_layernorm(x, weight, gamma, beta, bias=bias, residual=residual, eps=eps, rms=rms)
    if dropout.training and dropout.p:
        request.attributes["dropout"] = dropout.p
        request.attributes["stock_mask"] = stock_mask
    return run(request)
