"""What the compiled library says about a call from its types and shapes alone, which may be symbolic."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from einfuse import _core, _dtypes, _errors
from einfuse._adapters.base import CPU
from einfuse._adapters.torch import CODES, DTYPES, check_device
from einfuse._request import Request

Modes = tuple[int, ...]


class Stage(NamedTuple):
    """One of a call's einsums. Its modes are numbered; those of the output come first, in its order.

    The mode of the k ranks that `topk` gives is -k.
    """

    spec: str
    epilogue: str
    #: If there are any, these are the results, as expressions in `z`, the epilogue's value.
    sequel: tuple[str, ...]
    #: If it is not empty, the last result is not the call's, and later stages take it under this name.
    handed_as: str
    #: The output's part of a spec, with an ellipsis.
    output: str
    output_rank: int
    operands: list[tuple[str, Modes]]
    #: For each input, the modes of its dimensions wherever it is read.
    inputs: dict[str, list[Modes]]
    #: Each result's type code and modes.
    results: list[tuple[int, Modes]]
    #: The modes that a reduction, a selection, a slice, `index`, `extent` or a random number names.
    named: Modes
    #: The extent of each mode that counts the arrays of a stack. `operands` lists those arrays, without the mode.
    stacked: dict[int, int]
    #: How many products are added.
    summands: int
    #: For the position of each segments or one-hot, the dimension along which it repeats its integers.
    selectors: dict[int, int]
    #: The positions of the operands that have two codes in each element along their last dimension.
    packed: list[int]

    def extents(self, shapes: Sequence[Sequence[int]]) -> dict[int, int]:
        """Of each mode, given the operands' shapes."""
        every = [*(modes for _, modes in self.results), *(modes for read in self.inputs.values() for modes in read)]
        extents = {mode: -mode for modes in every for mode in modes if mode < 0} | self.stacked
        shapes = [(*shape[:-1], 2 * shape[-1]) if at in self.packed else shape for at, shape in enumerate(shapes)]
        for shape, (_, modes) in zip(shapes, self.operands, strict=True):
            for mode, extent in zip(modes, shape, strict=True):
                # Tracing never leaves an extent of 1 symbolic.
                if mode not in extents or (isinstance(extents[mode], int) and extents[mode] == 1):
                    extents[mode] = extent
        return extents


def example_of(number: Any) -> Any:
    """The value that a symbolic number has while it is traced. Reading it adds no guard."""
    if not isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool):
        return number
    return number.node.hint if number.node.has_hint() else number.node.pytype(1)


def outline_of(request: Request, wanted: Sequence[bool | int] = ()) -> _core.Outline:
    """It checks the call."""
    values = {}
    for name, value in request.values.items():
        if not isinstance(value, Tensor):
            values[name] = example_of(value)
            continue
        try:
            if value.dtype not in CODES:
                raise _dtypes.unsupported(value.dtype)
            if not value.is_meta:
                check_device(value)
        except _errors.Error as error:
            raise request.about(name, error) from None
        # Only a selector's strides say something about the call.
        strides = tuple(map(example_of, value.stride())) if value.dtype in (torch.int32, torch.int64) else ()
        values[name] = (0, CODES[value.dtype], CPU, tuple(map(example_of, value.shape)), strides, None, False)
    attributes = {name: example_of(value) for name, value in request.attributes.items()}
    return _core.Outline(request.function, values, attributes, tuple(wanted))


def stages_of(outline: _core.Outline) -> list[Stage]:
    return [Stage(*fields) for fields in outline.stages()]


def empty_outputs(request: Request, outline: _core.Outline) -> list[Tensor]:
    """Like the results, and then the other tensors that the forward pass makes and saves."""
    tensors = {name: x for name, x in request.values.items() if isinstance(x, Tensor)}
    shapes, extents = {name: x.shape for name, x in tensors.items()}, []
    for stage in stages_of(outline):
        extents.append(stage.extents([shapes[name] for name, _ in stage.operands]))
        shapes[stage.handed_as] = [extents[-1][mode] for mode in stage.results[-1][1]]
    first = next(iter(tensors.values()))
    outputs = []
    for code, number, modes, is_packed in outline.outputs():
        shape = [extents[number][mode] for mode in modes]
        outputs.append(first.new_empty([*shape[:-1], shape[-1] // 2] if is_packed else shape, dtype=DTYPES[code]))
    return outputs
