"""Products that a graph only scales and adds, so that they can share one accumulator."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from einfuse.torch._compiler import table
from einfuse.torch._compiler.inductor import arguments_of, have_one_shape, rounds_every_step
from einfuse.torch._compiler.table import aten, operands_of
from einfuse.torch._outline import example_of

#: One kernel adds up so many.
_MOST_SUMMANDS = 8


class Sum(NamedTuple):
    #: In the graph's order, each with the number that its left operand must be scaled by.
    factors: dict[fx.Node, float]
    #: The product whose value stands for the whole sum. The others then count as 0.
    main: fx.Node
    #: The first step that all of them reach. The steps before it do not have their own values.
    root: fx.Node


def _factor_in(step: fx.Node, source: fx.Node) -> Any:
    """What a step multiplies `source` by, if it is linear in it. That may be a node."""
    target: Any = step.target
    if target in table.RESHAPES or target is aten.permute.default:
        return 1
    if target not in table.POINTWISE or step.args.count(source) != 1 or not step.meta["val"].is_floating_point():
        return None
    given, is_first = arguments_of(step), step.args[0] is source
    if target in table.COPIES or (is_first and target.overloadpacket in (aten.add, aten.sub)):
        return 1
    if target.overloadpacket in (aten.add, aten.sub) and not isinstance(given["alpha"], fx.Node):
        return given["alpha"] if target.overloadpacket is aten.add else -given["alpha"]
    if target.overloadpacket is aten.div and not isinstance(given["other"], fx.Node) and given["other"]:
        return 1 / given["other"]
    return {aten.neg: -1, aten.mul: given.get("other")}.get(target.overloadpacket) if is_first else None


def _way_of(product: fx.Node) -> dict[fx.Node, float]:
    """The linear steps that its value passes through while it has no other use, each with its share in that step."""
    way: dict[fx.Node, float] = {}
    node, share = product, 1.0
    factor = arguments_of(product).get("alpha", 1)
    while isinstance(factor, int | float) and factor != 0 and math.isfinite(factor):
        way[node] = share = share * factor
        if len(node.users) != 1:
            break
        (step,) = node.users
        node, factor = step, _factor_in(step, node)
    return way


def _kind_of(product: fx.Node) -> Any:
    return product.meta["val"].dtype, product.meta["val"].device


def sum_with(product: fx.Node, later: Sequence[fx.Node]) -> Sum | None:
    ways = {product: (own := _way_of(product))}
    if len(own) < 2 or rounds_every_step():
        return None
    for other in later:
        way = _way_of(other)
        meets = not own.keys().isdisjoint(way)
        if meets and len(ways) < _MOST_SUMMANDS and _kind_of(other) == _kind_of(product):
            if have_one_shape(other.meta["val"], product.meta["val"]):
                ways[other] = way
    if len(ways) < 2:
        return None
    root = next(node for node in own if all(node in way for way in ways.values()))
    main = max(ways, key=lambda one: example_of(operands_of(one)[0].meta["val"].shape[-1]))
    factors = {one: way[root] / ways[main][root] for one, way in ways.items()}
    # A scaled operand could leave the range of f16.
    if product.meta["val"].dtype == torch.float16 and any(abs(factor) != 1 for factor in factors.values()):
        return None
    return Sum(factors, main, root)
