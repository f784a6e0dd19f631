"""Control over the GPU kernels that einfuse compiles at run time."""

import contextlib
import dataclasses
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from einfuse import _core, _errors, _execute


def _backward_on_this_thread() -> contextlib.AbstractContextManager[Any]:
    """PyTorch gives each GPU's backward pass a thread of its own, where nobody would hear its calls."""
    torch = sys.modules.get("torch")
    return torch.autograd.set_multithreading_enabled(False) if torch else contextlib.nullcontext()


class Precompiler:
    """Fills the disk cache with the kernels that calls need on a GPU. It needs NVRTC, but no GPU.

    `gpu` is a model, such as "h100", or a GPU of this machine, such as "cuda:0".

        precompiler = ef.Precompiler("h100")
        for rows in range(1, len(x) + 1):
            precompiler.add(ef.linear, x[:rows], w, activation="gelu")
        precompiler.compile(progress=print)
    """

    __module__ = "einfuse"

    def __init__(self, gpu: str) -> None:
        if not isinstance(gpu, str):
            raise _errors.TypeError(f"Precompiler: gpu must be a string such as 'h100' or 'cuda:0', not {gpu!r}")
        self._kernels = _core.Precompiler(gpu)
        self._lock = threading.Lock()
        self._is_compiling = False

    @contextlib.contextmanager
    def _idle(self) -> Iterator[None]:
        with self._lock:
            if self._is_compiling:
                raise _errors.Error("Precompiler: compile() is still running; wait for it, or use another Precompiler")
            yield

    def add(self, function: Callable[..., object], /, *args: Any, **kwargs: Any) -> None:
        """Rehearses `function(*args, **kwargs)`: an einfuse call, or a layer or training step that makes such calls.

        Each of those is only planned. It reads and writes no array, and its results hold no meaningful values. Arrays
        may lie on the CPU; their types, shapes, strides and alignment must be those that the GPU will see.
        """
        if not callable(function):
            raise _errors.TypeError(
                f"Precompiler.add: the first argument must be a function such as ef.linear, not {function!r}"
            )
        calls = 0

        def plan(job: _core.Job) -> None:
            nonlocal calls
            calls += 1
            with self._idle():
                self._kernels.add(job)

        with _execute.rehearsal(plan), _backward_on_this_thread():
            function(*args, **kwargs)
        if not calls:
            raise _errors.ValueError(
                "Precompiler.add: the function made no einfuse call on this thread. Calls on meta or fake tensors "
                "do not count; give it CPU tensors, which may be empty"
            )

    def compile(self, progress: Callable[[int, int], object] | None = None) -> int:
        """Compiles, in parallel, the kernels that the disk cache lacks, and returns how many.

        `progress(done, total)` is called after each kernel, by one thread at a time.
        """
        if not (progress is None or callable(progress)):
            raise _errors.TypeError(f"Precompiler.compile: progress must be a function or None, not {progress!r}")
        with self._idle():
            self._is_compiling = True
        try:
            return self._kernels.compile(progress)
        finally:
            self._is_compiling = False


def allow_compiling(allowed: bool | None) -> None:
    """Whether a call may compile a kernel that no cache has. With None it may unless EINFUSE_COMPILE is "never"."""
    if not (allowed is None or isinstance(allowed, bool)):
        raise _errors.TypeError(f"allow_compiling: give True, False or None, not {allowed!r}")
    _core.allow_compiling(allowed)


@dataclasses.dataclass(frozen=True)
class CacheCounters:
    """A kernel that is already loaded on the GPU counts nowhere."""

    __module__ = "einfuse"

    memory_hits: int
    disk_hits: int
    compilations: int
    #: Summed over threads.
    compile_seconds: float


def cache_counters() -> CacheCounters:
    """How this process came by its kernels."""
    return CacheCounters(*_core.cache_counters())
