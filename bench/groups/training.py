"""Layers of real models through einfuse.torch, against eager PyTorch and torch.compile."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import einfuse.torch as eft
import torch
import torch.nn.functional as F
from torch import Tensor

from bench.case import Array, Case, Function
from bench.groups.fusions import BF16, VOCABULARIES, fusion, widened


def _bert_eager(x: Tensor, residual: Tensor, *parameters: Tensor) -> Tensor:
    w0, b0, gamma0, beta0, w1, b1, w2, b2, gamma2, beta2 = parameters
    x = F.layer_norm(F.linear(x, w0, b0) + residual, gamma0.shape, gamma0, beta0)
    return F.layer_norm(F.linear(F.gelu(F.linear(x, w1, b1)), w2, b2) + x, gamma2.shape, gamma2, beta2)


def _bert_fused(x: Tensor, residual: Tensor, *parameters: Tensor) -> Tensor:
    w0, b0, gamma0, beta0, w1, b1, w2, b2, gamma2, beta2 = parameters
    hidden, x = eft.linear_layernorm_linear(
        x, w0, gamma0, beta0, w1, bias0=b0, residual=residual, bias1=b1, activation="gelu", return_normalized=True
    )
    return eft.linear_layernorm(hidden, w2, gamma2, beta2, bias=b2, residual=x)


def _arrays(modes: str) -> list[Array]:
    """Matrices that lack the tokens are weights."""
    return [Array(item, BF16, item[1:] if "m" not in item else "") for item in modes.split()]


def bert_block() -> Iterator[Case]:
    for tokens in (4096, 16384):
        yield fusion(
            "mknh",
            (tokens, 768, 768, 3072),
            _arrays("mk mn nk n n n hn h nh n n n"),
            _bert_eager,
            name=f"{tokens} tokens",
            ours=lambda *inputs: partial(_bert_fused, *inputs),
            references={},
            composite=True,
        )


def _step(forward: Function) -> Function:
    """The result, and the gradient of each floating input. The first input doubles as a layer's upstream gradient."""

    def step(*inputs: Tensor) -> tuple[Tensor, ...]:
        leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
        result = forward(*leaves)
        wanted = [x for x in leaves if x.requires_grad]
        return result.detach(), *torch.autograd.grad(result, wanted, inputs[0] if result.ndim else None)

    return step


def _training(
    modes: str, shape: Sequence[int], arrays: list[Array], eager: Function, ours: Function, result: str, **fields: Any
) -> Case:
    return fusion(
        modes,
        shape,
        arrays,
        _step(eager),
        ours=lambda *inputs: partial(_step(ours), *inputs),
        results=(result, *(array.modes for array in arrays if not array.indexes)),
        sampled="",
        references={},
        compilable=eager,
        around_compiled=_step,
        composite=True,
        **fields,
    )


def mlp() -> Iterator[Case]:
    yield _training(
        "mkh",
        (8192, 1024, 4096),
        _arrays("mk hk h kh k"),
        lambda x, w1, b1, w2, b2: F.linear(F.gelu(F.linear(x, w1, b1)), w2, b2),
        lambda x, w1, b1, w2, b2: torch.ops.einfuse.feed_forward(x, [w1, w2], [b1, b2], "gelu")[0],
        name="GELU 1024->4096->1024",
        result="mk",
    )
    yield _training(
        "mkh",
        (8192, 4096, 14336),
        _arrays("mk hk hk kh"),
        lambda x, up, gate, down: F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down),
        lambda x, *weights: torch.ops.einfuse.feed_forward(x, weights, [None] * 3, "silu")[0],
        name="SwiGLU 4096->14336->4096",
        result="mk",
    )


def loss() -> Iterator[Case]:
    for shape in VOCABULARIES:
        yield _training(
            "mnk",
            shape,
            [*_arrays("mk nk"), Array("m", torch.int64, indexes="n")],
            lambda x, w, target: F.cross_entropy(widened(F.linear(x, w)), target),
            eft.linear_cross_entropy,
            result="",
        )
