"""DTensors in two real processes, over gloo on the loopback interface."""

import datetime
import os
import pathlib
from typing import Any

import einfuse as ef
import pytest

pytestmark = pytest.mark.torch
torch = pytest.importorskip("torch")

import einfuse.torch as eft
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch_cases import CASES, Case, as_tuple, targets, values_and_gradients

# Odd extents make the shards uneven.
EXTENTS = {"b": 2, "m": 5, "n": 7, "k": 9, "h": 3}


def placed(mesh: Any, tensor: Any, modes: str, split: str) -> Any:
    placement = Shard(modes.index(split)) if split in modes else Replicate()
    return distribute_tensor(tensor.detach(), mesh, [placement], src_data_rank=None).requires_grad_(
        tensor.requires_grad
    )


def check_split(mesh: Any, case: Case, split: str) -> None:
    inputs = case.tensors(EXTENTS)
    sharded = [placed(mesh, x, modes, split) for x, modes in zip(inputs, case.inputs, strict=True)]
    results = values_and_gradients(lambda *x: [y.full_tensor() for y in as_tuple(case.ours(*x))], sharded)
    whole = [x.full_tensor() if hasattr(x, "full_tensor") else x for x in results]
    torch.testing.assert_close(
        whole, values_and_gradients(case.plain, inputs), msg=lambda text: f"{case.inputs} {split}: {text}"
    )


def check_every_split(mesh: Any) -> None:
    layers = ["swiglu", "linear", "gemm_softmax", "linear_layernorm_linear", "gated mlp"]
    corners = ["mmk,k->m", "mk,nh->mn", "broadcast operands", "broadcast inputs", "unused product", "causal softmax"]
    for case in (CASES[name] for name in [*layers, *corners, "diagonal inputs"]):
        for split in sorted(set("".join(case.inputs)) - {"1"}):
            check_split(mesh, case, split)


def check_communication(mesh: Any) -> None:
    case = CASES["linear"]
    for split, collectives in [("b", 0), ("m", 0), ("n", 0), ("k", 1)]:
        inputs = [placed(mesh, x, modes, split) for x, modes in zip(case.tensors(EXTENTS), case.inputs, strict=True)]
        with CommDebugMode() as traffic:
            y = case.ours(*inputs)
        assert traffic.get_total_counts() == collectives
        assert y.placements == (Replicate() if split == "k" else Shard("bmn".index(split)),)
    with pytest.raises(ef.TypeError, match="are mixed"):
        eft.linear(inputs[0], torch.ones(7, 9, dtype=torch.float64))


def check_loss(mesh: Any) -> None:
    for reduction in ("none", "mean"):
        plain = CASES["loss per token" if reduction == "none" else "mean loss"]
        target = targets(*plain.tensors(EXTENTS)[:2])
        for split in "bmnk":

            def ours(
                x: Any, w: Any, bias: Any, split: str = split, reduction: Any = reduction, target: Any = target
            ) -> Any:
                return eft.linear_cross_entropy(x, w, placed(mesh, target, "bm", split), bias=bias, reduction=reduction)

            check_split(mesh, Case(plain.inputs, ours, plain.plain), split)

    x, w = torch.randn(3, 8, dtype=torch.float64), torch.randn(1001, 8, dtype=torch.float64)
    target = torch.tensor([1000, 1001, 0])
    arguments = placed(mesh, x, "mk", "n"), placed(mesh, w, "nk", "n"), placed(mesh, target, "m", "n")
    with CommDebugMode() as traffic:
        losses = eft.linear_cross_entropy(*arguments, reduction="none").to_local()
    assert traffic.get_total_counts() == 1
    assert losses[1].isnan()
    torch.testing.assert_close(losses[::2], F.cross_entropy(x[::2] @ w.T, target[::2], reduction="none"))


def process(rank: int, store: str) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.manual_seed(0)
    dist.init_process_group("gloo", f"file://{store}", datetime.timedelta(seconds=120), world_size=2, rank=rank)
    try:
        mesh = dist.device_mesh.init_device_mesh("cpu", (2,))
        for check in (check_every_split, check_communication, check_loss):
            check(mesh)
    finally:
        dist.destroy_process_group()
    # DTensor's caches keep gloo's threads alive, and one that frees a tensor while Python shuts down aborts.
    os._exit(0)


def test_two_processes(tmp_path: pathlib.Path) -> None:
    torch.multiprocessing.spawn(process, (str(tmp_path / "store"),), nprocs=2)
