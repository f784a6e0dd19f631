"""The compiled library. It takes arrays as the descriptions that the adapters make."""

from typing import Any

from einfuse._adapters.base import Description

VERSION: str
#: The name of each element type, by its code.
TYPE_NAMES: list[str]

class Call:
    def __init__(self, function: str, values: dict[str, Any], attributes: dict[str, Any], stream: int, /) -> None: ...
    @property
    def key(self) -> bytes:
        """Calls with equal keys can share a plan."""
    def results(self) -> list[tuple[int, tuple[int, ...]]]:
        """The type code and shape of each result."""
    def warnings(self) -> list[str]:
        """What the call does that its author may not have meant."""
    def tune(
        self, outputs: list[Description], candidates: int, store: bool, progress: object, /
    ) -> tuple[list[tuple[str, str, float, str]], int, bytes]:
        """The fields of each `Candidate`, the winner's position, and the file that it went to."""
    def candidates(self, count: int, /) -> list[tuple[str, list[str]]]:
        """The options of each plan that `tune` would time, and a digest of each of its kernels."""
    def dump_plans(self, outputs: list[Description], /) -> str:
        """The call's plans on every GPU model."""
    def anatomy(self) -> tuple[Any, ...]:
        """For an einsum, the fields of einfuse.torch's `Anatomy`."""
    def derivative(self, accumulator: bool, inputs: tuple[str, ...], upstream: tuple[bool, ...], /) -> tuple[Any, ...]:
        """For an einsum, the fields of einfuse.torch's `Derivative`."""

class Plan:
    def __init__(self, call: Call, outputs: list[Description], /) -> None: ...
    def workspace_bytes(self) -> int: ...
    def explain(self) -> str: ...
    def run(self, call: Call, outputs: list[Description], workspace: int, /) -> None: ...

class Precompiler:
    """For one thread at a time."""

    def __init__(self, gpu: str, /) -> None: ...
    def add(self, call: Call, outputs: list[Description], /) -> None: ...
    def compile(self, progress: object, /) -> int: ...

def allow_compiling(allowed: bool | None, /) -> None: ...
def cache_counters() -> tuple[int, int, int, float]:
    """The fields of `CacheCounters`."""

def read_dlpack(capsule: object, /) -> tuple[int, tuple[int, int], tuple[int, ...], tuple[int, ...], object]:
    """The address, DLPack's type code and bits, the shape, the strides, and an object that keeps the memory alive."""

def synchronize(device: int, /) -> None:
    """Waits for a GPU's default stream."""
