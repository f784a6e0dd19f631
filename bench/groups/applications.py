"""Contractions from applications, against torch.einsum and against the hardware's limit."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import einfuse as ef
import torch
from torch import Tensor

from bench.case import Array, Case, tolerance_of
from bench.groups.shapes import APPLICATION_VARIANTS, APPLICATIONS
from bench.limit import Demand, fewest_terms

TYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
    "c64": torch.complex64,
    "c128": torch.complex128,
}


def _dense_einsum(spec: str, *operands: Tensor) -> Tensor:
    return torch.einsum(spec, *operands).contiguous()


def _case(name: str, spec: str, shape: Sequence[int], type_name: str) -> Case:
    *operands, result = spec.replace("->", ",").split(",")
    extents = dict(zip(dict.fromkeys("".join(operands)), shape, strict=True))
    dtype = TYPES[type_name]
    elements = sum(math.prod(extents[mode] for mode in modes) for modes in [*operands, result])
    summed = "".join(mode for mode in extents if mode not in result)
    return Case(
        name=name,
        extents=extents,
        arrays=(*(Array(modes, dtype) for modes in operands[:-1]), Array(operands[-1], dtype, fan_in=summed)),
        ours=lambda *arrays: partial(ef.einsum, spec, *arrays),
        exact=partial(_dense_einsum, spec),
        results=(result,),
        sampled=max(result, key=extents.__getitem__, default=""),
        tolerance=tolerance_of(dtype),
        peers={"torch.einsum": partial(_dense_einsum, spec)},
        demand=Demand(elements * dtype.itemsize, fewest_terms(operands, result, extents), dtype),
    )


def applications() -> Iterator[Case]:
    return (_case(*row) for row in APPLICATIONS)


def variants() -> Iterator[Case]:
    return (_case(*row) for row in APPLICATION_VARIANTS)
