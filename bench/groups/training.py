"""Layers of real models through einfuse.torch, against eager PyTorch and torch.compile."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import einfuse as ef
import einfuse.torch as eft
import torch
import torch.nn.functional as F
from torch import Tensor

from bench.case import Array, Case, Function
from bench.groups.fusions import BF16, VOCABULARIES, fusion, widened
from bench.groups.products import label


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


def training(
    modes: str,
    shape: Sequence[int],
    arrays: list[Array],
    eager: Function,
    ours: Function,
    result: str,
    exact: Function | None = None,
    **fields: Any,
) -> Case:
    return fusion(
        modes,
        shape,
        arrays,
        _step(exact or eager),
        peers={"eager": _step(eager)},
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
    yield training(
        "mkh",
        (8192, 1024, 4096),
        _arrays("mk hk h kh k"),
        lambda x, w1, b1, w2, b2: F.linear(F.gelu(F.linear(x, w1, b1)), w2, b2),
        lambda x, w1, b1, w2, b2: torch.ops.einfuse.feed_forward(x, [w1, w2], [b1, b2], "gelu")[0],
        name="GELU 1024->4096->1024",
        result="mk",
    )
    yield training(
        "mkh",
        (8192, 4096, 14336),
        _arrays("mk hk hk kh"),
        lambda x, up, gate, down: F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down),
        lambda x, *weights: torch.ops.einfuse.feed_forward(x, weights, [None] * 3, "silu")[0],
        name="SwiGLU 4096->14336->4096",
        result="mk",
    )


def _fused_product(name: str, shape: Sequence[int], arrays: str, epilogue: str, eager: Function, results: int) -> Case:
    """`eager` takes the product, and the inputs that the epilogue calls `up` and `gate`."""
    weight = arrays.split()[1]

    def product(x: Tensor, w: Tensor, *_: Tensor) -> Tensor:
        return x @ (w.T if weight == "nk" else w)

    def ours(x: Tensor, w: Tensor, *inputs: Tensor) -> partial[Any]:
        named = dict(zip((name for name in ("up", "gate") if name in epilogue), inputs, strict=True))
        return partial(ef.einsum, f"mk,{weight}->mn", x, w, epilogue=epilogue, **named)

    return fusion(
        "mnk",
        shape,
        [Array(modes, BF16, "k" if modes == weight else "") for modes in arrays.split()],
        lambda x, w, *inputs: eager(product(x, w), *inputs),
        name=name,
        ours=ours,
        results=("mn",) * results,
        references={"bare": product},
        compilable=None,
    )


def mlp_products() -> Iterator[Case]:
    """The products of `mlp` that have much fused work, each alone, so that it can be explained and swept."""
    gelu, swiglu, aten = (8192, 4096, 1024), (8192, 14336, 4096), torch.ops.aten
    yield _fused_product("GELU forward", gelu, "mk nk", "return gelu(acc), acc", lambda acc: (F.gelu(acc), acc), 2)
    yield _fused_product(
        "GELU backward",
        gelu,
        "mk kn mn",
        "h = up[m,n]; acc * (0.5 + 0.5 * erf(h * 0.70710678) + h * 0.39894228 * exp(-0.5 * h * h))",
        aten.gelu_backward,
        1,
    )
    yield _fused_product(
        "SwiGLU forward",
        swiglu,
        "mk nk mn",
        "return silu(gate[m,n]) * acc, acc",
        lambda acc, gate: (F.silu(gate) * acc, acc),
        2,
    )
    yield _fused_product(
        "SwiGLU backward",
        swiglu,
        "mk kn mn mn",
        "g = gate[m,n]; s = sigmoid(g); return acc * silu(g), acc * up[m,n] * s * (1 + g * (1 - s))",
        lambda acc, up, gate: (acc * F.silu(gate), aten.silu_backward(acc * up, gate)),
        2,
    )


def _by_class(w: Tensor) -> Tensor:
    return 1 + torch.arange(len(w), device=w.device) % 3 / 2


def _loss_with_options(x: Tensor, w: Tensor, target: Tensor) -> Tensor:
    z = 30 * (widened(F.linear(x, w)) / (0.8 * 30)).tanh()
    weights = _by_class(w).to(z.dtype)
    total = F.cross_entropy(z, target, weights, reduction="sum", label_smoothing=0.1)
    return (total + 1e-4 * z.logsumexp(-1).square().sum()) / weights[target].sum()


def loss() -> Iterator[Case]:
    for shape in VOCABULARIES:
        yield training(
            "mnk",
            shape,
            [*_arrays("mk nk"), Array("m", torch.int64, indexes="n")],
            lambda x, w, target: F.cross_entropy(widened(F.linear(x, w)), target),
            eft.linear_cross_entropy,
            result="",
        )
    yield training(
        "mnk",
        VOCABULARIES[0],
        [*_arrays("mk nk"), Array("m", torch.int64, indexes="n")],
        _loss_with_options,
        lambda x, w, target: eft.linear_cross_entropy(
            x, w, target, softcap=30, temperature=0.8, label_smoothing=0.1, z_loss=1e-4, weight_by_class=_by_class(w)
        ),
        result="",
        name=f"{label(*VOCABULARIES[0])} with every option",
    )
