"""Tensors, operators, torch.compile, autocast, streams and CUDA graphs."""

import subprocess
import sys
from typing import Any

import einfuse as ef
import pytest

pytestmark = [pytest.mark.torch, pytest.mark.usefixtures("fresh_compiler")]
torch = pytest.importorskip("torch")

import einfuse.torch as eft
import torch.nn.functional as F
from einfuse._execute import rehearsal
from einfuse.torch import _operators
from torch_cases import CASES, DEVICES, LAYERS, SMALL, as_tuple, needs_gpu, values_and_gradients


@pytest.mark.parametrize("device", DEVICES)
def test_parameters_and_lazy_views(device: str) -> None:
    z = torch.randn(6, 8, dtype=torch.complex64, device=device)
    with torch.no_grad():
        for x in (torch.nn.Parameter(z), z.conj(), z.conj().imag):
            w = z.to(x.dtype) if x.is_complex() else z.real
            torch.testing.assert_close(ef.linear(x, w), x @ w.T)
    with pytest.raises(ef.ValueError, match="conjugate"):
        ef.gemm(z, z.T, out=torch.empty(6, 6, dtype=z.dtype, device=device).conj())


def test_tensors_without_strided_memory_are_refused() -> None:
    x = torch.eye(4)
    with pytest.raises(ef.TypeError, match="weight is no plain strided tensor"):
        ef.linear(x, x.to_sparse())
    with pytest.raises(ef.TypeError, match="weight lies on meta"):
        ef.linear(x, x.to("meta"))


@pytest.mark.parametrize("name", CASES)
def test_meta_tensors_give_shapes(name: str) -> None:
    case = CASES[name]
    extents = dict.fromkeys(SMALL, 4)  # Equal extents must not confuse the modes.
    for sizes in (SMALL, extents):
        results = [as_tuple(case.ours(*case.tensors(sizes, torch.float32, device))) for device in ("meta", "cpu")]
        assert [(x.shape, x.dtype) for x in results[0]] == [(x.shape, x.dtype) for x in results[1]]


@pytest.mark.parametrize("name", LAYERS)
def test_opcheck(name: str, monkeypatch: pytest.MonkeyPatch) -> None:
    calls = []

    def record(request: Any) -> None:
        calls.append((getattr(torch.ops.einfuse, request.function).default, _operators.operator_arguments(request)))

    inputs = LAYERS[name].tensors(SMALL, torch.float32)
    if "mlp" in name:
        weights = [x for x in inputs[1:] if x.ndim == 2]
        record(_operators.feed_forward_request(inputs[0], weights, [None] * len(weights), "silu"))
    else:
        with monkeypatch.context() as patch:
            patch.setattr(_operators, "perform", record)
            LAYERS[name].ours(*inputs)
    ((operator, arguments),) = calls
    assert set(torch.library.opcheck(operator, tuple(arguments)).values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", [*LAYERS, "reductions", "mmk,k->m", "norm extras", "transposed mlp"])
def test_one_graph_serves_every_size(name: str) -> None:
    case = CASES[name]
    compiled = torch.compile(case.ours, backend="aot_eager", fullgraph=True, dynamic=True)
    for stance, sizes in [("default", (3, 7, 5, 4, 6)), ("fail_on_recompile", (4, 9, 11, 8, 3))]:
        inputs = case.tensors(dict(zip("bmnkh", sizes, strict=True)))
        with torch.compiler.set_stance(stance):
            results = values_and_gradients(compiled, inputs)
        torch.testing.assert_close(results, values_and_gradients(case.plain, inputs))


@pytest.mark.parametrize("device", DEVICES)
def test_inductor(device: str) -> None:
    def model(library: Any, x: Any, w: Any, bias: Any, residual: Any) -> Any:
        hidden = library.linear(x, w, bias, activation="gelu", residual=residual)
        hidden = library.einsum("bmn,nk->bmk", hidden, w, epilogue="tanh(s * acc)", s=0.5)
        return library.linear_cross_entropy(hidden, w, target, reduction="none")

    inputs = LAYERS["linear"].tensors(SMALL, torch.float32, device)
    target = inputs[0].argmax(-1)
    expected = values_and_gradients(lambda *x: model(eft, *x), inputs)
    torch.testing.assert_close(
        values_and_gradients(torch.compile(lambda *x: model(eft, *x), fullgraph=True), inputs), expected
    )
    with torch.no_grad():
        torch.testing.assert_close(torch.compile(lambda *x: model(ef, *x), fullgraph=True)(*inputs), expected[0])


def test_a_plain_call_compiles_without_importing_einfuse_torch() -> None:
    script = """
import einfuse as ef, torch
x = torch.ones(3, 4)
assert (torch.compile(ef.linear, backend="eager", fullgraph=True)(x, x) == 4).all()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_export() -> None:
    model, x = torch.nn.Sequential(eft.MLP(8, 12), eft.LinearNorm(8, 6)), torch.randn(9, 8)
    program = torch.export.export(model, (x[:5],), dynamic_shapes=[{0: torch.export.Dim("rows")}])
    for form in (program, program.run_decompositions()):
        torch.testing.assert_close(form.module()(x), model(x))


def test_errors_name_the_call_when_training_too() -> None:
    x = torch.ones(3, 4, requires_grad=True)
    with pytest.raises(ef.ValueError, match="linear: the summed dimension is 4 in x"):
        eft.linear(x, x.T)
    with pytest.raises(ef.ValueError, match="linear: unknown activation"):
        eft.linear(x, x, activation="2 * relu")
    with pytest.raises(ef.TypeError, match=r"linear: bias must be an array, not 1\.5"):
        eft.linear(x, x, 1.5)
    with pytest.raises(ef.TypeError, match="linear: weight must be a tensor or a number, not ndarray"):
        ef.linear(x, x.detach().numpy())


def test_tracers_record_plain_calls() -> None:
    from torch.fx.experimental.proxy_tensor import make_fx

    def layer(x: Any, w: Any) -> Any:
        return ef.linear(x, w, activation="relu")

    x, w = torch.randn(3, 8), torch.randn(5, 8)
    torch.testing.assert_close(make_fx(layer)(x, w)(-x, w), F.relu(-x @ w.T))


@pytest.mark.parametrize("device", DEVICES)
def test_autocast(device: str) -> None:
    x, w, bias, residual = LAYERS["linear"].tensors(SMALL, torch.float32, device)
    with torch.autocast(device, torch.bfloat16):
        y = eft.linear(x, w, bias)
        assert y.dtype == eft.einsum("bmk,nk->bmn", x, w).dtype == torch.bfloat16
        assert eft.linear(x, w, residual=residual).dtype == eft.linear_layernorm(x, w, bias).dtype == torch.float32
        assert eft.linear(x.double(), w.double()).dtype == torch.float64
        assert ef.linear(x, w).dtype == torch.float32
        compiled = torch.compile(lambda: eft.linear(x, w, bias), backend="aot_eager", fullgraph=True)()
    rounded = F.linear(x.bfloat16().float(), w.bfloat16().float(), bias).bfloat16()
    torch.testing.assert_close([y, compiled], [rounded, rounded])
    y.sum().backward()
    assert w.grad.dtype == torch.float32


@pytest.mark.parametrize("requires_grad", [False, True])
def test_pytorch_s_precision_setting_is_followed(requires_grad: bool) -> None:
    x = torch.ones(256, 256, requires_grad=requires_grad)

    def precision_of(function: Any, **keywords: Any) -> str:
        """That of every product, forward and backward."""
        plans: list[str] = []
        with rehearsal(lambda job: plans.append(job.dump_plans())):
            y = function(x, x, **keywords)
            if requires_grad:
                torch.autograd.grad(y, x, torch.ones_like(y))
        (precision,) = {"tf32" if "tf32" in plan else "highest" for plan in plans}
        return precision

    assert precision_of(eft.linear) == "highest"
    torch.set_float32_matmul_precision("high")
    try:
        assert precision_of(eft.linear) == "tf32"
        assert precision_of(eft.linear, precision="highest") == precision_of(ef.linear) == "highest"
    finally:
        torch.set_float32_matmul_precision("highest")


@needs_gpu
def test_a_graph_replays_on_new_values() -> None:
    case = LAYERS["linear"]
    inputs = case.tensors(SMALL, torch.float32, "cuda")

    def step(function: Any) -> list[Any]:
        y = function(*inputs)
        return [y.detach(), *torch.autograd.grad(y, inputs, torch.ones_like(y))]

    step(case.ours)  # On the default stream: nothing of it may be remembered.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step(case.ours)
    for x in inputs:
        x.detach().mul_(-0.5)
    graph.replay()
    torch.testing.assert_close(results, step(case.plain))


@needs_gpu
def test_a_first_call_may_be_captured() -> None:
    x, graph = torch.ones(40, 27, device="cuda", dtype=torch.float16), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = ef.einsum("mk,nk->mn", x, x, epilogue="acc + 1234")
    x.fill_(2)
    graph.replay()
    assert (y == 27 * 4 + 1234).all()


@needs_gpu
def test_work_follows_the_current_stream() -> None:
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(64, 64, device="cuda")
        ef.linear(x, x)
        torch.cuda._sleep(50_000_000)  # Work on any other stream would overtake this, and see zeros.
        assert (ef.linear(x.fill_(1), x) == 64).all()


@needs_gpu
def test_an_array_of_another_framework_is_waited_for() -> None:
    cupy = pytest.importorskip("cupy")
    x = torch.ones(64, 64, device="cuda")
    with cupy.cuda.Stream(non_blocking=True):
        w = cupy.ones((64, 64), "float32")
        assert (ef.linear(x, w) == 64).all()


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_gpu_that_is_not_current() -> None:
    x = torch.ones(64, 64, device="cuda:1")
    y = ef.linear(x, x)
    assert y.device == x.device and (y == 64).all() and torch.cuda.current_device() == 0
