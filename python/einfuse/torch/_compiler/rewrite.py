"""Puts a cut's call in the graph, in place of its members."""

import operator

from torch import Tensor, fx

from einfuse.torch._compiler.call import CUT
from einfuse.torch._compiler.cut import Cut, request_of
from einfuse.torch._compiler.inductor import fake_mode_of
from einfuse.torch._compiler.writer import Writer
from einfuse.torch._primitives import Flat


def _write_call(cut: Cut, writer: Writer) -> list[fx.Node]:
    operands = [writer.given(term) for term in cut.operands]
    inputs = {name: writer.given(term) for name, term in cut.inputs.items()}
    values = {name: node.meta["val"] for name, node in inputs.items()}
    flat = Flat.of(request_of(cut.spec, [node.meta["val"] for node in operands], cut.epilogue, values), {})
    tensors = [node for name, node in inputs.items() if isinstance(values[name], Tensor)]
    numbers = [node for node in inputs.values() if not isinstance(node.meta["val"], Tensor)]
    call = writer.call(CUT, flat.call, operands + tensors, numbers)
    return [writer.like(writer.call(operator.getitem, call, i), node) for i, node in enumerate(cut.results)]


def rewrite(cut: Cut) -> None:
    """If it raises an error, the graph is as it was."""
    first, last = cut.region.products[0], next(reversed(cut.members))
    with Writer(last) as writer, fake_mode_of(first):
        results = _write_call(cut, writer)

    for node, result in zip(cut.results, results, strict=True):
        node.replace_all_uses_with(result)
    moved, node = set(writer.added), first
    while node is not writer.added[0]:
        node, current = node.next, node
        if not moved.isdisjoint(current.all_input_nodes):
            moved.add(current)
            writer.following.prepend(current)
    for node in reversed(cut.members):
        erase_if_unused(node)


def erase_if_unused(node: fx.Node) -> None:
    """With all that only it reads, as do the steps that the epilogue computes again."""
    pending = [node]
    while pending:
        current = pending.pop()
        if not (current._erased or current.users or current.is_impure()):
            pending += current.all_input_nodes
            current.graph.erase_node(current)
