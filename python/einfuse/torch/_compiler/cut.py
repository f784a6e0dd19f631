"""The first members of a region, as one call."""

import graphlib
import itertools
import math
import string
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from einfuse._adapters.torch import CODES
from einfuse._request import Request
from einfuse.torch._compiler import layouts, table
from einfuse.torch._compiler.inductor import rounds_every_step
from einfuse.torch._compiler.layouts import Mode, RefusedError
from einfuse.torch._compiler.region import Region
from einfuse.torch._compiler.terms import Input, Segments, Term, Value, reached, shape_of
from einfuse.torch._einsum import Einsum, Settings
from einfuse.torch._outline import example_of


def memory_order(node: fx.Node) -> list[int]:
    """Its dimensions, slowest first."""
    strides = [example_of(stride) for stride in node.meta["val"].stride()]
    return sorted(range(len(strides)), key=lambda dimension: -strides[dimension])


def request_of(spec: str, operands: Sequence[Any], epilogue: str, inputs: Mapping[str, Any]) -> Request:
    """As a named call's stage, whose epilogue may use the library's own functions."""
    return Einsum(spec, operands, epilogue, inputs, Settings(None, False, None), sequel=()).request()


class Cut:
    """A member that something else reads is a result. But a view stays in the graph, and so does a pointwise step of
    which only a few elements are picked: what they read is a result instead.
    """

    def __init__(self, region: Region, count: int) -> None:
        self.region = region
        self.members: dict[fx.Node, Any] = dict(itertools.islice(region.members.items(), count))
        self.results = self._results()
        self.operands = [operand for summand in region.summands for operand in summand]
        self.terms = reached(value.term for value in self.results.values())
        inputs = [term for term in self.terms if isinstance(term, Input)]
        self.inputs = {f"x{position}": term for position, term in enumerate(inputs)}

        self.output = self._output_modes()
        modes = dict.fromkeys([*self.output, *(mode for one in self.operands for mode in layouts.modes_of(one.layout))])
        if len(modes) > len(string.ascii_letters):
            raise RefusedError("it has too many modes")
        self._letters = dict(zip(modes, string.ascii_letters, strict=False))
        self.spec = f"{'+'.join(map(self._summand_text, region.summands))}->{self._named(self.output, '')}"
        self.epilogue = self._text()

    def _results(self) -> dict[fx.Node, Value]:
        staying, needed = set[fx.Node](), set[fx.Node]()
        for node in reversed(self.members):
            if users := [user for user in node.users if user not in self.members or user in staying]:
                is_picked = node.target in table.POINTWISE and all(self._picks(user, staying) for user in users)
                (staying if table.is_view(node) or is_picked else needed).add(node)
        results = {node: value for node, value in self.members.items() if node in needed}
        for node, value in results.items():
            if not isinstance(value, Value):
                raise RefusedError("it would end within a step")
            layouts.check_whole(value.layout, shape_of(node))
        return results

    def _picks(self, user: fx.Node, staying: set[fx.Node]) -> bool:
        if not table.is_view(user):
            return user in staying or table.only_picks(user)
        return all(self._picks(one, staying) for one in user.users if one not in self.members or one in staying)

    def _output_modes(self) -> list[Mode]:
        """In an order that gives each result the strides that the graph expects."""
        stack = [self.region.stack] if self.region.stack else []
        sorter = graphlib.TopologicalSorter[Mode](dict.fromkeys([*stack, *layouts.modes_of(self.region.layout)], ()))
        for node, value in self.results.items():
            for outer, inner in itertools.pairwise(layouts.modes_of(value.layout[i] for i in memory_order(node))):
                sorter.add(inner, outer)
        try:
            return list(sorter.static_order())
        except graphlib.CycleError:
            raise RefusedError("its results have their modes in different orders") from None

    def _named(self, modes: Sequence[Mode], separator: str = ",") -> str:
        return separator.join(self._letters[mode] for mode in layouts.leaves(modes))

    def _summand_text(self, operands: Sequence[Input]) -> str:
        left, right, *others = (self._named(layouts.modes_of(operand.layout), "") for operand in operands)
        if isinstance(operands[-1], Segments):
            return f"{left},{right},[segments]{others[0]}"
        stack = f"[{len(operands) - 1}]{self._letters[self.region.stack]}" if self.region.stack else ""
        return f"{left},{stack}{right}"

    def _text(self) -> str:
        """Later steps take a result as it is stored, since a backward pass will recompute them from that."""
        stored = {value.term for value in self.results.values()}
        texts: dict[Term, str] = {}
        for name, given in self.inputs.items():
            modes = self._named(layouts.modes_of(given.layout))
            texts[given] = f"{name}[{modes}]" if modes else name
        statements: list[str] = []
        for term in self.terms:
            if term in texts:
                continue
            text = term.pattern.format(*(texts[one] for one in term.arguments), modes=self._named(term.modes))
            if term.dtype in table.CASTS and (term in stored or rounds_every_step()):
                text = f"{table.CASTS[term.dtype]}({text})"
            elif term.pattern == "{0}" or not term.arguments:
                texts[term] = text
                continue
            texts[term] = f"t{len(statements)}"
            statements.append(f"{texts[term]} = {text}")
        return "; ".join([*statements, "return " + ", ".join(texts[value.term] for value in self.results.values())])

    def outputs(self) -> list[tuple[int, tuple[int, ...]]]:
        """The type code and the traced shape of each result."""
        outputs = []
        for node, value in self.results.items():
            own = layouts.modes_of(value.layout)
            shape = tuple(example_of(mode.extent) for mode in self.output if mode in own)
            outputs.append((CODES[node.meta["val"].dtype], shape))
        return outputs


def traced_view(term: Input) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shape and the strides that the call is given, with a dimension for each mode."""
    shape, strides, repeated = [], [], [0] if isinstance(term, Segments) else []
    for modes, stride in zip(term.layout, [*repeated, *term.node.meta["val"].stride()], strict=True):
        extents = [example_of(mode.extent) for mode in layouts.leaves(modes)]
        shape += extents
        strides += [example_of(stride) * math.prod(extents[i + 1 :]) for i in range(len(extents))]
    return tuple(shape), tuple(strides)


def bytes_of(node: fx.Node) -> int:
    """Of the distinct elements, at the traced sizes."""
    value = node.meta["val"]
    if not isinstance(value, Tensor):
        return 0
    sizes = (example_of(size) for size, stride in zip(value.shape, value.stride(), strict=True) if example_of(stride))
    return int(math.prod(sizes) * value.itemsize)


def device_of(node: fx.Node) -> torch.device:
    device: torch.device = node.meta["val"].device
    return device
