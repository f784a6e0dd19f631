"""Products with fused work, against PyTorch and against the bare products."""

import dataclasses
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import einfuse as ef
import torch
import torch.nn.functional as F
from torch import Tensor

from bench.case import Array, Case, Function, tolerance_of
from bench.groups.products import label, on_ampere_kernels

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
VOCABULARIES = [(8192, 128256, 4096), (8192, 50304, 768)]


def fusion(modes: str, shape: Sequence[int], arrays: Sequence[Array], eager: Function, **fields: Any) -> Case:
    """A case whose peers are `eager` and torch.compile of it. By default its operands are those of a linear layer."""
    defaults: dict[str, Any] = {
        "name": label(*shape),
        "results": ("mn",),
        "sampled": "m",
        "tolerance": tolerance_of(arrays[0].dtype, fields.get("tf32", False)),
        "peers": {"eager": eager},
        "compilable": eager,
        "references": {"bare": lambda x, w, *_: F.linear(x, w)},
    }
    extents = dict(zip(modes, shape, strict=True))
    return Case(extents=extents, arrays=tuple(arrays), exact=eager, **(defaults | fields))


def widened(x: Tensor) -> Tensor:
    """At least f32, as a loss is computed in practice."""
    return x.to(torch.promote_types(x.dtype, F32))


def _linear_gelu(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(F.linear(x, w, bias))


def linear_gelu(shape: Sequence[int]) -> Case:
    return fusion(
        "mnk",
        shape,
        [Array("mk", BF16), Array("nk", BF16, "k"), Array("n", BF16)],
        _linear_gelu,
        ours=lambda x, w, bias: partial(ef.linear, x, w, bias, activation="gelu"),
        # cuBLASLt's epilogue is the tanh approximation.
        peers={
            "eager": _linear_gelu,
            "cuBLASLt": lambda x, w, bias: torch._addmm_activation(bias, x, w.T, use_gelu=True),
        },
    )


def gelu() -> Iterator[Case]:
    return map(linear_gelu, [(4096, 3072, 768), (16384, 4096, 1024)])


def hardswish() -> Iterator[Case]:
    for size in (1024, 4096):
        yield fusion(
            "mnk",
            (size, size, size),
            [Array("mk", F32), Array("kn", F32, "k"), Array("mn", F32)],
            lambda a, b, c: F.hardswish(torch.addmm(c, a, b)),
            ours=lambda a, b, c: partial(ef.gemm, a, b, c, activation="hardswish", precision="tf32"),
            references={"bare": lambda a, b, c: F.linear(a, b.view(b.shape[::-1]))},
            tf32=True,
        )


def _swiglu(x: Tensor, w: Tensor) -> Tensor:
    gate, value = F.linear(x, w.flatten(0, 1)).chunk(2, dim=-1)
    return F.silu(gate) * value


def gated(shape: Sequence[int]) -> Case:
    m, n, k = shape
    return fusion(
        "mgnk",
        (m, 2, n // 2, k),
        [Array("mk", BF16), Array("gnk", BF16, "k")],
        _swiglu,
        name=label(m, n, k),
        ours=lambda x, w: partial(ef.einsum, "mk,gnk->mgn", x, w, epilogue="silu(acc[g=0]) * acc[g=1]"),
        references={"bare": lambda x, w: F.linear(x, w.flatten(0, 1))},
    )


def swiglu() -> Iterator[Case]:
    return map(gated, [(8192, 28672, 4096), (8192, 8192, 1024)])


def _scores(q: Tensor, k: Tensor) -> Tensor:
    return q @ k.mT if len(q) > 1 else (q[0] @ k[0].T)[None]


def scores_softmax(shape: Sequence[int]) -> Case:
    return fusion(
        "bmnk",
        shape,
        [Array("bmk", F16), Array("bnk", F16, "k")],
        lambda q, k: _scores(q, k).softmax(-1),
        ours=lambda q, k: partial(ef.gemm_softmax, q, k.mT),
        results=("bmn",),
        references={"bare": _scores},
    )


def softmax() -> Iterator[Case]:
    attention = [(96, 512, 512, 64), (32, 2048, 2048, 128)]
    classifiers = [(1, 8192, 1000, 2048), (1, 4096, 32768, 1024), (1, 4096, 50257, 768)]
    return map(scores_softmax, attention + classifiers)


def _layernorm(x: Tensor, w0: Tensor, gamma: Tensor, beta: Tensor, w1: Tensor) -> Tensor:
    return F.linear(F.layer_norm(F.linear(x, w0), gamma.shape, gamma, beta), w1)


def layernorm() -> Iterator[Case]:
    for words, hidden, outputs in [(4096, 768, 3072), (16384, 1024, 4096), (8192, 4096, 16384)]:
        yield fusion(
            "mkhn",
            (words, hidden, hidden, outputs),
            [Array("mk", F16), Array("hk", F16, "k"), Array("h", F16), Array("h", F16), Array("nh", F16, "h")],
            _layernorm,
            name=f"{words}x{hidden}->{outputs}",
            ours=lambda *inputs: partial(ef.linear_layernorm_linear, *inputs),
            references={"bare": lambda x, w0, gamma, beta, w1: F.linear(F.linear(x, w0), w1)},
        )


def ampere_rows() -> Iterator[Case]:
    for kind, cases in (("softmax", softmax()), ("layernorm", layernorm())):
        for case in cases:
            yield dataclasses.replace(on_ampere_kernels(case), name=f"{kind} {case.name}", compilable=None)


def logsumexp() -> Iterator[Case]:
    for shape in VOCABULARIES:
        yield fusion(
            "mnk",
            shape,
            [Array("mk", BF16), Array("nk", BF16, "k")],
            lambda x, w: widened(F.linear(x, w)).logsumexp(-1),
            ours=lambda x, w: partial(ef.einsum, "mk,nk->mn", x, w, epilogue="logsumexp(acc, n)"),
            results=("m",),
            tolerance=tolerance_of(F32),
        )


def cross_entropy() -> Iterator[Case]:
    for shape in VOCABULARIES:
        yield fusion(
            "mnk",
            shape,
            [Array("mk", BF16), Array("nk", BF16, "k"), Array("m", torch.int64, indexes="n")],
            lambda x, w, target: F.cross_entropy(widened(F.linear(x, w)), target, reduction="none"),
            ours=lambda *inputs: partial(ef.linear_cross_entropy, *inputs, reduction="none"),
            results=("m",),
            tolerance=tolerance_of(F32),
        )
