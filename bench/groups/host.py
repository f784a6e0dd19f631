"""The host's share of a call, repeated and with a count of rows that no call has had."""

import dataclasses
from collections.abc import Iterator
from functools import partial

import einfuse.torch as eft
import torch
import torch.nn.functional as F
from torch import Tensor

from bench.case import Array, Case, Function
from bench.groups.fusions import BF16, fusion, linear_gelu

FEATURES = 768
#: So few that the GPU keeps up with the host.
REPEATED_ROWS = 128
MOST_ROWS = 2048


def _step(forward: Function) -> Function:
    """The result and every gradient. The first input doubles as the upstream gradient."""

    def step(*inputs: Tensor) -> tuple[Tensor, ...]:
        y = forward(*[x.requires_grad_() for x in inputs])
        return y, *torch.autograd.grad(y, inputs, inputs[0])

    return step


def _layer(name: str, vectors: int, eager: Function, ours: Function, results: tuple[str, ...] = ("mn",)) -> Case:
    return fusion(
        "mnk",
        (REPEATED_ROWS, FEATURES, FEATURES),
        [Array("mk", BF16), Array("nk", BF16, "k"), *[Array("n", BF16)] * vectors],
        eager,
        name=name,
        ours=lambda *inputs: partial(ours, *inputs),
        results=results,
        sampled="",
        references={},
        compilable=None,
        composite=True,
        host_time=True,
    )


def host() -> Iterator[Case]:
    small = linear_gelu((64, 64, 64))
    yield dataclasses.replace(
        small,
        name="linear with bias and GELU",
        peers={"eager": small.exact},
        references={"F.linear": F.linear},
        compilable=None,
        host_time=True,
    )
    layers = [
        _layer("eft.linear", 1, F.linear, eft.linear),
        _layer(
            "linear + LayerNorm",
            3,
            lambda x, w, bias, gamma, beta: F.layer_norm(F.linear(x, w, bias), gamma.shape, gamma, beta),
            lambda x, w, bias, gamma, beta: eft.linear_layernorm(x, w, gamma, beta, bias=bias),
        ),
        _layer(
            "linear + GELU, forward and backward",
            1,
            _step(small.exact),
            _step(partial(eft.linear, activation="gelu")),
            ("mn", "mk", "nk", "n"),
        ),
    ]
    yield from layers
    for remainder, case in enumerate(layers, start=1):
        extents = {**case.extents, "m": MOST_ROWS}
        yield dataclasses.replace(case, name=f"{case.name}, new rows", extents=extents, new_rows=remainder)
