"""The hardware's limit: the least traffic at a copy's rate, or the arithmetic at cuBLAS's rate if that takes longer."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping, Sequence

import torch

from bench import timing

COPIED_BYTES = 1 << 29
SQUARE_SIDE = 4096


@dataclasses.dataclass(frozen=True)
class Demand:
    #: Of the operands and the result.
    size_bytes: int
    #: Multiply-adds in the type.
    terms: int
    dtype: torch.dtype


def fewest_terms(operands: Sequence[str], result: str, extents: Mapping[str, int]) -> int:
    """Over all orders of pairwise products."""
    costs = []
    for first, second in itertools.combinations(range(len(operands)), 2):
        modes = set(operands[first] + operands[second])
        others = [other for i, other in enumerate(operands) if i not in (first, second)]
        kept = "".join(modes & set(result + "".join(others)))
        costs.append(math.prod(extents[mode] for mode in modes) + fewest_terms([*others, kept], result, extents))
    return min(costs, default=0)


def _microseconds(run: timing.Pass) -> float:
    return timing.side_by_side({"": run}, timing.device_clock, timing.FULL)[""]


@functools.cache
def _bytes_per_microsecond() -> float:
    source, target = torch.empty((2, COPIED_BYTES), dtype=torch.uint8, device="cuda")
    return 2 * COPIED_BYTES / _microseconds(lambda: target.copy_(source))


@functools.cache
def _terms_per_microsecond(dtype: torch.dtype) -> float:
    a, b = torch.randn((2, SQUARE_SIDE, SQUARE_SIDE), dtype=dtype, device="cuda")
    return SQUARE_SIDE**3 / _microseconds(lambda: a @ b.T)


def limit_microseconds(demand: Demand) -> float:
    """Each rate is measured once in a process."""
    return max(demand.size_bytes / _bytes_per_microsecond(), demand.terms / _terms_per_microsecond(demand.dtype))
