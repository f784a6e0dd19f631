"""Compares a contender's results with the same operation in f64."""

from collections.abc import Sequence

import torch
from torch import Tensor

from bench.case import UNCHECKED, Case

SAMPLES = 256


class WrongResultError(Exception):
    pass


def as_tuple(results: Tensor | Sequence[Tensor]) -> tuple[Tensor, ...]:
    return (results,) if isinstance(results, Tensor) else tuple(results)


def _exactly(x: Tensor) -> Tensor:
    return x if x.dtype == torch.int64 else x.to(torch.complex128 if x.is_complex() else torch.float64)


class Oracle:
    """The right results at evenly spread positions of the sampled mode, both ends included."""

    def __init__(self, case: Case, inputs: Sequence[Tensor]) -> None:
        self._case = case
        extent = case.extents.get(case.sampled, 1)
        spread = torch.linspace(0, extent - 1, min(extent, SAMPLES), dtype=torch.float64)
        self._positions = spread.round().long().to(inputs[0].device)
        wide = [self._sample(x, array.modes) for x, array in zip(inputs, case.arrays, strict=True)]
        self._expected = [result.detach() for result in as_tuple(case.exact(*wide))]

    def _sample(self, x: Tensor, modes: str) -> Tensor:
        x = x.detach()
        if not self._case.sampled or self._case.sampled not in modes:
            return _exactly(x)
        # index_select lacks the FP8 types.
        x = x.half() if x.is_floating_point() and x.itemsize == 1 else x
        return _exactly(x.index_select(modes.index(self._case.sampled), self._positions))

    def check(self, results: Tensor | Sequence[Tensor], tolerance: float) -> float:
        """Returns the relative RMS error. No single error may pass four tolerances of the largest value."""
        worst = 0.0
        for result, modes, expected in zip(as_tuple(results), self._case.results, self._expected, strict=True):
            if modes == UNCHECKED:
                continue
            shape = tuple(self._case.extents[mode] for mode in modes)
            if result.shape != shape:
                raise WrongResultError(f"shape {tuple(result.shape)}, not {shape}")
            if (result != result).any():
                raise WrongResultError(f"{int((result != result).sum())} of {result.numel()} elements are NaN")
            error = (self._sample(result, modes) - expected).abs()
            rms = float(error.norm() / expected.norm())
            peak = float(error.max() / expected.abs().max())
            if not (rms <= tolerance and peak <= 4 * tolerance):
                raise WrongResultError(f"RMS error {rms:.1e}, largest {peak:.1e}, tolerance {tolerance:.1e}")
            worst = max(worst, rms)
        return worst
