"""Says which form a lazy tensor's steps amount to. An activation is known by its values, however it is written."""

import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from einfuse.torch._calls import einsum
from einfuse.torch._models.forms import ActivatedLinear, Children, FeedForward, Form, LinearNorm
from einfuse.torch._models.lazy import INPUT, RESIDUAL, Step, Work
from einfuse.torch._models.probe import is_linear, steps_in

_ACTIVATIONS = ("gelu", "gelu_tanh", "quick_gelu", "silu", "relu", "squared_relu", "hardswish", "sigmoid", "tanh")
#: Models give the constants of GELU's tanh form to eight digits. Its erf form differs in the fourth.
_TOLERANCE = 1e-8


class LeftAlone(Exception):
    """Says why, to the user."""


def text_of(step: Any) -> str:
    if not isinstance(step, Step):
        return repr(step)
    if step in (INPUT, RESIDUAL):
        return "x" if step == INPUT else "residual"
    name = step.function if isinstance(step.function, str) else step.function.__name__.strip("_")
    return f"{name}({', '.join(map(text_of, step.arguments))})"


def _is_product(step: Step) -> bool:
    return step.arguments == (INPUT,)


def products_in(step: Step) -> set[str]:
    return {part.function for part in steps_in(step) if _is_product(part)}


def _over_inputs(step: Any, sums: list[Step]) -> Any:
    """The elementwise formula alone. Its inputs are products or halves of one, which are appended to `sums`."""
    if not isinstance(step, Step):
        return step
    if _is_product(step) or step.function is operator.getitem:
        sums += [step] * (step not in sums)
        return Step(sums.index(step))
    return step._replace(arguments=tuple(_over_inputs(argument, sums) for argument in step.arguments))


@functools.cache
def _samples() -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    """Arguments as large as any f32, so that no bound escapes; factors for a gate; and each activation's values."""
    sizes = torch.cat([torch.arange(192, dtype=torch.float64) / 16, torch.logspace(-9, 38.5, 96, dtype=torch.float64)])
    points = torch.cat([-sizes, sizes])[:, None]
    values = {name: einsum("mn->mn", points, epilogue=f"{name}(acc)") for name in _ACTIVATIONS}
    return points, points[::7].T, values


def activation_of(function: Callable[..., Tensor], count: int = 1) -> tuple[str, int] | None:
    """Its name, and which of the function's inputs it takes. The other one, if there are two, is a factor."""
    points, factors, activations = _samples()
    factors = factors if count == 2 else factors.new_ones(())
    for place in range(count):
        inputs = [x.clone() for x in torch.broadcast_tensors(points, factors)[:count]]
        found = function(*(inputs[::-1] if place else inputs))
        for name, values in activations.items():
            bound = _TOLERANCE * (values.abs() + points.abs().clamp(max=1)) * factors.abs()
            if ((found - values * factors).abs() <= bound).all():
                return name, place
    return None


@functools.cache
def _activation(formula: Step, count: int) -> tuple[str, int] | None:
    return activation_of(lambda *inputs: Work({}, *inputs).value_of(formula), count)


def _activated(step: Step) -> tuple[str, list[Step]]:
    """The activation, and the sums that it is made from. Of two, the gate comes last."""
    sums: list[Step] = []
    formula = _over_inputs(step, sums)
    is_elementwise = all(callable(part.function) or _is_product(part) or part == INPUT for part in steps_in(step))
    found = _activation(formula, len(sums)) if is_elementwise and len(sums) <= 2 else None
    if found is None:
        raise LeftAlone(f"{text_of(step)} is no activation or gate that einfuse has")
    return found[0], sums if found[1] else sums[::-1]


def _without_dropouts(step: Step, children: Children) -> tuple[Step, tuple[str, ...]]:
    names = []
    while isinstance(step.function, str) and type(children[step.function]) is nn.Dropout:
        names.append(step.function)
        (step,) = step.arguments
    return step, tuple(names)


def widths_of(layer: Any) -> tuple[int, int]:
    """Of its input and its result."""
    return (layer.in_features, layer.out_features) if isinstance(layer, nn.Linear) else tuple(layer.weight.shape)


def _feed_forward(step: Step, children: Children) -> FeedForward:
    hidden, dropouts = _without_dropouts(step.arguments[0], children)
    activation, sums = _activated(hidden)
    are_halves = [part.function is operator.getitem for part in sums]
    if not any(are_halves):
        first, gate_half = [part.function for part in sums], None
    elif are_halves == [True, True] and len(products_in(hidden)) == 1:
        first, gate_half = list(products_in(hidden)), sums[1].arguments[1]
    else:
        raise LeftAlone(f"{text_of(hidden)} uses only one half of a product")
    down = children[step.function]
    width = widths_of(down)[0] * (1 if gate_half is None else 2)
    if any(type(children[name]) is not type(down) or widths_of(children[name])[1] != width for name in first):
        raise LeftAlone(f"the layers of {text_of(step)} differ in their classes or widths")
    return FeedForward((*first, step.function), activation, type(down), gate_half, dropouts)


def _activated_linear(step: Step, children: Children) -> ActivatedLinear:
    activation, sums = _activated(step)
    if len(sums) != 1 or not _is_product(sums[0]) or type(children[sums[0].function]) is not nn.Linear:
        raise LeftAlone(f"no linear layer of the same module takes {text_of(step)}")
    return ActivatedLinear(sums[0].function, activation)


def _linear_norm(step: Step, children: Children) -> LinearNorm:
    (total,) = step.arguments
    if total.function is operator.add and len(children[step.function].normalized_shape) == 1:
        product, dropouts = _without_dropouts(total.arguments[0], children)
        if _is_product(product) and len(dropouts) <= 1 and type(children[product.function]) is nn.Linear:
            return LinearNorm(product.function, dropouts[0] if dropouts else None, step.function)
    raise LeftAlone(f"{text_of(step)} is not the norm of a product plus a residual")


def form_of(step: Step, children: Children) -> Form:
    if _is_product(step):
        raise LeftAlone(f"{text_of(step)} has no activation")
    child = children[step.function] if isinstance(step.function, str) else None
    if is_linear(child):
        return _feed_forward(step, children)
    if isinstance(child, nn.LayerNorm | nn.RMSNorm):
        return _linear_norm(step, children)
    return _activated_linear(step, children)


def partial_forms(step: Step, children: Children) -> dict[Step, Form]:
    """What remains to fuse in an MLP when a dropout or a cast before its last layer is at work."""
    forms: dict[Step, Form] = {}
    for part in steps_in(step):
        if callable(part.function) and part.function is not torch.chunk:
            with contextlib.suppress(LeftAlone):
                forms[part] = _activated_linear(part, children)
    return forms
