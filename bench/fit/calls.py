"""The calls whose plans are timed. Every fourth is held out of the fit."""

import dataclasses
import itertools
import math
import random
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import einfuse as ef
import torch
from einfuse import _core
from einfuse._execute import rehearsal

from bench.groups.layers import draw_tokens
from bench.groups.shapes import TCCG

MATRICES = ("mk,nk->mn", "mk,kn->mn", "km,kn->mn", "km,nk->mn")
#: Larger calls teach nothing more, and take long to time.
MOST_TERMS = 4e11
MOST_ELEMENTS = 2e8


@dataclasses.dataclass(frozen=True)
class Call:
    spec: str
    extents: Mapping[str, int]
    dtype: str = "bfloat16"
    #: Each `name[modes]` in it is an input.
    epilogue: str = ""
    precision: str = "highest"
    #: Planner options that all its plans have.
    options: str = ""
    held_out: bool = False

    def bound(self, make: Callable[[list[int], torch.dtype], torch.Tensor]) -> partial[Any]:
        """The call on arrays that `make` gives."""
        dtype = getattr(torch, self.dtype)
        operands = [
            make([self.extents[mode] for mode in modes], dtype) for modes in self.spec.split("->")[0].split(",")
        ]
        inputs = {
            name: make([self.extents[mode] for mode in modes.split(",")], dtype)
            for name, modes in dict(re.findall(r"(\w+)\[([a-z,]+)\]", self.epilogue)).items()
        }
        return partial(
            ef.einsum, self.spec, *operands, epilogue=self.epilogue or None, precision=self.precision, **inputs
        )

    def __str__(self) -> str:
        extents = " ".join(f"{mode}={extent}" for mode, extent in self.extents.items())
        return " ".join(filter(None, [self.spec, self.dtype, extents, self.epilogue, self.options]))


def unset(shape: list[int], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype)


def job_of(call: partial[Any]) -> _core.Job:
    jobs: list[_core.Job] = []
    with rehearsal(jobs.append):
        call()
    return jobs[0]


class _Draw(random.Random):
    def size(self, least: int, most: int, unit: int = 8) -> int:
        """Evenly spread in its logarithm."""
        return unit * max(1, round(math.exp(self.uniform(math.log(least), math.log(most))) / unit))

    def any_matrices(self, unit: int = 8) -> dict[str, int]:
        return {mode: self.size(16, 12000, unit) for mode in "mnk"}

    def layer(self, tokens: str = "m") -> dict[str, int]:
        return {mode: draw_tokens(self) if mode == tokens else self.size(384, 16384, 64) for mode in "mnk"}


def _plain(draw: _Draw) -> Call:
    return Call(draw.choice(MATRICES), draw.any_matrices())


def _large(draw: _Draw) -> Call:
    return Call(draw.choice(MATRICES), {mode: draw.size(900, 9000, draw.choice([8, 64])) for mode in "mnk"})


def _layer(draw: _Draw) -> Call:
    spec = draw.choice(MATRICES[:3])
    return Call(spec, draw.layer("k" if spec == "km,kn->mn" else "m"))


def _misaligned(draw: _Draw) -> Call:
    return Call(draw.choice(MATRICES), draw.any_matrices(draw.choice([1, 2, 4])))


def _long_sum(draw: _Draw) -> Call:
    return Call(draw.choice(MATRICES), {"m": draw.size(8, 1500), "n": draw.size(8, 1500), "k": draw.size(8000, 400000)})


def _batched(draw: _Draw) -> Call:
    extents = {"b": draw.size(4, 400, 1), **{mode: draw.size(32, 2048, 16) for mode in "mnk"}}
    return Call(draw.choice(["bmk,bnk->bmn", "bmk,bkn->bmn"]), extents)


def _pointwise(draw: _Draw) -> Call:
    epilogues = [
        "gelu(acc + b[n])",
        "acc + b[n] + c[m,n]",
        "h = acc + b[n]; return gelu(h), h",
        "acc * sigmoid(c[m,n])",
    ]
    return Call(MATRICES[0], draw.layer(), epilogue=draw.choice(epilogues))


def _gated(draw: _Draw) -> Call:
    epilogue = "silu(acc[g=0]) * acc[g=1]" + draw.choice(["", "", ", acc[g=0], acc[g=1]"])
    return Call("mk,gnk->mgn", {**draw.layer(), "g": 2}, epilogue=epilogue)


def _norm(draw: _Draw) -> Call:
    epilogues = [
        "layer_norm(acc + b[n] + c[m,n], n) * g[n] + h[n]",
        "h = acc + c[m,n]; return rms_norm(h, n) * g[n], h",
    ]
    return Call(MATRICES[0], {**draw.layer(), "n": draw.size(256, 6000, 64)}, epilogue=draw.choice(epilogues))


def _attention(draw: _Draw) -> Call:
    length = draw.size(32, 4096, draw.choice([1, 8, 256]))
    extents = {"b": draw.size(8, 128, 1), "m": length, "n": length, "k": draw.choice([64, 128])}
    return Call("bmk,bnk->bmn", extents, epilogue="softmax(acc, n)")


def _classifier(draw: _Draw) -> Call:
    extents = {"m": draw_tokens(draw), "n": draw.size(100, 60000), "k": draw.size(256, 4096, 64)}
    return Call(MATRICES[0], extents, epilogue=draw.choice(["softmax(acc, n)", "logsumexp(acc, n)"]))


def _other_type(draw: _Draw) -> Call:
    dtype = draw.choice(["float32", "float32", "float8_e4m3fn", "int8", "float64"])
    extents = {mode: draw.size(128, 2500 if dtype == "float64" else 6000, 16) for mode in "mnk"}
    return Call(MATRICES[draw.randrange(2) if dtype.startswith("float3") else 0], extents, dtype, precision="tf32")


def _contraction(draw: _Draw) -> Call:
    spec, sizes = draw.choice(TCCG)
    unit = draw.choice([8, 8, 8, 1])
    modes = sorted(set(spec) - set(",->"))
    extents = {mode: draw.size(size // 2, size * 3 // 2, unit) for mode, size in zip(modes, sizes, strict=True)}
    is_double = draw.random() < 0.25 and math.prod(extents.values()) < MOST_TERMS / 16
    return Call(spec, extents, "float64" if is_double else "float16")


def _heads(draw: _Draw) -> Call:
    extents = {
        "b": draw.size(2, 32, 1),
        "s": draw.size(8, 4096, 1),
        "h": draw.randint(8, 32),
        "d": draw.choice([64, 128]),
    }
    return Call("bsk,hdk->bhsd", {**extents, "k": draw.size(512, 4096, 64)})


def _on_ampere_kernels(draw: _Draw) -> Call:
    return dataclasses.replace(_layer(draw), options="family=sm80")


#: Each kind of call, and how many of it stand in every round of the list.
KINDS = {
    _plain: 9,
    _large: 4,
    _layer: 12,
    _misaligned: 2,
    _long_sum: 2,
    _batched: 1,
    _pointwise: 3,
    _gated: 4,
    _norm: 6,
    _attention: 2,
    _classifier: 4,
    _other_type: 2,
    _contraction: 6,
    _heads: 1,
    _on_ampere_kernels: 1,
}


def _is_affordable(call: Call) -> bool:
    arrays = call.spec.replace("->", ",").split(",")
    largest = max(math.prod(call.extents[mode] for mode in modes) for modes in arrays)
    return math.prod(call.extents.values()) <= MOST_TERMS and largest <= MOST_ELEMENTS


def calls(seed: int) -> Iterator[Call]:
    """An endless list, any start of which has all kinds in proportion."""
    draw = _Draw(seed)
    kinds = [kind for kind, count in KINDS.items() for _ in range(count)]
    for number, kind in enumerate(itertools.cycle(draw.sample(kinds, len(kinds)))):
        while not _is_affordable(call := kind(draw)):
            pass
        yield dataclasses.replace(call, held_out=number % 4 == 3)
