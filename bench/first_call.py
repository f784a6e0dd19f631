"""The wall time of a process's first call, with an empty kernel cache and then with a filled one."""

import functools
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from bench.case import Case
from bench.check import Oracle
from bench.measure import describe_machine
from bench.results import OURS, Row
from bench.supervise import COMPILE_LIMIT_SECONDS, ChildFailedError, child

GROUP = "first-call"


def _time_first_call(case: Case, device: torch.device, cache: str, send: Callable[[Any], None]) -> None:
    os.environ["EINFUSE_CACHE_DIR"] = cache
    os.environ["CUDA_CACHE_DISABLE"] = "1"  # NVRTC has a cache of its own.
    synchronize = torch.get_device_module(device).synchronize
    inputs = case.random_inputs(device)
    synchronize(device)
    start = time.perf_counter()
    result = case.ours(*inputs)()
    synchronize(device)
    microseconds = round((time.perf_counter() - start) * 1e6)
    Oracle(case, inputs).check(result, case.tolerance)
    send((microseconds, describe_machine(device)))


def measure_first_call(case: Case, device: torch.device) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as cache:
        for name in ("empty cache", "warm disk cache"):
            row = Row(GROUP, name)
            with child(functools.partial(_time_first_call, case, device, cache)) as receive:
                try:
                    row.microseconds[OURS], row.machine = receive(COMPILE_LIMIT_SECONDS)
                except ChildFailedError as failure:
                    row.failures[OURS] = str(failure)
            yield row
