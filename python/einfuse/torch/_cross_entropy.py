"""A linear layer's cross-entropy, forward and backward, with at most a slab of the logits' gradient in memory."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from einfuse._execute import execute
from einfuse._request import Request
from einfuse.torch._autograd import refuse_second_derivatives
from einfuse.torch._backward import product_type, spread
from einfuse.torch._einsum import SETTINGS_SCHEMA, Einsum, Settings, are_concrete, define_primitive

#: Large enough for its products to fill a GPU many times over.
SLAB_ELEMENTS = 1 << 26
#: A slab is a whole number of the widest tiles.
SLAB_GRANULE = 256

_ARGUMENTS = f"Tensor x, Tensor weight, Tensor? bias, Tensor target, int ignore_index, {SETTINGS_SCHEMA}"


def _sum_type(x: Tensor, weight: Tensor) -> torch.dtype:
    return torch.promote_types(product_type([x, weight]), torch.float32)


def counted(values: Tensor, target: Tensor, classes: int, ignore_index: int, settings: Settings) -> Tensor:
    """Each row's value, but 0 for an ignored row, and NaN where the target is no class."""
    epilogue = "t = target[...]; where(t == ignore_index, 0, where(t >= 0 & t < classes, acc, inf - inf))"
    inputs = {"target": target, "classes": classes, "ignore_index": ignore_index}
    return Einsum("...->...", [values], epilogue, inputs, settings).forward([values.dtype])[0]


def _forward(x: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor, ignore_index: int, *settings: Any) -> Any:
    values = {"x": x, "weight": weight, "target": target, "bias": bias}
    attributes = {"ignore_index": ignore_index, "reduction": "none", "return_logsumexp_terms": True}
    return execute(Request("linear_cross_entropy", values, attributes, Settings(*settings).keywords()))


def _fake_forward(x: Tensor, weight: Tensor, *_: Any) -> Any:
    return tuple(x.new_empty(x.shape[:-1], dtype=_sum_type(x, weight)) for _ in range(3))


def _empty_gradients(tensors: Sequence[Any], wanted: Sequence[bool]) -> list[Tensor]:
    return [torch.empty_like(tensor) for tensor, flag in zip(tensors, wanted, strict=True) if flag]


def _backward(
    of_losses: Tensor,
    of_excess: Tensor | None,
    excess: Tensor,
    shift: Tensor,
    wanted: Sequence[bool],
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    ignore_index: int,
    *settings: Any,
) -> list[Tensor]:
    """Slabs run along the classes: each finishes its rows of the weight's gradient, and adds to an f32 sum for x's."""

    def run(spec: str, operands: Sequence[Tensor], out: Tensor, epilogue: str = "", **inputs: Any) -> None:
        Einsum(spec, operands, epilogue, inputs, Settings(*settings)).run(out=out)

    gradients = _empty_gradients([x, weight, bias], wanted)
    of_x, of_weight, of_bias = spread(gradients, wanted)
    classes = weight.shape[0]
    width = max(1, SLAB_ELEMENTS // max(target.numel(), 1) // SLAB_GRANULE) * SLAB_GRANULE
    width = min(width, -(-max(classes, 1) // SLAB_GRANULE) * SLAB_GRANULE)
    memory = x.new_empty((*target.shape, width), dtype=product_type([x, weight]))
    partial_sum = x.new_empty(x.shape, dtype=_sum_type(x, weight)) if of_x is not None and classes > width else None

    of_losses = counted(of_losses, target, classes, ignore_index, Settings(*settings))
    share = of_losses if of_excess is None else of_losses + of_excess
    rows = {"share": share, "pull": of_losses, "excess": excess, "shift": shift, "target": target}
    rows = {name: row[..., None] for name, row in rows.items()}
    logit = "acc" if bias is None else "acc + bias[n]"
    probability = f"exp({logit} - shift[...] - excess[...])"
    epilogue = f"share[...] * {probability} - where(index(n) + first == target[...], pull[...], 0)"

    for first in range(0, max(classes, 1), width):
        part = slice(first, first + width)
        slab = memory[..., : min(width, classes - first)]
        inputs = rows if bias is None else {**rows, "bias": bias[part]}
        run("...k,nk->...n", [x, weight[part]], slab, epilogue, first=first, **inputs)
        if of_weight is not None:
            run("...n,...k->nk", [slab, x], of_weight[part])
        if of_bias is not None:
            run("...n->n", [slab], of_bias[part])
        if of_x is not None:
            out = of_x if partial_sum is None or first + width >= classes else partial_sum
            earlier: dict[str, Any] = {"epilogue": "acc + c[...]", "c": partial_sum} if first else {}
            run("...n,nk->...k", [slab, weight[part]], out, **earlier)
    return gradients


def _fake_backward(*arguments: Any) -> Any:
    wanted, x, weight, bias = arguments[4:8]
    return _empty_gradients([x, weight, bias], wanted)


_FORWARD = define_primitive(
    "_cross_entropy_forward", f"({_ARGUMENTS}) -> (Tensor, Tensor, Tensor)", _forward, _fake_forward
)
_BACKWARD = define_primitive(
    "_cross_entropy_backward",
    f"(Tensor of_losses, Tensor? of_excess, Tensor excess, Tensor shift, bool[] wanted, {_ARGUMENTS}) -> Tensor[]",
    _backward,
    _fake_backward,
)


class RowLosses(torch.autograd.Function):
    """Each row's loss, and the logsumexp of its logits as two terms: a small excess, and a shift with no gradient.

    Their sum would lose the excess beside a large shift.
    """

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor, ignore_index: int, settings: Settings
    ) -> tuple[Tensor, Tensor, Tensor]:
        ctx.rest = (ignore_index, *settings)
        run = _forward if are_concrete([x, weight, bias, target]) else _FORWARD
        losses, excess, shift = run(x, weight, bias, target, *ctx.rest)
        ctx.save_for_backward(excess, shift, x, weight, bias, target)
        ctx.mark_non_differentiable(shift)
        ctx.set_materialize_grads(False)
        return losses, excess, shift

    @staticmethod
    def backward(ctx: Any, of_losses: Tensor | None, of_excess: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        (excess, shift, *tensors), wanted = ctx.saved_tensors, list(ctx.needs_input_grad[:3])
        upstream = (torch.zeros_like(excess) if of_losses is None else of_losses, of_excess)
        run = _backward if are_concrete([*upstream, *tensors]) else _BACKWARD
        gradients = run(*upstream, excess, shift, wanted, *tensors, *ctx.rest)
        return *spread(gradients, wanted), None, None, None
