"""Measures compiled models: each in a process of its own, compiling side by side, and then timed in turn."""

import contextlib
import dataclasses
import multiprocessing
import os
import pathlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from multiprocessing.synchronize import Event
from typing import Any

import torch

from bench import models
from bench.groups.models import ModelStep
from bench.measure import Settings, enter_all
from bench.results import OURS, Row
from bench.supervise import COMPILE_LIMIT_SECONDS, ChildFailedError, child

#: What a process needs of the GPU, in the mean over the steps.
_BYTES_OF_A_STEP = 10 << 30


def _use_caches(directory: pathlib.Path) -> None:
    names = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "EINFUSE_CACHE_DIR")
    os.environ.update({name: str(directory / name) for name in names})


def _work(step: ModelStep, settings: Settings, caches: pathlib.Path, turn: Event, send: Callable[[Any], None]) -> None:
    os.environ["CUDA_CACHE_DISABLE"] = "1"  # NVRTC has a cache of its own.
    models.select_device(settings.device)
    # Inductor's own start is counted for neither compiler, and whatever else the first leaves behind helps the peer.
    _use_caches(caches)
    models.Trial(dataclasses.replace(step.shrunk(), layers=1, mode="default"), settings).enter(models.INDUCTOR)
    torch.compiler.reset()
    trial = models.Trial(step, settings)

    def enter(name: str) -> None:
        _use_caches(caches / name)
        trial.row.first_seconds[name] = round(trial.enter(name), 1)
        models.release_memory()

    enter_all(trial.row, dict.fromkeys([OURS, models.INDUCTOR], enter), {}, lambda name: None)
    send(None)
    turn.wait()
    trial.enter(models.STOCK)
    send(trial.finish())


def _steps_at_once(device: torch.device) -> int:
    cores = len(os.sched_getaffinity(0))
    if device.type != "cuda":
        return cores
    with child(lambda send: send(torch.cuda.mem_get_info(device.index or 0)[0])) as receive:
        return max(1, min(cores, int(receive(COMPILE_LIMIT_SECONDS)) // _BYTES_OF_A_STEP))


def _measure_together(steps: Sequence[ModelStep], settings: Settings, caches: pathlib.Path) -> Iterator[Row]:
    with contextlib.ExitStack() as everything:
        started = []
        for position, step in enumerate(steps):
            turn, life = multiprocessing.get_context("fork").Event(), everything.enter_context(contextlib.ExitStack())
            receive = life.enter_context(child(partial(_work, step, settings, caches / str(position), turn)))
            started.append((step, turn, life, receive))
        compiled = []
        for step, turn, life, receive in started:
            try:
                receive(COMPILE_LIMIT_SECONDS)
                compiled.append((step, turn, life, receive))
            except ChildFailedError as failure:
                life.close()
                yield Row(step.group, step.name, failures={OURS: str(failure)})
        for step, turn, life, receive in compiled:
            turn.set()
            try:
                with life:
                    row = receive(COMPILE_LIMIT_SECONDS)
            except ChildFailedError as failure:
                row = Row(step.group, step.name, failures={OURS: str(failure)})
            yield row


def measure_all(steps: Sequence[ModelStep], settings: Settings) -> Iterator[Row]:
    count = _steps_at_once(settings.device) if steps else 1
    for first in range(0, len(steps), count):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches:
            yield from _measure_together(steps[first : first + count], settings, pathlib.Path(caches))
