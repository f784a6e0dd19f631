"""Compiling ahead of time, forbidding it, and the counters."""

import os
import pathlib
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import einfuse as ef
import numpy as np
import pytest

X, W = np.ones((64, 64), np.float16), np.ones((32, 64), np.float16)


@pytest.fixture(autouse=True)
def cache(tmp_path: pathlib.Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[pathlib.Path]:
    monkeypatch.setenv("EINFUSE_CACHE_DIR", str(tmp_path / "kernels"))
    yield tmp_path / "kernels"
    ef.allow_compiling(None)


def doubling(literal: int) -> ef.Precompiler:
    """Each literal makes one small kernel that no other test has left in this process's memory."""
    precompiler = ef.Precompiler("a100")
    precompiler.add(ef.einsum, "mk->mk", X, epilogue=f"2 * acc + {literal}")
    return precompiler


def test_one_kernel_serves_all_routings(cache: pathlib.Path) -> None:
    def compiled(ends: list[int]) -> int:
        precompiler, x = ef.Precompiler("a100"), np.ones((9, 8), np.float32)
        precompiler.add(ef.einsum, "me,mk->ek", ef.segments(ends, 9), x, epilogue="acc + 9100")
        return precompiler.compile()

    assert (compiled([2, 2, 9]) > 0, compiled([0, 5, 6])) == (True, 0)


def test_compiles_once_and_counts(cache: pathlib.Path) -> None:
    precompiler, before, heard = doubling(9001), ef.cache_counters(), []
    assert not cache.exists()
    assert precompiler.compile(lambda *news: heard.append(news)) == 1
    assert precompiler.compile() == 0
    after = ef.cache_counters()
    assert heard == [(1, 1)]
    assert after.compilations == before.compilations + 1
    assert after.compile_seconds > before.compile_seconds


def test_forbidding(monkeypatch: pytest.MonkeyPatch) -> None:
    precompiler = doubling(9002)
    ef.allow_compiling(False)
    with pytest.raises(ef.DeviceError, match="compiling is forbidden"):
        precompiler.compile()
    monkeypatch.setenv("EINFUSE_COMPILE", "never")
    ef.allow_compiling(None)
    with pytest.raises(ef.DeviceError, match="compiling is forbidden"):
        precompiler.compile()
    ef.allow_compiling(True)
    assert precompiler.compile() == 1


def test_other_threads_run_meanwhile() -> None:
    compiler, turns = threading.Thread(target=doubling(9003).compile), 0
    compiler.start()
    while compiler.is_alive():
        compiler.join(0.001)
        turns += 1
    assert turns > 5


def test_progress_may_raise_but_not_add() -> None:
    precompiler = doubling(9004)
    with pytest.raises(ef.Error, match="still running"):
        precompiler.compile(lambda done, total: precompiler.add(ef.linear, X, W))
    assert precompiler.compile() == 0


def test_rehearsal_writes_nothing_and_ends() -> None:
    out, layer, elsewhere = np.zeros((64, 32), np.float16), ef.plan(ef.linear, X, W), []

    def model() -> None:
        assert ef.linear(X, W, out=out) is layer(X, W, out=out) is out
        assert [result.shape for result in ef.gemm_softmax(X, W.T, return_stats=True)] == [(64, 32), (64,), (64,)]
        thread = threading.Thread(target=lambda: elsewhere.append(ef.linear(X, W)))
        thread.start()
        thread.join()
        ef.linear(X, W.T)

    with pytest.raises(ef.ValueError, match="linear: "):
        ef.Precompiler("h100").add(model)
    assert (out == 0).all()
    assert (elsewhere[0] == 64).all()
    assert (ef.linear(X, W) == 64).all()


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: ef.Precompiler("h1000"), ef.ValueError, "The models are a100"),
        (lambda: ef.Precompiler(0), ef.TypeError, "such as 'h100'"),  # type: ignore[arg-type]
        (lambda: ef.Precompiler("h100").add("mk,nk", X, W), ef.TypeError, "such as ef.linear"),  # type: ignore[arg-type]
        (lambda: ef.Precompiler("h100").add(np.matmul, X, X), ef.ValueError, "made no einfuse call"),
        (lambda: ef.Precompiler("h100").compile(True), ef.TypeError, "a function or None"),  # type: ignore[arg-type]
        (lambda: ef.allow_compiling("never"), ef.TypeError, "True, False or None"),  # type: ignore[arg-type]
    ],
)
def test_refusals(mistake: Callable[[], object], error: type[Exception], message: str) -> None:
    with pytest.raises(error, match=message):
        mistake()


def workload(device: str) -> list[Any]:
    """A plain call, a layer in inference, and a training step. In sums of ones, any order gives the same bits."""
    import einfuse.torch as eft
    import torch

    x = torch.ones(48, 64, dtype=torch.bfloat16, device=device)
    layer = eft.Linear(64, 32, bias=False, activation="relu", dtype=torch.bfloat16, device=device)
    torch.nn.init.ones_(layer.weight)
    with torch.no_grad():
        results = [ef.einsum("mk,nk->mn", x, layer.weight, epilogue="s * acc", s=0.5), layer(x)]
    y = layer(x)
    y.backward(torch.ones_like(y))
    return [*results, y, layer.weight.grad]


def serve() -> None:
    ef.allow_compiling(False)
    results = workload("cuda")
    assert [set(result.flatten().tolist()) for result in results] == [{32}, {64}, {64}, {48}]
    assert ef.cache_counters().disk_hits >= len(results)
    assert ef.cache_counters().compilations == 0
    with pytest.raises(ef.DeviceError, match="compiling is forbidden"):
        ef.einsum("mn->mn", results[0], epilogue="sin(acc)")


@pytest.mark.torch
def test_rehearsal_hears_the_backward_pass() -> None:
    torch = pytest.importorskip("torch")
    x, w = torch.empty(48, 64, dtype=torch.bfloat16), torch.empty(32, 64, dtype=torch.bfloat16, requires_grad=True)

    def kernels(step: Callable[[], object]) -> int:
        precompiler, totals = ef.Precompiler("a100"), []
        precompiler.add(step)
        precompiler.compile(lambda done, total: totals.append(total))
        return totals[0]

    assert kernels(lambda: ef.linear(x, w)) < kernels(lambda: ef.linear(x, w).sum().backward())
    with pytest.raises(ef.ValueError, match="meta or fake"):
        ef.Precompiler("a100").add(ef.linear, x.to("meta"), w.to("meta"))


@pytest.mark.torch
@pytest.mark.gpu
def test_another_process_serves_without_compiling() -> None:
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("it needs a GPU")
    models = {"NVIDIA H100 80GB HBM3": "h100", "NVIDIA H200": "h200"}
    precompiler = ef.Precompiler(models.get(torch.cuda.get_device_name(), "cuda:0"))
    precompiler.add(workload, "cpu")
    assert precompiler.compile() > 0
    precompiler.add(workload, "cuda")
    assert precompiler.compile() == 0
    subprocess.run([sys.executable, __file__], env=os.environ | {"EINFUSE_NVRTC": "absent"}, check=True, timeout=120)


if __name__ == "__main__":
    serve()
