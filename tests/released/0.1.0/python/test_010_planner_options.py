"""Every planner option and value of the manual is accepted for a call that it suits. The plans are free to change."""

import pathlib

import pytest
from released_010 import CommandLine

PRODUCT = "mk,nk->mn bf16:2048x1024 bf16:1536x1024"
FEW_TILES = "mk,nk->mn bf16:128x8192 bf16:256x8192"
SOFTMAX = "mk,nk->mn bf16:2048x256 bf16:{columns}x256 -e 'softmax(acc, n)'"

OPTIONS = {
    PRODUCT: [
        *(f"family={name}" for name in ("sm90", "sm80", "map")),
        *(f"schedule={name}" for name in ("cooperative", "pingpong", "sidebyside")),
        *(f"family=sm80,schedule={name}" for name in ("cooperative", "single", "sidebyside")),
        *("tile=128x256", "depth=64", "stages=3", "buffers=2", "band=4", "shared=101376"),
        *(f"cluster={shape}" for shape in ("1x1", "2x1", "1x2", "2x2", "4x1", "1x4")),
        *(f"{name}={value}" for name in ("elastic", "swap", "detour", "dependent_launch", "loop") for value in (0, 1)),
        *(f"pack={name}" for name in ("none", "a", "b", "ab")),
        *("load=tma", "load=gather", "drain=tma", "drain=threads", "family=sm80,blocks=2"),
    ],
    FEW_TILES: ["split=4", "room=0", "room=1", *(f"cluster=1x1x{blocks}" for blocks in range(2, 7))],
    "akb,ckd->abcd bf16:64x256x64 bf16:64x256x64": ["rows=16x8", "columns=16x8"],
    "mk,nk->mn f64:512x512 f64:384x512": ["family=sm80,slice=4", "family=sm80,slice=8"],
    SOFTMAX.format(columns=256): ["reduce=whole"],
    SOFTMAX.format(columns=8192): ["reduce=rescale", "reduce=twice", "reduce=detour"],
    "mk,nk->mn bf16:2048x256 bf16:8192x256 -e 'logsumexp(acc, n)'": ["reduce=parts", "reduce=parts,part=128"],
    "mn->mn f32:300x500 -e 'relu(acc)'": ["map=65536"],
}


@pytest.mark.parametrize(("call", "options"), [(call, one) for call, many in OPTIONS.items() for one in many])
def test_option_is_accepted(program: pathlib.Path, call: str, options: str) -> None:
    assert CommandLine(program).report(f"explain {call} --gpu h100 --options {options}")["plan"]


@pytest.mark.parametrize("options", ["no_such_option=1", "schedule=no_such_value", "tile"])
def test_other_options_are_refused(program: pathlib.Path, options: str) -> None:
    assert CommandLine(program).refusal(f"explain {PRODUCT} --gpu h100 --options {options}") == 2
