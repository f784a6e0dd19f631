"""Two linear layers with an activation or a gate between them, as one step of autograd.

Seeing both layers lets the activation's derivative ride on the product that carries the gradient through the second.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from einfuse.torch._autograd import Sequel, refuse_second_derivatives
from einfuse.torch._backward import backward
from einfuse.torch._einsum import Einsum, Settings


def affine(x: Tensor, weight: Tensor, bias: Tensor | None, settings: Settings) -> Einsum:
    epilogue, inputs = ("acc", {}) if bias is None else ("acc + bias[n]", {"bias": bias})
    return Einsum("...k,nk->...n", [x, weight], epilogue, inputs, settings)


def hidden_value(activation: str, gate: Tensor | None) -> Sequel:
    if gate is None:
        return Sequel([f"{activation}(h)"])
    return Sequel([f"{activation}(gate[...]) * h"], {"gate": gate})


def _affine_backward(layer: Einsum, upstream: Tensor | None, wanted: Sequence[bool]) -> list[Tensor | None]:
    """Always three gradients: of x, the weight and the bias."""
    return [*backward(layer, [upstream], wanted[: len(layer.tensors())]), None][:3]


class FeedForward(torch.autograd.Function):
    """Takes x, then the weight and bias of the up, gate and down projections. The gate's may be None."""

    @staticmethod
    def forward(ctx: Any, activation: str, settings: Settings, x: Tensor, *parameters: Any) -> Tensor:
        up_weight, up_bias, gate_weight, gate_bias, down_weight, down_bias = parameters
        gate = None if gate_weight is None else affine(x, gate_weight, gate_bias, settings).forward([x.dtype])[0]
        sequel = hidden_value(activation, gate)
        keeping = Sequel([*sequel.results, "h"], sequel.inputs)
        hidden, up = keeping.joined_to(affine(x, up_weight, up_bias, settings)).forward([x.dtype] * 2)
        ctx.activation, ctx.settings = activation, settings
        ctx.save_for_backward(x, gate, up, hidden, *parameters)
        return affine(hidden, down_weight, down_bias, settings).forward([x.dtype])[0]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        x, gate, up, hidden, up_weight, up_bias, gate_weight, gate_bias, down_weight, down_bias = ctx.saved_tensors
        settings, wanted = ctx.settings, ctx.needs_input_grad[2:]
        down = affine(hidden, down_weight, down_bias, settings)
        _, *of_down = _affine_backward(down, upstream, [False, *wanted[5:]])

        # With acc = upstream @ down_weight, the gradients of `up` and `gate` are those of sum(acc * hidden).
        sequel = hidden_value(ctx.activation, gate)
        epilogue = f"h = up[...]; acc * ({sequel.results[0]})"
        weighted = Einsum("...k,kn->...n", [upstream, down_weight], epilogue, {"up": up, **sequel.inputs}, settings)
        ones = up.new_ones(()).expand(up.shape)
        _, _, *of_hidden = backward(weighted, [ones], [False, False] + [any(wanted[:5])] * len(weighted.inputs))

        of_x, *of_up = _affine_backward(affine(x, up_weight, up_bias, settings), of_hidden[0], wanted[:3])
        of_gate: list[Tensor | None] = [None, None]
        if gate is not None:
            gating = affine(x, gate_weight, gate_bias, settings)
            _, *of_gate = _affine_backward(gating, of_hidden[1], [False, *wanted[3:5]])
            if of_x is not None:
                adding = Einsum("...n,nk->...k", [of_hidden[1], gate_weight], "acc + c[...]", {"c": of_x}, settings)
                (of_x,) = adding.forward([x.dtype])
        return None, None, of_x, *of_up, *of_gate, *of_down
