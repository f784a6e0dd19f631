"""Reference formulas in f64, which share nothing with the library."""

import math
from typing import Any

import numpy as np


def wide(array: Any) -> Any:
    return np.asarray(array).astype(np.complex128 if np.iscomplexobj(array) else np.float64)


def gelu(x: Any) -> Any:
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


def logsumexp(x: Any) -> Any:
    return np.logaddexp.reduce(x, axis=-1)


def softmax(x: Any) -> Any:
    return np.exp(x - logsumexp(x)[..., None])


def layer_norm(x: Any, eps: float = 1e-5) -> Any:
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps)


def philox(counter, key):
    """Philox2x32-10 of an array of 64-bit counters: the two words of each result."""
    first, second = counter & 0xFFFFFFFF, counter >> 32
    for _ in range(10):
        product = first * 0xD256D193
        first, second, key = product >> 32 ^ key ^ second, product & 0xFFFFFFFF, (key + 0x9E3779B9) % 2**32
    return first, second


def uniform(seed, shape):
    *rows, column = np.indices(shape, np.uint64)
    counter = np.zeros(shape, np.uint64)
    for coordinate in rows:
        counter = (counter + coordinate) * 6364136223846793005
    counter += column // 2 + (seed % 2**64 >> 32) * 0x9E3779B97F4A7C15 % 2**64
    return (np.choose((column % 2).astype(int), philox(counter, seed % 2**32)) >> 8) / 2**24


def argtopk(x, k, axis=-1):
    """NumPy sorts NaN last, and keeps the order of equal values."""
    rising = np.argsort(np.flip(x, axis), axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(rising, axis).take(range(k), axis)


def assert_close(actual: Any, expected: Any, tolerance: float = 2e-6) -> None:
    """The tolerance is a share of the largest expected value. The default suits short sums in f32."""
    assert actual.shape == np.shape(expected)
    bound = tolerance * np.abs(expected).max()
    np.testing.assert_allclose(wide(actual), expected, rtol=0, atol=bound, equal_nan=False)


#: A mode in brackets counts the arrays of a stack.
STACKS_AND_SUMS = [
    *("mk,[g]nk->mgn", "[g]mk,nk->gnm", "mk,[h]kn->hmn", "mk,[w]nk->mwn", "mk,[u]nk->mun", "gmk,[g]nk->gmn"),
    *("[g]mk,[g]nk->gmn", "[g]mk,[h]nk->ghmn", "mgn,[g]nk->mk", "[g]mk,[g]nk->mn", "[g]mk,[h]nk->mn", "mk,[g]nk->mn"),
    *("[g]mk->mg", "[g]mk->m", "mk,[g]nr->gmn", "mk,[g]kr,rn->mgn", "mz,[g]nz->mgn", "zk,[g]nk->zgn", "mgg,[g]n->mn"),
    *("mk,nk + mr,nr -> mn", "mk,nk + mk,kr,rn + nm -> mn", "mk,nk + mz,nz -> mn", "mz,nz + mz,nz -> mn", "k,k + r ->"),
    *("mk,[g]nk + gmr,[g]nr -> gmn", "mk,[g]nk + mr,nr -> mn", "...k,nk + ...r,rn -> ...n"),
]
_EXTENTS = {"m": 5, "n": 7, "k": 4, "r": 3, "g": 2, "h": 3, "w": 6, "u": 1, "z": 0, ".": 2}


def integer_operands(spec: str, dtype: Any) -> tuple[str, list[Any]]:
    """The spec without brackets, and small operands whose sums are exact. A stack is a list."""
    generator, operands = np.random.default_rng(0), []
    for modes in spec.partition("->")[0].replace("+", ",").replace("...", ".").split(","):
        shape = [_EXTENTS[mode] for mode in modes if mode in _EXTENTS]
        real, imag = generator.integers(-2, 3, (2, *shape))
        array = real > 1 if dtype == np.bool_ else (real + 1j * imag if dtype == np.complex64 else real).astype(dtype)
        operands.append([one.copy() for one in array] if "[" in modes else array)
    return spec.replace("[", "").replace("]", ""), operands


def sum_of_einsums(framework: Any, spec: str, operands: list[Any]) -> Any:
    summands, output = spec.split("->")
    arrays = iter([framework.stack(x) if isinstance(x, list) else x for x in operands])
    parts = [
        framework.einsum(f"{one}->{output}", *(next(arrays) for _ in one.split(","))) for one in summands.split("+")
    ]
    return sum(parts[1:], parts[0])


#: A selector is written with a capital first: "Sme" is the segments "me", and "Omt" is the one-hot "mt".
SELECTIONS = [
    *["Sme,mk,enk->mn", "Sme,mk,ekn->nm", "Sme,mn,mk->enk", "Sme,Omt,tk,egnk->mgn", "Sme,Omt,tk,mn->enk"],
    *["Omt,mn->tn", "Omt,tk->mk", "tk,Omt,nk->mn", "Omgt,mg,tk->mk", "Omgt,mk->tk", "Omt,Sme,mk,enk->tn"],
    *["Sme,mk->ek", "Sme,ek->mk", "Sme,mk->k", "Sme,mk->mek", "Omt,mt->m", "Omt,Ome,tk,ek->m", "Omt,Ont,tk->mnk"],
    *["Omt,Ote,ek->mk", "Sme,Sne,ek->mnk", "Smm,mk->k", "Omm,mk->mk", "Ot,tk->k", "Sue,uk,ekn->un", "Smu,mk,ukn->mn"],
    *["Omu,uk->mk", "Sze,zk,ekn->zn", "Sze,zk,zn->ekn", "Smz,mk,zkn->mn", "Omz,zk->mk", "Ozt,zk->tk"],
    *["Sme,mk,enk + mr,nr->mn", "Omt,tn + mk,nk->mn", "O.mt,tk->.mk", "Sme,mk,ekr,ern->mn"],
]


def selection_operands(spec, dtype, extents=_EXTENTS | {"m": 9, "e": 4, "t": 6}):
    """The plain spec, and for each operand an array, or else a selector's kind, integers, extent and dense array."""
    generator, operands = np.random.default_rng(len(spec)), []
    for item in spec.partition("->")[0].replace("+", ",").replace(" ", "").split(","):
        shape = [extents[mode] for mode in item.lstrip("SO")]
        if item[0] == "S":
            ends = np.sort(generator.integers(0, shape[0] + 1, shape[1]))
            group = np.searchsorted(ends, np.arange(shape[0]), side="right")
            operands.append(("segments", ends, shape[0], (group[:, None] == np.arange(shape[1])).astype(dtype)))
        elif item[0] == "O":
            index = np.asarray(generator.integers(-1, shape[-1], shape[:-1], dtype=np.int32))
            operands.append(("one_hot", index, shape[-1], (index[..., None] == np.arange(shape[-1])).astype(dtype)))
        else:
            real, imaginary = generator.integers(-2, 3, (2, *shape))
            operands.append((real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype))
    return spec.replace("S", "").replace("O", "").replace(".", "..."), operands


FORMATS = ["u4", "i4", "e2m1", "u8", "i8", "e4m3", "e5m2"]
_CODE_VALUES = {
    "u4": np.arange(16.0),
    "i4": (np.arange(16.0) + 8) % 16 - 8,
    "e2m1": np.outer([1, -1], [0, 0.5, 1, 1.5, 2, 3, 4, 6]).ravel(),
}


def decoded(weight, get=np.asarray):
    """What an unprepared `Quantized` stands for, in f64."""
    codes, scales = get(weight.codes), get(weight.scales)
    if weight.format in _CODE_VALUES:
        codes = _CODE_VALUES[weight.format][np.stack([codes % 16, codes // 16], -1)].reshape(weight.shape)
    blocks = np.ix_(*[np.arange(extent) // length for extent, length in zip(weight.shape, weight.block, strict=True)])
    zeros = 0 if weight.zeros is None else wide(get(weight.zeros))[blocks]
    return (wide(codes) - zeros) * (2 ** (wide(scales) - 127) if scales.dtype == np.uint8 else wide(scales))[blocks]
