"""Measures which plan is fastest for a call, and keeps it for later calls."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any

from einfuse import _core, _errors
from einfuse._plan import detached_request
from einfuse._request import Described

_MOST_CANDIDATES = 1000


@dataclasses.dataclass(frozen=True)
class Candidate:
    #: As `options=` takes them.
    options: str
    #: One line per step.
    plan: str
    #: The median time of a run, unless there is a failure.
    seconds: float
    #: Why it could not be timed.
    failure: str


@dataclasses.dataclass(frozen=True)
class Tuning:
    __module__ = "einfuse"

    #: The first is the planner's own choice.
    candidates: tuple[Candidate, ...] = dataclasses.field(repr=False)
    #: The planner's own choice, unless another beats it by more than noise.
    winner: Candidate
    #: The tuning file, if the winner was stored in it.
    file: str | None

    @property
    def speedup(self) -> float:
        return self.candidates[0].seconds / self.winner.seconds


def tune(
    call: Callable[..., Any],
    /,
    *args: Any,
    candidates: int = 24,
    store: bool = True,
    progress: Callable[[str, int, int], object] | None = None,
    **kwargs: Any,
) -> Tuning:
    """Times up to `candidates` plans for `call(*args, **kwargs)` on its GPU, and stores the winner for later calls.

    It reads the inputs and writes no array, not even `out`. `progress(phase, done, total)` hears of "compiling" and
    then "timing". With `store=False` the tuning file is left alone.

    ef.tune(ef.linear, x, w, activation="gelu", progress=print)
    """
    if type(candidates) is not int or type(store) is not bool or not (progress is None or callable(progress)):
        raise _errors.TypeError("tune: candidates must be an int, store a bool, and progress a function or None")
    if not 1 <= candidates <= _MOST_CANDIDATES:
        raise _errors.ValueError(f"tune: candidates is {candidates} but must be from 1 to {_MOST_CANDIDATES}")
    request = detached_request("tune", call, args, kwargs)
    described = Described(request)
    job = _core.Job(request.function, described.values, request.attributes, described.outputs, described.stream)
    timed, winner, file = job.tune(candidates, store, progress)
    results = tuple(Candidate(*fields) for fields in timed)
    return Tuning(results, results[winner], os.fsdecode(file) or None)
