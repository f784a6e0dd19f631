"""Plain matrix products against cuBLAS."""

import dataclasses
from collections.abc import Iterator
from functools import partial
from typing import Any

import einfuse as ef
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from bench.case import Array, Case, tolerance_of
from bench.groups.shapes import DEEPBENCH

Shape = tuple[int, int, int]

DENSE: list[Shape] = [
    (1024, 1024, 1024),
    (2048, 2048, 2048),
    (4096, 4096, 4096),
    (8192, 8192, 8192),
    (4096, 3072, 768),
    (4096, 768, 3072),
    (4096, 768, 768),
    (8192, 14336, 4096),
    (8192, 4096, 14336),
    (8192, 8192, 128),
]
SKINNY: list[Shape] = [
    (1, 4096, 4096),
    (16, 4096, 4096),
    (16, 14336, 4096),
    (128, 4096, 4096),
    (512, 4096, 4096),
    (256, 256, 65536),
]
ODD: list[Shape] = [(4096, 50257, 768), (4095, 4097, 4093)]
CUBE: Shape = (4096, 4096, 4096)
LINEAR = "mk,nk->mn"


def label(*extents: int) -> str:
    return "x".join(map(str, extents))


def product(
    shape: Shape, spec: str = LINEAR, dtype: torch.dtype = torch.bfloat16, name: str = "", tf32: bool = False
) -> Case:
    a_modes, b_modes, result_modes = spec.replace("->", ",").split(",")

    def cublas(a: Tensor, b: Tensor) -> Tensor:
        a, b = a if a_modes == "mk" else a.T, b if b_modes == "kn" else b.T
        return a @ b if result_modes == "mn" else b.T @ a.T

    return Case(
        name=name or (label(*shape) if spec == LINEAR else f"{spec} {label(*shape)}"),
        extents=dict(zip("mnk", shape, strict=True)),
        arrays=(Array(a_modes, dtype), Array(b_modes, dtype, fan_in="k" if dtype.itemsize > 1 else "")),
        ours=lambda a, b: partial(ef.einsum, spec, a, b, precision="tf32" if tf32 else "highest"),
        exact=cublas,
        results=(result_modes,),
        sampled="m" if shape[0] >= shape[1] else "n",
        tolerance=0 if dtype == torch.int8 else tolerance_of(dtype if dtype.itemsize > 1 else torch.bfloat16, tf32),
        peers={"cuBLAS": cublas},
        tf32=tf32,
    )


def on_ampere_kernels(case: Case) -> Case:
    def ours(*inputs: Tensor) -> partial[Any]:
        return partial(case.ours(*inputs), options="family=sm80")

    return dataclasses.replace(case, ours=ours)


def dense() -> Iterator[Case]:
    return map(product, DENSE)


def layouts() -> Iterator[Case]:
    return (product(shape, spec) for spec in ("mk,kn->mn", "km,nk->mn", "km,kn->mn") for shape in DENSE)


def skinny() -> Iterator[Case]:
    return map(product, SKINNY)


def aligned_to_16() -> Iterator[Case]:
    """Rows that start at multiples of 16 bytes, but not of a cache line's 128."""
    yield product((5136, 5120, 5136), "km,nk->nm")
    yield product((4232, 1032, 2304), "mk,kn->mn")
    yield product((3080, 6152, 1544))
    yield product((2056, 3592, 7000), "km,kn->mn")


class _Aligned:
    """Our product on copies of the operands whose extents are rounded up to 16 bytes."""

    def __init__(self) -> None:
        self._copies = WeakIdKeyDictionary()

    def __call__(self, *operands: Tensor) -> Any:
        for operand in operands:
            if operand not in self._copies:
                rows, columns = operand.shape
                self._copies[operand] = torch.nn.functional.pad(operand, (0, -columns % 8, 0, -rows % 8))
        return ef.einsum(LINEAR, *(self._copies[operand] for operand in operands))


def odd() -> Iterator[Case]:
    return (dataclasses.replace(product(shape), references={"aligned": _Aligned()}) for shape in ODD)


class _ScaledProduct:
    """cuBLASLt's FP8 product, whose scales must lie on the device."""

    def __init__(self) -> None:
        self._one: Tensor | None = None

    def __call__(self, x: Tensor, w: Tensor) -> Tensor:
        if self._one is None:
            self._one = torch.ones((), device=x.device)
        return torch._scaled_mm(x, w.T, self._one, self._one, out_dtype=torch.bfloat16)


def types() -> Iterator[Case]:
    yield product(CUBE, dtype=torch.float16, name="f16")
    yield product(CUBE, dtype=torch.float32, name="f32 as TF32", tf32=True)
    yield product(CUBE, "mk,kn->mn", torch.float32, name="f32 as TF32, row-major", tf32=True)
    yield product(CUBE, dtype=torch.float32, name="f32")
    yield product(CUBE, dtype=torch.float64, name="f64")
    yield product(CUBE, dtype=torch.complex64, name="c64 as TF32", tf32=True)
    yield product(CUBE, dtype=torch.complex128, name="c128")
    fp8 = product(CUBE, dtype=torch.float8_e4m3fn, name="e4m3 to bf16")
    yield dataclasses.replace(fp8, peers={"cuBLAS": _ScaledProduct()})
    integers = product(CUBE, dtype=torch.int8, name="i8 to i32")
    yield dataclasses.replace(integers, peers={"cuBLAS": lambda x, w: torch._int_mm(x, w.T)})


def ampere() -> Iterator[Case]:
    return (on_ampere_kernels(product((size, size, size), dtype=torch.float16)) for size in (4096, 8192))


def deepbench() -> Iterator[Case]:
    return (product(shape, spec) for spec, shapes in DEEPBENCH.items() for shape in shapes)
