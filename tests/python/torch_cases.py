"""Calls with their meaning in plain PyTorch, which the tests of gradients, compilation and sharding share."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import einfuse.torch as eft
import oracle
import pytest
import torch
import torch.nn.functional as F
from torch import Tensor

_SKIP_WITHOUT_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, _SKIP_WITHOUT_GPU])]


def needs_gpu(test: Any) -> Any:
    return pytest.mark.gpu(_SKIP_WITHOUT_GPU(test))


@dataclasses.dataclass(frozen=True)
class Case:
    #: A letter for each dimension of each input; 1 is a dimension of size 1.
    inputs: Sequence[str]
    ours: Callable[..., Any]
    plain: Callable[..., Any]

    def tensors(self, extents: dict[str, int], dtype: torch.dtype = torch.float64, device: str = "cpu") -> list[Tensor]:
        generator = torch.Generator().manual_seed(0)
        drawn = torch.complex128 if dtype.is_complex else torch.float64
        tensors = []
        for modes in self.inputs:
            tensor = torch.randn(
                [{"1": 1, "g": 2, **extents}[mode] for mode in modes], generator=generator, dtype=drawn
            )
            # Sums over k stay near 1.
            tensors.append((tensor * max(extents["k"], 1) ** -0.25 if "k" in modes else tensor).to(device, dtype))
        return [tensor.requires_grad_() for tensor in tensors]


SMALL = {"b": 2, "m": 3, "n": 5, "k": 4, "h": 6}


def dropout_as_in_layers():
    """Meanwhile PyTorch's dropout draws the mask that one of our layers would, by the oracle's formula."""

    def dropout(x, p, training):
        if not (training and p):
            return x
        seed = int(torch.randint(1 << 62, (), device=x.device))
        drops = torch.from_numpy(oracle.uniform(seed, x.flatten(0, -2).shape) < p).to(x.device).view(x.shape)
        return x.masked_fill(drops, 0) / (1 - p if p < 1 else 1)

    return mock.patch.object(torch._VF, "dropout", dropout)


def as_tuple(results: Any) -> tuple[Tensor, ...]:
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def values_and_gradients(function: Callable[..., Any], inputs: Sequence[Tensor]) -> list[Tensor]:
    """The upstream gradients are multiples of 1/8, which every type holds exactly."""
    results = as_tuple(function(*inputs))
    generator = torch.Generator().manual_seed(1)
    upstream = [(torch.randint(-16, 17, x.shape, generator=generator) / 8).to(x.device, x.dtype) for x in results]
    return [*(x.detach() for x in results), *torch.autograd.grad(results, inputs, upstream, materialize_grads=True)]


def assert_as_accurate(case: Case, extents: dict[str, int], device: str) -> None:
    """In bf16, against unfused PyTorch."""
    inputs = case.tensors(extents, torch.bfloat16, device)
    exact = values_and_gradients(case.plain, [x.detach().double().requires_grad_() for x in inputs])
    ours, theirs = values_and_gradients(case.ours, inputs), values_and_gradients(case.plain, inputs)
    for position, (our, their, right) in enumerate(zip(ours, theirs, exact, strict=True)):
        assert (our.dtype, our.shape) == (their.dtype, their.shape)
        # A single number has no RMS error. It sums a term per element of the result, and each term may round.
        bound = 1.25 * (their - right).norm() if right.numel() > 1 else 2**-8 * exact[0].norm()
        assert (our - right).norm() <= bound, position


def plain_einsum(spec: str) -> Case:
    inputs = spec.split("->")[0].replace("...", "b").split(",")
    return Case(inputs, lambda *x: eft.einsum(spec, *x), lambda *x: torch.einsum(spec, *x))


def fused(epilogue: str, plain: Callable[..., Any], **inputs: str) -> Case:
    """An epilogue over x @ w.T, with inputs of the given modes."""
    names = list(inputs)
    return Case(
        ["mk", "nk", *inputs.values()],
        lambda x, w, *rest: eft.einsum("mk,nk->mn", x, w, epilogue=epilogue, **dict(zip(names, rest, strict=True))),
        lambda x, w, *rest: plain(x @ w.T, *rest),
    )


def targets(x: Tensor, w: Tensor) -> Tensor:
    """Every fifth is ignored."""
    positions = torch.arange(x.shape[:-1].numel(), device=x.device).view(x.shape[:-1])
    return torch.where(positions % 5 == 1, -100, positions * 7 % w.shape[0])


def loss(reduction: str) -> Case:
    def plain(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        logits = F.linear(x, w, bias).to(torch.promote_types(x.dtype, torch.float32))
        return F.cross_entropy(logits.mT, targets(x, w), reduction=reduction)

    def ours(x: Tensor, w: Tensor, bias: Tensor) -> Any:
        return eft.linear_cross_entropy(x, w, targets(x, w), bias=bias, reduction=reduction)  # type: ignore[arg-type]

    return Case(["bmk", "nk", "n"], ours, plain)


def _softmax_with_extras(a: Tensor, b: Tensor, c: Tensor) -> tuple[Tensor, ...]:
    z = 0.5 * a @ b + c
    return z.softmax(-1), z, z.amax(-1), (z - z.amax(-1, keepdim=True)).exp().sum(-1)


def _norm_with_extras(x: Tensor, w: Tensor, gamma: Tensor, beta: Tensor, bias: Tensor, r: Tensor) -> tuple[Tensor, ...]:
    z = F.linear(x, w, bias) + r
    return F.layer_norm(z, gamma.shape, gamma, beta), z, z.mean(-1), (z.var(-1, correction=0) + 1e-5).rsqrt()


def _chain(x: Tensor, w0: Tensor, gamma: Tensor, w1: Tensor, bias1: Tensor) -> tuple[Tensor, Tensor]:
    normalized = F.rms_norm(F.linear(x, w0), gamma.shape, gamma, 1e-5)
    return F.silu(F.linear(normalized, w1, bias1)), normalized


def _diagonal_of(d: Tensor) -> Tensor:
    return torch.einsum("nmn->mn", d[:, 0])


def _mlp(x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> Tensor:
    return torch.ops.einfuse.feed_forward(x, [w1, w2], [b1, b2], "gelu")[0]


def _gated_mlp(x: Tensor, up: Tensor, gate: Tensor, gate_bias: Tensor, down: Tensor) -> Tensor:
    return torch.ops.einfuse.feed_forward(x, [up, gate, down], [None, gate_bias, None], "silu")[0]


#: What a model is made of.
LAYERS = {
    "bias and gelu": fused("gelu(acc + bias[n])", lambda acc, bias: F.gelu(acc + bias), bias="n"),
    "swiglu": Case(
        ["mk", "gnk"],
        lambda x, w: eft.einsum("mk,gnk->mgn", x, w, epilogue="silu(acc[g=0]) * acc[g=1]"),
        lambda x, w: F.silu(x @ w[0].T) * (x @ w[1].T),
    ),
    "linear": Case(
        ["bmk", "nk", "n", "bmn"],
        lambda x, w, bias, r: eft.linear(x, w, bias, activation="gelu", residual=r),
        lambda x, w, bias, r: F.gelu(F.linear(x, w, bias)) + r,
    ),
    "gemm": Case(
        ["bmk", "kn", "mn", ""],
        lambda a, b, c, alpha: eft.gemm(a, b, c, alpha=alpha, beta=2, activation="tanh"),
        lambda a, b, c, alpha: (alpha * (a @ b) + 2 * c).tanh(),
    ),
    "gemm_softmax": Case(
        ["bmk", "bkn", "n"],
        lambda a, b, c: eft.gemm_softmax(a, b, c, alpha=0.5),
        lambda a, b, c: (0.5 * a @ b + c).softmax(-1),
    ),
    "linear_layernorm": Case(
        ["bmk", "nk", "n", "n", "n", "bmn"],
        lambda x, w, gamma, beta, bias, r: eft.linear_layernorm(x, w, gamma, beta, bias=bias, residual=r),
        lambda *inputs: _norm_with_extras(*inputs)[0],
    ),
    "linear_layernorm_linear": Case(
        ["mk", "hk", "h", "nh", "n"],
        lambda x, w0, gamma, w1, bias1: eft.linear_layernorm_linear(
            x, w0, gamma, None, w1, rms=True, bias1=bias1, activation="silu", return_normalized=True
        ),
        _chain,
    ),
    "mean loss": loss("mean"),
    "loss per token": loss("none"),
    "mlp": Case(
        ["bmk", "hk", "h", "kh", "k"], _mlp, lambda x, w1, b1, w2, b2: F.linear(F.gelu(F.linear(x, w1, b1)), w2, b2)
    ),
    "gated mlp": Case(
        ["mk", "hk", "hk", "h", "kh"],
        _gated_mlp,
        lambda x, up, gate, gate_bias, down: F.linear(F.silu(F.linear(x, gate, gate_bias)) * F.linear(x, up), down),
    ),
}

SPECS = [
    "mk,kn->nm",
    "...mk,...kn->...mn",
    "mk,nk",
    "mk,kh,hn->mn",
    "mk,nh->mn",
    "mmk,k->m",
    "kk->",
    "mk->km",
    "m,n->mn",
]

#: Corners of the spec and of the epilogue language.
CORNERS = {
    **{spec: plain_einsum(spec) for spec in SPECS},
    "broadcast operands": dataclasses.replace(plain_einsum("bmk,bkn->bmn"), inputs=["1mk", "b1n"]),
    "broadcast inputs": fused(
        "s * acc * c[n,m] + r[m,n]", lambda acc, s, c, r: s * acc * c.T + r, s="", c="nm", r="m1"
    ),
    "topk": fused(
        "t = topk(softmax(acc + b[n], n), n, k=2); return t / sum(t, n) * d[n], t[n=0]",
        lambda acc, b, d: (lambda t: (t / t.sum(1, keepdim=True) * d, t[:, 0]))((acc + b).softmax(1).topk(2)[0]),
        b="n",
        d="g",
    ),
    "topk along rows, twice": fused(
        "topk(sin(topk(acc, m, k=2)), m, k=1) * mean(topk(acc, n, k=3))",
        lambda acc: acc.topk(2, 0)[0].sin().topk(1, 0)[0] * acc.topk(3)[0].mean(),
    ),
    "inputs read twice": Case(
        ["mk", "mk", "m", "mm"],
        lambda x, w, v, c: eft.einsum("mk,nk->mn", x, w, epilogue="acc * v[m] + v[n] + c[m,n] * c[n,m]", v=v, c=c),
        lambda x, w, v, c: x @ w.T * v[:, None] + v + c * c.T,
    ),
    "diagonal inputs": fused(
        "acc * c[m,m] + d[n,m,m,n] * sin(d[n,n,m,n] + c[m,m])",
        lambda acc, c, d: acc * c.diag()[:, None] + _diagonal_of(d) * (_diagonal_of(d) + c.diag()[:, None]).sin(),
        c="mm",
        d="n1mn",
    ),
    "unused product": fused("exp(c[m,n])", lambda acc, c: c.exp() + 0 * acc, c="mn"),
    "choices": fused(
        "where(acc > c[m,n], clamp(acc, -0.5, 0.5), leaky_relu(acc, 0.1)) + maximum(acc, c[m,n]) + round(acc)",
        lambda acc, c: (
            torch.where(acc > c, acc.clamp(-0.5, 0.5), F.leaky_relu(acc, 0.1)) + acc.maximum(c) + acc.round()
        ),
        c="mn",
    ),
    "reductions": fused(
        "return logsumexp(acc, n), mean(acc * acc, m), max(abs(acc), m, n), log_softmax(acc, m)",
        lambda acc: (acc.logsumexp(1), (acc * acc).mean(0), acc.abs().max(), acc.log_softmax(0)),
    ),
    "causal softmax": fused(
        "softmax(where(index(n) <= index(m), acc, -inf), n)",
        lambda acc: acc.masked_fill(torch.ones_like(acc, dtype=torch.bool).triu(1), -torch.inf).softmax(1),
    ),
    "softmax extras": Case(
        ["bmk", "bkn", "n"],
        lambda a, b, c: eft.gemm_softmax(a, b, c, alpha=0.5, return_logits=True, return_stats=True),
        _softmax_with_extras,
    ),
    "norm extras": Case(
        ["bmk", "nk", "n", "n", "n", "mn"],
        lambda x, w, gamma, beta, bias, r: eft.linear_layernorm(
            x, w, gamma, beta, bias=bias, residual=r, return_prenorm=True, return_stats=True
        ),
        _norm_with_extras,
    ),
    "transposed mlp": Case(
        ["mk", "kh", "h", "hk", "k"],
        lambda x, w1, b1, w2, b2: _mlp(x, w1.T, b1, w2.T, b2),
        lambda x, w1, b1, w2, b2: F.gelu(x @ w1 + b1) @ w2 + b2,
    ),
    "summed loss": loss("sum"),
}
CASES = LAYERS | CORNERS


#: `weight_by_class` stands for random weights.
LOSS_OPTIONS = {
    "softcap": 1.5,
    "temperature": 0.7,
    "label_smoothing": 0.2,
    "z_loss": 0.05,
    "weight_by_class": True,
    "return_logsumexp": True,
}


def loss_inputs(options, classes=7, device="cpu", rows=5):
    """x, the weight and the bias; and the keywords, with a target that ignores one row."""
    torch.manual_seed(0)
    factory = {"dtype": torch.float64, "device": device}
    inputs = [torch.randn(shape, **factory, requires_grad=True) for shape in [(2, rows, 9), (classes, 9), (classes,)]]
    keywords = options | {"target": torch.randint(classes, (2, rows), device=device)}
    keywords["target"][1, 2] = -100
    if "weight_by_class" in options:
        keywords["weight_by_class"] = torch.rand(classes, **factory)
    return inputs, keywords


def loss_of_logits(x, w, bias, target, reduction="mean", softcap=None, weight_by_class=None, **options):
    z = F.linear(x, w, bias).to(options.get("wide", x.dtype)) / options.get("temperature", 1)
    z = z if softcap is None else softcap * torch.tanh(z / softcap)
    smoothing, counted, total = options.get("label_smoothing", 0), target != -100, z.logsumexp(-1)
    loss = F.cross_entropy(z.movedim(-1, 1), target, weight_by_class, reduction="none", label_smoothing=smoothing)
    loss = loss + options.get("z_loss", 0) * total.square() * counted
    if reduction != "none":
        weights = counted if weight_by_class is None else weight_by_class[target[counted]]
        loss = loss.sum() / (weights.sum() if reduction == "mean" else 1)
    return (loss, total) if options.get("return_logsumexp") else loss


def stock_experts(x, gate_up, down, experts, weights):
    gate, up = torch.einsum("tk,tjnk->tjn", x, gate_up[experts]).chunk(2, -1)
    each = torch.einsum("tjn,tjkn->tjk", F.silu(gate) * up, down[experts])
    return torch.einsum("tj,tjk->tk", weights * (experts >= 0), each)


def inputs_of_experts(tokens, count=5, choices=2, features=16, hidden=8, dtype=torch.float64, device="cpu"):
    """The experts, some of which are -1; and x, gate_up, down and weights."""
    generator = torch.Generator().manual_seed(tokens)
    shapes = (tokens, features), (count, 2 * hidden, features), (count, features, hidden), (tokens, choices)
    learnt = [(torch.randn(shape, generator=generator) / 4).to(device, dtype).requires_grad_() for shape in shapes]
    return torch.randint(-1, count, (tokens, choices), generator=generator).to(device), learnt


def with_experts(function, experts):
    return lambda x, gate_up, down, weights: function(x, gate_up, down, experts, weights)
