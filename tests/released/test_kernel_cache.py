"""A kernel cache that 0.1.0 left is never misread, and is still listed, bounded and cleared.

That release wrote 0.1.0/kernel-cache for the command line in PREPARE. Whether a later build may use an entry depends on
its headers and its kernels, so these tests ask only that it agrees with what the same build makes from nothing.
"""

import json
import os
import pathlib
import shutil
import subprocess
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

PREPARE = ("prepare", "m->m", "f32:1000", "-e", "relu(acc)", "--gpu", "h100")
OLD = {
    path.name: path.read_bytes() for path in sorted((pathlib.Path(__file__).parent / "0.1.0/kernel-cache").iterdir())
}
OLD_BYTES = sum(map(len, OLD.values()))
CACHE = pathlib.Path("cache")

FORMAT_LINE = b"einfuse kernel, format 1\n"
FIELDS = ("name", "architecture", "compiler", "settings", "source", "log", "cubin")

Files = dict[str, bytes]
Command = Callable[..., dict[str, Any]]


def decode(entry: bytes) -> dict[str, bytes]:
    rest = entry.removeprefix(FORMAT_LINE).partition(b"\n")[2]
    fields = {}
    for name in FIELDS:
        length, _, rest = rest.partition(b"\n")
        fields[name], rest = rest[: int(length)], rest[int(length) + 1 :]
    return fields


def encode(fields: dict[str, bytes]) -> bytes:
    body = b"".join(b"%d\n%s\n" % (len(fields[name]), fields[name]) for name in FIELDS)
    fnv1a = 0xCBF29CE484222325
    for byte in body:
        fnv1a = (fnv1a ^ byte) * 0x100000001B3 % 2**64
    return b"%s%016x\n%s" % (FORMAT_LINE, fnv1a, body)


def fill_cache(files: Files) -> None:
    """The cache then holds only these, protected as its own are, and used longest ago in this order."""
    shutil.rmtree(CACHE, ignore_errors=True)
    CACHE.mkdir(0o700)
    for age, (name, contents) in enumerate(files.items()):
        (CACHE / name).write_bytes(contents)
        (CACHE / name).chmod(0o600)
        os.utime(CACHE / name, (1_600_000_000 + age,) * 2)


def cached() -> Files:
    return {path.name: path.read_bytes() for path in CACHE.iterdir()}


@pytest.fixture
def einfuse(program: pathlib.Path) -> Command:
    return lambda *arguments: json.loads(subprocess.check_output([program, *arguments, "--json"]))


@pytest.fixture(params=["own headers", "changed headers"])
def fresh(
    request: pytest.FixtureRequest, einfuse: Command, device_sources: pathlib.Path, monkeypatch: pytest.MonkeyPatch
) -> Files:
    """What PREPARE writes into an empty cache: in this build, and in one whose device headers have changed."""
    if request.param == "changed headers":
        changed = shutil.copytree(device_sources, pathlib.Path("device").absolute())
        with min(changed.rglob("*.hpp")).open("a") as header:
            header.write("// A later release.\n")
        monkeypatch.setenv("EINFUSE_DEVICE_SOURCES", str(changed))
    einfuse(*PREPARE)
    files = cached()
    assert files
    assert request.param == "own headers" or not files.keys() & OLD.keys()
    return files


def test_this_file_knows_the_format() -> None:
    """Otherwise the entries forged below would be refused as damaged, whatever their keys."""
    assert [encode(decode(entry)) for entry in OLD.values()] == list(OLD.values())


def test_old_entries_are_listed_sized_and_cleared(einfuse: Command) -> None:
    others = {"tuning.txt": b"einfuse tuning 1\n", "notes.txt": b"mine"}
    fill_cache(OLD | others)
    for action in ("size", "list"):
        report = einfuse("cache", action)
        assert (report["entries"], report["bytes"]) == (len(OLD), OLD_BYTES)
    listed = {row["file"]: (row["bytes"], row["compiler"]) for row in report["kernels"]}
    assert listed == {name: (len(entry), "NVRTC 13.0") for name, entry in OLD.items()}
    assert cached() == OLD | others

    assert einfuse("cache", "clear")["removed"] == len(OLD)
    assert cached() == others


def test_the_limit_removes_the_oldest_entries(einfuse: Command, monkeypatch: pytest.MonkeyPatch) -> None:
    name, entry = max(OLD.items(), key=lambda item: len(item[1]))
    stem = name.rpartition("-")[0]
    old = OLD | {f"{stem}-{copy:016x}.einfuse-kernel": entry for copy in range(2**20 // len(entry) + 1)}
    fill_cache(old)
    monkeypatch.setenv("EINFUSE_CACHE_MEGABYTES", "1")
    compiled = einfuse("prepare", "m->m", "f32:1000", "-e", "abs(acc)", "--gpu", "a100")["compiled"]

    files = cached()
    kept = [name for name in old if name in files]
    assert kept == list(old)[-len(kept) :]
    assert not files.keys() & OLD.keys()
    assert len(files) - len(kept) == compiled > 0
    assert 2**20 - len(entry) < sum(map(len, files.values())) <= 2**20


def test_prepare_works_beside_old_entries(einfuse: Command, fresh: Files) -> None:
    # A file's name holds a digest of its key, so the same name means the same kernel from the same headers.
    shared = fresh.keys() & OLD.keys()
    fill_cache(OLD)
    assert einfuse(*PREPARE)["compiled"] == len(fresh) - len(shared)
    assert einfuse(*PREPARE)["compiled"] == 0
    assert cached().keys() == fresh.keys() | OLD.keys()
    assert OLD.items() <= cached().items()

    usable = {row["file"] for row in einfuse("cache", "list")["kernels"] if row["usable"]}
    has_old_settings = any(decode(old)["settings"] in new for old in OLD.values() for new in fresh.values())
    assert fresh.keys() <= usable <= fresh.keys() | (OLD.keys() if has_old_settings else set())


def test_an_old_entry_does_not_serve_under_another_name(einfuse: Command, fresh: Files) -> None:
    for old_name, entry in OLD.items():
        fill_cache(dict.fromkeys(fresh, entry))
        assert einfuse(*PREPARE)["compiled"] == len(fresh.keys() - {old_name})
        assert {name for name, contents in cached().items() if contents == entry} <= {old_name}


def test_an_entry_serves_only_if_its_whole_key_matches(einfuse: Command, fresh: Files, program: pathlib.Path) -> None:
    name, entry = max(fresh.items(), key=lambda item: len(item[1]))
    # While this build writes the old format, its own entry gives a key that is wrong in just one part.
    fields = decode(entry if entry.startswith(FORMAT_LINE) else max(OLD.values(), key=len))
    forgeries = [fields | {part: fields[part] + b"0"} for part in ("name", "architecture", "settings", "source")]
    forgeries.append(fields | {"settings": fields["settings"].replace(b"headers ", b"headers 0")})

    def status_with(contents: bytes) -> int:
        fill_cache(fresh | {name: contents})
        return subprocess.run([program, *PREPARE], env=os.environ | {"EINFUSE_COMPILE": "never"}).returncode

    assert status_with(entry) == 0
    assert [status_with(encode(forged)) for forged in forgeries] == [3] * len(forgeries)


@pytest.mark.gpu
def test_a_gpu_runs_rightly_or_refuses_when_it_may_not_compile(einfuse: Command, program: pathlib.Path) -> None:
    if not einfuse("info")["gpus"]:
        pytest.skip("it needs a GPU")
    x = np.linspace(-1, 1, 1000, dtype=np.float32)
    np.save("x.npy", x)
    for function, expected in [("relu", np.maximum(x, 0)), ("abs", abs(x))]:
        fill_cache(OLD)
        output = pathlib.Path(f"{function}.npy")
        command = [program, "run", "m->m", "x.npy", "-e", f"{function}(acc)", "-o", output, "--device", "cuda"]
        if (status := subprocess.run(command, env=os.environ | {"EINFUSE_COMPILE": "never"}).returncode) != 0:
            assert (status, output.exists()) == (3, False)
            subprocess.run(command, check=True)
        np.testing.assert_array_equal(np.load(output), expected)
