"""The benchmark's own logic, on the CPU at tiny sizes."""

import dataclasses
import os
import pathlib
import shutil
import subprocess
import sys
from functools import partial

import einfuse as ef
import pytest

from bench import results

ROOT = pathlib.Path(__file__).resolve().parents[2]
pytestmark = pytest.mark.torch
torch = pytest.importorskip("torch")


def test_every_group_runs_and_is_published(tmp_path: pathlib.Path) -> None:
    pytest.importorskip("matplotlib")
    pytest.importorskip("transformers")
    from bench.groups import GROUPS

    def run(*arguments: object) -> None:
        subprocess.run([sys.executable, "-m", *map(str, arguments)], cwd=ROOT, check=True)

    measured, page = tmp_path / "run.json", tmp_path / "performance.md"
    run("bench", "--device=cpu", "--tiny", "--quick", "--every=8", "--hang-seconds=300", "--json", measured)
    assert {row.group for row in results.load(measured)} == {*GROUPS, "models", "compiled-models", "first-call"}

    shutil.copy(ROOT / "docs/performance.md", page)
    run("bench.publish", measured, measured, "--store", tmp_path / "store.json", "--page", page)
    assert len(results.load(tmp_path / "store.json")) == len(results.load(measured))
    assert page.read_text().count("Measured on CPU") == len(GROUPS) + 3
    assert page.with_suffix(".svg").exists()


def test_every_host_case_runs(tmp_path: pathlib.Path) -> None:
    command = ["-m", "bench", "host", "--device=cpu", "--tiny", "--quick", "--json", str(tmp_path / "run.json")]
    subprocess.run([sys.executable, *command], cwd=ROOT, check=True)
    rows = results.load(tmp_path / "run.json")
    assert len(rows) == 7 and all({"einfuse", "eager"} <= row.microseconds.keys() for row in rows)


def failing_cases() -> None:
    """Forks, so it needs a process that has no threads yet."""
    from bench.groups.products import product
    from bench.measure import Settings
    from bench.supervise import measure_all

    right = product((8, 5, 16))
    wrong = dataclasses.replace(right, ours=lambda x, w: partial(ef.linear, x, w, activation="relu"))
    crashing = dataclasses.replace(right, peers={"crash": lambda x, w: os._exit(7), **right.peers})
    settings = Settings(torch.device("cpu"), quick=True, compilers=[], sweep=[])
    rows = list(measure_all([wrong, crashing, right], settings, hang_seconds=120))
    assert "RMS error" in rows[0].failures["einfuse"]
    assert "status 7" in rows[1].failures["crash"]
    assert [sorted(row.microseconds) for row in rows] == [["cuBLAS"], ["cuBLAS", "einfuse"], ["cuBLAS", "einfuse"]]


def test_a_wrong_result_or_a_crash_fails_one_contender() -> None:
    script = f"import runpy; runpy.run_path({__file__!r})['failing_cases']()"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def test_candidates_share_a_budget_of_kernels() -> None:
    from bench.groups.planning import within_budget

    first = [("", ["a"]), ("x", ["b"]), ("y", ["e"]), ("z", ["d", "a"])]
    second = [("", ["c"]), ("x", ["d"])]
    assert within_budget([first, second], most_kernels=4) == [("x", "z"), ("x",)]
