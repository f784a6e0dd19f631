"""Tuning through the Python interface."""

import pathlib
from typing import Any

import einfuse as ef
import numpy as np
import pytest


@pytest.fixture(autouse=True)
def file(tmp_path: pathlib.Path, monkeypatch: pytest.MonkeyPatch) -> pathlib.Path:
    monkeypatch.setenv("EINFUSE_TUNING_FILE", str(tmp_path / "tuning.txt"))
    return tmp_path / "tuning.txt"


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({}, ef.ValueError, "on the CPU"),
        ({"candidates": 0}, ef.ValueError, "candidates is 0"),
        ({"candidates": 2.5}, ef.TypeError, "must be an int"),
        ({"progress": True}, ef.TypeError, "progress a function"),
    ],
)
def test_refusals(keywords: dict[str, Any], error: type[Exception], message: str, file: pathlib.Path) -> None:
    with pytest.raises(error, match=message):
        ef.tune(ef.linear, np.ones((2, 3)), np.ones((4, 3)), **keywords)
    assert not file.exists()


@pytest.mark.torch
@pytest.mark.gpu
def test_tuning_with_selectors(file: pathlib.Path) -> None:
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("it needs a GPU")
    x, w = (torch.ones(shape, dtype=torch.bfloat16, device="cuda") for shape in [(48, 512), (3, 256, 512)])
    call = "me,mk,enk->mn", ef.segments(torch.tensor([9, 9, 48], device="cuda"), 48), x, w
    assert [candidate.failure for candidate in ef.tune(ef.einsum, *call, candidates=4).candidates] == [""] * 4
    assert (ef.einsum(*call) == 512).all()


@pytest.mark.torch
@pytest.mark.gpu
def test_tuning_on_a_gpu(file: pathlib.Path) -> None:
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("it needs a GPU")
    x, w, out = (
        torch.ones(shape, dtype=torch.bfloat16, device="cuda") for shape in [(48, 2048), (520, 2048), (48, 520)]
    )
    heard = []
    tuning = ef.tune(ef.linear, x, w, out=out, candidates=6, progress=lambda phase, done, total: heard.append(phase))
    assert (heard[0], heard[-1]) == ("compiling", "timing")
    assert [candidate.failure for candidate in tuning.candidates] == [""] * 6
    assert (out == 1).all()
    won = tuning.winner is not tuning.candidates[0]
    assert tuning.file == (str(file) if won else None)
    assert ("tuned: " in ef.plan(ef.linear, x, w).explain()) == won
    assert (ef.linear(x, w) == 2048).all()

    def interrupt(phase: str, done: int, total: int) -> None:
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ef.tune(ef.linear, x, w, candidates=6, progress=interrupt)
    file.write_text("einfuse tuning 2\n")
    with pytest.raises(ef.ValueError, match="has format 2"):
        ef.tune(ef.linear, x, w)
