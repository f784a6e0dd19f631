"""Arrays, formulas in NumPy and a way to run the command line, for the programs written against 0.1.0."""

import json
import os
import pathlib
import shlex
import subprocess
from typing import Any

import numpy as np


def normal(*shape: int, seed: int = 0) -> Any:
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def assert_close(found: Any, expected: Any, tolerance: float = 1e-9) -> None:
    """Takes arrays or tuples of them. Shapes must be equal, and NaN is never close."""
    assert isinstance(found, tuple) == isinstance(expected, tuple)
    for ours, theirs in zip(found, expected, strict=True) if isinstance(found, tuple) else [(found, expected)]:
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=False)


def logsumexp(x: Any) -> Any:
    return np.log(np.exp(x).sum(-1))


def softmax(x: Any) -> Any:
    return np.exp(x - logsumexp(x)[..., None])


def norm(x: Any, eps: float = 1e-5, rms: bool = False) -> tuple[Any, Any, Any]:
    """The normalised values, and each row's mean and reciprocal deviation."""
    mean = np.zeros(x.shape[:-1]) if rms else x.mean(-1)
    centred = x - mean[..., None]
    factor = 1 / np.sqrt((centred**2).mean(-1) + eps)
    return centred * factor[..., None], mean, factor


class CommandLine:
    """Keywords are environment variables, and None removes one."""

    def __init__(self, program: pathlib.Path) -> None:
        self.program = program

    def run(self, arguments: str, **variables: object) -> subprocess.CompletedProcess[str]:
        environment = {name: str(value) for name, value in (os.environ | variables).items() if value is not None}
        command = [self.program, *shlex.split(arguments)]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)

    def text(self, arguments: str, **variables: object) -> str:
        finished = self.run(arguments, **variables)
        assert finished.returncode == 0, f"{arguments}\n{finished.stdout}{finished.stderr}"
        return finished.stdout

    def report(self, arguments: str, **variables: object) -> dict[str, Any]:
        report = json.loads(self.text(f"{arguments} --json", **variables))
        assert report["format"] == 1
        return report

    def refusal(self, arguments: str, **variables: object) -> int:
        """The exit status of a command that prints only an error."""
        finished = self.run(arguments, **variables)
        assert finished.stderr and not finished.stdout, f"{arguments}\n{finished.stdout}"
        return finished.returncode


def assert_fields(report: dict[str, Any], **kinds: type) -> None:
    """The report may have further fields."""
    assert {name: type(report.get(name)) for name in kinds} == kinds
