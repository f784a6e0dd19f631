"""The other forms of NumPy's einsum: numbers as operands, and lists of labels in place of a spec."""

import operator
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from einfuse import _dtypes, _errors
from einfuse._adapters import adapter_of
from einfuse._request import as_number

_LABELS = string.ascii_uppercase + string.ascii_lowercase  # NumPy's order, which an implicit output follows.


def _modes_of(labels: Any) -> str:
    try:
        positions = [label if label is ... else operator.index(label) for label in labels]
    except TypeError:
        raise _errors.TypeError(
            "einsum: give a spec and then the operands, or each operand followed by a list of integer labels"
        ) from None
    if not all(position is ... or 0 <= position < len(_LABELS) for position in positions):
        raise _errors.ValueError(f"einsum: the labels {labels} must lie between 0 and {len(_LABELS) - 1}")
    return "".join("..." if position is ... else _LABELS[position] for position in positions)


def from_interleaved(arguments: Sequence[Any]) -> tuple[str, tuple[Any, ...]]:
    """The spec and the operands of `einsum(a, [0, 1], b, [1, 2], [0, 2])`."""
    pairs = len(arguments) // 2
    spec = ",".join(map(_modes_of, arguments[1::2] or [None]))
    if len(arguments) % 2:
        spec += "->" + _modes_of(arguments[-1])
    return spec, tuple(arguments[: 2 * pairs : 2])


def _type_beside(number: complex, neighbour: str) -> str:
    """A number takes the type of the first array, as far as that can hold it."""
    if isinstance(number, complex):
        return "complex128" if neighbour in ("float64", "complex128") else "complex64"
    if "int" in neighbour or neighbour == "bool":
        return "int8" if isinstance(number, int) and -128 <= number < 128 else "float32"
    return "bfloat16" if "float8" in neighbour else neighbour


def with_numbers_as_arrays(operands: Sequence[Any]) -> tuple[Any, ...]:
    first = next(filter(adapter_of, operands), np.zeros(()))
    adapter, neighbour = adapter_of(first), str(first.dtype).removeprefix("torch.")
    assert adapter is not None

    def converted(operand: Any) -> Any:
        if (number := as_number(operand)) is None:
            return operand
        # A neighbour of an unknown type gets its own error later.
        return adapter.scalar(number, _dtypes.CODES.get(_type_beside(number, neighbour), _dtypes.CODES["f32"]), first)

    return tuple(map(converted, operands))
