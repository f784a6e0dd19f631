"""Another framework's GPU array lives until the kernel has read it, and no call waits for that."""

import gc
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import einfuse as ef
import numpy as np
import pytest
from einfuse import _adapters, _dtypes, _execute
from einfuse._adapters.base import Adapter, Description
from einfuse._adapters.loans import Loans


class Array:
    """An array of a mock framework, on GPU 0."""

    def __init__(self) -> None:
        self.memory = np.ones((4, 4), np.float32)


class OtherArray(Array):
    def __dlpack_device__(self) -> tuple[int, int]:
        return 2, 0

    def __dlpack__(self, stream: int) -> object:
        return self.memory.__dlpack__()


class Exporter(OtherArray):
    """No adapter knows it."""


class Framework(Adapter):
    """Its stream runs only as far as the test says."""

    def __init__(self, stream: int) -> None:
        self.handle, self.capturing, self.marked, self.finished = stream, False, 0, 0

    def describe(self, array: Array) -> Description:
        return array.memory.ctypes.data, _dtypes.CODES["f32"], 0, (4, 4), (4, 1), array, False

    def allocate(self, code: int, shape: tuple[int, ...], device: int, inputs: Iterable[Any]) -> tuple[Any, int]:
        array = Array()
        return array, array.memory.ctypes.data

    def scalar(self, number: complex, code: int, beside: Any) -> Any:
        raise AssertionError("these tests pass no numbers")

    def stream(self, device: int) -> int:
        return self.handle

    def is_capturing(self, device: int) -> bool:
        return self.capturing

    def mark(self, device: int) -> Callable[[], bool]:
        assert not self.capturing
        self.marked = position = self.marked + 1

        def has_finished() -> bool:
            assert not self.capturing
            return self.finished >= position

        return has_finished


@pytest.fixture
def framework(monkeypatch: pytest.MonkeyPatch) -> Framework:
    """That of the first operand. Calls do nothing, so no GPU is needed."""
    own = Framework(stream=7)
    monkeypatch.setitem(_adapters._by_class, Array, own)
    monkeypatch.setattr(ef._core, "run", lambda *_: Array())
    monkeypatch.setattr(_execute, "LOANS", Loans())
    return own


@pytest.fixture(params=["same stream", "other stream", "exporter"])
def foreign(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> type[Array]:
    """Only on the same stream is it read without DLPack."""
    monkeypatch.setitem(_adapters._by_class, OtherArray, Framework(stream=7 if request.param == "same stream" else 8))
    return Exporter if request.param == "exporter" else OtherArray


def call_and_drop(weight: Array) -> Callable[[], Any]:
    ef.linear(Array(), weight)
    return weakref.ref(weight.memory)


def test_memory_lives_until_its_work_has_finished(framework: Framework, foreign: type[Array]) -> None:
    memories = [call_and_drop(foreign()) for _ in range(3)]
    for framework.finished in range(4):
        ef.linear(Array(), Array())
        assert [memory() is None for memory in memories] == [place < framework.finished for place in range(3)]


def test_a_framework_s_own_arrays_are_not_held(framework: Framework) -> None:
    memory = call_and_drop(Array())
    assert memory() is None and framework.marked == 0


def test_a_graph_keeps_its_arrays_and_its_capture_asks_nothing(framework: Framework, foreign: type[Array]) -> None:
    earlier = call_and_drop(foreign())
    framework.capturing = True
    captured = call_and_drop(foreign())
    framework.capturing, framework.finished = False, framework.marked
    ef.linear(Array(), Array())
    assert earlier() is None and captured() is not None


@pytest.fixture
def gpu_frameworks() -> tuple[Any, Any]:
    torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")
    if not (torch.cuda.is_available() and cupy.is_available()):
        pytest.skip("no GPU")
    gc.collect()  # A collection during a test would take long, and change the counts of memory.
    return torch, cupy


#: About 0.2 s, which is far longer than the host takes for a few calls that are already planned.
BUSY_CYCLES = 400_000_000


@pytest.mark.gpu
@pytest.mark.torch
def test_cupy_does_not_reuse_memory_that_pytorch_s_stream_will_read(gpu_frameworks: tuple[Any, Any]) -> None:
    torch, cupy = gpu_frameworks
    pool = cupy.cuda.MemoryPool()
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.using_allocator(pool.malloc):
        x, w = torch.ones(64, 64, device="cuda"), cupy.full((64, 64), 1, "float32")
        ef.linear(x, w)
        cupy.full((64, 64), 5, "float32")  # Everything below is now compiled, and its memory pooled.
        torch.cuda.synchronize()

        torch.cuda._sleep(BUSY_CYCLES)
        y = ef.linear(x, w)
        assert not torch.cuda.current_stream().query()
        del w
        cupy.full((64, 64), 5, "float32")
        assert pool.used_bytes() == 64 * 64 * 4
        assert (y == 64).all()
        ef.linear(x, x)
        assert pool.used_bytes() == 0


@pytest.mark.gpu
@pytest.mark.torch
def test_pytorch_does_not_reuse_memory_that_cupy_s_stream_will_read(gpu_frameworks: tuple[Any, Any]) -> None:
    torch, cupy = gpu_frameworks
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, w = cupy.ones((64, 64), "float32"), torch.ones(64, 64, device="cuda")
        ef.linear(x, w)
        torch.cuda.synchronize()

        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(BUSY_CYCLES)
        y = ef.linear(x, w)
        assert not stream.done
        before = torch.cuda.memory_allocated()
        del w
        assert torch.cuda.memory_allocated() == before
        assert (y == 64).all()
        ef.linear(x, x)
        assert torch.cuda.memory_allocated() <= before - 64 * 64 * 4


@pytest.mark.gpu
@pytest.mark.torch
def test_a_captured_call_keeps_another_framework_s_array(gpu_frameworks: tuple[Any, Any]) -> None:
    torch, cupy = gpu_frameworks
    x, graph = torch.ones(64, 64, device="cuda"), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        shared, w = torch.cuda.ExternalStream(stream.ptr), cupy.full((64, 64), 1, "float32")
        with torch.cuda.stream(shared):
            torch.cuda._sleep(BUSY_CYCLES // 10)
            ef.linear(x, w)  # This call's loan is still open when the capture starts.
        with torch.cuda.graph(graph, stream=shared):
            y = ef.linear(x, w)
        ef.linear(x, x)
        del w
        cupy.full((64, 64), 5, "float32")
        stream.synchronize()
        graph.replay()
        assert (y == 64).all()
