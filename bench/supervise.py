"""Measures in a child process, so that a fault or a hang on the GPU costs one contender and not the run.

Children are forked, which spares them PyTorch's import; so this process must never start CUDA.
"""

import collections
import contextlib
import importlib
import multiprocessing
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any

import torch

from bench import warm
from bench.case import Case
from bench.groups.planning import with_candidates
from bench.measure import Settings, describe_error, measure
from bench.results import OURS, Row

COMPILE_LIMIT_SECONDS = 300


class ChildFailedError(Exception):
    pass


@contextlib.contextmanager
def child(work: Callable[[Callable[[Any], None]], None]) -> Iterator[Callable[[float], Any]]:
    """Runs `work(send)` in a forked process, and yields a function that waits so many seconds for its next message."""

    def main(pipe: Connection) -> None:
        receiver.close()  # If the parent dies, the next message fails, and ends this process too.
        try:
            work(pipe.send)
        except Exception as error:
            pipe.send(ChildFailedError(describe_error(error)))

    fork = multiprocessing.get_context("fork")
    receiver, sender = fork.Pipe(duplex=False)
    process = fork.Process(target=main, args=(sender,))
    process.start()
    sender.close()

    def receive(limit_seconds: float) -> Any:
        if not receiver.poll(limit_seconds):
            raise ChildFailedError(f"no answer in {limit_seconds:.0f} s")
        try:
            message = receiver.recv()
        except EOFError:
            process.join()
            raise ChildFailedError(f"the process ended with status {process.exitcode}") from None
        if isinstance(message, ChildFailedError):
            raise message
        return message

    try:
        yield receive
    finally:
        process.kill()
        process.join()
        receiver.close()


def _work(cases: Sequence[Case], settings: Settings, barred: Mapping[str, str], send: Callable[[Any], None]) -> None:
    if settings.device.type == "cuda":
        torch.cuda.set_device(settings.device.index or 0)
        torch.cuda.set_stream(torch.cuda.Stream())  # Graphs cannot be captured on the default stream.
    cases = with_candidates(cases, settings.device)
    warm.compile_our_kernels(cases, settings)
    if settings.compilers:
        importlib.import_module("torch._inductor.compile_fx")  # Its seconds must not count as a hang.
    send(None)
    for position, case in enumerate(cases):
        send(measure(case, settings, barred if position == 0 else {}, send))


def measure_all(
    cases: Sequence[Any], settings: Settings, hang_seconds: float, work: Callable[..., None] = _work
) -> Iterator[Row]:
    """Yields a row for each case. Raises ChildFailedError if no process gets as far as its first case.

    `work` sends None once it has compiled, then each contender's name before it runs, and each case's row.
    """
    remaining = collections.deque(cases)
    barred: dict[str, str] = {}
    while remaining:
        with child(lambda send: work(list(remaining), settings, barred, send)) as receive:
            start = time.perf_counter()
            receive(COMPILE_LIMIT_SECONDS)
            print(f"started and compiled in {time.perf_counter() - start:.1f} s", flush=True)
            contender = ""
            try:
                while remaining:
                    message = receive(COMPILE_LIMIT_SECONDS if contender in settings.compilers else hang_seconds)
                    contender = message if isinstance(message, str) else ""
                    if isinstance(message, Row):
                        remaining.popleft()
                        barred.clear()
                        yield message
            except ChildFailedError as failure:
                if contender and contender != OURS:
                    barred[contender] = str(failure)
                else:
                    case = remaining.popleft()
                    yield Row(case.group, case.name, failures={**barred, OURS: str(failure)})
                    barred.clear()
