"""The environment variables of the manual, through the command line."""

import pathlib
import shutil

import numpy as np
import pytest
from released_010 import CommandLine, assert_close, normal

PREPARE = "prepare m->m f32:1000 -e relu(acc) --gpu a100"


@pytest.fixture
def einfuse(program: pathlib.Path) -> CommandLine:
    return CommandLine(program)


def test_cache_directory(einfuse: CommandLine) -> None:
    here = pathlib.Path.cwd()

    def directory(**variables: object) -> pathlib.Path:
        return pathlib.Path(einfuse.report("info", HOME=here, **variables)["cache_directory"])

    assert directory(EINFUSE_CACHE_DIR=here / "named", XDG_CACHE_HOME=here / "xdg") == here / "named"
    assert directory(EINFUSE_CACHE_DIR=None, XDG_CACHE_HOME=here / "xdg") == here / "xdg/einfuse"
    assert directory(EINFUSE_CACHE_DIR=None, XDG_CACHE_HOME=None) == here / ".cache/einfuse"


def test_cache_megabytes(einfuse: CommandLine) -> None:
    assert einfuse.report("cache")["limit_bytes"] == 1024 * 2**20
    assert einfuse.report("cache", EINFUSE_CACHE_MEGABYTES=3)["limit_bytes"] == 3 * 2**20
    assert einfuse.refusal(PREPARE, EINFUSE_CACHE_MEGABYTES=0) == 3
    assert einfuse.report("cache")["entries"] == 0


def test_a_prepared_cache_serves_without_compiling(einfuse: CommandLine) -> None:
    for value, allowed in [(None, True), ("auto", True), ("never", False)]:
        assert einfuse.report("info", EINFUSE_COMPILE=value)["compiling_allowed"] is allowed
    obstacles = [{"EINFUSE_COMPILE": "never"}, {"EINFUSE_NVRTC": pathlib.Path.cwd() / "missing.so"}]
    assert [einfuse.refusal(PREPARE, **variables) for variables in obstacles] == [3, 3]
    assert einfuse.report(PREPARE)["compiled"] > 0
    assert [einfuse.report(PREPARE, **variables)["compiled"] for variables in obstacles] == [0, 0]


def test_where_nvrtc_is_found(einfuse: CommandLine, nvrtc_library: pathlib.Path) -> None:
    toolkit = pathlib.Path.cwd() / "toolkit"
    toolkit.mkdir()
    (toolkit / "lib64").symlink_to(nvrtc_library.parent)
    unset = dict.fromkeys(["EINFUSE_NVRTC", "CUDA_HOME", "CUDA_PATH"])
    for name, value in zip(unset, [toolkit / "lib64" / nvrtc_library.name, toolkit, toolkit], strict=True):
        assert str(toolkit) in einfuse.report("info", **unset | {name: value})["compiler"]


def test_tuning_file(einfuse: CommandLine) -> None:
    def is_tuned(**variables: object) -> bool:
        plan = einfuse.report("explain mk,nk->mn bf16:2304x9216 bf16:2304x9216 --gpu h100", **variables)["plan"]
        return any(line.startswith("tuned: ") for line in plan)

    winner = ["NVIDIA H100 80GB HBM3", "22f147f959f3aca0", "cluster=1x2,swap=0,tile=192x112", "A note."]
    pathlib.Path("winners.txt").write_text("einfuse tuning 1\n" + "\t".join(winner) + "\n")
    assert not is_tuned()
    assert is_tuned(EINFUSE_TUNING_FILE="winners.txt")
    pathlib.Path("cache").mkdir(exist_ok=True)
    shutil.copy("winners.txt", "cache/tuning.txt")
    einfuse.text("cache clear")
    assert is_tuned()
    assert not is_tuned(EINFUSE_TUNING_FILE="/dev/null")


def test_threads_do_not_change_a_result(einfuse: CommandLine) -> None:
    a, b = normal(300, 400).astype(np.float32), normal(400, 200).astype(np.float32)
    np.save("a", a)
    np.save("b", b)
    for threads in (1, 3):
        einfuse.text(f"run mk,kn a.npy b.npy -o {threads}.npy --device cpu", EINFUSE_NUM_THREADS=threads)
    assert_close(np.load("1.npy"), a.astype(float) @ b, 1e-3)
    assert np.array_equal(np.load("1.npy"), np.load("3.npy"))
    assert einfuse.refusal("run mk,kn a.npy b.npy -o y.npy --device cpu", EINFUSE_NUM_THREADS="many") == 2


def test_dump_directory(einfuse: CommandLine) -> None:
    einfuse.text(PREPARE, EINFUSE_DUMP_DIR="dump")
    assert {".cu", ".cubin", ".log"} <= {path.suffix for path in pathlib.Path("dump").iterdir()}


def test_device_sources(einfuse: CommandLine, device_sources: pathlib.Path) -> None:
    copy = shutil.copytree(device_sources, pathlib.Path("device"))
    assert einfuse.report(PREPARE, EINFUSE_DEVICE_SOURCES=copy)["compiled"] > 0
    for header in copy.rglob("*.hpp"):
        header.write_text("#error This copy was read.\n")
    assert einfuse.refusal(PREPARE, EINFUSE_DEVICE_SOURCES=copy) == 3
