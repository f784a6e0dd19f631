"""Stores small tables of costly values, such as a rotary embedding's, which Inductor would compute for each use."""

import math

from torch import Tensor, fx

from einfuse.torch._compiler import table
from einfuse.torch._compiler.inductor import STORE, depends_on_data, fake_mode_of
from einfuse.torch._compiler.table import aten
from einfuse.torch._compiler.writer import Writer
from einfuse.torch._outline import example_of

_COSTLY = {aten.sin.default, aten.cos.default}
#: A table is read at least so many times for each of its elements.
_LEAST_USES = 8


def _size_of(node: fx.Node) -> float:
    value = node.meta.get("val")
    is_known = isinstance(value, Tensor) and not depends_on_data(value)
    return example_of(value.numel()) if is_known else math.nan


def _tables_after(node: fx.Node) -> list[fx.Node]:
    """The last steps after it before a value is repeated."""
    if table.is_in_memory(node):
        return []
    readers = [one for one in table.readers_of(node) if one.target in table.POINTWISE]
    if any(_size_of(reader) >= _LEAST_USES * _size_of(node) for reader in readers):
        return [node]
    return [found for reader in readers if len(reader.all_input_nodes) == 1 for found in _tables_after(reader)]


def store_tables(graph: fx.Graph) -> None:
    costly = [node for node in graph.nodes if node.target in _COSTLY]
    for node in dict.fromkeys(found for source in costly for found in _tables_after(source)):
        # Inductor takes only the order of these strides.
        strides = [example_of(stride) for stride in node.meta["val"].stride()]
        with fake_mode_of(node):
            stored = Writer(node).call(aten.alias.default, node)
        stored.target, stored.args = STORE, (node, strides)
        node.replace_all_uses_with(stored, lambda user, stored=stored: user is not stored)
