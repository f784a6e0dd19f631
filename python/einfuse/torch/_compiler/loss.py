"""Gives a head and its cross-entropy to the library's loss. It reads Dynamo's graph, which has no backward pass yet."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, fx

from einfuse.torch._compiler.inductor import is_never_written
from einfuse.torch._compiler.layouts import RefusedError
from einfuse.torch._models.loss import has_given_a_loss, lazy_linear
from einfuse.torch._outline import example_of


def _example(node: fx.Node) -> Any:
    return node.meta["example_value"]


def _has_a_value(node: fx.Node) -> bool:
    return node.meta.get("example_value") is not None


def way_to(loss: fx.Node) -> list[fx.Node]:
    """From a linear layer to this cross-entropy. It is empty unless each step between them takes one tensor."""
    way, sources = [loss], loss.args[:1]
    while len(sources) == 1 and isinstance(node := sources[0], fx.Node):
        way.insert(0, node)
        if node.target is F.linear:
            return way
        sources = tuple(one for one in node.all_input_nodes if isinstance(one.meta.get("example_value"), Tensor))
    return []


def fuse_loss(way: list[fx.Node]) -> None:
    """The head then gives lazy logits, which the graph's own steps pass on to the loss."""
    head = way[0]
    if any(len(node.users) > 1 for node in way[:-1]):
        raise RefusedError("the logits have another use than the loss")
    if head.kwargs or not all(is_never_written(_example(node)) for node in head.all_input_nodes):
        raise RefusedError("one of the head's tensors may be changed in place, or is given by name")
    if any(
        head < node < way[-1] and node.op == "call_function" and not _has_a_value(node) for node in head.graph.nodes
    ):
        raise RefusedError("autocast or another mode changes between the head and the loss")
    hidden, logits = _example(head.all_input_nodes[0]), _example(head)
    if example_of(logits.shape[-1]) <= example_of(hidden.shape[-1]):
        raise RefusedError("the logits are no larger than the head's input")

    values: dict[fx.Node, Any] = {}
    with logits.fake_mode:
        for node in way:
            args, kwargs = fx.map_arg((node.args, node.kwargs), lambda one: values.get(one, _example(one)))
            run = getattr(fx.Interpreter(node.graph.owning_module), node.op)
            values[node] = run(lazy_linear if node is head else node.target, args, kwargs)
    if not has_given_a_loss(values[head]):
        raise RefusedError("the loss has no such step or option")
    head.target = lazy_linear
