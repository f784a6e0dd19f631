"""Grouped products, and the layer of experts that is made of them."""

import types
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import einfuse as ef
import einfuse.torch as eft
import torch
import torch.nn.functional as F
from torch import Tensor

from bench.case import Array, Case, Function
from bench.groups.fusions import BF16, fusion
from bench.groups.models import QWEN3_MOE
from bench.groups.products import label
from bench.groups.training import training

#: Groups, whether they are even, and M, N and K. These are Mixtral-8x7B's gate, and Qwen3-30B-A3B's gate and up
#: projections for 4,096 and for 32 tokens.
SHAPES = [(8, True, (16384, 14336, 4096)), (128, False, (32768, 1536, 2048)), (128, False, (256, 1536, 2048))]
#: PyTorch's grouped product needs rows of a multiple of 16 bytes.
_UNIT = 8


def _popularity(extents: Mapping[str, int]) -> Tensor:
    return (torch.randn(extents["e"]) / 2).exp()


def _even_ends(extents: Mapping[str, int]) -> Tensor:
    return torch.arange(1, extents["e"] + 1) * extents["m"] // extents["e"]


def _uneven_ends(extents: Mapping[str, int]) -> Tensor:
    return _popularity(extents).multinomial(extents["m"], replacement=True).bincount(minlength=extents["e"]).cumsum(0)


def _choices(extents: Mapping[str, int]) -> Tensor:
    return _popularity(extents).expand(extents["t"], -1).multinomial(extents["j"])


def _in_groups(rows: Tensor, ends: Tensor) -> tuple[Tensor, ...]:
    return rows.tensor_split(ends[:-1].long().tolist())


def _exact_rows(x: Tensor, w: Tensor, ends: Tensor) -> Tensor:
    return torch.cat([rows @ own.T for rows, own in zip(_in_groups(x, ends), w, strict=True)])


def _exact_weights(dy: Tensor, x: Tensor, ends: Tensor) -> Tensor:
    return torch.stack([a.T @ b for a, b in zip(_in_groups(dy, ends), _in_groups(x, ends), strict=True)])


def _einsum(spec: str, a: Tensor, b: Tensor, ends: Tensor) -> partial[Any]:
    return partial(ef.einsum, spec, ef.segments(ends, len(a)), a, b)


def _case(modes: str, shape: tuple[int, ...], arrays: list[Array], exact: Function, **fields: Any) -> Case:
    return fusion(
        modes, shape, arrays, exact, **{"sampled": "n", "compilable": None, "references": {}} | fields, unit=_UNIT
    )


def grouped() -> Iterator[Case]:
    for groups, even, shape in SHAPES:
        name = f"{groups} {'even' if even else 'uneven'} groups, {label(*shape)}"
        ends = Array("e", torch.int32, draw=_even_ends if even else _uneven_ends)
        yield _case(
            "emnk",
            (groups, *shape),
            [Array("mk", BF16), Array("enk", BF16, "k"), ends],
            _exact_rows,
            name=name,
            ours=partial(_einsum, "me,mk,enk->mn"),
            peers={"PyTorch": lambda x, w, ends: torch._grouped_mm(x, w.mT, ends)},
        )
        yield _case(
            "emnk",
            (groups, *shape),
            [Array("mn", BF16), Array("mk", BF16), ends],
            _exact_weights,
            name=f"{name}, weight gradient",
            ours=partial(_einsum, "me,mn,mk->enk"),
            results=("enk",),
            peers={"PyTorch": lambda dy, x, ends: torch._grouped_mm(dy.T, x, ends)},
        )


def _gated(both: Tensor) -> Tensor:
    gate, up = both.chunk(2, -1)
    return F.silu(gate) * up


def gathered() -> Iterator[Case]:
    """The last array stands for rows that are already gathered, and only the reference reads it."""
    groups, _, (m, n, k) = SHAPES[1]

    def ours(x: Tensor, w: Tensor, ends: Tensor, token: Tensor, _: Tensor) -> partial[Any]:
        operands = ef.segments(ends, len(token)), ef.one_hot(token, len(x)), x, w
        return partial(ef.einsum, "me,mt,tk,egnk->mgn", *operands, epilogue="silu(acc[g=0]) * acc[g=1]")

    routing = [Array("e", torch.int32, draw=_uneven_ends), Array("m", torch.int64, indexes="t")]
    yield _case(
        "emtgnk",
        (groups, m, m // 8, 2, n // 2, k),
        [Array("tk", BF16), Array("egnk", BF16, "k"), *routing, Array("mk", BF16)],
        lambda x, w, ends, token, _: _gated(_exact_rows(x[token], w.flatten(1, 2), ends)),
        name=f"{groups} uneven groups, {label(m, n, k)}",
        ours=ours,
        peers={"PyTorch": lambda x, w, ends, token, _: _gated(torch._grouped_mm(x[token], w.flatten(1, 2).mT, ends))},
        references={"plain": lambda _, w, ends, __, rows: _einsum("me,mk,enk->mn", rows, w.flatten(1, 2), ends)()},
    )


def _exact_layer(x: Tensor, gate_up: Tensor, down: Tensor, weights: Tensor, experts: Tensor) -> Tensor:
    y = torch.zeros_like(x)
    for expert, (first, second) in enumerate(zip(gate_up.flatten(1, 2).unbind(), down.unbind(), strict=True)):
        token, choice = (experts == expert).nonzero().unbind(1)
        y = y.index_add(0, token, _gated(x[token] @ first.T) @ second.T * weights[token, choice, None])
    return y


def _grouped_form(x: Tensor, gate_up: Tensor, down: Tensor, weights: Tensor, experts: Tensor) -> Tensor:
    from transformers.integrations import moe  # It may start CUDA, which the parent process must not.

    layer = types.SimpleNamespace(
        gate_up_proj=gate_up.flatten(1, 2),
        down_proj=down,
        num_experts=len(down),
        _apply_gate=_gated,
        has_gate=True,
        has_bias=False,
        has_post_expert_norm=False,
        is_transposed=False,
        _is_expert_parallel=False,
    )
    return moe.grouped_mm_experts_forward(layer, x, experts, weights)


def _layer(x: Tensor, gate_up: Tensor, down: Tensor, weights: Tensor, experts: Tensor) -> partial[Any]:
    return partial(eft.mixture_of_experts, x, gate_up.flatten(1, 2), down, experts, weights)


def experts() -> Iterator[Case]:
    names = "num_experts", "num_experts_per_tok", "hidden_size", "moe_intermediate_size"
    shape = [int(QWEN3_MOE[name]) for name in names]
    arrays = [Array("tk", BF16), Array("egnk", BF16, "k"), Array("ekn", BF16, "n"), Array("tj", BF16, "j")]
    arrays.append(Array("tj", torch.int64, indexes="e", draw=_choices))
    yield training(
        "tgejkn",
        (8192, 2, *shape),
        arrays,
        _grouped_form,
        lambda *inputs: _layer(*inputs)(),
        "tk",
        exact=_exact_layer,
        name="8192 tokens, forward and backward",
        unit=_UNIT,
    )
    for tokens in (1, 32, 8192):
        fields = {"ours": _layer, "peers": {"eager": _grouped_form}, "compilable": _grouped_form, "sampled": ""}
        name = f"{tokens} token{'s' * (tokens > 1)}, forward"
        yield _case("tgejkn", (tokens, 2, *shape), arrays, _exact_layer, name=name, results=("tk",), **fields)
