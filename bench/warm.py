"""Compiles everything before the first measurement, in parallel."""

import concurrent.futures
import contextlib
import dataclasses
import multiprocessing
import os
import random
from collections.abc import Sequence

import einfuse as ef
import torch

from bench.case import Case
from bench.measure import Settings, bound_call, compiled, plan_of, select_precision
from bench.results import OURS


def compile_our_kernels(cases: Sequence[Case], settings: Settings) -> None:
    # No result is looked at, so one allocation stands in for every input.
    largest = max(array.size_bytes(case.extents) for case in cases for array in case.arrays)
    memory = torch.empty(largest, dtype=torch.uint8, device=settings.device)

    def plan(case: Case, contender: str) -> None:
        inputs = [
            memory[: array.size_bytes(case.extents)].view(array.dtype).view(array.shape(case.extents))
            for array in case.arrays
        ]
        with contextlib.suppress(ef.Error):  # The measurement meets the same error, and records it.
            if not case.composite:
                plan_of(bound_call(case, contender, inputs))
            elif contender == OURS:
                # Autograd's own thread would compile one case's backward pass after another.
                with torch.autograd.set_multithreading_enabled(False):
                    case.ours(*inputs)()

    # The warming counts of rows, in an order that lets the threads meet different kernels.
    sized = [
        dataclasses.replace(case, extents={**case.extents, case.arrays[0].modes[0]: rows})
        for case in cases
        if case.new_rows
        for rows in case.row_counts()[0]
    ]
    cases = [*cases, *random.Random(0).sample(sized, len(sized))]

    # Threads that want one kernel wait for each other, so there are more threads than cores.
    with concurrent.futures.ThreadPoolExecutor(3 * len(os.sched_getaffinity(0))) as pool:
        for job in [pool.submit(plan, case, name) for case in cases for name in (OURS, *settings.sweep, *case.sweep)]:
            job.result()
    torch.get_device_module(settings.device).synchronize(settings.device)


def _compile_peer(case: Case, compiler: str, device: torch.device) -> None:
    select_precision(case)
    with contextlib.suppress(Exception):  # As above.
        compiled(case, compiler)(*case.random_inputs(device))


def compile_peers(cases: Sequence[Case], settings: Settings, limit_seconds: float) -> None:
    """Fills Inductor's disk cache from forked processes. The caller must not have started CUDA."""
    fork = multiprocessing.get_context("fork")
    # Tuning takes longest, so it starts first.
    jobs = [(case, name) for name in sorted(settings.compilers, reverse=True) for case in cases if case.compilable]

    def run(job: tuple[Case, str]) -> None:
        process = fork.Process(target=_compile_peer, args=(*job, settings.device))
        process.start()
        process.join(limit_seconds)
        process.kill()

    # A process holds a case's tensors on the GPU, which bounds how many can run at once.
    with concurrent.futures.ThreadPoolExecutor(min(14, len(os.sched_getaffinity(0)))) as pool:
        list(pool.map(run, jobs))
