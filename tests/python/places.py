"""The frameworks and devices that the tests put their arrays on."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

#: JAX is installed together with PyTorch, so its tests run with PyTorch's.
WITH_JAX = pytest.mark.torch


@dataclasses.dataclass(frozen=True)
class Place:
    name: str
    #: Copies a NumPy array here.
    put: Callable[[Any], Any]
    #: Copies an array from here to NumPy.
    get: Callable[[Any], Any]
    on_gpu: bool = False
    #: Whether slices are views, and can be written.
    mutable: bool = True
    negative_strides: bool = True


def _numpy() -> Place:
    return Place("numpy", np.array, np.asarray)


def _torch(device: str) -> Place:
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")

    # Bytes carry the types that PyTorch cannot take from NumPy.
    def put(array: Any) -> Any:
        tensor = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name))
        if array.size:
            tensor.view(-1).view(torch.uint8).copy_(torch.from_numpy(array.flatten().view(np.uint8)))
        return tensor.to(device)

    def get(tensor: Any) -> Any:
        dense = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.flatten())
        dtype = str(tensor.dtype).removeprefix("torch.")
        return np.frombuffer(bytes(dense.view(torch.uint8).numpy()), dtype).reshape(tensor.shape)

    return Place(f"torch-{device}", put, get, on_gpu=device == "cuda", negative_strides=False)


def _cupy() -> Place:
    cupy = pytest.importorskip("cupy")
    if not cupy.is_available():
        pytest.skip("no GPU")
    return Place("cupy", cupy.array, cupy.asnumpy, on_gpu=True)


def _jax() -> Place:
    jax = pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", True)
    return Place("jax", jax.numpy.array, np.asarray, on_gpu=jax.default_backend() == "gpu", mutable=False)


PLACES = [
    pytest.param(_numpy, id="numpy"),
    pytest.param(lambda: _torch("cpu"), id="torch-cpu", marks=pytest.mark.torch),
    pytest.param(lambda: _torch("cuda"), id="torch-cuda", marks=[pytest.mark.torch, pytest.mark.gpu]),
    pytest.param(_cupy, id="cupy", marks=pytest.mark.gpu),
    pytest.param(_jax, id="jax", marks=[WITH_JAX, pytest.mark.gpu]),
]
