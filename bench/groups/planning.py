"""What the planner's choices cost: against the best of tuning's candidates, and under `batch_invariant`."""

import dataclasses
import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import einfuse as ef
import torch
import torch.nn.functional as F
from einfuse._execute import rehearsal
from torch import Tensor

from bench.case import Array, Case
from bench.groups import fusions
from bench.groups.layers import draw_tokens
from bench.groups.products import DENSE, LINEAR, SKINNY, product

SPECS = (LINEAR, "mk,kn->mn", "km,nk->mn", "km,kn->mn")
CANDIDATES = 24
#: For each group. Compiling takes most of its time.
MOST_KERNELS = 200


def cost_model() -> Iterator[Case]:
    draw = random.Random(9)
    for spec in itertools.islice(itertools.cycle(SPECS), 50):
        m, n, k = (8 * round(2 ** draw.uniform(1, 10)) for _ in range(3))
        yield dataclasses.replace(product((m, n, k), spec), against_tuned=True)


def _normed(shape: Sequence[int]) -> Case:
    def eager(x: Tensor, w: Tensor, residual: Tensor, gamma: Tensor) -> Tensor:
        return F.rms_norm(F.linear(x, w) + residual, gamma.shape, gamma, eps=1e-5)

    epilogue = "rms_norm(acc + r[m,n], n, eps=1e-5) * g[n]"
    return fusions.fusion(
        "mnk",
        shape,
        [
            Array("mk", fusions.BF16),
            Array("nk", fusions.BF16, "k"),
            Array("mn", fusions.BF16),
            Array("n", fusions.BF16),
        ],
        eager,
        ours=lambda x, w, r, g: partial(ef.einsum, LINEAR, x, w, epilogue=epilogue, r=r, g=g),
    )


def cost_model_fusions() -> Iterator[Case]:
    draw = random.Random(10)
    kinds: dict[str, Callable[[Sequence[int]], Case]] = {
        "residual + RMSNorm": _normed,
        "SwiGLU": fusions.gated,
        "softmax": lambda shape: fusions.scores_softmax((1, *shape)),
        "bias + GELU": fusions.linear_gelu,
    }
    for kind, make in itertools.islice(itertools.cycle(kinds.items()), 24):
        case = make((draw_tokens(draw), *(128 * round(2 ** draw.uniform(2, 6)) for _ in "nk")))
        peers = {"eager": case.peers["eager"]}
        yield dataclasses.replace(
            case, name=f"{kind} {case.name}", peers=peers, references={}, compilable=None, against_tuned=True
        )


def batch_invariant() -> Iterator[Case]:
    for shape in [*SKINNY, DENSE[0], DENSE[2], DENSE[5]]:
        yield dataclasses.replace(
            product(shape),
            ours=lambda x, w: partial(ef.einsum, LINEAR, x, w, batch_invariant=True),
            references={"default": partial(ef.einsum, LINEAR)},
        )


def no_dependent_launch() -> Iterator[Case]:
    """The small shapes, where overlapping a kernel's start with the end of the one before it counts most."""
    for shape in [*SKINNY, DENSE[0], DENSE[1], *DENSE[4:7]]:
        yield dataclasses.replace(
            product(shape),
            ours=lambda x, w: partial(ef.einsum, LINEAR, x, w, options="dependent_launch=0"),
            references={"default": partial(ef.einsum, LINEAR)},
        )


def _candidates_of(case: Case, device: torch.device) -> list[tuple[str, list[str]]]:
    inputs = [torch.empty(array.shape(case.extents), dtype=array.dtype, device=device) for array in case.arrays]
    candidates = []
    with rehearsal(lambda job: candidates.extend(job.candidates(CANDIDATES))):
        case.ours(*inputs)()
    return candidates


def within_budget(ranked: Sequence[Sequence[tuple[str, list[str]]]], most_kernels: int) -> list[tuple[str, ...]]:
    """The options to sweep for each case, from its candidates and their kernels. The first candidate is its own choice.

    Kernels are admitted rank by rank across the cases. Then a case takes every candidate that needs no other.
    """
    kernels = {kernel for candidates in ranked for kernel in candidates[0][1]}
    for rank in itertools.zip_longest(*ranked):
        for _, needed in filter(None, rank):
            if len(kernels.union(needed)) <= most_kernels:
                kernels.update(needed)
    return [tuple(options for options, needed in others if kernels.issuperset(needed)) for _, *others in ranked]


def with_candidates(cases: Sequence[Case], device: torch.device) -> list[Case]:
    """Gives the cases that are measured against tuning their sweeps. The CPU has no candidates."""
    tuned = [place for place, case in enumerate(cases) if case.against_tuned and device.type == "cuda"]
    swept: dict[int, tuple[str, ...]] = {}
    for group in {cases[place].group for place in tuned}:
        places = [place for place in tuned if cases[place].group == group]
        sweeps = within_budget([_candidates_of(cases[place], device) for place in places], MOST_KERNELS)
        swept.update(zip(places, sweeps, strict=True))
    return [dataclasses.replace(case, sweep=swept.get(place, case.sweep)) for place, case in enumerate(cases)]
