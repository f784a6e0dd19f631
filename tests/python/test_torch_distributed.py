"""DTensors, tensor parallelism and FSDP2 in real processes, on the loopback interface."""

import copy
import datetime
import itertools
import os
import pathlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import einfuse as ef
import pytest

pytestmark = pytest.mark.torch
torch = pytest.importorskip("torch")

import einfuse.torch as eft
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_module, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch_cases import (
    CASES,
    LOSS_OPTIONS,
    Case,
    as_tuple,
    inputs_of_experts,
    loss_inputs,
    loss_of_logits,
    needs_gpu,
    stock_experts,
    targets,
    values_and_gradients,
    with_experts,
)
from torch_models import ARCHITECTURES, TOKENS, architecture, language_model, recorded_runs

# Odd extents make the shards uneven.
EXTENTS = {"b": 2, "m": 5, "n": 7, "k": 9, "h": 3}


def placed(mesh: Any, tensor: Any, modes: str, split: str) -> Any:
    placement = Shard(modes.index(split)) if split in modes else Replicate()
    return distribute_tensor(tensor.detach(), mesh, [placement], src_data_rank=None).requires_grad_(
        tensor.requires_grad
    )


def check_split(mesh: Any, case: Case, split: str) -> None:
    inputs = case.tensors(EXTENTS, device=mesh.device_type)
    sharded = [placed(mesh, x, modes, split) for x, modes in zip(inputs, case.inputs, strict=True)]
    results = values_and_gradients(lambda *x: [y.full_tensor() for y in as_tuple(case.ours(*x))], sharded)
    torch.testing.assert_close(
        list(map(whole, results)),
        values_and_gradients(case.plain, inputs),
        msg=lambda text: f"{case.inputs} {split}: {text}",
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

    _, keywords = loss_inputs(LOSS_OPTIONS, device=mesh.device_type)
    for split in "bnk":
        arrays = {
            name: placed(mesh, keywords[name], modes, split)
            for name, modes in [("target", "bm"), ("weight_by_class", "n")]
        }

        def with_options(x: Any, w: Any, bias: Any, sharded: Any = keywords | arrays) -> Any:
            return eft.linear_cross_entropy(x, w, bias=bias, **sharded)

        check_split(mesh, Case(("bmk", "nk", "n"), with_options, partial(loss_of_logits, **keywords)), split)

    x, w = torch.randn(3, 8, dtype=torch.float64), torch.randn(1001, 8, dtype=torch.float64)
    target = torch.tensor([1000, 1001, 0])
    arguments = placed(mesh, x, "mk", "n"), placed(mesh, w, "nk", "n"), placed(mesh, target, "m", "n")
    with CommDebugMode() as traffic:
        losses = eft.linear_cross_entropy(*arguments, reduction="none").to_local()
    assert traffic.get_total_counts() == 1
    assert losses[1].isnan()
    torch.testing.assert_close(losses[::2], F.cross_entropy(x[::2] @ w.T, target[::2], reduction="none"))


def whole(tensor: Any) -> Any:
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def assert_same_step(ours: Any, stock: Any, run: Callable[[Any], Any]) -> None:
    """`stock` is not distributed. FSDP2 gives gradients only through `backward`."""

    def step(model: Any) -> list[Any]:
        model.zero_grad()
        y = run(model)
        y.sin().sum().backward()
        return [y.detach(), {name: whole(x.grad) for name, x in model.named_parameters()}]

    torch.testing.assert_close(step(ours), step(stock))


def logits(model: Any) -> Any:
    return model(TOKENS).logits


def check_tensor_parallel_models(mesh: Any) -> None:
    plans = {
        "llama": {
            "model.layers.*.mlp.gate_proj": ColwiseParallel(),
            "model.layers.*.mlp.up_proj": ColwiseParallel(),
            "model.layers.*.mlp.down_proj": RowwiseParallel(),
        },
        "bert": {
            "bert.encoder.layer.*.intermediate.dense": ColwiseParallel(),
            "bert.encoder.layer.*.output.dense": RowwiseParallel(),
        },
    }
    for name, plan in plans.items():
        for fused_first in (True, False):
            stock, ours = (architecture(name).double().eval() for _ in range(2))
            if fused_first:
                assert eft.fuse_layers(ours)
            eft.fuse_layers(parallelize_module(ours, mesh, plan))
            assert_same_step(ours, stock, logits)


def check_fully_sharded_models(mesh: Any) -> None:
    """A block's parameters are whole while it runs, so its layers stay fused, unless a child is sharded by itself."""
    for name in ARCHITECTURES:
        for fused_first, units in [(True, ("Layer", "Block", "MLP")), (False, ("Layer", "Block")), (True, ())]:
            stock, ours = (architecture(name).double().eval() for _ in range(2))
            if fused_first:
                assert eft.fuse_layers(ours)
            for place, module in reversed(list(ours.named_modules())):
                if type(module).__name__.endswith(units) if units else place.endswith(("dense", "c_fc", "up_proj")):
                    fully_shard(module, mesh=mesh)
            assert bool(eft.fuse_layers(fully_shard(ours, mesh=mesh))) != fused_first
            with recorded_runs() as runs:
                assert_same_step(ours, stock, logits)
            assert bool(runs) == bool(units)


def check_the_compiler_back_end(mesh: Any) -> None:
    """Each process has its own tokens, so the gradients are means over both."""
    for wrap in (nn.parallel.DistributedDataParallel, partial(sharded_language_model, mesh=mesh, tail="")):
        torch.compiler.reset()
        stock, ours = (language_model("Llama", num_hidden_layers=1, use_cache=False) for _ in range(2))
        with eft.compile_report() as report:
            compiled = torch.compile(wrap(ours), backend="einfuse")
            compiled(TOKENS[mesh.get_local_rank(), None]).logits.sin().mean().backward()
        stock(TOKENS).logits.sin().mean().backward()
        torch.testing.assert_close(*([whole(x.grad) for x in model.parameters()] for model in (ours, stock)))
        assert any("exp" in finding.steps for finding in report), str(report)


def check_stacks_and_sums(mesh: Any) -> None:
    x, a, b = (torch.randn(4, 6, dtype=torch.float64) for _ in range(3))
    for split in "mnk":
        left, gate, up = placed(mesh, x, "mk", split), placed(mesh, a, "nk", split), placed(mesh, b, "nk", split)
        gated = eft.einsum("mk,gnk->mgn", left, ef.stack([gate, up]), epilogue="relu(acc[g=0]) * acc[g=1]")
        torch.testing.assert_close(whole(gated), (x @ a.T).relu() * (x @ b.T))
        added = eft.einsum("mk,nk + mr,nr -> mn", left, gate, left, placed(mesh, b, "nr", split), epilogue="relu(acc)")
        torch.testing.assert_close(whole(added), (x @ (a + b).T).relu())


def check_experts(mesh: Any) -> None:
    """With one expert, a process has none."""
    for count, split in itertools.product([5, 1], "etn"):
        experts, learnt = inputs_of_experts(7, count, device=mesh.device_type)
        sharded = [placed(mesh, x, modes, split) for x, modes in zip(learnt, ["tk", "enk", "ekn", "tj"], strict=True)]
        ours = with_experts(lambda *x: eft.mixture_of_experts(*x).full_tensor(), placed(mesh, experts, "tj", split))
        stock = values_and_gradients(with_experts(stock_experts, experts), learnt)
        torch.testing.assert_close(list(map(whole, values_and_gradients(ours, sharded))), stock)


def check_selectors(mesh: Any) -> None:
    x, w, bias = (torch.randn(shape, dtype=torch.float64) for shape in [(4, 6), (3, 5, 6), (3, 5)])
    token, groups = torch.tensor([3, 0, 0, 1, 2]), ef.segments(torch.tensor([2, 2, 5]), 5)
    expected = torch.einsum("mk,mnk->mn", x[token], w[[0, 0, 2, 2, 2]]) + bias[[0, 0, 2, 2, 2]]
    for split in "mtenk":
        operands = (
            ef.one_hot(placed(mesh, token, "m", split), 4),
            placed(mesh, x, "tk", split),
            placed(mesh, w, "enk", split),
        )
        y = eft.einsum(
            "me,mt,tk,enk->mn", groups, *operands, epilogue="acc + b[e,n]", b=placed(mesh, bias, "en", split)
        )
        torch.testing.assert_close(whole(y), expected)


def sharded_language_model(model: Any, mesh: Any, tail: str, **options: Any) -> Any:
    """Accelerate makes the last norm and the head a group, with the embedding if it is tied."""
    for layer in model.model.layers:
        fully_shard(layer, mesh=mesh, **options)
    if tail == "head":
        fully_shard(model.lm_head, mesh=mesh, **options)
    elif tail == "group":
        tied = [model.model.embed_tokens] * model.config.tie_word_embeddings
        fully_shard([model.model.norm, *tied, model.lm_head], mesh=mesh, reshard_after_forward=False, **options)
    return fully_shard(model, mesh=mesh, **options)


def check_fully_sharded_losses(mesh: Any) -> None:
    """Each process has its own sequence, and FSDP2 averages their gradients."""
    own = TOKENS[mesh.get_local_rank(), None]
    layouts = [("root", True), ("root", False), ("head", False), ("group", True), ("group", False)]
    for (tail, is_tied), fused_first in itertools.product(layouts, (True, False)):
        stock, ours = (language_model("Granite", logits_scaling=3.0, tie_word_embeddings=is_tied) for _ in range(2))
        if not fused_first:
            sharded_language_model(ours, mesh, tail)
        names = eft.fuse_layers(ours, loss=True)
        if fused_first:
            sharded_language_model(ours, mesh, tail)
        for _ in range(2):
            stock(TOKENS, labels=TOKENS).loss.backward()
            output = ours(own, labels=own)
            output.loss.backward()
        assert output.logits is None
        torch.testing.assert_close(output.loss, stock(own, labels=own).loss)
        torch.testing.assert_close([whole(x.grad) for x in ours.parameters()], [x.grad for x in stock.parameters()])

        assert eft.unfuse_layers(ours) == names
        with recorded_runs() as runs:
            torch.testing.assert_close(ours(own, labels=own).logits, stock(own).logits)
        assert not runs

    # The sum of the losses is too large for the type that FSDP2 gives the head's result.
    policy, tokens = MixedPrecisionPolicy(output_dtype=torch.float16), TOKENS.repeat(1000, 1)
    stock, ours = (language_model("Llama", num_hidden_layers=0) for _ in range(2))
    eft.fuse_layers(ours, loss=True)
    sharded_language_model(ours, mesh, "head", mp_policy=policy)
    losses = [model(tokens, labels=tokens, num_items_in_batch=16000).loss for model in (ours, stock)]
    assert 16000 * losses[1] > torch.finfo(torch.float16).max
    torch.testing.assert_close(losses[0], losses[1].half())
    (losses[0] + losses[1]).backward()
    torch.testing.assert_close([whole(x.grad) for x in ours.parameters()], [x.grad for x in stock.parameters()])


def check_unfusing_a_sharded_layer(mesh: Any) -> None:
    """The MLP lies directly in the block that is sharded."""
    stock, ours = (language_model("OPT", ffn_dim=48, word_embed_proj_dim=32).double().eval() for _ in range(2))
    names = eft.fuse_layers(ours)
    for module in [*ours.model.decoder.layers, ours]:
        fully_shard(module, mesh=mesh)
    for is_fused in (True, False):
        with recorded_runs() as runs:
            assert_same_step(ours, stock, logits)
        assert bool(runs) == is_fused and eft.unfuse_layers(ours) == names * is_fused


def check_tensor_parallel_layers(mesh: Any) -> None:
    x, residual = torch.randn(2, 4, 8, dtype=torch.float64), torch.randn(2, 4, 6, dtype=torch.float64)
    target, gathered = torch.tensor([[0, 6, -100, 3], [5, 1, 2, 4]]), ColwiseParallel(output_layouts=Replicate())
    rowwise = RowwiseParallel(input_layouts=Replicate())

    def check(stock: Any, plan: Any, run: Callable[[Any], Any]) -> None:
        assert_same_step(parallelize_module(copy.deepcopy(stock.double()), mesh, plan), stock, run)

    check(eft.MLP(8, 12), {"fc1": ColwiseParallel(), "fc2": RowwiseParallel()}, lambda m: m(x))
    gated = {"gate_proj": ColwiseParallel(), "up_proj": ColwiseParallel(), "down_proj": RowwiseParallel()}
    check(eft.GatedMLP(8, 12, activation="softplus"), gated, lambda m: m(x))
    check(eft.LinearNorm(8, 6), {"dense": rowwise}, lambda m: m(x, residual))
    for style in (gathered, rowwise):
        for run in (lambda m: m(x), lambda m: m(x, residual), lambda m: m(x, residual=residual)):
            check(eft.Linear(8, 6, activation="gelu"), style, run)
    for style in (ColwiseParallel(), ColwiseParallel(use_local_output=False), gathered, rowwise):
        for run in (lambda m: m(x, target), lambda m: m(x, target=target)):
            check(eft.LinearCrossEntropy(8, 7), style, run)

    # A residual is split like the result, and a target that is a DTensor keeps the logits out of memory.
    stock, head = eft.Linear(8, 6, activation="gelu").double(), eft.LinearCrossEntropy(8, 7).double()
    own = slice(3 * mesh.get_local_rank(), 3 * mesh.get_local_rank() + 3)
    ours = parallelize_module(copy.deepcopy(stock), mesh, ColwiseParallel())
    for given in (residual[..., own], placed(mesh, residual, "bmn", "n")):
        torch.testing.assert_close(ours(x, given), stock(x, residual)[..., own])
    ours = parallelize_module(copy.deepcopy(head), mesh, gathered)
    torch.testing.assert_close(ours(x, placed(mesh, target, "bm", "n")).clone(), head(x, target))

    def replicated(_: Any, inputs: Any, mesh: Any) -> Any:
        return tuple(DTensor.from_local(given, mesh) for given in inputs)

    ours = distribute_module(copy.deepcopy(stock), mesh, input_fn=replicated, output_fn=lambda _, y, mesh: whole(y))
    assert_same_step(ours, stock, lambda m: m(x, residual))


def check_layers_that_stay_fused(mesh: Any) -> None:
    x, target = torch.randn(4, 8, dtype=torch.float64), torch.tensor([0, 6, 2, 3])
    stock = nn.Sequential(eft.MLP(8, 12), eft.LinearNorm(8, 8)).double()
    ours = distribute_module(copy.deepcopy(stock), mesh)
    with recorded_runs() as runs:
        y = ours(placed(mesh, x, "mk", "m"))
    assert runs
    torch.testing.assert_close(y.full_tensor(), stock(x))

    head = eft.LinearCrossEntropy(8, 7).double()
    assert_same_step(fully_shard(copy.deepcopy(head), mesh=mesh), head, lambda m: m(x, target))


def check_on_a_gpu(mesh: Any) -> None:
    for split in "mnk":
        check_split(mesh, CASES["linear"], split)
    stock, x = (
        eft.MLP(8, 12, device=mesh.device_type).double(),
        torch.randn(4, 8, dtype=torch.float64, device=mesh.device_type),
    )
    ours = parallelize_module(copy.deepcopy(stock), mesh, {"fc1": ColwiseParallel(), "fc2": RowwiseParallel()})
    assert_same_step(ours, stock, lambda m: m(x))


def process(rank: int, processes: int, device: str, store: str, checks: Sequence[Callable[[Any], None]]) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.manual_seed(0)
    if device == "cuda":
        torch.cuda.set_device(rank)
    backend = "nccl" if device == "cuda" else "gloo"
    dist.init_process_group(backend, f"file://{store}", datetime.timedelta(seconds=120), processes, rank)
    try:
        mesh = dist.device_mesh.init_device_mesh(device, (processes,))
        for check in checks:
            check(mesh)
    finally:
        dist.destroy_process_group()
    # DTensor's caches keep gloo's threads alive, and one that frees a tensor while Python shuts down aborts.
    os._exit(0)


def spawn(processes: int, device: str, directory: pathlib.Path, *checks: Callable[[Any], None]) -> None:
    torch.multiprocessing.spawn(process, (processes, device, str(directory / "store"), checks), nprocs=processes)


def test_calls_in_two_processes(tmp_path: pathlib.Path) -> None:
    spawn(2, "cpu", tmp_path, check_every_split, check_communication, check_loss, check_stacks_and_sums)


def test_experts_in_two_processes(tmp_path: pathlib.Path) -> None:
    spawn(2, "cpu", tmp_path, check_experts, check_selectors)


def test_layers_in_two_processes(tmp_path: pathlib.Path) -> None:
    spawn(2, "cpu", tmp_path, check_tensor_parallel_layers, check_layers_that_stay_fused)


def test_fused_models_in_two_processes(tmp_path: pathlib.Path) -> None:
    pytest.importorskip("transformers")
    spawn(2, "cpu", tmp_path, check_tensor_parallel_models, check_fully_sharded_models)


def test_fused_losses_in_two_processes(tmp_path: pathlib.Path) -> None:
    pytest.importorskip("transformers")
    spawn(2, "cpu", tmp_path, check_fully_sharded_losses, check_unfusing_a_sharded_layer)


def test_the_compiler_back_end_in_two_processes(tmp_path: pathlib.Path) -> None:
    pytest.importorskip("transformers")
    spawn(2, "cpu", tmp_path, check_the_compiler_back_end)


@needs_gpu
def test_one_process_over_nccl(tmp_path: pathlib.Path) -> None:
    spawn(1, "cuda", tmp_path, check_on_a_gpu, check_experts)
