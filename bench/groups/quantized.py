"""Quantised weights beside bf16 rows, and FP8 with block scales."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import einfuse as ef
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from bench.case import Array, Case, tolerance_of
from bench.groups.fusions import BF16, F32
from bench.groups.products import LINEAR, Shape, label

U8, FP8 = torch.uint8, torch.float8_e4m3fn
#: Llama-3-8B's up projection, and then other layers of it and of Qwen2.5-7B.
WEIGHT_SHAPES = [(rows, 14336, 4096) for rows in (1, 16, 64, 256, 4096)]
OTHER_WEIGHT_SHAPES = [(1, 4096, 14336), (16, 4096, 4096), (8, 18944, 3584), (1024, 3584, 18944)]
#: DeepSeek-V3's projections, and a cube.
FP8_SHAPES = [(4096, 7168, 2048), (4096, 4096, 7168), (4096, 4096, 4096), (64, 7168, 2048), (64, 4096, 7168)]
_BLOCK = 128
_E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]


def _between(modes: str, dtype: torch.dtype, low: float, high: float) -> Array:
    def draw(extents: Mapping[str, int]) -> Tensor:
        return torch.empty([extents[mode] for mode in modes]).uniform_(low, high)

    return Array(modes, dtype, draw=draw)


def _spread(table: Tensor, block: tuple[int, int], like: Tensor) -> Tensor:
    return table.repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)[: len(like), : like.shape[1]]


def _decoded(format: str, block: tuple[int, int], codes: Tensor, scales: Tensor, zeros: Tensor | None = None) -> Tensor:
    """In plain PyTorch, from f64 copies too."""
    values, scales = codes.double(), scales.double()
    if format in ("u4", "e2m1"):
        values = torch.stack([values % 16, values // 16], -1).flatten(1)
    if format == "e2m1":
        values = values.new_tensor(_E2M1 + [-x for x in _E2M1])[values.long()]
        scales = (scales - 127).exp2()
    if zeros is not None:
        values = values - _spread(zeros.double(), block, values)
    return values * _spread(scales, block, values)


def _weight_case(name: str, shape: Shape, format: str, group: int, weight: list[Array]) -> Case:
    """A group of 0 is a whole row. With no scales the weight is a plain array."""
    decoded = WeakIdKeyDictionary()

    def values(*parts: Tensor) -> Tensor:
        return _decoded(format, (1, group or parts[0].shape[1]), *parts) if parts[1:] else parts[0].double()

    def ours(x: Tensor, *parts: Tensor) -> partial[Any]:
        if not parts[1:]:
            return partial(ef.einsum, LINEAR, x, parts[0])
        w = ef.Quantized(*parts, block=(1, group or x.shape[1]), format=format)
        return partial(ef.einsum, LINEAR, x, w if "unprepared" in name else w.prepare())

    def cublas(x: Tensor, *parts: Tensor) -> Tensor:
        if parts[0] not in decoded:
            decoded[parts[0]] = values(*parts).to(BF16)
        return F.linear(x, decoded[parts[0]])

    return Case(
        name=f"{name}, {label(*shape)}",
        extents=dict(zip("mnk", shape, strict=True)),
        blocks={"c": ("k", 2), "g": ("k", group or shape[2])},
        arrays=(Array("mk", BF16), *weight),
        ours=ours,
        exact=lambda x, *parts: x @ values(*parts).T,
        results=("mn",),
        sampled="m",
        tolerance=tolerance_of(BF16),
        peers={},
        references={"bf16 cuBLAS": cublas},
        unit=2,
    )


def weights() -> Iterator[Case]:
    codes, scales = _between("nc", U8, 0, 256), _between("ng", BF16, 0.002, 0.004)
    for shape in WEIGHT_SHAPES + OTHER_WEIGHT_SHAPES:
        yield _weight_case("u4 in groups of 128", shape, "u4", 128, [codes, scales, _between("ng", U8, 6, 10)])
    for shape in WEIGHT_SHAPES:
        yield _weight_case("MXFP4", shape, "e2m1", 32, [codes, _between("ng", U8, 118, 122)])
    yield _weight_case("u4, unprepared", WEIGHT_SHAPES[1], "u4", 128, [codes, scales, _between("ng", U8, 6, 10)])
    for shape in [(rows, 14336, 4096) for rows in (1, 16, 32)]:
        integers, floats = Array("nk", torch.int8), Array("nk", FP8)
        yield _weight_case("i8 by row", shape, "i8", 0, [integers, scales])
        yield _weight_case("FP8 in groups of 128", shape, "e4m3", 128, [floats, _between("ng", F32, 0.01, 0.02)])
        yield _weight_case("plain i8", shape, "i8", 0, [integers])
        yield _weight_case("plain FP8", shape, "e4m3", 0, [floats])


def _scaled_product(x: Tensor, w: Tensor, of_x: Tensor, of_w: Tensor) -> Tensor:
    return _decoded("e4m3", (1, _BLOCK), x, of_x) @ _decoded("e4m3", (_BLOCK, _BLOCK), w, of_w).T


def _scaled(x: Tensor, w: Tensor, of_x: Tensor, of_w: Tensor) -> partial[Any]:
    return partial(
        ef.einsum, LINEAR, ef.Quantized(x, of_x, block=(1, _BLOCK)), ef.Quantized(w, of_w, block=(_BLOCK,) * 2)
    )


def _with_one_scale() -> Callable[..., Tensor]:
    ones: dict[torch.device, Tensor] = {}

    def cublas(x: Tensor, w: Tensor, *_: Tensor) -> Tensor:
        if x.device not in ones:
            ones[x.device] = torch.ones((), device=x.device)
        return torch._scaled_mm(x, w.T, ones[x.device], ones[x.device], out_dtype=BF16)

    return cublas


def block_scaled() -> Iterator[Case]:
    for shape in FP8_SHAPES:
        yield Case(
            name=label(*shape),
            extents=dict(zip("mnk", shape, strict=True)),
            blocks={"b": ("n", _BLOCK), "g": ("k", _BLOCK)},
            arrays=(Array("mk", FP8), Array("nk", FP8), _between("mg", F32, 0.5, 1), _between("bg", F32, 0.01, 0.02)),
            ours=_scaled,
            exact=_scaled_product,
            results=("mn",),
            sampled="m",
            tolerance=tolerance_of(BF16),
            peers={},
            references={"FP8 cuBLAS": _with_one_scale()},
            unit=16,
        )


def requantized() -> Iterator[Case]:
    """SwiGLU, and then the FP8 codes and scales that the next product reads. N counts both halves of the weight."""
    m, n, k = 4096, 14336, 4096
    epilogue = "h = silu(acc[p=0]) * acc[p=1]; s = maximum(max(abs(h), n), 1e-10) / 448; return e4m3(h * (1 / s)), s"

    def ours(x: Tensor, w: Tensor, of_x: Tensor, of_w: Tensor) -> partial[Any]:
        weight = ef.Quantized(w, of_w[:, :, None], block=(1, 1, _BLOCK, _BLOCK))
        return partial(ef.einsum, "mk,pbnk->mpbn", ef.Quantized(x, of_x, block=(1, _BLOCK)), weight, epilogue=epilogue)

    def exact(x: Tensor, w: Tensor, of_x: Tensor, of_w: Tensor) -> tuple[Tensor, Tensor]:
        weight = _decoded("e4m3", (w.shape[2], _BLOCK), w.flatten(0, 2), of_w.flatten(0, 1))
        gate, up = (_decoded("e4m3", (1, _BLOCK), x, of_x) @ weight.T).unflatten(1, w.shape[:3]).unbind(1)
        scales = (h := F.silu(gate) * up).abs().amax(-1) / 448
        return h / scales[..., None], scales

    def plain(x: Tensor, w: Tensor, of_x: Tensor, of_w: Tensor) -> Tensor:
        weight = ef.Quantized(w.flatten(0, 2), of_w.flatten(0, 1), block=(w.shape[2], _BLOCK))
        return ef.einsum(LINEAR, ef.Quantized(x, of_x, block=(1, _BLOCK)), weight)

    yield Case(
        name=label(m, n, k),
        extents={"m": m, "p": 2, "b": n // 2 // _BLOCK, "n": _BLOCK, "k": k},
        blocks={"g": ("k", _BLOCK)},
        arrays=(Array("mk", FP8), Array("pbnk", FP8), _between("mg", F32, 0.5, 1), _between("pbg", F32, 0.01, 0.02)),
        ours=ours,
        exact=exact,
        results=("mbn", "mb"),
        sampled="m",
        tolerance=tolerance_of(FP8) / 4,
        peers={},
        references={"plain": plain},
    )
