"""Examining a layer neither feels the caller's modes nor moves the random generators."""

import contextlib
import random
import warnings
from collections.abc import Iterator

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    states = random.getstate(), np.random.get_state()
    try:
        with (
            _disable_current_modes(),
            torch.device("cpu"),
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast("cpu", enabled=False),
            torch.random.fork_rng(devices=[]),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            torch.default_generator.manual_seed(0)
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
