"""Everything after a product that its epilogue can say."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from einfuse.torch._compiler import layouts, table
from einfuse.torch._compiler.inductor import are_equal, arguments_of, is_operator, may_write
from einfuse.torch._compiler.layouts import Layout, Mode, RefusedError
from einfuse.torch._compiler.sums import Sum
from einfuse.torch._compiler.table import aten, operands_of, source_of
from einfuse.torch._compiler.terms import Input, Segments, Term, Translator, Value, shape_of
from einfuse.torch._outline import example_of

#: Longer epilogues lose to a kernel of their own, and each step is one more call to price.
_MOST_MEMBERS = 128
#: One kernel holds so many slices of its result side by side.
MOST_SLICES = 4


def _must_keep_its_place(node: fx.Node) -> bool:
    """As a collective must, or a step that draws random numbers."""
    target: Any = node.target
    if not is_operator(target):
        return False
    return target.namespace not in ("aten", "prims", "einfuse") or torch.Tag.nondeterministic_seeded in target.tags


class Region:
    """The products are those of a sum. Or else they share their left operand, and the right ones become a stack."""

    def __init__(self, products: Sequence[fx.Node], total: Sum | None = None) -> None:
        self.products, self.total = products, total
        #: In the graph's order. A step with several results has a list.
        self.members: dict[fx.Node, Any] = {}
        #: For each step that reads a member and is none, the reason.
        self.refusals: dict[fx.Node, str] = {}
        self._translator = Translator(products[0].meta["val"], self.members.get)
        self._sliced: list[tuple[Mode, list[Mode]]] = []

        self.layout = layouts.new_layout(shape_of(products[0]))
        self.stack = Mode(len(products)) if len(products) > 1 and not total else None
        if self.stack:
            self._note_slice(self.stack, self.layout[-1])
        #: Each has a left operand, and then its right ones or the right one and its segments.
        self.summands = [self._operands([one]) for one in products] if total else [self._operands(products)]
        #: A cut must hold these.
        self.needed = [total.root] if total else products
        self._grow()

    def _operands(self, products: Sequence[fx.Node]) -> list[Input]:
        left, right = operands_of(products[0])
        if not left.meta["val"].is_floating_point() or 0 in map(example_of, shape_of(left) + shape_of(right)):
            raise RefusedError("it is empty, or not of real floating numbers")
        *batch, rows, columns = self.layout
        (depth,) = layouts.new_layout(shape_of(left)[-1:])
        if products[0].target is table.GROUPED and arguments_of(products[0])["offs"] is not None:
            return self._grouped_operands(products[0], depth)
        factor = self.total.factors[products[0]] if self.total else 1
        rights = [Input("", node=operands_of(one)[1], layout=(*batch, depth, columns)) for one in products]
        return [Input("", node=left, layout=(*batch, rows, depth), factor=factor), *rights]

    def _grouped_operands(self, product: fx.Node, depth: tuple[Mode, ...]) -> list[Input]:
        """The groups divide the rows or the columns of the one matrix, or else the depth of both."""
        (left, right), ends = operands_of(product), arguments_of(product)["offs"]
        *batch, rows, columns = self.layout
        (groups,) = batch or layouts.new_layout(shape_of(ends))
        given = [
            Input("", node=node, layout=(groups, *matrix)[-len(shape_of(node)) :])
            for node, matrix in ((left, (rows, depth)), (right, (depth, columns)))
        ]
        divided, dimension = (given[0], 1) if batch else (given[0], 0) if len(shape_of(left)) == 2 else (given[1], 1)
        if not (groups and divided.layout[dimension]):
            raise RefusedError("it has only one group or one row")
        return [
            *given,
            Segments("", node=ends, layout=(divided.layout[dimension], groups), rows_of=(divided.node, dimension)),
        ]

    def _grow(self) -> None:
        """The call will stand where its last member stands, and what reads its results before that will move down."""
        node, awaited, dependents = self.products[0], set(self.products), set[fx.Node]()
        while awaited and node.op != "output" and len(self.members) < _MOST_MEMBERS and not may_write(node):
            is_late = not dependents.isdisjoint(node.all_input_nodes)
            if node in awaited:
                awaited.remove(node)
                try:
                    if is_late:
                        raise RefusedError("it also needs a later use of the product")
                    self.members[node] = self._value_of(node)
                    awaited.update(node.users)
                except RefusedError as refusal:
                    self.refusals[node] = str(refusal)
            if is_late or node in self.refusals:
                dependents.add(node)
                if _must_keep_its_place(node):
                    break
            node = node.next
        for node in self.needed:
            if node not in self.members:
                raise RefusedError(self.refusals.get(node, "the products cannot run at once"))

    def _value_of(self, node: fx.Node) -> Any:
        target: Any = node.target
        if node in self.products and not any(operand in self.members for operand in node.all_input_nodes):
            return self._product(node)
        if node in self.products:
            raise RefusedError("it needs another one's result")
        if target is operator.getitem:
            return self.members[source_of(node)][node.args[1]]
        if target in table.POINTWISE:
            known = [self.members[one].layout for one in node.all_input_nodes if one in self.members]
            layout = layouts.broadcast(known, len(shape_of(node)))
            return Value(self._translator.pointwise(node, layout), layout)
        if target is aten.cat.default:
            return self._joined(node)
        if target in table.REDUCTIONS or target in table.MOMENTS:
            return self._reduced(node)
        if target in table.VIEWS:
            return self._viewed(node)
        raise RefusedError(
            "it is another product" if target in (*table.PRODUCTS, table.GROUPED) else "an epilogue has no such step"
        )

    def _product(self, node: fx.Node) -> Value:
        self._translator.check_type(node)
        for operand in operands_of(node):
            self._translator.check_type(operand)
        if node.target is table.GROUPED and (arguments_of(node)["bias"] or not node.meta["val"].is_contiguous()):
            raise RefusedError("it has a bias, or its result has padded rows")
        term, given = Term("0.0" if self.total and node is not self.total.main else "acc"), arguments_of(node)
        if self.stack:
            term = Term(f"{{0}}[{{modes}}={self.products.index(node)}]", (term,), (self.stack,))
        term = self._translator.scaled(given.get("alpha", 1), term)
        if isinstance(given.get("beta"), fx.Node):
            raise RefusedError("whether it reads its addend depends on a size")
        if given.get("beta", 0) != 0:  # Otherwise not even NaN is read.
            addend = self._translator.scaled(given["beta"], self._translator.argument(given["self"], self.layout))
            term = Term("{0} + {1}", (term, addend))
        term.dtype = node.meta["val"].dtype
        return Value(term, self.layout)

    def _viewed(self, node: fx.Node) -> Any:
        value, given, before = self.members[source_of(node)], arguments_of(node), shape_of(source_of(node))
        term, layout = value
        if node.target is aten.permute.default:
            return Value(term, tuple(layout[dimension] for dimension in given["dims"]))
        if node.target is aten.expand.default:
            return Value(term, layouts.broadcast([layout], len(shape_of(node))))
        layouts.check_whole(layout, before)
        if node.target in table.RESHAPES:
            return Value(term, layouts.reshaped(layout, shape_of(node)))
        dimension = given["dim"] % len(before)
        if node.target in table.SPLITS:
            counts = [layouts.plain_size(piece.shape[dimension]) for piece in node.meta["val"]]
            starts = itertools.accumulate(counts, initial=0)
            return [self._slice(value, dimension, before, *piece, 1) for piece in zip(starts, counts, strict=False)]
        if node.target is aten.select.int:
            term, layout = self._slice(value, dimension, before, given["index"], 1, 1)
            return Value(term, layout[:dimension] + layout[dimension + 1 :])
        return self._slice(value, dimension, before, given["start"] or 0, shape_of(node)[dimension], given["step"])

    def _slice(self, value: Value, dimension: int, shape: Sequence[Any], start: Any, count: Any, step: Any) -> Value:
        """One of a few equal blocks, or every few elements."""
        size = shape[dimension]
        if are_equal(count, size):
            return value
        if not all(isinstance(number, int) for number in (size, start, count, step)):
            raise RefusedError("the slice depends on a size that changes")
        start = max(start + size, 0) if start < 0 else start
        pieces, is_block = size // max(count, 1), step == 1 or count == 1
        fits = count * pieces == size and (start % count == 0 if is_block else step == pieces)
        if not fits or pieces > MOST_SLICES:
            raise RefusedError(f"it is not one of at most {MOST_SLICES} equal slices")
        parts = layouts.reshaped((value.layout[dimension],), (pieces, count) if is_block else (count, pieces))
        sliced, rest = parts if is_block else reversed(parts)
        if len(sliced) > 1:
            raise RefusedError("its shape cuts across the product's modes")
        self._note_slice(sliced[0], rest)
        term = Term(f"{{0}}[{{modes}}={start // count if is_block else start}]", (value.term,), sliced)
        return Value(term, layouts.with_dimension(value.layout, dimension, rest))

    def _note_slice(self, mode: Mode, rest: Sequence[Mode]) -> None:
        mode.is_sliced = True
        self._sliced.append((mode, list(rest)))

    def _joined(self, node: fx.Node) -> Value:
        """The pieces take the positions along a mode that slices have dropped."""
        given = arguments_of(node)
        pieces: list[Any] = [self.members.get(piece) for piece in given["tensors"]]
        if None in pieces or any(layouts.modes_of(one.layout) != layouts.modes_of(pieces[0].layout) for one in pieces):
            raise RefusedError("it joins other tensors than equal slices of the product")
        self._translator.check_type(node)
        for piece, value in zip(given["tensors"], pieces, strict=True):
            layouts.check_whole(value.layout, shape_of(piece))
        layout = layouts.broadcast([value.layout for value in pieces], len(shape_of(node)))
        dimension, taken = given["dim"] % len(layout), layouts.modes_of(layout)
        free = [(mode, rest) for mode, rest in self._sliced if mode.extent == len(pieces) and mode not in taken]
        if not free:
            raise RefusedError("it joins other tensors than equal slices of the product")
        mode, _ = max(reversed(free), key=lambda one: layouts.leaves(one[1]) == layouts.leaves(layout[dimension]))
        term = pieces[-1].term
        for position in reversed(range(len(pieces) - 1)):
            term = Term(f"where(index({{modes}}) == {position}, {{0}}, {{1}})", (pieces[position].term, term), (mode,))
        term.dtype = node.meta["val"].dtype
        return Value(term, layouts.with_dimension(layout, dimension, (mode, *layout[dimension])))

    def _reduced(self, node: fx.Node) -> Any:
        source, given = source_of(node), arguments_of(node)
        term, layout = self.members[source]
        layouts.check_whole(layout, shape_of(source))
        over = {dimension % max(len(layout), 1) for dimension in given.get("dim") or range(len(layout))}
        modes = tuple(mode for dimension, own in enumerate(layout) if dimension in over for mode in own)
        kept: Layout = tuple(
            () if dimension in over else own
            for dimension, own in enumerate(layout)
            if given.get("keepdim") or dimension not in over
        )
        dtype = source.meta["val"].dtype if node.target in table.MOMENTS else node.meta["val"].dtype
        if not (modes and dtype.is_floating_point and source.meta["val"].is_floating_point()):
            raise RefusedError("it reduces one element, or no floating values")
        if node.target in table.REDUCTIONS:
            self._translator.check_type(node)
            return Value(Term(table.REDUCTIONS[node.target] + "({0}, {modes})", (term,), modes, dtype), kept)

        mean = Term("mean({0}, {modes})", (term,), modes, dtype)
        variance = Term("_variance({0}, {modes})", (term,), modes, dtype)
        if (correction := 1 if given["correction"] is None else given["correction"]) != 0:
            variance.pattern += " * extent({modes}) / maximum(extent({modes}) - {1}, 0)"
            variance.arguments += (self._translator.argument(correction, ()),)
        values = [Value(variance, kept), Value(mean, kept)]
        return values[0] if node.target is aten.var.correction else values
