"""How the dimensions of a graph's tensors are made of a product's modes."""

from collections.abc import Iterable, Sequence
from typing import Any

from einfuse.torch._compiler.inductor import are_equal, plain_size
from einfuse.torch._outline import example_of

#: An int or a symbolic one.
Size = Any


class RefusedError(Exception):
    """An epilogue cannot say this step. The message says why, for the report."""


def is_one(size: Size) -> bool:
    """Tracing never leaves an extent of 1 symbolic."""
    return isinstance(size, int) and size == 1


def quotient(whole: Size, part: Size) -> Size:
    result = plain_size(whole // part)
    if not are_equal(result * part, whole):
        raise RefusedError("its shape cuts across the product's modes")
    return result


class Mode:
    """A view may split it in two, and it then stands for both wherever it is used."""

    def __init__(self, extent: Size) -> None:
        self.extent = plain_size(extent)
        self.parts: tuple[Mode, ...] = ()
        #: A slice names a position along it, so it must stay whole.
        self.is_sliced = False

    def split(self, outer: Size) -> tuple["Mode", ...]:
        if self.is_sliced:
            raise RefusedError("its shape cuts across a slice")
        self.parts = Mode(outer), Mode(quotient(self.extent, outer))
        return self.parts


#: For each dimension its modes, slowest first. A dimension with none has extent 1, or repeats one value.
Layout = tuple[tuple[Mode, ...], ...]


def leaves(modes: Iterable[Mode]) -> list[Mode]:
    return [leaf for mode in modes for leaf in (leaves(mode.parts) if mode.parts else [mode])]


def modes_of(layout: Iterable[Iterable[Mode]]) -> list[Mode]:
    return leaves(mode for dimension in layout for mode in dimension)


def new_layout(shape: Sequence[Size]) -> Layout:
    return tuple(() if is_one(size) else (Mode(size),) for size in shape)


def check_whole(layout: Layout, shape: Sequence[Size]) -> None:
    if any(not (modes or is_one(size)) for modes, size in zip(layout, shape, strict=True)):
        raise RefusedError("it has a dimension that the product lacks")


def reshaped(layout: Layout, shape: Sequence[Size]) -> Layout:
    """The same elements in row-major order, with another shape."""
    pending, dimensions = modes_of(layout), []
    for size in shape:
        own, rest = [], plain_size(size)
        while not is_one(rest):
            if not pending:
                raise RefusedError("it has a dimension that the product lacks")
            mode = pending.pop(0)
            if example_of(mode.extent) > example_of(rest):
                mode, inner = mode.split(rest)
                pending.insert(0, inner)
            own.append(mode)
            rest = quotient(rest, mode.extent)
        dimensions.append(tuple(own))
    return tuple(dimensions)


def broadcast(layouts: Iterable[Layout], rank: int) -> Layout:
    """That of a pointwise result. Dimensions are matched from the right."""
    merged: list[tuple[Mode, ...]] = [()] * rank
    for layout in layouts:
        for dimension, modes in enumerate(layout, rank - len(layout)):
            if modes and merged[dimension] and leaves(modes) != leaves(merged[dimension]):
                raise RefusedError("it pairs two different modes")
            merged[dimension] = merged[dimension] or modes
    return checked_distinct(tuple(merged))


def checked_distinct(layout: Layout) -> Layout:
    if len(set(modes := modes_of(layout))) < len(modes):
        raise RefusedError("it has one mode in two dimensions")
    return layout


def with_dimension(layout: Layout, dimension: int, modes: Iterable[Mode]) -> Layout:
    return (*layout[:dimension], tuple(modes), *layout[dimension + 1 :])
