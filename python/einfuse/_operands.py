"""The other forms of NumPy's einsum: numbers as operands, lists of labels in place of a spec, and paths."""

import math
import operator
import string
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from einfuse import _dtypes, _errors
from einfuse._adapters import adapter_of
from einfuse._request import as_number

_LABELS = string.ascii_uppercase + string.ascii_lowercase  # NumPy's order, which an implicit output follows.
_MOST_LABELS = 16384
_LARGEST = {
    "float16": 65504.0,
    "bfloat16": float.fromhex("0x1.fep127"),
    **dict.fromkeys(["float32", "complex64"], float.fromhex("0x1.fffffep127")),
    **dict.fromkeys(["float64", "complex128"], sys.float_info.max),
}


def _labels_of(labels: Any) -> list[Any]:
    try:
        return [label if label is ... else operator.index(label) for label in labels]
    except TypeError:
        raise _errors.TypeError(
            "einsum: give a spec and then the operands, or each operand followed by a list of integer labels"
        ) from None


def from_interleaved(arguments: Sequence[Any]) -> tuple[str, tuple[Any, ...]]:
    """The spec and the operands of `einsum(a, [0, 1], b, [1, 2], [0, 2])`."""
    pairs = len(arguments) // 2
    lists = [_labels_of(labels) for labels in arguments[1::2] or [None]]
    output = [_labels_of(arguments[-1])] if len(arguments) % 2 else []
    used = sorted({label for labels in lists + output for label in labels if label is not ...})
    if len(used) > _MOST_LABELS:
        raise _errors.ValueError(f"einsum: there are {len(used)} different labels; the limit is {_MOST_LABELS}")
    # Labels that NumPy takes keep its letters. Otherwise their ranks take their place, as in the library's `spec_of`.
    numbers = used if all(0 <= label < len(_LABELS) for label in used) else range(len(used))
    letters: dict[Any, str] = {...: "..."}
    for label, number in zip(used, numbers, strict=True):
        letters[label] = _LABELS[number] if number < len(_LABELS) else chr(0x4E00 + number)
    texts = ["".join([letters[label] for label in labels]) for labels in lists + output]
    return "->".join([",".join(texts[: len(lists)]), *texts[len(lists) :]]), tuple(arguments[: 2 * pairs : 2])


def path_text(optimize: Any) -> str:
    """What follows a spec that has an explicit path. The other values of `optimize` leave the order to the library."""
    if not isinstance(optimize, (list, tuple)) or not optimize:
        return ""
    if isinstance(optimize[0], str) and optimize[0] != "einsum_path":
        return ""
    steps = optimize[1:] if isinstance(optimize[0], str) else optimize
    try:
        return "".join(["{" + " ".join([str(operator.index(at)) for at in step]) + "}" for step in steps])
    except TypeError:
        raise _errors.TypeError(f"einsum: a path is a list of tuples of positions, not {optimize!r:.200}") from None


def _type_beside(number: complex, neighbour: str) -> str:
    """A number takes the type of the first array, as far as that can hold it."""
    if isinstance(number, complex):
        return "complex128" if neighbour in ("int64", "bool", "float64", "complex128") else "complex64"
    if neighbour in ("int64", "bool"):
        if isinstance(number, bool):
            return neighbour
        return "int64" if isinstance(number, int) and -(2**63) <= number < 2**63 else "float64"
    if "int" in neighbour:
        if isinstance(number, int) and -(2**31) <= number < 2**31:
            return "int8" if -128 <= number < 128 else "int32"
        return "float32"
    if "float8" in neighbour:
        return "bfloat16"
    return neighbour if neighbour in _LARGEST else "float32"  # An unknown type gets its own error later.


def with_numbers_as_arrays(operands: Sequence[Any]) -> tuple[Any, ...]:
    if all(as_number(operand) is None for operand in operands):
        return tuple(operands)
    first = next(filter(adapter_of, operands), np.zeros(()))
    adapter, neighbour = adapter_of(first), str(first.dtype).removeprefix("torch.")
    assert adapter is not None

    def converted(position: int, operand: Any) -> Any:
        if (number := as_number(operand)) is None:
            return operand
        name = _type_beside(number, neighbour)
        parts = (number.real, number.imag) if isinstance(number, complex) else (number,)
        if name in _LARGEST and any(_LARGEST[name] < abs(part) < math.inf for part in parts):
            raise _errors.ValueError(
                f"einsum: operand {position} is a number beyond {_LARGEST[name]:g}, the largest {name}. "
                "Give it as an array of a wider type, or as an input of the epilogue"
            )
        return adapter.scalar(number, _dtypes.CODES[name], first)

    return tuple(converted(position, operand) for position, operand in enumerate(operands))
