"""Operands that stand for an array which is never made: stacks, conjugates, segments, one-hots and codes."""

import abc
import math
import operator
import string
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from einfuse import _errors
from einfuse._arrays import converted, is_array, is_tensor, namespace_of, place_of, type_name

if TYPE_CHECKING:
    from typing_extensions import Self

#: What one stack, and one call, take.
_MOST_STACKED, _MOST_ARRAYS = 32, 1000


class StandIn(abc.ABC):
    @abc.abstractmethod
    def dense(self) -> Any:
        """The array that it stands for, as a copy."""


class Coded(StandIn):
    """What a call needs of a `Quantized`."""

    codes: Any
    scales: Any
    zeros: Any
    format: str
    block: tuple[int, ...]
    #: None, or for each position of the codes along the last dimension, the position that it stands for.
    order: Any = None
    #: What `prepare` has done to the codes, as the words before their format's name in the compiled library.
    layout = ""

    @abc.abstractmethod
    def in_order(self) -> "Coded":
        """An equal operand with no `order`. It may need a scale for each code."""

    @abc.abstractmethod
    def portable(self) -> "Coded":
        """An equal operand with no `layout`."""

    def with_codes(self, codes: Any, layout: str) -> "Self":
        other = object.__new__(type(self))
        other.codes, other.scales, other.zeros, other.order = codes, self.scales, self.zeros, self.order
        other.format, other.block, other.layout = self.format, self.block, layout
        return other

    def as_stored(self) -> "Coded":
        """The operand that its codes stand for if they keep their positions."""
        stored = self.with_codes(self.codes, self.layout)
        stored.order = None
        return stored


class Stack(StandIn):
    """What `stack` returns. It refers to the arrays, so a call reads the values that they have then."""

    __module__ = "einfuse"

    def __init__(self, arrays: Iterable[Any]) -> None:
        if not isinstance(arrays, Iterable):
            raise _errors.TypeError(f"stack: give a list of arrays, not {type(arrays).__name__}")
        self.arrays = tuple(arrays)
        if not self.arrays:
            raise _errors.ValueError("stack: give at least one array")
        first = self.arrays[0]
        for position, array in enumerate(self.arrays):
            if not is_array(array):
                raise _errors.TypeError(f"stack: item {position} must be an array, not {type(array).__name__}")
            if array.dtype != first.dtype:
                raise _errors.TypeError(f"stack: array {position} is {array.dtype}, but array 0 is {first.dtype}")
            if array.shape != first.shape:
                shapes = f"the shape {tuple(array.shape)}, but array 0 has {tuple(first.shape)}"
                raise _errors.ValueError(f"stack: array {position} has {shapes}")

    def in_one_layout(self) -> Sequence[Any]:
        """Its arrays. Of the layouts that `prepare` gives, a shorter name serves wherever a longer one does."""
        layouts = [x.layout for x in self.arrays if isinstance(x, Coded)]
        if len(layouts) < len(self.arrays) or len(set(layouts)) == 1:
            return self.arrays
        return [x.with_codes(x.codes, min(layouts)) if all(layouts) else x.portable() for x in self.arrays]

    def dense(self) -> Any:
        arrays = [x.dense() if isinstance(x, StandIn) else x for x in self.arrays]
        return namespace_of(arrays[0]).stack(arrays)


def stack(arrays: Iterable[Any]) -> Stack:
    """An operand that stands for arrays of one shape and type, stacked along a new first dimension, with no copy.

    ef.einsum("mk,gnk->mgn", x, ef.stack([gate, up]), epilogue="silu(acc[g=0]) * acc[g=1]")
    """
    return Stack(arrays)


class Conjugate(StandIn):
    """What `conj` returns. It refers to the array, so a call reads the values that it has then."""

    __module__ = "einfuse"

    def __init__(self, array: Any) -> None:
        if not is_array(array):
            raise _errors.TypeError(f"conj: give an array, not {type(array).__name__}")
        self.array: Any = array.array if isinstance(array, Conjugate) else array
        self.negates: bool = "complex" in type_name(array) and not (isinstance(array, Conjugate) and array.negates)
        self.shape, self.dtype = array.shape, array.dtype

    def dense(self) -> Any:
        values = self.array.conj() if self.negates else self.array
        return values.resolve_conj().clone() if is_tensor(values) else values.copy()[...]

    def operand(self) -> Any:
        """What the library takes. PyTorch has such views of its own, which autograd follows."""
        if not self.negates:
            return self.array
        if is_tensor(self.array):
            return self.array.conj()
        return self if self.shape else self.dense()

    def view(self, described: Any) -> Any:
        """From the description of the array."""
        return *described[:-1], True


def conj(array: Any) -> Any:
    """An operand or input that stands for the complex conjugate, with no copy.

    ef.einsum("k,k->", ef.conj(psi), psi)
    """
    if isinstance(array, Stack):
        return Stack(map(conj, array.arrays))
    return array if isinstance(array, (Coded, Selector)) else Conjugate(array)


class Selector(StandIn):
    """What `segments` and `one_hot` return. A call reads the integers that its array has then."""

    __module__ = "einfuse"

    def __init__(self, kind: str, integers: Any, extent: Any) -> None:
        self.kind = kind
        self.integers: Any = np.asarray(integers) if isinstance(integers, (list, tuple)) else integers
        array, length = ("ends", "rows") if kind == "segments" else ("index", "count")
        if not is_array(self.integers):
            raise _errors.TypeError(f"{kind}: {array} must be an array, not {type(integers).__name__}")
        if type_name(self.integers) not in ("int32", "int64"):
            raise _errors.TypeError(f"{kind}: {array} is {self.integers.dtype}; it must be int32 or int64")
        shape = tuple(self.integers.shape)
        if kind == "segments" and len(shape) != 1:
            raise _errors.ValueError(f"segments: ends has the shape {shape}; it must have one number for each group")
        if not isinstance(extent, (int, np.integer)) and type(extent).__name__ != "SymInt":
            raise _errors.TypeError(f"{kind}: {length} must be an integer, not {type(extent).__name__}")
        if extent < 0:
            raise _errors.ValueError(f"{kind}: {length} is {extent}; it must not be negative")
        extent = operator.index(extent) if isinstance(extent, np.integer) else extent
        #: The dimension that the integers lack.
        self.repeated = 0 if kind == "segments" else len(shape)
        self.shape = (*shape[: self.repeated], extent, *shape[self.repeated :])

    def dense(self) -> Any:
        """As uint8. Its zeros are ordinary ones, which NaN gets past."""
        namespace, integers, count = namespace_of(self.integers), self.integers, self.shape[self.repeated]
        positions = namespace.arange(count, **place_of(integers))
        if self.kind == "one_hot":
            chosen = integers[..., None] == positions
        else:
            before_end = positions[:, None] < integers
            chosen = before_end & (before_end.cumsum(1) == 1)
        return converted(chosen, "uint8")

    def operand(self) -> Any:
        """What the library takes where the spec has the mark."""
        return self.integers.unsqueeze(self.repeated).expand(self.shape) if is_tensor(self.integers) else Repeated(self)


class Repeated:
    """A selector's integers, repeated along the dimension that they lack. Not every framework has such views."""

    def __init__(self, selector: Selector) -> None:
        self.selector, self.array = selector, selector.integers

    def view(self, described: Any) -> Any:
        """From the description of the integers."""
        address, code, device, shape, strides, *rest = described
        at, strides = self.selector.repeated, strides or [math.prod(shape[i + 1 :]) for i in range(len(shape))]
        return address, code, device, self.selector.shape, (*strides[:at], 0, *strides[at:]), *rest


def segments(ends: Any, rows: int) -> Selector:
    """Stands for the (rows, groups) matrix of 0 and 1 in which group g has the rows from `ends[g - 1]` up to `ends[g]`.

    ef.einsum("me,mk,enk->mn", ef.segments(ends, len(x)), x, weights)
    """
    return Selector("segments", ends, rows)


def one_hot(index: Any, count: int) -> Selector:
    """Stands for the (*index.shape, count) array that is 1 at each index. An index of -1 selects nothing.

    ef.einsum("mt,tk,nk->mn", ef.one_hot(token_of_row, len(x)), x, weight)
    """
    return Selector("one_hot", index, count)


def with_marks_in_spec(spec: str, operands: Sequence[Any]) -> tuple[str, tuple[Any, ...]]:
    """Puts "[2]" before the modes of a stack of two, and a selector's kind before its modes. Stacks are taken apart."""
    factors, arrow, output = spec.partition("->")
    # Each item but the first starts with the comma or the plus before it.
    items = factors.replace(",", "\0,").replace("+", "\0+").split("\0")
    if len(items) != len(operands) or "[" in spec:
        return spec, tuple(x.dense() if isinstance(x, (Stack, Selector)) else x for x in operands)
    written = ""
    arrays: list[Any] = []
    for position, (item, operand) in enumerate(zip(items, operands, strict=True)):
        sign, modes = (item[0], item[1:].lstrip()) if position else ("", item.lstrip())
        is_stack, room = isinstance(operand, Stack), _MOST_ARRAYS - len(arrays) - (len(operands) - position - 1)
        has_own_mode = modes[:1].isalpha() and modes.count(modes[0]) == 1
        if is_stack and has_own_mode and len(operand.arrays) <= min(room, _MOST_STACKED):
            written += f"{sign}[{len(operand.arrays)}]{modes}"
            arrays += operand.in_one_layout()
        elif isinstance(operand, Selector):
            written += f"{sign}[{operand.kind}]{modes}"
            arrays.append(operand)
        elif isinstance(operand, Coded) and operand.order is not None and modes.rstrip()[-1:].isalpha() and room > 1:
            # A one-hot brings the other operands into the order of the codes.
            modes, spare = (
                modes.rstrip(),
                [letter for letter in string.ascii_letters if letter not in spec + written][0],
            )
            written += f"{sign}{modes[:-1]}{spare},[rows]{spare}{modes[-1]}"
            arrays += [operand.as_stored(), Selector("one_hot", operand.order, operand.order.shape[0])]
        else:
            written += item
            arrays.append(operand.dense() if is_stack else operand)
    return written + arrow + output, tuple(arrays)
