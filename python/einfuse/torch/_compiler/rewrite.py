"""Puts a cut's call in the graph, in place of its members."""

import operator
from typing import Any

import torch
from torch import Tensor, fx

from einfuse.torch._compiler import layouts
from einfuse.torch._compiler.cut import Cut, memory_order, request_of
from einfuse.torch._compiler.inductor import are_equal, fake_mode_of
from einfuse.torch._compiler.layouts import RefusedError
from einfuse.torch._compiler.table import aten
from einfuse.torch._compiler.terms import Input, shape_of
from einfuse.torch._primitives import FORWARD, Flat


class _Writer:
    """Adds nodes after the cut's last member, each with its traced value."""

    def __init__(self, last: fx.Node) -> None:
        self.last, self.following = last, last.next
        self.added: list[fx.Node] = []

    def call(self, target: Any, *arguments: Any) -> fx.Node:
        value = target(*fx.map_arg(arguments, lambda node: node.meta["val"]))
        with self.last.graph.inserting_before(self.following):
            node = self.last.graph.call_function(target, arguments)
        node.meta["val"] = value
        self.added.append(node)
        return node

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
        return self.reshaped(node, [mode.extent for mode in layouts.modes_of(term.layout)])

    def like(self, result: fx.Node, node: fx.Node) -> fx.Node:
        """A result, with the shape and the strides of the node that it replaces."""
        order, shape = memory_order(node), shape_of(node)
        result = self.reshaped(result, [shape[dimension] for dimension in order])
        if order == sorted(order):
            return result
        return self.call(aten.permute.default, result, [order.index(dimension) for dimension in sorted(order)])


def _write_call(cut: Cut, writer: _Writer) -> list[fx.Node]:
    operands = [writer.given(term) for term in cut.operands]
    inputs = {name: writer.given(term) for name, term in cut.inputs.items()}
    values = {name: node.meta["val"] for name, node in inputs.items()}
    flat = Flat.of(request_of(cut.spec, [node.meta["val"] for node in operands], cut.epilogue, values), {})
    tensors = [node for name, node in inputs.items() if isinstance(values[name], Tensor)]
    numbers = [node for node in inputs.values() if not isinstance(node.meta["val"], Tensor)]
    call = writer.call(FORWARD, flat.call, operands + tensors, numbers, [])
    return [writer.like(writer.call(operator.getitem, call, i), node) for i, node in enumerate(cut.results)]


def rewrite(cut: Cut) -> None:
    """If it raises an error, the graph is as it was."""
    first, last = cut.region.products[0], next(reversed(cut.members))
    graph, writer = last.graph, _Writer(last)
    try:
        with fake_mode_of(first):
            results = _write_call(cut, writer)
    except Exception:
        for node in reversed(writer.added):
            graph.erase_node(node)
        raise

    for node, result in zip(cut.results, results, strict=True):
        node.replace_all_uses_with(result)
    moved, node = set(writer.added), first
    while node is not writer.added[0]:
        node, current = node.next, node
        if not moved.isdisjoint(current.all_input_nodes):
            moved.add(current)
            writer.following.prepend(current)
    for node in reversed(cut.members):
        _erase_if_unused(node)


def _erase_if_unused(node: fx.Node) -> None:
    """With all that only it reads, as do the steps that the epilogue computes again."""
    pending = [node]
    while pending:
        current = pending.pop()
        if not (current._erased or current.users or current.is_impure()):
            pending += current.all_input_nodes
            current.graph.erase_node(current)
