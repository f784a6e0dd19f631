"""Side-by-side timing: contenders take short turns in shuffled order over rotating inputs, and the median counts."""

import dataclasses
import itertools
import math
import random
import statistics
import time
from collections.abc import Callable, Mapping, Sequence

import torch

Pass = Callable[[], object]
#: Starts so many passes, and returns a function that later gives their milliseconds.
Clock = Callable[[Pass, int], Callable[[], float]]


@dataclasses.dataclass(frozen=True)
class Effort:
    turn_ms: float
    settle_ms: float
    #: Slow cases get fewer rounds, so that they fit in this time.
    budget_ms: float
    fewest_rounds: int
    most_rounds: int


FULL = Effort(turn_ms=2, settle_ms=200, budget_ms=600, fewest_rounds=7, most_rounds=41)
QUICK = Effort(turn_ms=1, settle_ms=25, budget_ms=70, fewest_rounds=3, most_rounds=15)
#: One pass a turn, since each pass uses up some of a few hundred calls.
UNREPEATED = Effort(turn_ms=0, settle_ms=0, budget_ms=0, fewest_rounds=25, most_rounds=25)
UNREPEATED_CALLS = 16
#: For two dozen contenders.
CROWD = Effort(turn_ms=0.5, settle_ms=25, budget_ms=100, fewest_rounds=7, most_rounds=15)
#: For steps of whole models, in full and with `--quick`.
MODELS = Effort(turn_ms=20, settle_ms=300, budget_ms=2000, fewest_rounds=9, most_rounds=61)
QUICK_MODELS = Effort(turn_ms=1, settle_ms=25, budget_ms=300, fewest_rounds=3, most_rounds=9)


def input_set_count(input_bytes: int, device: torch.device) -> int:
    """Enough sets that a pass over them is three times the L2 cache, within limits."""
    cache_bytes = torch.cuda.get_device_properties(device).L2_cache_size if device.type == "cuda" else 0
    return min(24, max(2, math.ceil(3 * cache_bytes / input_bytes)))


def captured(calls: Sequence[Pass], pool: tuple[int, int]) -> Pass:
    """The calls as a CUDA graph. The current stream must not be the default one."""
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(pool=pool)  # type: ignore[arg-type]
    try:
        for call in calls:
            call()
    finally:
        graph.capture_end()
    return graph.replay


def in_sequence(calls: Sequence[Pass]) -> Pass:
    def run() -> None:
        for call in calls:
            call()

    return run


def unrepeated(calls: Sequence[Pass]) -> Pass:
    """Each pass makes the next few calls, in shuffled order. Only a shrunk case has so few that they come again."""
    remaining = itertools.cycle(random.Random(0).sample(calls, len(calls)))

    def run() -> None:
        for call in itertools.islice(remaining, UNREPEATED_CALLS):
            call()

    return run


def device_clock(run: Pass, count: int) -> Callable[[], float]:
    start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    for _ in range(count):
        run()
    stop.record()

    def elapsed_ms() -> float:
        stop.synchronize()
        return float(start.elapsed_time(stop))

    return elapsed_ms


def synchronize() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def host_clock(run: Pass, count: int, waits_for_device: bool = False) -> Callable[[], float]:
    synchronize()  # A full launch queue would make the host wait for the device.
    start = time.perf_counter()
    for _ in range(count):
        run()
    if waits_for_device:
        synchronize()
    elapsed_ms = (time.perf_counter() - start) * 1e3
    return lambda: elapsed_ms


def side_by_side(passes: Mapping[str, Pass], clock: Clock, effort: Effort) -> dict[str, float]:
    """The median microseconds of each pass."""
    counts, round_ms = {}, 0.0
    for name, run in passes.items():
        run()
        pass_ms = clock(run, 1)()
        counts[name] = max(1, int(effort.turn_ms / pass_ms))
        round_ms += counts[name] * pass_ms

    # The GPU never idles between turns, and the first rounds only let its clock settle under the power limit.
    settling = int(effort.settle_ms / round_ms)
    measured = min(effort.most_rounds, max(effort.fewest_rounds, int(effort.budget_ms / round_ms)))
    names, order, pending = list(passes), random.Random(0), []
    for _ in range(settling + measured):
        order.shuffle(names)
        pending.append({name: clock(passes[name], counts[name]) for name in names})
    rounds = [{name: read() * 1e3 / counts[name] for name, read in turns.items()} for turns in pending[settling:]]

    # A time counts relative to its own round, which cancels the clock's drift.
    total = statistics.median(sum(times.values()) for times in rounds)
    return {name: total * statistics.median(times[name] / sum(times.values()) for times in rounds) for name in passes}
