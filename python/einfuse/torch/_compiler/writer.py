"""Adds steps to a traced graph."""

from typing import Any

import torch
from torch import Tensor, fx

from einfuse.torch._compiler import layouts
from einfuse.torch._compiler.cut import memory_order
from einfuse.torch._compiler.inductor import are_equal
from einfuse.torch._compiler.layouts import RefusedError
from einfuse.torch._compiler.table import aten
from einfuse.torch._compiler.terms import Input, Segments, shape_of


class Writer:
    """Adds nodes after `last`, each with its traced value. As a context, it takes them out again on an error."""

    def __init__(self, last: fx.Node) -> None:
        self.last, self.following = last, last.next
        self.added: list[fx.Node] = []

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        if kind:
            self.undo()

    def call(self, target: Any, *arguments: Any) -> fx.Node:
        value = target(*fx.map_arg(arguments, lambda node: node.meta["val"]))
        with self.last.graph.inserting_before(self.following):
            node = self.last.graph.call_function(target, arguments)
        node.meta["val"] = value
        self.added.append(node)
        return node

    def undo(self) -> None:
        for node in reversed(self.added):
            self.last.graph.erase_node(node)

    def size(self, size: Any) -> Any:
        """An int, or a node that gives a symbolic size."""
        if isinstance(size, int):
            return size
        for node in self.last.graph.nodes:
            if node is self.following:
                break
            if isinstance(value := node.meta.get("val"), torch.SymInt) and are_equal(value, size):
                return node
        raise RefusedError("the graph does not compute the size of one of its modes")

    def extent(self, node: fx.Node, dimension: int) -> Any:
        """The same for a tensor's dimension."""
        size = shape_of(node)[dimension]
        return size if isinstance(size, int) else self.call(aten.sym_size.int, node, dimension)

    def reshaped(self, node: fx.Node, shape: list[Any]) -> fx.Node:
        before = shape_of(node)
        if len(before) == len(shape) and all(map(are_equal, before, shape)):
            return node
        symbolic = sum(not isinstance(size, int) for size in shape)
        sizes = [-1 if symbolic == 1 and not isinstance(size, int) else self.size(size) for size in shape]
        return self.call(aten.reshape.default, node, sizes)

    def given(self, term: Input) -> fx.Node:
        node: fx.Node = term.node
        if not isinstance(node.meta["val"], Tensor):
            return node
        if isinstance(term, Segments):
            return self.call(aten.expand.default, node, [self.extent(*term.rows_of), -1])
        if term.factor != 1:
            node = self.call(aten.mul.Tensor, node, term.factor)
        return self.reshaped(node, [mode.extent for mode in layouts.modes_of(term.layout)])

    def like(self, result: fx.Node, node: fx.Node) -> fx.Node:
        """A result, with the shape and the strides of the node that it replaces."""
        order, shape = memory_order(node), shape_of(node)
        result = self.reshaped(result, [shape[dimension] for dimension in order])
        if order == sorted(order):
            return result
        return self.call(aten.permute.default, result, [order.index(dimension) for dimension in sorted(order)])
