"""What one row of the benchmark is made of."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import torch

from bench.limit import Demand

Function = Callable[..., Any]
#: In place of a result's modes, where right results may differ.
UNCHECKED = "?"


@dataclasses.dataclass(frozen=True)
class Array:
    """A dense, row-major input with one letter per dimension."""

    modes: str
    dtype: torch.dtype
    #: Entries are normal, divided by the root of these modes' size, so that a product stays near 1.
    fan_in: str = ""
    #: If set, entries are positions along this mode.
    indexes: str = ""
    #: If set, it makes the entries from the extents.
    draw: Callable[[Mapping[str, int]], torch.Tensor] | None = None

    def shape(self, extents: Mapping[str, int]) -> list[int]:
        return [extents[mode] for mode in self.modes]

    def size_bytes(self, extents: Mapping[str, int]) -> int:
        return math.prod(self.shape(extents)) * self.dtype.itemsize

    def random(self, extents: Mapping[str, int], device: torch.device) -> torch.Tensor:
        shape = self.shape(extents)
        if self.draw:
            return self.draw(extents).to(device, self.dtype)
        if self.indexes:
            return torch.randint(extents[self.indexes], shape, dtype=self.dtype, device=device)
        if self.dtype == torch.int8:
            return torch.randint(-128, 128, shape, dtype=self.dtype, device=device)
        drawn = torch.empty(shape, dtype=self.dtype if self.dtype.itemsize > 1 else torch.float16, device=device)
        return drawn.normal_(std=math.prod(extents[mode] for mode in self.fan_in) ** -0.5).to(self.dtype)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Case:
    """Every function takes one tensor per entry of `arrays`."""

    name: str
    extents: Mapping[str, int]
    arrays: tuple[Array, ...]
    #: Binds an einfuse call to its arguments, so that it can be planned, or given options, before it runs.
    ours: Callable[..., functools.partial[Any]]
    #: The operation in plain PyTorch. On f64 inputs it is the oracle.
    exact: Function
    #: The modes of each result, or UNCHECKED.
    results: tuple[str, ...]
    #: The check samples along this mode, along which results are independent. Empty: it checks everything.
    sampled: str
    #: The largest relative RMS error that passes.
    tolerance: float
    #: Other ways to the same results.
    peers: Mapping[str, Function]
    #: Yardsticks that compute something else, such as the bare product.
    references: Mapping[str, Function] = dataclasses.field(default_factory=dict)
    #: The peer that torch.compile is tried on.
    compilable: Function | None = None
    #: Turns the compiled function into the peer.
    around_compiled: Callable[[Function], Function] = lambda function: function
    #: `ours` is several calls, so it has no one plan and takes neither `out` nor `options`.
    composite: bool = False
    tf32: bool = False
    #: Times the host's share of a call instead of the device's.
    host_time: bool = False
    #: From 1 to 3: each timed call takes another count of the first input's rows, with this remainder by 4. Cases need
    #: different remainders, since cuBLAS remembers its choice for a size that an earlier case has had.
    new_rows: int = 0
    #: Is also measured against the fastest of tuning's candidates.
    against_tuned: bool = False
    #: With it, a GPU's time is also compared with the hardware's limit.
    demand: Demand | None = None
    #: Option strings to time beside the planner's own choice.
    sweep: tuple[str, ...] = ()
    #: A shrunk extent is a multiple of it.
    unit: int = 1
    #: The modes that count blocks of another mode, with that mode and a block's length.
    blocks: Mapping[str, tuple[str, int]] = dataclasses.field(default_factory=dict)
    group: str = ""

    def __post_init__(self) -> None:
        counts = {mode: math.ceil(self.extents[whole] / length) for mode, (whole, length) in self.blocks.items()}
        object.__setattr__(self, "extents", {**self.extents, **counts})

    def random_inputs(self, device: torch.device) -> list[torch.Tensor]:
        return [array.random(self.extents, device) for array in self.arrays]

    def row_counts(self) -> tuple[range, range]:
        """With `new_rows`: the counts that load every contender's kernels, and those between them, which are timed."""
        rows = self.arrays[0].shape(self.extents)[0]
        return range(rows, 0, -4), range(self.new_rows, rows + 1, 4)

    def input_bytes(self) -> int:
        return sum(array.size_bytes(self.extents) for array in self.arrays)

    def shrunk(self) -> "Case":
        """The same case at a size that a CPU runs at once."""
        extents = {
            mode: extent if extent <= 8 else math.ceil((3 + extent % 5) / self.unit) * self.unit
            for mode, extent in self.extents.items()
        }
        if "r" in extents and "n" in extents:  # A selection needs as many columns as it has ranks.
            extents["n"] = max(extents["n"], extents["r"])
        return dataclasses.replace(self, extents=extents)


def tolerance_of(dtype: torch.dtype, tf32: bool = False) -> float:
    """A few roundings to a 16-bit type or to TF32, or the error of a long sum in a wider type."""
    if tf32:
        return 2.0**-10
    if dtype in (torch.float32, torch.complex64):
        return 1e-5
    if dtype in (torch.float64, torch.complex128):
        return 1e-13
    return float(torch.finfo(dtype).eps)
