"""An operand that stands for several arrays along a new first dimension."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from einfuse import _errors

#: What one call takes.
_MOST_ARRAYS = 32


class Stack:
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
            if not (hasattr(array, "shape") and hasattr(array, "dtype")):
                raise _errors.TypeError(f"stack: item {position} must be an array, not {type(array).__name__}")
            if array.dtype != first.dtype:
                raise _errors.TypeError(f"stack: array {position} is {array.dtype}, but array 0 is {first.dtype}")
            if array.shape != first.shape:
                shapes = f"the shape {tuple(array.shape)}, but array 0 has {tuple(first.shape)}"
                raise _errors.ValueError(f"stack: array {position} has {shapes}")

    def dense(self) -> Any:
        """The array that it stands for, as a copy."""
        first, torch = self.arrays[0], sys.modules.get("torch")
        if torch and isinstance(first, torch.Tensor):
            return torch.stack(self.arrays)
        # NumPy hands CuPy's arrays back to CuPy.
        return (first.__array_namespace__() if hasattr(first, "__array_namespace__") else np).stack(self.arrays)


def stack(arrays: Iterable[Any]) -> Stack:
    """An operand that stands for arrays of one shape and type, stacked along a new first dimension, with no copy.

    ef.einsum("mk,gnk->mgn", x, ef.stack([gate, up]), epilogue="silu(acc[g=0]) * acc[g=1]")
    """
    return Stack(arrays)


def with_stacks_in_spec(spec: str, operands: Sequence[Any]) -> tuple[str, tuple[Any, ...]]:
    """The spec in which "[2]" stands before the modes of a stack of two, and all the arrays in order."""
    factors, arrow, output = spec.partition("->")
    # Each item but the first starts with the comma or the plus before it.
    items = factors.replace(",", "\0,").replace("+", "\0+").split("\0")
    if len(items) != len(operands) or "[" in spec:
        return spec, tuple(x.dense() if isinstance(x, Stack) else x for x in operands)
    written = ""
    arrays: list[Any] = []
    for position, (item, operand) in enumerate(zip(items, operands, strict=True)):
        sign, modes = (item[0], item[1:].lstrip()) if position else ("", item.lstrip())
        is_stack, room = isinstance(operand, Stack), _MOST_ARRAYS - len(arrays) - (len(operands) - position - 1)
        if is_stack and modes[:1].isalpha() and modes.count(modes[0]) == 1 and len(operand.arrays) <= room:
            written += f"{sign}[{len(operand.arrays)}]{modes}"
            arrays += operand.arrays
        else:
            written += item
            arrays.append(operand.dense() if is_stack else operand)
    return written + arrow + output, tuple(arrays)
