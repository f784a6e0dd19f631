"""Chooses plans of each call, and times them."""

import collections
import contextlib
import random
import re
from collections.abc import Iterable, Sequence

import einfuse as ef
import numpy as np
import torch
from einfuse import _core

from bench.fit.calls import Call, job_of, unset
from bench.fit.records import Race

#: Plans that the present rates put further behind the best than this factor are not timed.
SLACK = 1.6
SECONDS_PER_CALL = 0.25
ROUNDS = 4
TURN_SECONDS = 0.25e-3
#: Compiling takes longer than timing. A call may add so many kernels from the planner's menu, and so many from beyond.
NEW_KERNELS = (8, 1)
VARIANTS_PER_TILE = 4


class Chooser:
    def __init__(self, card: _core.Card) -> None:
        self._card = card
        self._kernels: set[str] = set()
        self._draw = random.Random(0)

    def plans_of(self, call: Call) -> list[str]:
        """The plans that now seem fastest, which decide the planner's choice; and others at random."""
        job = job_of(call.bound(unset))
        menu = self._near_best(job, call, wide=False)
        others = list(self._near_best(job, call, wide=True))
        if not menu:
            return []
        count = int(np.clip(SECONDS_PER_CALL / (0.004 + 12 * min(menu.values())), 10, 60))
        tiles: collections.Counter[str] = collections.Counter()
        leading = []
        for options in menu:
            tile = str(re.findall(r"(?:detour|reduce|schedule|swap|tile)=\w+", options))
            tiles[tile] += 1
            if tiles[tile] <= VARIANTS_PER_TILE:
                leading.append(options)

        chosen: list[str] = []
        self._admit(job, leading, chosen, count * 6 // 10, NEW_KERNELS[0])
        self._admit(job, self._draw.sample(list(menu), len(menu)), chosen, count * 17 // 20, 1)
        beyond = [options for options in others if options not in menu]
        self._admit(job, sorted(beyond[:300], key=lambda _: self._draw.random()), chosen, count, NEW_KERNELS[1])
        return chosen

    def _near_best(self, job: _core.Job, call: Call, wide: bool) -> dict[str, float]:
        listed = self._card.candidates(job, call.options, wide, SLACK)
        return {options: seconds for options, seconds in listed if seconds < SLACK * listed[0][1]}

    def _admit(self, job: _core.Job, plans: Iterable[str], chosen: list[str], count: int, new_kernels: int) -> None:
        for options in plans:
            if len(chosen) >= count:
                return
            with contextlib.suppress(ef.ValueError):  # The options may not suit a second product.
                new = set(self._card.kernels(job, options)) - self._kernels
                if options not in chosen and (not new or new_kernels > 0):
                    new_kernels -= bool(new)
                    self._kernels |= new
                    chosen.append(options)


def precompile(gpu: str, entries: Iterable[tuple[Call, Sequence[str]]]) -> None:
    precompiler = ef.Precompiler(gpu)
    for call, plans in entries:
        bound = call.bound(unset)
        for options in plans:
            precompiler.add(bound.func, *bound.args, **bound.keywords, options=options)
    precompiler.compile()


def race(call: Call, plans: Sequence[str], device: torch.device) -> Race:
    def drawn(shape: list[int], dtype: torch.dtype) -> torch.Tensor:
        values = torch.randn(shape, dtype=dtype if dtype.itemsize > 1 else torch.float16, device=device)
        return (values * 40 if dtype == torch.int8 else values).to(dtype)

    bound = call.bound(drawn)
    seconds = np.array(_core.time_plans(job_of(bound), list(plans), ROUNDS, TURN_SECONDS))
    # A time counts relative to its own round, which cancels the clock's drift.
    totals = seconds.sum(axis=0)
    medians = np.median(seconds / totals, axis=1) * np.median(totals)
    return Race(call, {options: float(f"{time * 1e6:.4g}") for options, time in zip(plans, medians, strict=True)})
