"""What the frozen programs take from the checkout. They cannot follow it when it changes, so this file does."""

import json
import os
import pathlib
import re
import subprocess

import einfuse as ef
import pytest

# JAX would otherwise take most of the GPU's memory from the other frameworks.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture(autouse=True)
def scratch(tmp_path: pathlib.Path, monkeypatch: pytest.MonkeyPatch) -> pathlib.Path:
    """Each test works in an empty directory. Its kernel cache, which also holds the tuning file, is "cache" there."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EINFUSE_CACHE_DIR", str(tmp_path / "cache"))
    for name in ("CACHE_MEGABYTES", "COMPILE", "DEVICE_SOURCES", "DUMP_DIR", "TUNING_FILE"):
        monkeypatch.delenv(f"EINFUSE_{name}", raising=False)
    return tmp_path


@pytest.fixture(scope="session")
def program() -> pathlib.Path:
    """The einfuse command. A CMake build holds the package in python/einfuse."""
    path = pathlib.Path(ef.__file__).absolute().parents[2] / "cli/einfuse"
    # A skip would turn these guards off with no word if the program moved.
    assert path.exists(), f"{path} is not built; `make test` builds it"
    return path


@pytest.fixture(scope="session")
def device_sources() -> pathlib.Path:
    """A value for EINFUSE_DEVICE_SOURCES."""
    return pathlib.Path(__file__).resolve().parents[2] / "device"


@pytest.fixture(scope="session")
def nvrtc_library(program: pathlib.Path) -> pathlib.Path:
    """A value for EINFUSE_NVRTC."""
    compiler = json.loads(subprocess.check_output([program, "info", "--json"]))["compiler"]
    found = re.fullmatch(r"NVRTC [\d.]+ \((.*)\)", compiler)
    assert found, compiler
    return pathlib.Path(found[1])
