"""Tensor contractions against torch.einsum and against the bare product of the same size."""

import dataclasses
import math
import string
from collections.abc import Iterator, Mapping
from functools import partial

import einfuse as ef
import torch
from torch import Tensor

from bench.case import Array, Case, tolerance_of
from bench.groups.shapes import TCCG

# The three commands that CUTLASS's example 51 documents, as row-major specs.
GETT = [
    ("km,nk->nm", {"m": 4096, "n": 4096, "k": 4096}),
    ("klm,lnk->nml", {"m": 128, "n": 128, "k": 128, "l": 64}),
    ("akblm,lqpnk->lnqpbam", {"m": 32, "a": 32, "b": 3, "n": 128, "k": 128, "l": 4, "p": 3, "q": 3}),
]


def _modes_of(spec: str) -> list[str]:
    return spec.replace("->", ",").split(",")


def _bare(spec: str, a: Tensor, b: Tensor, wide: bool = False) -> Tensor:
    """cuBLAS on the same memory, read as dense K-major matrices."""
    a_modes, b_modes, result_modes = _modes_of(spec)
    shared = {mode: extent for mode, extent in zip(a_modes, a.shape, strict=True) if mode in b_modes}
    batch = math.prod(extent for mode, extent in shared.items() if mode in result_modes)
    depth = math.prod(shared.values()) // batch
    a, b = a.view(batch, -1, depth), b.view(batch, -1, depth).mT
    multiply, operands = (torch.bmm, (a, b)) if batch > 1 else (torch.mm, (a[0], b[0]))
    return multiply(*operands, out_dtype=torch.float32) if wide and a.is_cuda else multiply(*operands)


def contraction(spec: str, extents: Mapping[str, int], dtype: torch.dtype) -> Case:
    a_modes, b_modes, result_modes = _modes_of(spec)
    contracted = "".join(mode for mode in b_modes if mode not in result_modes)

    def eager(a: Tensor, b: Tensor) -> Tensor:
        return torch.einsum(spec, a, b).contiguous()

    return Case(
        name=spec,
        extents=extents,
        arrays=(Array(a_modes, dtype), Array(b_modes, dtype, fan_in=contracted)),
        ours=lambda a, b: partial(ef.einsum, spec, a, b),
        exact=eager,
        results=(result_modes,),
        sampled=max(result_modes, key=extents.__getitem__),
        tolerance=tolerance_of(dtype),
        peers={"torch.einsum": eager},
        references={"bare": partial(_bare, spec)},
    )


def _tccg(dtype: torch.dtype, less: int = 0) -> Iterator[Case]:
    for spec, extents in TCCG:
        named = {mode: extent - less for mode, extent in zip(string.ascii_lowercase, extents, strict=False)}
        yield contraction(spec, named, dtype)


def tccg() -> Iterator[Case]:
    return _tccg(torch.float16)


def tccg_odd() -> Iterator[Case]:
    return (dataclasses.replace(case, references={}) for case in _tccg(torch.float16, less=1))


def tccg_f64() -> Iterator[Case]:
    return _tccg(torch.float64)


def _gett(spec: str, extents: Mapping[str, int]) -> Case:
    plain = contraction(spec, extents, torch.float16)

    def eager(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
        result = torch.empty_like(c, dtype=torch.promote_types(c.dtype, torch.float32))
        return torch.add(torch.einsum(spec, a, b), c, out=result)

    return dataclasses.replace(
        plain,
        arrays=(*plain.arrays, Array(plain.results[0], torch.float16)),
        ours=lambda a, b, c: partial(ef.einsum, spec, a, b, epilogue="f32(acc + c[...])", c=c),
        exact=eager,
        # Tensor cores truncate as they accumulate.
        tolerance=1e-4,
        peers={"torch.einsum": eager},
        references={"bare": lambda a, b, c: _bare(spec, a, b, wide=True)},
    )


def gett() -> Iterator[Case]:
    return (_gett(spec, extents) for spec, extents in GETT)
