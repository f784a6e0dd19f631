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
from einfuse.torch._autograd import refuse_second_derivatives, train
from einfuse.torch._einsum import SETTINGS_SCHEMA, Einsum, Settings
from einfuse.torch._loss_slab import LossOptions, write_plain, write_with_options
from einfuse.torch._outline import example_of, outline_of
from einfuse.torch._primitives import define_primitive
from einfuse.torch._tensors import ORDINARY_CLASSES, are_concrete, check_tensors

#: Each slab reads and writes the weight's whole gradient, which must cost little beside the slab's products.
SLAB_ROWS = 4096
#: With fewer features, the product that is saved costs little more than the pass that normalises a slab.
LEAST_FEATURES = 512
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
        and LossOptions.of(request).suit_slabs()
        # A compiled graph would always pay for the gradient of the logsumexp.
        and not (request.attributes.get("return_logsumexp") and type(x) not in ORDINARY_CLASSES)
        and not getattr(request.values.get("weight_by_class"), "requires_grad", False)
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


def _empty_results(
    height: int, halves: bool, wanted: Sequence[bool], x: Tensor, weight: Tensor, has_options: bool
) -> Any:
    """The losses, the last slab, and the sums for x, the weight and the bias. What is not wanted is empty."""
    (rows, features), classes, wide = x.shape, weight.shape[0], torch.promote_types(x.dtype, torch.float32)
    return (
        x.new_empty((2, rows) if has_options else rows, dtype=wide),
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
    precision: str | None,
    batch_invariant: bool,
    options: str | None,
    by_class: Tensor | None = None,
    numbers: Sequence[float] = (),
) -> Any:
    """`numbers` are the LossOptions, if the call has any option."""
    results = losses, memory, of_x, of_weight, of_bias = _empty_results(
        height, halves, wanted, x, weight, bool(numbers)
    )
    classes, starts = len(weight), range(0, len(x), height)[::-1]
    own = Settings(precision, batch_invariant, options)

    def add(total: Tensor, is_first: bool, spec: str, *operands: Tensor) -> None:
        earlier = ("", {}) if is_first else ("acc + c[...]", {"c": total})
        Einsum(spec, operands, *earlier, own).write(total)

    for first in starts:
        rows = slice(first, first + height)
        slab = memory[: len(x[rows]), :classes]
        given = (x[rows], weight, bias, target[rows], own)
        if numbers:
            write_with_options(slab, losses[:, rows], *given, LossOptions(*numbers), by_class)
        else:
            write_plain(slab, losses[rows], *given)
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


def _fake_forward(*arguments: Any) -> Any:
    """The dispatcher leaves out the last arguments where they have their defaults."""
    height, halves, wanted, x, weight = arguments[:5]
    return _empty_results(height, halves, wanted, x, weight, len(arguments) == _forward.__code__.co_argcount)


_FORWARD = define_primitive(
    "_total_loss_forward",
    "(SymInt height, bool halves, bool[] wanted, Tensor x, Tensor weight, Tensor? bias, Tensor target, Tensor factors, "
    f"{SETTINGS_SCHEMA}, Tensor? by_class=None, float[] numbers=[]) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _forward,
    _fake_forward,
    _operations,
)


def _add_gradients_of_totals(
    gradients: list[Any], arguments: Sequence[Any], attributes: dict[str, Any], upstream: Tensor
) -> None:
    """Only the loss's own upstream gradient is the same for every row, so the logsumexp's takes further products."""
    leaves = {i: x.detach().requires_grad_() for i, x in enumerate(arguments[:3]) if gradients[i] is not None}
    values = {name: leaves.get(i, arguments[i]) for i, name in enumerate(("x", "weight", "bias", "target"))}
    with torch.enable_grad():
        _, totals = train(Request("linear_cross_entropy", {**values, "weight_by_class": None}, attributes, None))
    for i, share in zip(leaves, torch.autograd.grad(totals, list(leaves.values()), upstream), strict=True):
        gradients[i] += share


class _TotalLoss(torch.autograd.Function):
    """Takes x as a matrix."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor, request: Request
    ) -> tuple[Tensor, Tensor | None]:
        """The sum, and each row's logsumexp if the request returns that."""
        x, weight = _autocast.cast(x), _autocast.cast(weight)
        ignore_index, settings = request.attributes["ignore_index"], Settings.of(request)
        options = (
            (request.values["weight_by_class"], list(LossOptions.of(request))) if has_loss_options(request) else ()
        )
        (rows, features), wanted = x.shape, list(ctx.needs_input_grad[:3])
        # One half's sum may be rounded to the weight's type; many slabs need one in f32. The smaller memory decides.
        halves = _holds(rows <= 2 * SLAB_ROWS + 4 * features)
        height = (rows + 2 * _ROW_GRANULE - 1) // (2 * _ROW_GRANULE) * _ROW_GRANULE if halves else SLAB_ROWS
        factors = _counted(x.new_ones(rows), target, weight.shape[0], ignore_index, settings)
        losses, slab, *sums = _FORWARD(height, halves, wanted, x, weight, bias, target, factors, *settings, *options)
        losses, totals = losses if options else (losses, None)
        last = (slab, x[:height] * factors[:height, None]) if wanted[1] else (None, None)
        ctx.settings, ctx.bias_type = settings, None if bias is None else bias.dtype
        ctx.attributes, gives_totals = request.attributes, request.attributes.get("return_logsumexp")
        ctx.save_for_backward(factors, *last, *sums, *((x, weight, bias, target) if gives_totals else ()))
        ctx.set_materialize_grads(False)
        total = _counted(losses, target, weight.shape[0], ignore_index, settings).sum()
        return total, totals.clone() if gives_totals and totals is not None else None

    @staticmethod
    def backward(ctx: Any, upstream: Tensor | None, of_totals: Tensor | None) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        factors, slab, last_x, *rest = ctx.saved_tensors
        sums, arguments = rest[:3], rest[3:]
        # That of a mean of no rows is infinite.
        upstream = sums[0].new_zeros(()) if upstream is None else torch.where(factors.any(), upstream, 0)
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
        gradients = [of_x, of_weight, of_bias]
        if of_totals is not None:
            _add_gradients_of_totals(gradients, arguments, ctx.attributes, of_totals)
        return *gradients, None, None


def total_loss(request: Request) -> Any:
    check_tensors(request)
    codes = [code for code, *_ in outline_of(request).outputs()]
    x, weight, target, bias = (request.values[name] for name in ("x", "weight", "target", "bias"))
    target = target.long()  # PyTorch would wrap `ignore_index` and the count of classes into a narrower type.
    loss, totals = _TotalLoss.apply(x.flatten(0, -2), weight, bias, target.flatten(), request)
    if request.attributes["reduction"] == "mean":
        counts = target != request.attributes["ignore_index"]
        if (by_class := request.values.get("weight_by_class")) is not None:
            counts = torch.where(counts, by_class[target.clamp(0, len(weight) - 1)].to(loss.dtype), 0)
        loss = loss / counts.sum()
    loss = loss.to(DTYPES[codes[0]])
    return loss if totals is None else (loss, totals.view(target.shape).to(DTYPES[codes[1]]))
