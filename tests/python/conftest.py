import os
from collections.abc import Callable, Iterator
from typing import Any

import ml_dtypes  # noqa: F401  It teaches NumPy the names of its types.
import numpy as np
import pytest
from places import PLACES, Place

# JAX would otherwise take most of the GPU's memory from the other frameworks.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture(scope="session", autouse=True)
def private_inductor_cache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """PyTorch 2.11 reuses a graph that was cached on a CPU with wider vectors, and its loops then skip elements."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.mktemp("inductor")))
        yield


@pytest.fixture(scope="session", params=PLACES)
def place(request: pytest.FixtureRequest) -> Place:
    made: Place = request.param()
    return made


@pytest.fixture(scope="session")
def mutable_place(place: Place) -> Place:
    if not place.mutable:
        pytest.skip("its arrays are immutable")
    return place


@pytest.fixture
def normal() -> Callable[..., Any]:
    """Makes seeded f32 arrays of a given shape."""
    generator = np.random.default_rng(0)
    return lambda *shape: generator.standard_normal(shape, dtype=np.float32)


@pytest.fixture
def fresh_compiler() -> Iterator[None]:
    torch = pytest.importorskip("torch")
    torch.compiler.reset()
    # A cached graph would hide a change in what an operator decomposes into.
    with torch._functorch.config.patch(enable_autograd_cache=False):
        yield


@pytest.fixture
def small_slabs_of_rows(monkeypatch):
    """A mean or sum of a loss over more than 128 rows counts as large."""
    torch = pytest.importorskip("torch")
    monkeypatch.setattr("einfuse.torch._total_loss.SLAB_ROWS", 128)
    monkeypatch.setattr("einfuse.torch._total_loss.LEAST_FEATURES", 1)
    monkeypatch.setattr("einfuse.torch._total_loss.TYPES", (torch.bfloat16, torch.float64))


@pytest.fixture
def fused_at_any_size(monkeypatch: pytest.MonkeyPatch) -> None:
    """On a GPU, a fused layer would otherwise run its original code on inputs as small as the tests'."""
    monkeypatch.setattr("einfuse.torch._models.recipe.LEAST_GPU_ELEMENTS", 0)


@pytest.fixture
def any_gain(monkeypatch):
    """The longest cut that the library accepts is taken, whatever it gains on inputs as small as the tests'."""
    from einfuse.torch._compiler import graph_pass

    priced = graph_pass.gain_of
    monkeypatch.setattr(graph_pass, "gain_of", lambda cut, bare: priced(cut, bare) + len(cut.members))
