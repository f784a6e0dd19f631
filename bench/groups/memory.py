"""Work that is bound by memory: permutations, row passes and degenerate products."""

from collections.abc import Iterator, Mapping
from functools import partial

import einfuse as ef
import torch
import torch.nn.functional as F
from torch import Tensor

from bench.case import Array, Case, Function, tolerance_of

F16, F32 = torch.float16, torch.float32

PERMUTATIONS = [
    ("mn->nm", (1024, 1024), F32),
    ("mn->nm", (4096, 4096), F32),
    ("mn->nm", (4095, 4093), F16),
    ("abcd->dcba", (72, 72, 72, 72), F16),
    ("abcd->dcba", (71, 71, 71, 71), F16),
    ("abcd->cbad", (96, 96, 96, 24), F16),
    ("abcd->cbad", (95, 95, 95, 23), F16),
    ("abc->bca", (64, 128, 128), F32),
]

PRODUCTS = [
    ("m,n->mn", (4096, 4096)),
    ("mn,mn->mn", (4096, 4096)),
    ("k,k->", (1 << 24,)),
    ("mk,k->m", (4096, 4096)),
    ("km,k->m", (4096, 4096)),
    ("bmk,bk->bm", (65536, 225, 4)),
    ("bmk,bkn->bmn", (65536, 8, 8, 8)),
    ("bmk,bnk->bmn", (65536, 8, 8, 8)),
]

# Each is an epilogue over "mn", its result's modes, and the same in PyTorch.
ROW_PASSES: dict[str, tuple[str, Function]] = {
    "softmax(acc, n)": ("mn", lambda x: x.softmax(-1)),
    "layer_norm(acc, n)": ("mn", lambda x: F.layer_norm(x, x.shape[-1:])),
    "f16(logsumexp(acc, n))": ("m", lambda x: x.logsumexp(-1)),
    "f16(sum(acc, m))": ("n", lambda x: x.sum(0)),
    "f16(max(abs(acc), m, n))": ("", lambda x: x.abs().amax()),
}


def _copy(*inputs: Tensor) -> Tensor:
    return max(inputs, key=Tensor.numel).clone()


def _case(spec: str, shape: tuple[int, ...], dtype: torch.dtype, eager: Function, **fields: object) -> Case:
    """`shape` follows the modes in the order of their first appearance."""
    operands, result = spec.split("->")
    extents: Mapping[str, int] = dict(zip(dict.fromkeys(operands.replace(",", "")), shape, strict=True))
    contracted = "".join(mode for mode in extents if mode not in result) if "," in operands else ""
    defaults = {
        "name": f"{spec} {'x'.join(map(str, shape))}",
        "extents": extents,
        "arrays": tuple(
            Array(modes, dtype, fan_in=contracted if position else "")
            for position, modes in enumerate(operands.split(","))
        ),
        "ours": lambda *inputs: partial(ef.einsum, spec, *inputs),
        "exact": eager,
        "results": (result,),
        "sampled": "",
        "tolerance": tolerance_of(dtype),
        "peers": {"eager": eager},
        "references": {"copy": _copy},
    }
    return Case(**(defaults | fields))  # type: ignore[arg-type]


def _dense_einsum(spec: str, *inputs: Tensor) -> Tensor:
    return torch.einsum(spec, *inputs).contiguous()


def _row_pass(epilogue: str, shape: tuple[int, int]) -> Case:
    result, eager = ROW_PASSES[epilogue]
    return _case(
        "mn->mn",
        shape,
        F16,
        eager,
        name=f"{epilogue} {shape[0]}x{shape[1]}",
        ours=lambda x: partial(ef.einsum, "mn->mn", x, epilogue=epilogue),
        results=(result,),
    )


def _padding_copy(shape: tuple[int, int]) -> Case:
    """Rows of odd length into aligned ones, as an operand is packed for TMA."""

    def padded(x: Tensor) -> Tensor:
        return x.new_empty(len(x), (x.shape[1] + 63) // 64 * 64)[:, : x.shape[1]]

    return _case(
        "mn->mn",
        shape,
        F16,
        lambda x: padded(x).copy_(x),
        name=f"pad {shape[0]}x{shape[1]}",
        ours=lambda x: partial(ef.einsum, "mn->mn", x, out=padded(x)),
    )


def memory() -> Iterator[Case]:
    yield _padding_copy((4095, 4093))
    for spec, shape, dtype in [*PERMUTATIONS, *((spec, shape, F16) for spec, shape in PRODUCTS)]:
        yield _case(spec, shape, dtype, partial(_dense_einsum, spec))
    for epilogue in ROW_PASSES:
        yield _row_pass(epilogue, (8192, 4096))
    yield _row_pass("softmax(acc, n)", (49152, 512))
    yield _row_pass("softmax(acc, n)", (1024, 50257))
    yield _row_pass("softmax(acc, n)", (4096, 32768))
    yield _row_pass("f16(sum(acc, m))", (8, 65536))
