"""Moves a factor of an operand past its products, so that their epilogues can apply it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx

from einfuse.torch._compiler import table
from einfuse.torch._compiler.cut import bytes_of
from einfuse.torch._compiler.inductor import are_equal, fake_mode_of, have_one_shape, may_write, rounds_every_step
from einfuse.torch._compiler.layouts import is_one
from einfuse.torch._compiler.table import aten, prims
from einfuse.torch._compiler.terms import shape_of
from einfuse.torch._compiler.writer import Writer

#: These have the range of f32, in which a value that lacks its factor still fits.
_WIDE_RANGED = (torch.bfloat16, torch.float32, torch.float64)
_LARGEST_NUMBER = 2.0**16


def _keeps_the_factor(step: fx.Node, source: fx.Node, by_row: bool) -> bool:
    before, after = source.meta["val"], step.meta["val"]
    if step.target in (*table.COPIES, aten.mul.Tensor, aten.expand.default):
        return have_one_shape(before, after) and step.args.count(source) == 1
    if step.target in table.RESHAPES:
        return not by_row or (after.ndim > 0 and are_equal(before.shape[-1], after.shape[-1]))
    return step.target is aten.permute.default and not by_row


def _products_after(scaled: fx.Node, by_row: bool) -> list[fx.Node]:
    """There are none unless every use of it leads to one operand of a product, and is proportional to it."""
    ways, products = [scaled], []
    for node in ways:
        for user in node.users:
            if user in ways or user in products or node.meta["val"].dtype not in _WIDE_RANGED:
                return []
            if user.target in (aten.mm.default, aten.bmm.default):
                if user.args.count(node) != 1 or (by_row and user.args[0] is not node):
                    return []
                products.append(user)
            elif isinstance(user.meta.get("val"), Tensor) and _keeps_the_factor(user, node, by_row):
                ways.append(user)
            else:
                return []
    # The products will read the unscaled tensor later than the step did.
    node = scaled
    while products and node < max(products):
        if may_write(node := node.next):
            return []
    return products


class Move:
    """`step` is `tensor * scale`, where the scale is a number or has a value for each row."""

    def __init__(self, step: fx.Node, tensor: fx.Node, scale: Any) -> None:
        self.step, self.tensor, self.scale = step, tensor, scale
        before, after = tensor.meta["val"], step.meta["val"]
        is_alike = isinstance(before, Tensor) and before.dtype == after.dtype and have_one_shape(before, after)
        can_move = is_alike and all(map(are_equal, before.stride(), after.stride())) and not rounds_every_step()
        self.products = _products_after(step, isinstance(scale, fx.Node)) if can_move else []

    def _scaled(self, product: fx.Node, writer: Writer) -> fx.Node:
        scale, dtype = self.scale, product.meta["val"].dtype
        if isinstance(scale, fx.Node):
            scale = writer.reshaped(scale, [*shape_of(product)[:-1], 1])
        node = writer.call(aten.mul.Tensor, product, scale)
        return node if node.meta["val"].dtype == dtype else writer.call(prims.convert_element_type.default, node, dtype)

    def make(self, is_better: Callable[[], bool] = lambda: True) -> None:
        """`is_better` sees the changed graph. If it says no or anything raises an error, the graph is as it was."""
        changed = [self.step, *(user for node in (self.step, *self.products) for user in node.users)]
        before = {user: (user.args, user.kwargs) for user in changed}
        writers, stays = [Writer(product) for product in self.products], False
        try:
            self.step.replace_all_uses_with(self.tensor)
            for product, writer in zip(self.products, writers, strict=True):
                users = set(product.users)
                with fake_mode_of(product):
                    product.replace_all_uses_with(self._scaled(product, writer), users.__contains__)
            self.step.args = ()  # It must no longer count among the tensor's readers.
            stays = is_better()
        finally:
            if stays:
                self.step.graph.erase_node(self.step)
            else:
                for user, arguments in before.items():
                    user.args, user.kwargs = arguments
                for writer in writers:
                    writer.undo()


def move_of_a_number(step: fx.Node) -> Move | None:
    """Where the products then read a tensor that is stored anyway, and their results are smaller than that."""
    if step.target not in (aten.mul.Tensor, aten.mul.Scalar) or not isinstance(number := step.args[1], int | float):
        return None
    if not (1 / _LARGEST_NUMBER <= abs(number) <= _LARGEST_NUMBER and isinstance(tensor := step.args[0], fx.Node)):
        return None
    move = Move(step, tensor, number)
    is_smaller = 0 < sum(map(bytes_of, move.products)) < bytes_of(step)
    is_read_as_it_is = all(reader in move.products for reader in table.readers_of(step))
    return move if is_smaller and is_read_as_it_is and table.is_in_memory(tensor) else None


def move_of_a_row_scale(step: fx.Node) -> Move | None:
    """That of a norm. Any other could be so small that the unscaled product overflows."""
    if step.target is not aten.mul.Tensor:
        return None
    for tensor, scale in (step.args, step.args[::-1]):
        if isinstance(tensor, fx.Node) and isinstance(scale, fx.Node) and scale.target is aten.rsqrt.default:
            rows, shape = shape_of(step)[:-1], shape_of(scale)
            if len(shape) == len(rows) + 1 and is_one(shape[-1]) and all(map(are_equal, rows, shape)):
                move = Move(step, tensor, scale)
                return move if move.products else None
    return None
