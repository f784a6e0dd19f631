"""Bad arguments get an error that names the cause, and nothing is written."""

import pickle
from collections.abc import Callable
from typing import Any

import einfuse as ef
import numpy as np
import pytest

X, W = np.ones((4, 8), np.float32), np.ones((3, 8), np.float32)
SPEC = "mk,nk->mn"


def call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Callable[[], Any]:
    return lambda: function(*args, **kwargs)


def read_only(*shape: int) -> Any:
    array = np.zeros(shape, np.float32)
    array.flags.writeable = False
    return array


BAD_VALUES = {
    r"mode k is 8 .* but 3": call(ef.einsum, SPEC, X, W.T),
    "gleu": call(ef.einsum, SPEC, X, W, epilogue="gleu(acc)"),
    "unused": call(ef.einsum, SPEC, X, W, epilogue="acc", unused=1.0),
    "stream": call(ef.einsum, SPEC, X, W, epilogue="acc * stream", stream=1),
    "'operand 0' cannot name an input": call(ef.einsum, SPEC, X, W, **{"operand 0": X}),
    "followed by no operand": call(ef.einsum, SPEC),
    "has 2 dimensions, but .* needs 3": call(ef.einsum, X, [0, -1, 70]),
    "operand 0 is a number beyond 65504": call(ef.einsum, ",ij", 1e6, X.astype(np.float16)),
    "operand 1 is a number beyond 1.79769e": call(ef.einsum, "ij,", X.astype(np.float64), -(10**400)),
    "precision is 'low'": call(ef.linear, X, W, precision="low"),
    "reduction is 'max'": call(ef.linear_cross_entropy, X, W, np.zeros(4, np.int64), reduction="max"),
    "linear: out is read-only": call(ef.linear, X, W, out=read_only(4, 3)),
    "linear: out is empty": call(ef.linear, X, W, out=()),
    "4x4": call(ef.linear, X, W, out=np.zeros((4, 4), np.float32)),
    "x has strides .* that split": call(ef.linear, np.zeros((4, 8), "f4,i1")["f0"], W),
    "align": call(ef.linear, np.zeros(129, np.uint8)[1:].view(np.float32).reshape(4, 8), W),
}

BAD_TYPES = {
    "linear: x must be a NumPy, PyTorch, CuPy or JAX array, not set": call(ef.linear, {1.0}, W),
    "linear: weight must be an array, not None": call(ef.linear, X, None),
    "linear: bias must be an array, not 1.5": call(ef.linear, X, W, 1.5),
    "linear: bias must be an array or a number, not range": call(ef.linear, X, W, range(3)),
    "scale must be an array or a number": call(ef.einsum, SPEC, X, W, epilogue="scale * acc", scale=None),
    "within 64 bits": call(ef.einsum, SPEC, X, W, epilogue="scale * acc", scale=2**64),
    "give a spec and then the operands": call(ef.einsum, X, W),
    "weight has the element type int16": call(ef.linear, X, W.astype(np.int16)),
    "x has the element type object": call(ef.linear, X.astype(object), W),
    "einsum has no 'dtype'.*out_dtype": call(ef.einsum, SPEC, X, W, dtype=np.float16),
    "out_dtype is 'half'; choose from bool": call(ef.linear, X, W, out_dtype="half"),
    "foreign byte order": call(ef.linear, X.astype(">f4"), W),
    "masked array": call(ef.linear, np.ma.masked_less(X, 0), W),
    "activation must be a string": call(ef.linear, X, W, activation=np.tanh),
    "eps must be a real number": call(ef.linear_layernorm, X, W, W[:, 0], eps="small"),
    "linear has no argument 'activaton'": call(ef.linear, X, W, activaton="relu"),
    "out must be an array or a tuple of arrays, not int": call(ef.linear, X, W, out=3),
    "must be a call such as ef.linear": call(ef.plan, np.matmul, X, W),
}


@pytest.mark.parametrize("message", BAD_VALUES)
def test_bad_values(message: str) -> None:
    with pytest.raises(ValueError, match=message) as caught:
        BAD_VALUES[message]()
    assert isinstance(caught.value, ef.Error)


@pytest.mark.parametrize("message", BAD_TYPES)
def test_bad_types(message: str) -> None:
    with pytest.raises(TypeError, match=message) as caught:
        BAD_TYPES[message]()
    assert isinstance(caught.value, ef.Error)


def test_an_overlap_is_refused_even_with_a_cached_plan() -> None:
    a, b = np.ones((8, 8), np.float32), np.ones((8, 8), np.float32)
    ef.gemm(a, b, out=np.empty_like(a))
    with pytest.raises(ef.ValueError, match="overlap"):
        ef.gemm(a, b, out=a)
    assert (a == 1).all()


@pytest.mark.parametrize("text", ["acc + é", "acc\0 + 1", "acc + 😀"])
def test_foreign_characters_get_an_error(text: str) -> None:
    with pytest.raises(ef.ValueError):
        ef.einsum(SPEC, X, W, epilogue=text)


def test_errors_cross_processes() -> None:
    assert type(pickle.loads(pickle.dumps(ef.ValueError("text")))) is ef.ValueError
