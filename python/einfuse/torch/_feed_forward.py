"""Two linear layers with an activation or a gate between them, as one step of autograd.

Seeing both layers lets the activation's derivative ride on the product that carries the gradient through the second.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from einfuse.torch._autograd import Sequel, refuse_second_derivatives
from einfuse.torch._backward import Backward
from einfuse.torch._einsum import Einsum, Settings

#: A layer has no arguments for them.
SETTINGS = Settings(precision=None, batch_invariant=False, options=None)


def affine(x: Tensor, weight: Tensor, bias: Tensor | None, settings: Settings = SETTINGS) -> Einsum:
    epilogue, inputs = ("acc", {}) if bias is None else ("acc + bias[n]", {"bias": bias})
    return Einsum("...k,nk->...n", [x, weight], epilogue, inputs, settings)


def hidden_value(activation: str, gate: Tensor | None) -> Sequel:
    if gate is None:
        return Sequel([f"{activation}(h)"])
    return Sequel([f"{activation}(gate[...]) * h"], {"gate": gate})


def _product(spec: str, operands: Sequence[Tensor], dtype: torch.dtype, addend: Tensor | None = None) -> Tensor:
    epilogue, inputs = ("", {}) if addend is None else ("acc + c[...]", {"c": addend})
    return Einsum(spec, operands, epilogue, inputs, SETTINGS).forward([dtype])[0]


def _of_parameters(
    x: Tensor, weight: Tensor, bias: Tensor, upstream: Tensor, wanted: Sequence[bool]
) -> tuple[Tensor | None, Tensor | None]:
    of_bias = _product("...n->n", [upstream], bias.dtype) if wanted[1] else None
    if not wanted[0]:
        return None, of_bias
    if weight.stride(1) != 1:  # The gradient has a transposed weight's layout, which saves autograd a copy.
        return _product("...n,...k->kn", [upstream, x], weight.dtype).T, of_bias
    return _product("...n,...k->nk", [upstream, x], weight.dtype), of_bias


def _of_hidden(upstream: Tensor, down_weight: Tensor, sequel: Sequel, up: Tensor) -> list[Any]:
    """With acc = upstream @ down_weight, the gradients of `up` and the gate are those of sum(acc * hidden)."""
    epilogue, inputs = f"h = up[...]; acc * ({sequel.results[0]})", {"up": up, **sequel.inputs}
    weighted = Einsum("...k,kn->...n", [upstream, down_weight], epilogue, inputs, SETTINGS)
    ones = up.new_ones(()).expand(up.shape)
    return Backward(weighted).run(weighted.tensors(), [ones], [False, False] + [True] * len(inputs))[2:]


class FeedForward(torch.autograd.Function):
    """Takes x, then the weight and bias of the up, gate and down projections. The gate's may be None.

    x and the weights have one real type.
    """

    @staticmethod
    def forward(ctx: Any, activation: str, x: Tensor, *parameters: Any) -> Tensor:
        up_weight, up_bias, gate_weight, gate_bias, down_weight, down_bias = parameters
        gate = None if gate_weight is None else affine(x, gate_weight, gate_bias).forward([x.dtype])[0]
        sequel = hidden_value(activation, gate).keeping()
        hidden, up = sequel.joined_to(affine(x, up_weight, up_bias)).forward([x.dtype] * 2)
        ctx.activation, wanted = activation, ctx.needs_input_grad[1:]
        ctx.save_for_backward(
            x if wanted[1] or wanted[3] else None,
            *((gate, up) if any(wanted[:5]) else (None, None)),
            hidden if wanted[5] else None,
            *parameters,
        )
        return affine(hidden, down_weight, down_bias).forward([x.dtype])[0]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        x, gate, up, hidden, up_weight, up_bias, gate_weight, gate_bias, down_weight, down_bias = ctx.saved_tensors
        # Unless the graph is retained, each hidden tensor is then freed after its last use.
        ctx.maybe_clear_saved_tensors()
        wanted = ctx.needs_input_grad[1:]
        of_down = _of_parameters(hidden, down_weight, down_bias, upstream, wanted[5:])
        if up is None:
            return *[None] * 6, *of_down
        del hidden
        of_hidden = _of_hidden(upstream, down_weight, hidden_value(ctx.activation, gate), up)
        del gate, up

        of_x, of_layers = None, list[Tensor | None]([None] * 4)
        for first, weight, bias in ((0, up_weight, up_bias), (2, gate_weight, gate_bias))[: len(of_hidden)]:
            of_layer = of_hidden.pop(0)
            of_layers[first : first + 2] = _of_parameters(x, weight, bias, of_layer, wanted[first + 1 :])
            if wanted[0]:
                of_x = _product("...n,nk->...k", [of_layer, weight], weight.dtype, of_x)
        return None, of_x, *of_layers, *of_down
