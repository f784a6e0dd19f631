"""The values of an epilogue, before its modes have names, and the pointwise steps between them."""

import dataclasses
import math
import string
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from einfuse.torch._compiler import layouts, table
from einfuse.torch._compiler.inductor import arguments_of, depends_on_data
from einfuse.torch._compiler.layouts import Layout, Mode, RefusedError, is_one


@dataclasses.dataclass(eq=False)
class Term:
    #: Its fields are the positions of the arguments, and `modes`.
    pattern: str
    arguments: tuple["Term", ...] = ()
    modes: tuple[Mode, ...] = ()
    #: The graph's type for it, if it is one of the graph's values.
    dtype: torch.dtype | None = None


@dataclasses.dataclass(eq=False)
class Input(Term):
    """A tensor or a symbolic number that the graph makes outside the region."""

    node: Any = None
    layout: Layout = ()
    #: The call is given the tensor times this.
    factor: float = 1


@dataclasses.dataclass(eq=False)
class Segments(Input):
    """Its node has the ends of the groups, and its layout has the rows and the groups."""

    #: A node and a dimension that has the count of rows.
    rows_of: tuple[Any, int] = (None, 0)


class Value(NamedTuple):
    term: Term
    layout: Layout


def reached(roots: Iterable[Term], stops: Iterable[Term] = ()) -> list[Term]:
    """Each term comes after its arguments. Those of `stops` are left out."""
    found: dict[Term, None] = {}
    ends = set(stops)

    def visit(term: Term) -> None:
        if term not in found:
            for argument in () if term in ends else term.arguments:
                visit(argument)
            found[term] = None

    for root in roots:
        visit(root)
    return list(found)


def shape_of(node: fx.Node) -> list[Any]:
    return [layouts.plain_size(size) for size in node.meta["val"].shape]


def literal(number: Any, is_floating: bool = True) -> Term:
    if not isinstance(number, int | float) or math.isnan(number):
        raise RefusedError(f"it has the constant {number}")
    return Term(repr(float(number) if is_floating or isinstance(number, bool) else number))


class Translator:
    """Gives terms to pointwise nodes. Those that feed a region are computed again within it, as Inductor would do."""

    def __init__(self, like: Tensor, known: Callable[[fx.Node], Value | None]) -> None:
        self.device, self.is_wide = like.device, like.dtype == torch.float64
        self.known = known
        self.outside: dict[tuple[fx.Node, Layout], Term] = {}

    def check_type(self, node: fx.Node) -> None:
        """An epilogue works in one floating type, and its casts to narrower ones than 16 bits are not PyTorch's."""
        value = node.meta["val"]
        if depends_on_data(value):
            raise RefusedError("its size depends on data")
        if not isinstance(value, Tensor):
            return
        is_integer = not (value.is_floating_point() or value.is_complex())
        if not (is_integer or (value.dtype in table.CASTS and (value.dtype == torch.float64) == self.is_wide)):
            raise RefusedError(f"it works in {value.dtype}")
        if value.device != self.device:
            raise RefusedError(f"it takes a tensor on {value.device}")

    def scaled(self, factor: Any, term: Term) -> Term:
        if isinstance(factor, int | float) and factor == 1:
            return term
        return Term("{0} * {1}", (self.argument(factor, ()), term))

    def argument(self, given: Any, layout: Layout, is_floating: bool = True) -> Term:
        """For a step whose result has this layout."""
        if not isinstance(given, fx.Node):
            return literal(given, is_floating)
        self.check_type(given)
        if (value := self.known(given)) is not None:
            return value.term
        shape = shape_of(given) if isinstance(given.meta["val"], Tensor) else []
        matched = zip(layout[len(layout) - len(shape) :], shape, strict=True)
        own = tuple(() if is_one(size) else modes for modes, size in matched)
        layouts.check_whole(own, shape)
        if (given, own) not in self.outside:
            try:
                term = self._recomputed(given, own, len(layouts.modes_of(own)) < len(layouts.modes_of(layout)))
            except RefusedError:
                term = None
            self.outside[given, own] = term or Input("", node=given, layout=own)
        return self.outside[given, own]

    def _recomputed(self, node: fx.Node, layout: Layout, is_repeated: bool) -> Term | None:
        """None where reading the node's own value costs less."""
        if node.target is table.aten.full.default and node.meta["val"].is_floating_point():
            return literal(node.args[1])
        if table.is_in_memory(node):
            return None
        if node.target in table.RESHAPES:
            source = table.source_of(node)
            return self._recomputed(source, layouts.reshaped(layout, shape_of(source)), is_repeated)
        if node.target is table.aten.permute.default:
            order = [dimension % len(layout) for dimension in arguments_of(node)["dims"]]
            before = tuple(layout[order.index(dimension)] for dimension in range(len(layout)))
            return self._recomputed(table.source_of(node), before, is_repeated)
        adds_no_reading = len(node.all_input_nodes) == 1 or len(node.users) == 1
        is_free = node.target in table.COPIES and (not is_repeated or table.is_in_memory(table.source_of(node)))
        if is_free or (node.target in table.POINTWISE and adds_no_reading and not is_repeated):
            return self.pointwise(node, layout)
        return None

    def pointwise(self, node: fx.Node, layout: Layout) -> Term:
        self.check_type(node)
        dtype = node.meta["val"].dtype
        if node.target in table.COPIES:
            return self._copy(table.source_of(node), layout, dtype)
        is_test = node.target in table.TESTS
        if not (dtype == torch.bool if is_test else dtype.is_floating_point):
            raise RefusedError(f"it works in {dtype}")
        pattern, given = (table.TESTS if is_test else table.ARITHMETIC)[node.target], arguments_of(node)
        names = [name for _, name, _, _ in string.Formatter().parse(pattern) if name]
        terms = {name: self.argument(given[name], layout, not is_test) for name in names}
        if "alpha" in given:
            terms["other"] = self.scaled(given["alpha"], terms["other"])
        numbered = pattern.format(**{name: f"{{{position}}}" for position, name in enumerate(terms)})
        return Term(numbered, tuple(terms.values()), dtype=dtype)

    def _copy(self, source: fx.Node, layout: Layout, dtype: torch.dtype) -> Term:
        """Like Inductor, it does not round a value that stays within a kernel."""
        before = source.meta["val"].dtype
        if dtype == torch.bool:
            pattern = "{0}" if before == dtype else "{0} != 0"
        elif dtype.is_floating_point:
            pattern = "{0}" if before.is_floating_point else "f64({0})" if self.is_wide else "f32({0})"
        else:
            raise RefusedError(f"it works in {dtype}")
        return Term(pattern, (self.argument(source, layout),), dtype=dtype)
