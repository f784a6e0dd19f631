"""Turns a sum of gathered rows into a product with a one-hot, which reads each row in one piece."""

import operator

from torch import fx

from einfuse.torch._compiler import table
from einfuse.torch._compiler.call import CUT
from einfuse.torch._compiler.cut import request_of
from einfuse.torch._compiler.inductor import are_equal, arguments_of, fake_mode_of, may_write
from einfuse.torch._compiler.rewrite import erase_if_unused
from einfuse.torch._compiler.table import aten, source_of
from einfuse.torch._compiler.terms import shape_of
from einfuse.torch._compiler.writer import Writer
from einfuse.torch._outline import example_of
from einfuse.torch._primitives import Flat

#: Under so many bytes in a row or in all, Inductor's kernel is as fast, and it can take in the steps that follow.
_LEAST_ROW_BYTES, _LEAST_BYTES = 512, 4 << 20


def _gather_under(total: fx.Node) -> fx.Node | None:
    """Its source, if it is `rows[index].view(bags, length, width).sum(1)` of a matrix that lies in memory anyway."""
    given, gather = arguments_of(total), source_of(total)
    bags = shape_of(gather)
    if len(bags) != 3 or given["dim"] not in ([1], [-2]) or given["keepdim"] or given["dtype"]:
        return None
    if gather.target in (aten.view.default, aten.reshape.default) and len(gather.users) == 1:
        gather = source_of(gather)
    if gather.target is not aten.index.Tensor or len(gather.users) != 1 or len(arguments_of(gather)["indices"]) != 1:
        return None
    rows = source_of(gather).meta["val"]
    if rows.dtype not in table.CASTS or rows.ndim != 2 or not are_equal(rows.shape[1], bags[2]) or rows.stride(1) != 1:
        return None
    is_large = example_of(rows.shape[1]) * rows.itemsize >= _LEAST_ROW_BYTES
    is_large &= example_of(gather.meta["val"].numel()) * rows.itemsize >= _LEAST_BYTES
    return gather if is_large and not table.joins_a_kernel(table.base_of(source_of(gather))) else None


def _write(writer: Writer, total: fx.Node, gather: fx.Node) -> fx.Node:
    rows, (index,) = source_of(gather), arguments_of(gather)["indices"]
    count = writer.extent(rows, 0)
    is_from_the_end = writer.call(aten.lt.Scalar, index, 0)
    index = writer.call(aten.where.self, is_from_the_end, writer.call(aten.add.Tensor, index, count), index)
    if source_of(total) is not gather:
        index = writer.call(aten.reshape.default, index, list(source_of(total).args[1])[:2])  # type: ignore[arg-type]
    operands = [writer.call(aten.expand.default, writer.call(aten.unsqueeze.default, index, 2), [-1, -1, count]), rows]
    flat = Flat.of(request_of("[one_hot]bjm,mk->bk", [node.meta["val"] for node in operands], "acc", {}), {})
    return writer.like(writer.call(operator.getitem, writer.call(CUT, flat.call, operands, []), 0), total)


def sum_bags(graph: fx.Graph) -> None:
    for total in graph.find_nodes(op="call_function", target=aten.sum.dim_IntList):
        gather = _gather_under(total)
        if gather and not any(may_write(node) for node in graph.nodes if gather < node < total):
            with Writer(total) as writer, fake_mode_of(total):
                result = _write(writer, total, gather)
            total.replace_all_uses_with(result)
            erase_if_unused(total)
