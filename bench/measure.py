"""Checks and times the contenders of one case."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import einfuse as ef
import torch
from torch import Tensor

from bench import timing
from bench.case import Case, Function, tolerance_of
from bench.check import Oracle, as_tuple
from bench.limit import limit_microseconds
from bench.results import LIMIT, OURS, TUNED, Row

COMPILE_MODES = {"compile": "default", "max-autotune": "max-autotune-no-cudagraphs"}


@dataclasses.dataclass(frozen=True)
class Settings:
    device: torch.device
    quick: bool
    #: Keys of COMPILE_MODES.
    compilers: Sequence[str]
    #: Option strings to time beside the planner's own choice.
    sweep: Sequence[str]


def describe_machine(device: torch.device) -> str:
    name = f"{torch.cuda.get_device_name(device)}, CUDA {torch.version.cuda}" if device.type == "cuda" else "CPU"
    return f"{name}, PyTorch {torch.__version__.split('+')[0]}"


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:2000]


def bound_call(case: Case, contender: str, inputs: Sequence[Tensor]) -> partial[Any]:
    """Our call, under the options that name the contender."""
    call = case.ours(*inputs)
    if contender == OURS:
        return call
    return partial(call, options=",".join(filter(None, [call.keywords.get("options"), contender])))


def plan_of(call: partial[Any]) -> ef.Plan:
    return ef.plan(call.func, *call.args, **call.keywords)


def select_precision(case: Case) -> None:
    torch.set_float32_matmul_precision("high" if case.tf32 else "highest")


def compiled(case: Case, compiler: str) -> Function:
    return case.around_compiled(torch.compile(case.compilable, mode=COMPILE_MODES[compiler], dynamic=False))


def _peers_of(case: Case, settings: Settings) -> dict[str, Function]:
    peers = dict(case.peers)
    if case.compilable and settings.compilers:
        torch.compiler.reset()  # Cases share functions, and one function may only be compiled a few times.
        peers |= {compiler: compiled(case, compiler) for compiler in settings.compilers}
    return peers


def extra_bytes_of(call: timing.Pass) -> int:
    torch.cuda.reset_peak_memory_stats()
    results = call()
    extra = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    del results
    return extra


class _Measurement:
    def __init__(self, case: Case, settings: Settings) -> None:
        self.case, self.settings = case, settings
        self.on_gpu = settings.device.type == "cuda"
        self.replays = self.on_gpu and not case.host_time
        self.pool = torch.cuda.graph_pool_handle() if self.replays else (0, 0)
        torch.manual_seed(0)
        count = timing.input_set_count(case.input_bytes(), settings.device)
        self.sets = [case.random_inputs(settings.device) for _ in range(count)]
        if case.new_rows:
            x, *others = self.sets[0]
            self.sets = [[x[:rows].detach(), *others] for rows in itertools.chain(*case.row_counts())]
        self.oracle = Oracle(case, self.sets[0])
        # Cached memory, a dead graph's too, cannot be reclaimed during a capture.
        if self.on_gpu and torch.cuda.memory_reserved() > torch.cuda.get_device_properties().total_memory // 4:
            torch.cuda.empty_cache()
        self.peers = _peers_of(case, settings)
        self.passes: dict[str, timing.Pass] = {}
        self.row = Row(case.group, case.name, describe_machine(settings.device), settings.quick)
        self.row.peers, self.row.references = list(self.peers), list(case.references)
        self.row.swept = [] if case.composite else [*settings.sweep, *case.sweep]

    def enter_ours(self, name: str) -> None:
        calls = [bound_call(self.case, name, inputs) for inputs in self.sets]
        if self.case.composite:
            self.row.rms_errors[name] = self.oracle.check(calls[0](), self.case.tolerance)
            self._enter(name, calls)
            return
        try:
            self.row.plans[name] = plan_of(calls[0]).explain()
        except ef.ValueError as refusal:
            if name == OURS:
                raise
            self.row.refusals[name] = str(refusal)
            return
        # The allocator may hand out memory that still holds another contender's right answer.
        results = calls[0]()
        for result in as_tuple(results):
            result.fill_(math.nan if result.is_floating_point() or result.is_complex() else -1)
        self.row.rms_errors[name] = self.oracle.check(calls[0](out=results), self.case.tolerance)
        del results
        self._enter(name, calls)

    def enter_other(self, name: str) -> None:
        function = self.peers.get(name) or self.case.references[name]
        calls = [partial(function, *inputs) for inputs in self.sets]
        if name in self.peers:
            # Unfused steps round to the operands' type several times.
            operands = self.case.arrays[0].dtype
            rounding = tolerance_of(operands) if operands.itemsize == 2 else 0
            self.row.rms_errors[name] = self.oracle.check(calls[0](), 4 * max(self.case.tolerance, rounding))
        else:
            for call in calls:  # A reference may prepare something for each set.
                call()
        self._enter(name, calls)

    def _enter(self, name: str, calls: Sequence[timing.Pass]) -> None:
        if self.on_gpu:
            self.row.extra_bytes[name] = extra_bytes_of(calls[0])
        run = timing.captured(calls, self.pool) if self.replays else timing.in_sequence(calls)
        if self.case.new_rows:
            warming = len(self.case.row_counts()[0])
            timing.in_sequence(calls[:warming])()
            run = timing.unrepeated(calls[warming:])
        run()
        timing.synchronize()
        self.passes[name] = run

    def time(self) -> None:
        clock = timing.device_clock if self.replays else timing.host_clock
        effort = timing.CROWD if self.case.sweep else timing.QUICK if self.settings.quick else timing.FULL
        effort, calls = (timing.UNREPEATED, timing.UNREPEATED_CALLS) if self.case.new_rows else (effort, len(self.sets))
        times = timing.side_by_side(self.passes, clock, effort) if self.passes else {}
        self.row.microseconds = {name: round(time / calls, 2) for name, time in times.items()}


def enter_all(
    row: Row, entries: Mapping[str, Callable[[str], object]], barred: Mapping[str, str], announce: Callable[[str], None]
) -> None:
    """Leaves out the barred contenders, and announces each other one before it runs. The row gets the failures."""
    for name, enter in entries.items():
        if name in barred:
            row.failures[name] = barred[name]
            continue
        announce(name)
        try:
            enter(name)
        except Exception as error:
            timing.synchronize()
            row.failures[name] = describe_error(error)
    announce("")


def measure(case: Case, settings: Settings, barred: Mapping[str, str], announce: Callable[[str], None]) -> Row:
    """Raises only if the device can no longer be used, or the case cannot be set up."""
    select_precision(case)
    measurement = _Measurement(case, settings)
    row = measurement.row
    ours = [OURS, *row.swept]
    entries = dict.fromkeys([*row.peers, *row.references], measurement.enter_other)
    enter_all(row, entries | dict.fromkeys(ours, measurement.enter_ours), barred, announce)
    measurement.time()
    if case.against_tuned and OURS in row.microseconds:
        row.references.append(TUNED)
        row.microseconds[TUNED] = min(row.microseconds[name] for name in ours if name in row.microseconds)
    if case.demand and measurement.on_gpu:
        row.references.append(LIMIT)
        row.microseconds[LIMIT] = round(limit_microseconds(case.demand), 2)
    return row
