"""Fits the rates to timings, and measures how good the choices are that they lead to."""

import dataclasses
from collections.abc import Iterable

import einfuse as ef
import numpy as np
import scipy.optimize
from einfuse import _core
from numpy.typing import NDArray

from bench.fit.calls import Call, job_of, unset
from bench.fit.records import Rates, Timings

Array = NDArray[np.float64]

#: A plan counts half if it is this much slower than its call's best, both by its time and by its estimate: the planner
#: need only know that it loses.
HALF_WEIGHT_LAG = 0.04
#: Those weights depend on the estimates, so the fit is repeated.
ROUNDS = 2
#: An error that all plans of a call share changes no choice among them.
SHARED_ERROR_WEIGHT = 0.3
#: Errors beyond this count in proportion, and not by their square.
OUTLIER_ERROR = 0.03
#: It holds a rate where it was if the timings say nothing about it.
PRIOR_WEIGHT = 0.02


@dataclasses.dataclass(frozen=True)
class Regret:
    """For each call, the speed of the plan that the rates choose over that of the fastest timed one."""

    speeds: list[tuple[float, Call]]
    #: The root mean square of the estimates' relative errors.
    error: float

    @property
    def mean(self) -> float:
        return float(np.exp(np.mean(np.log([speed for speed, _ in self.speeds]))))

    def share_under(self, limit: float) -> float:
        return float(np.mean([speed < limit for speed, _ in self.speeds]))

    def __str__(self) -> str:
        worst, call = min(self.speeds, key=lambda entry: entry[0])
        return (
            f"{len(self.speeds)} calls: {self.mean:.3f}x the fastest plan, {self.share_under(0.9):.1%} under 0.9x, "
            f"estimates within {self.error:.1%}; worst {worst:.2f}x for {call}"
        )


class Sample:
    """The timed plans of the calls that are held out, or of the others."""

    def __init__(self, files: Iterable[Timings], held_out: bool) -> None:
        self.calls: list[Call] = []
        self.options: list[str] = []
        #: The timed plans that the planner no longer makes.
        self.stale = 0
        self._ledger = _core.Ledger()
        rows = []
        for timings in files:
            for race in (race for race in timings.races if race.call.held_out == held_out):
                job = job_of(race.call.bound(unset))
                menu = dict(timings.card.candidates(job, race.call.options, False, 3))
                for options, microseconds in race.microseconds.items():
                    try:
                        self._ledger.add(timings.card, job, options)
                    except ef.ValueError:
                        self.stale += 1
                        continue
                    self.options.append(options)
                    rows.append((len(self.calls), microseconds * 1e-6, options in menu))
                if rows and rows[-1][0] == len(self.calls):
                    self.calls.append(race.call)
        self.call_of, self.seconds, self.is_on_menu = map(np.array, zip(*rows, strict=True))
        self._starts = np.flatnonzero(np.diff(self.call_of, prepend=-1))

    def least(self, values: Array) -> Array:
        """For each plan, the least value among its call's plans."""
        return np.asarray(np.minimum.reduceat(values, self._starts)[self.call_of])

    def total(self, values: Array) -> Array:
        return np.asarray(np.add.reduceat(values, self._starts)[self.call_of])

    def estimates(self, rates: Iterable[float]) -> Array:
        return np.array(self._ledger.estimates(list(rates)))

    def regret(self, rates: Rates) -> Regret:
        estimates = self.estimates(rates.values())
        eligible = np.where(self.is_on_menu, estimates, np.inf)
        chosen = np.flatnonzero(self.is_on_menu & (eligible == self.least(eligible)))
        speeds = self.least(self.seconds) / self.seconds
        by_call = {self.call_of[plan]: float(speeds[plan]) for plan in reversed(chosen)}
        error = float(np.sqrt(np.mean(np.log(estimates / self.seconds) ** 2)))
        return Regret([(speed, self.calls[call]) for call, speed in by_call.items()], error)


def _improved(sample: Sample, prior: Array, logarithms: Array) -> Array:
    estimates = sample.estimates(np.exp(logarithms))
    lags = np.log(np.minimum(sample.seconds / sample.least(sample.seconds), estimates / sample.least(estimates)))
    weights = 1 / (1 + lags / HALF_WEIGHT_LAG)
    # Each call counts the same, however many of its plans were timed.
    shares = weights / sample.total(weights)

    def residuals(logarithms: Array) -> Array:
        errors = np.log(sample.estimates(np.exp(logarithms)) / sample.seconds)
        errors -= (1 - SHARED_ERROR_WEIGHT) * sample.total(shares * errors)
        softened = errors / (1 + (errors / OUTLIER_ERROR) ** 2) ** 0.25
        return np.concatenate([np.sqrt(shares) * softened, PRIOR_WEIGHT * (logarithms - prior)])

    return np.asarray(scipy.optimize.least_squares(residuals, logarithms, diff_step=1e-4, ftol=1e-4, max_nfev=20).x)


def fitted(sample: Sample, start: Rates) -> Rates:
    """Least squares on the logarithms of times and of rates."""
    logarithms = prior = np.log(list(start.values()))
    for _ in range(ROUNDS):
        logarithms = _improved(sample, prior, logarithms)
    return dict(zip(start, map(float, np.exp(logarithms)), strict=True))
