"""Row work after a product: wide norms, statistics of a vocabulary, selection, and dropout."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import einfuse as ef
import torch
import torch.nn.functional as F
from torch import Tensor

from bench.case import UNCHECKED, Array, Case, Function
from bench.groups.fusions import BF16, F32, fusion, widened
from bench.groups.products import label

#: Of a Transformer's output and down projections, from one token to a training batch.
NORMS = [(1, 4096, 4096), (32, 4096, 14336), (512, 4096, 4096), (4096, 4096, 4096), (8192, 2048, 8192)]
#: Qwen3's vocabulary.
HEAD = (8192, 151936, 4096)
OPERANDS = (Array("mk", BF16), Array("nk", BF16, "k"))
_RANKS = 8


def _norm(rms: bool, x: Tensor, w: Tensor, gamma: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
    h = F.linear(x, w) + residual
    return (F.rms_norm(h, gamma.shape, gamma, 1e-5) if rms else F.layer_norm(h, gamma.shape, gamma)), h


def _fused_norm(rms: bool, x: Tensor, w: Tensor, gamma: Tensor, residual: Tensor) -> partial[Any]:
    return partial(ef.linear_layernorm, x, w, gamma, None, residual=residual, rms=rms, return_prenorm=True)


def norms() -> Iterator[Case]:
    for rms in (True, False):
        for shape in NORMS:
            yield fusion(
                "mnk",
                shape,
                [*OPERANDS, Array("n", BF16), Array("mn", BF16)],
                partial(_norm, rms),
                name=f"{'RMSNorm' if rms else 'LayerNorm'} {label(*shape)}",
                ours=partial(_fused_norm, rms),
                results=("mn", "mn"),
            )


def _chain(rms: bool, x: Tensor, w0: Tensor, gamma: Tensor, w1: Tensor) -> Tensor:
    h = F.linear(x, w0)
    return F.linear(F.rms_norm(h, gamma.shape, gamma, 1e-5) if rms else F.layer_norm(h, gamma.shape, gamma), w1)


def _fused_chain(rms: bool, x: Tensor, w0: Tensor, gamma: Tensor, w1: Tensor) -> partial[Any]:
    return partial(ef.linear_layernorm_linear, x, w0, gamma, None, w1, rms=rms)


def chains() -> Iterator[Case]:
    for rms in (True, False):
        for words, hidden, outputs in [(8192, 4096, 16384), (32768, 4096, 4096)]:
            yield fusion(
                "mkhn",
                (words, hidden, hidden, outputs),
                [Array("mk", BF16), Array("hk", BF16, "k"), Array("h", BF16), Array("nh", BF16, "h")],
                partial(_chain, rms),
                name=f"{'RMSNorm' if rms else 'LayerNorm'} {words}x{hidden}->{outputs}",
                ours=partial(_fused_chain, rms),
                references={"bare": lambda x, w0, gamma, w1: F.linear(F.linear(x, w0), w1)},
            )


def _reduced(
    name: str, shape: Sequence[int], epilogue: str, eager: Function, results: tuple[str, ...], **inputs: Array
) -> Case:
    """`eager` takes the product, and then the inputs. Mode r has the ranks of a selection."""

    def ours(x: Tensor, w: Tensor, *values: Tensor) -> partial[Any]:
        return partial(ef.einsum, "mk,nk->mn", x, w, epilogue=epilogue, **dict(zip(inputs, values, strict=True)))

    return fusion(
        "mnkr",
        (*shape, _RANKS),
        [*OPERANDS, *inputs.values()],
        lambda x, w, *values: eager(F.linear(x, w), *values),
        name=f"{name} {label(*shape)}",
        ours=ours,
        results=results,
    )


def _entropy(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    log = widened(logits).log_softmax(-1)
    return log.gather(1, target[:, None])[:, 0], -(log.exp() * log).sum(-1)


def selection() -> Iterator[Case]:
    """Rounded logits tie, so the positions that PyTorch finds cannot be checked: only the values are."""
    entropy = "l = log_softmax(acc, n); return sum(where(index(n) == t[m], l, 0), n), -sum(exp(l) * l, n)"
    yield _reduced("entropy", HEAD, entropy, _entropy, ("m", "m"), t=Array("m", torch.int64, indexes="n"))
    yield _reduced("argmax", HEAD, "max(acc, n), argmax(acc, n)", lambda z: z.max(-1), ("m", UNCHECKED))
    top = f"topk(p, n, k={_RANKS}), argtopk(p, n, k={_RANKS})"
    yield _reduced("top 8", HEAD, f"p = acc; {top}", lambda z: z.topk(_RANKS), ("mr", UNCHECKED))
    yield _reduced(
        "nearest centre",
        (262144, 1024, 128),
        "d = c[n] - 2 * acc; min(d, n), argmin(d, n)",
        lambda z, c: (c - 2 * z).min(-1),
        ("m", UNCHECKED),
        c=Array("n", F32),
    )
    yield _reduced(
        "router",
        (16384, 128, 2048),
        f"p = softmax(acc, n); {top}",
        lambda z: widened(z).softmax(-1).topk(_RANKS),
        ("mr", UNCHECKED),
    )


def dropout() -> Iterator[Case]:
    """The masks differ from PyTorch's, so the tests check the values, and the benchmark does not."""
    yield fusion(
        "mnk",
        (16384, 4096, 1024),
        OPERANDS,
        lambda x, w: F.dropout(F.linear(x, w), 0.1),
        ours=lambda x, w: partial(ef.einsum, "mk,nk->mn", x, w, epilogue="dropout(acc, p, seed)", p=0.1, seed=1),
        results=(UNCHECKED,),
    )
