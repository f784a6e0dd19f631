"""The sum of a linear layer's cross-entropy over many rows, with the logits computed once and not twice.

Every row of a sum has the same upstream gradient, so the forward pass can turn each slab of rows into its share of the
gradients at once, and leave that factor to the backward pass. It also leaves the last slab's product for the weight,
which then applies the factor before the only rounding of the whole sum.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from einfuse._adapters.torch import DTYPES
from einfuse._request import Request
from einfuse._signatures import has_loss_options
from einfuse.torch import _autocast
from einfuse.torch._autograd import refuse_second_derivatives
from einfuse.torch._einsum import SETTINGS_SCHEMA, Einsum, Settings
from einfuse.torch._outline import example_of, outline_of
from einfuse.torch._primitives import define_primitive
from einfuse.torch._tensors import are_concrete, check_tensors

#: Each slab reads and writes the weight's whole gradient, which must cost little beside the slab's products.
SLAB_ROWS = 4096
#: With fewer features, the product that is saved costs little more than the pass that normalises a slab.
LEAST_FEATURES = 2048
#: f16 would lose small probabilities that a loss scale is meant to keep, and f32 products copy their whole operands.
TYPES = (torch.bfloat16,)
_ROW_GRANULE = 128
#: A slab is a whole number of the widest tiles.
_CLASS_GRANULE = 256


def _holds(condition: Any) -> bool:
    """False where a traced extent depends on data."""
    if isinstance(condition, bool):
        return condition
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    return guard_or_false(condition)


def is_worthwhile(request: Request) -> bool:
    """For a linear_cross_entropy that trains. Its arguments are not checked yet."""
    x, weight, target = (request.values[name] for name in ("x", "weight", "target"))
    return (
        request.attributes["reduction"] in ("mean", "sum")
        and not has_loss_options(request)
        and not request.attributes.get("batch_invariant")
        and all(isinstance(tensor, Tensor) and not tensor.is_nested for tensor in (x, weight, target))
        and weight.ndim == 2
        and _autocast.type_of(x) == _autocast.type_of(weight) in TYPES
        and _holds(weight.shape[1] >= LEAST_FEATURES)
        and _holds(target.numel() > SLAB_ROWS)
        and _holds(weight.shape[0] > 0)
    )


def _counted(values: Tensor, target: Tensor, classes: int, ignore_index: int, settings: Settings) -> Tensor:
    """Each row's value, but 0 for an ignored row, and NaN where the target is no class."""
    epilogue = "t = target[...]; where(t == ignore_index, 0, where(t >= 0 & t < classes, acc, inf - inf))"
    inputs = {"target": target, "classes": classes, "ignore_index": ignore_index}
    return Einsum("...->...", [values], epilogue, inputs, settings).run(values.dtype)


def _empty_results(height: int, halves: bool, wanted: Sequence[bool], x: Tensor, weight: Tensor, *_: Any) -> Any:
    """The losses, the last slab, and the sums for x, the weight and the bias. What is not wanted is empty."""
    (rows, features), classes, wide = x.shape, weight.shape[0], torch.promote_types(x.dtype, torch.float32)
    return (
        x.new_empty(rows, dtype=wide),
        x.new_empty(height, (classes + _CLASS_GRANULE - 1) // _CLASS_GRANULE * _CLASS_GRANULE),
        x.new_empty((rows, features) if wanted[0] else 0, dtype=wide),
        x.new_empty((classes, features) if wanted[1] else 0, dtype=x.dtype if halves else wide),
        x.new_empty(classes if wanted[2] else 0, dtype=wide),
    )


def _forward(
    height: int,
    halves: bool,
    wanted: Sequence[bool],
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    factors: Tensor,
    *settings: Any,
) -> Any:
    results = losses, memory, of_x, of_weight, of_bias = _empty_results(height, halves, wanted, x, weight)
    classes, starts = len(weight), range(0, len(x), height)[::-1]
    columns = target.clamp(0, classes - 1)
    logits, inputs = ("acc", {}) if bias is None else ("acc + bias[n]", {"bias": bias})
    epilogue = f"z = {logits}; return softmax(z, n), logsumexp(z, n) - sum(where(index(n) == target[m], z, 0.0), n)"

    def add(total: Tensor, is_first: bool, spec: str, *operands: Tensor) -> None:
        earlier = ("", {}) if is_first else ("acc + c[...]", {"c": total})
        Einsum(spec, operands, *earlier, Settings(*settings)).write(total)

    for first in starts:
        rows = slice(first, first + height)
        slab = memory[: len(x[rows]), :classes]
        softmax = Einsum(
            "mk,nk->mn", [x[rows], weight], epilogue, {**inputs, "target": target[rows]}, Settings(*settings)
        )
        softmax.write(slab, losses[rows])
        # The target's probability less 1 comes from the loss: in the slab's type the difference would cancel.
        slab.scatter_(1, columns[rows, None], torch.expm1(-losses[rows, None]).to(slab.dtype))
        if wanted[0]:
            add(of_x[rows], True, "mn,nk->mk", slab, weight)
        if wanted[1] and first > 0:
            add(of_weight, first == starts[0], "mn,mk->nk", slab, x[rows] * factors[rows, None])
        if wanted[2]:
            add(of_bias, first == starts[0], "mn,m->n", slab, factors[rows])
    return results


def _operations(height: int, halves: bool, wanted: Sequence[bool], x: Tensor, weight: Tensor, *_: Any) -> int:
    """The first slab's product for the weight is the backward pass's."""
    rows, height, weights = example_of(x.shape[0]), example_of(height), example_of(weight.numel())
    return int(2 * weights * (rows * (1 + wanted[0]) + max(rows - height, 0) * wanted[1]))


_FORWARD = define_primitive(
    "_total_loss_forward",
    "(SymInt height, bool halves, bool[] wanted, Tensor x, Tensor weight, Tensor? bias, Tensor target, Tensor factors, "
    f"{SETTINGS_SCHEMA}) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _forward,
    _empty_results,
    _operations,
)


class _TotalLoss(torch.autograd.Function):
    """Takes x as a matrix."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor, ignore_index: int, settings: Settings
    ) -> Tensor:
        x, weight = _autocast.cast(x), _autocast.cast(weight)
        (rows, features), wanted = x.shape, list(ctx.needs_input_grad[:3])
        # One half's sum may be rounded to the weight's type; many slabs need one in f32. The smaller memory decides.
        halves = _holds(rows <= 2 * SLAB_ROWS + 4 * features)
        height = (rows + 2 * _ROW_GRANULE - 1) // (2 * _ROW_GRANULE) * _ROW_GRANULE if halves else SLAB_ROWS
        factors = _counted(x.new_ones(rows), target, weight.shape[0], ignore_index, settings)
        losses, slab, *sums = _FORWARD(height, halves, wanted, x, weight, bias, target, factors, *settings)
        last = (slab, x[:height] * factors[:height, None]) if wanted[1] else (None, None)
        ctx.settings, ctx.bias_type = settings, None if bias is None else bias.dtype
        ctx.save_for_backward(factors, *last, *sums)
        return _counted(losses, target, weight.shape[0], ignore_index, settings).sum()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        factors, slab, last_x, *sums = ctx.saved_tensors
        upstream = torch.where(factors.any(), upstream, 0)  # That of a mean of no rows is infinite.
        of_x = of_weight = of_bias = None
        if ctx.needs_input_grad[0]:
            inputs = {"factor": factors, "scale": upstream}
            epilogue = "acc * factor[m] * scale"
            of_x = Einsum("mk->mk", [sums[0]], epilogue, inputs, ctx.settings).run(factors.dtype)
        if ctx.needs_input_grad[1]:
            operands, inputs = [slab[:, : sums[1].shape[0]], last_x], {"earlier": sums[1], "scale": upstream}
            product = Einsum("mn,mk->nk", operands, "scale * (acc + earlier[n,k])", inputs, ctx.settings)
            is_spare = (
                are_concrete([*operands, *inputs.values()])
                and not torch._C._autograd._get_current_graph_task_keep_graph()
            )
            is_reused = is_spare and sums[1].dtype == slab.dtype
            of_weight = product.write(sums[1]) if is_reused else product.run(slab.dtype)
        if ctx.needs_input_grad[2]:
            of_bias = (sums[2] * upstream).to(ctx.bias_type)
        return of_x, of_weight, of_bias, None, None, None


def total_loss(request: Request) -> Tensor:
    check_tensors(request)
    ((code, _, _),) = outline_of(request).outputs()
    x, weight, target, bias = (request.values[name] for name in ("x", "weight", "target", "bias"))
    target = target.long()  # PyTorch would wrap `ignore_index` and the count of classes into a narrower type.
    ignore_index, settings = request.attributes["ignore_index"], Settings.of(request)
    loss = _TotalLoss.apply(x.flatten(0, -2), weight, bias, target.flatten(), ignore_index, settings)
    if request.attributes["reduction"] == "mean":
        loss = loss / (target != ignore_index).sum()
    return loss.to(DTYPES[code])
