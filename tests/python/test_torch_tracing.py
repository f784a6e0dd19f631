"""Tensors without data, nested tensors, torch.jit.trace, and numbers that change under torch.compile."""

import io
from collections.abc import Callable
from typing import Any

import einfuse as ef
import pytest

pytestmark = [pytest.mark.torch, pytest.mark.usefixtures("fresh_compiler")]
torch = pytest.importorskip("torch")

import einfuse.torch as eft
import torch.nn.functional as F
from torch._dynamo.testing import CompileCounterWithBackend
from torch_cases import DEVICES, LAYERS, SMALL, Case, values_and_gradients

BOTH_DEVICES = "lies on (meta.* lies on cpu|cpu.* lies on meta)"
MODULES: dict[str, Callable[..., Any]] = {
    "Linear": lambda **factory: eft.Linear(8, 6, activation="gelu", **factory),
    "MLP": lambda **factory: eft.MLP(8, 12, **factory),
    "GatedMLP": lambda **factory: eft.GatedMLP(8, 12, **factory),
    "LinearNorm": lambda **factory: eft.LinearNorm(8, 6, **factory),
    "LinearCrossEntropy": lambda **factory: eft.LinearCrossEntropy(8, 6, **factory),
}


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_a_call_refuses_a_mix_of_meta_and_real_tensors(name: str, training: bool) -> None:
    case = LAYERS[name]
    for usual, odd in [("cpu", "meta"), ("meta", "cpu")]:
        for position, modes in enumerate(case.inputs):
            if not modes and odd == "cpu":
                continue  # A 0-d CPU tensor stands for a number.
            inputs = case.tensors(SMALL, device=usual)
            inputs[position] = case.tensors(SMALL, device=odd)[position]
            with torch.set_grad_enabled(training), pytest.raises(ef.TypeError, match=BOTH_DEVICES):
                case.ours(*inputs)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", MODULES)
def test_a_layer_refuses_a_mix_of_meta_and_real_tensors(name: str, training: bool) -> None:
    for of_layer, of_x in [("cpu", "meta"), ("meta", "cpu")]:
        with torch.set_grad_enabled(training), pytest.raises(ef.TypeError, match=BOTH_DEVICES):
            MODULES[name](device=of_layer)(torch.ones(4, 8, device=of_x))
    assert MODULES[name](device="meta")(torch.ones(4, 8, device="meta")).is_meta


def test_other_mixes_with_meta_tensors() -> None:
    x, meta = torch.ones(4, 4), torch.ones(4, 4, device="meta")
    target = torch.zeros(4, dtype=torch.long, device="meta")
    for call in [
        lambda: ef.linear(x.numpy(), meta),
        lambda: ef.linear(x, x, out=meta),
        lambda: ef.plan(ef.linear, x, meta),
        lambda: ef.einsum(",ij->ij", torch.tensor(2.0), meta),
        lambda: eft.LinearCrossEntropy(4, 4)(x, target),
        lambda: torch.ops.einfuse.linear(x, meta, None, None, None, [], None, False, None),
    ]:
        with pytest.raises(ef.TypeError, match=BOTH_DEVICES):
            call()
    assert eft.gemm(meta, meta, alpha=torch.tensor(2.0)).is_meta


def nested(layout: Any, requires_grad: bool = False) -> Any:
    return torch.nested.nested_tensor(
        [torch.randn(2, 8), torch.randn(3, 8)], layout=layout, requires_grad=requires_grad
    )


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("layout", [torch.jagged, torch.strided], ids=str)
def test_a_call_names_a_nested_tensor(layout: Any, training: bool) -> None:
    x, w = nested(layout, training), torch.randn(8, 8)
    for call in [
        lambda: ef.linear(x, w),
        lambda: eft.linear(x, w),
        lambda: eft.linear(w, w, residual=x),
        lambda: eft.gemm(x, w),
        lambda: eft.gemm_softmax(x, w),
        lambda: eft.einsum("bsk,nk->bsn", x, w),
        lambda: eft.linear_layernorm(x, w, w[0]),
        lambda: eft.linear_layernorm_linear(x, w, w[0], None, w),
        lambda: eft.linear_cross_entropy(x, w, torch.zeros(2, 3, dtype=torch.long)),
    ]:
        with pytest.raises(ef.TypeError, match="is a nested tensor"):
            call()


@pytest.mark.parametrize("name", MODULES)
def test_a_layer_takes_a_jagged_tensor(name: str) -> None:
    layer, x = MODULES[name](), nested(torch.jagged)
    y = layer(x)
    assert y.shape[:2] == x.shape[:2]
    parameters = list(layer.parameters())
    torch.testing.assert_close(
        values_and_gradients(lambda *_: y.values(), parameters),
        values_and_gradients(lambda *_: layer(x.values()), parameters),
    )


@pytest.mark.parametrize("name", MODULES)
def test_jit_traces_a_layer(name: str) -> None:
    def inputs(rows: int) -> tuple[Any, ...]:
        return torch.randn(rows, 8), *([torch.randint(6, (rows,))] if name == "LinearCrossEntropy" else [])

    layer, file = MODULES[name](), io.BytesIO()
    torch.jit.save(torch.jit.trace(layer, inputs(4)), file)
    others = inputs(7)
    torch.testing.assert_close(torch.jit.load(io.BytesIO(file.getvalue()))(*others), layer(*others))


@pytest.mark.parametrize("name", [name for name in LAYERS if "mlp" not in name])
def test_jit_traces_a_named_call_and_names_itself_for_einsum(name: str) -> None:
    case = LAYERS[name]
    inputs = case.tensors(SMALL)
    if name in ("bias and gelu", "swiglu"):
        with pytest.raises(ef.Error, match=r"einsum: torch\.jit\.trace cannot record"):
            torch.jit.trace(case.ours, tuple(inputs))
        return
    traced = torch.jit.trace(case.ours, tuple(x.detach() * 2 for x in inputs))
    torch.testing.assert_close(values_and_gradients(traced, inputs), values_and_gradients(case.plain, inputs))


def _scaled(a: Any, b: Any, c: Any, s: Any) -> Any:
    return s * (a @ b) + (1 - s) * c


#: The last argument of each is a number.
WITH_A_NUMBER = {
    "gemm": Case(["mk", "kn", "mn"], lambda a, b, c, s: eft.gemm(a, b, c, alpha=s, beta=1 - s), _scaled),
    "gemm_softmax": Case(
        ["mk", "kn", "mn"],
        lambda a, b, c, s: ef.gemm_softmax(a, b, c, alpha=s, beta=1 - s),
        lambda *inputs: _scaled(*inputs).softmax(-1),
    ),
    "input": Case(
        ["mk", "nk"],
        lambda x, w, s: eft.einsum("mk,nk->mn", x, w, epilogue="tanh(s * acc)", s=s),
        lambda x, w, s: (s * x @ w.T).tanh(),
    ),
    "operand": Case(["mk"], lambda x, s: eft.einsum(",mk->m", s, x), lambda x, s: s * x.sum(1)),
    "eps": Case(
        ["mk", "nk", "n"],
        lambda x, w, gamma, s: eft.linear_layernorm(x, w, gamma, eps=s),
        lambda x, w, gamma, s: F.layer_norm(x @ w.T, gamma.shape, gamma, eps=s),
    ),
    "eps of a chain": Case(
        ["mk", "hk", "h", "nh"],
        lambda x, w0, gamma, w1, s: eft.linear_layernorm_linear(x, w0, gamma, None, w1, eps=s, rms=True),
        lambda x, w0, gamma, w1, s: F.rms_norm(x @ w0.T, gamma.shape, gamma, s) @ w1.T,
    ),
}


def assert_two_graphs(case: Case, numbers: list[Any], backend: str, training: bool, device: str = "cpu") -> None:
    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(case.ours, backend=counter, fullgraph=True)
    inputs = [x.requires_grad_(training) for x in case.tensors(SMALL, device=device)]

    def results(function: Any, number: Any) -> Any:
        return values_and_gradients(lambda *x: function(*x, number), inputs) if training else function(*inputs, number)

    for number in numbers:
        torch.testing.assert_close(results(compiled, number), results(case.plain, number), rtol=1e-12, atol=1e-12)
    assert counter.frame_count <= 2


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.parametrize("name", WITH_A_NUMBER)
def test_a_changing_float_needs_two_graphs(name: str, backend: str, training: bool) -> None:
    assert_two_graphs(WITH_A_NUMBER[name], [0.5, 0.6, 0.1, 1.0, 0.0, 0.7], backend, training)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", ["gemm", "gemm_softmax", "input", "operand"])
def test_a_changing_integer_needs_two_graphs(name: str, training: bool) -> None:
    assert_two_graphs(WITH_A_NUMBER[name], [2, 3, 5, 7], "aot_eager", training)


@pytest.mark.parametrize("device", DEVICES)
def test_a_changing_factor_of_zero_ignores_nan(device: str) -> None:
    compiled = torch.compile(lambda a, c, beta: eft.gemm(a, a, c, beta=beta), fullgraph=True)
    a, c = torch.ones(4, 4, device=device), torch.full((4, 4), torch.nan, device=device)
    assert compiled(a, c, 0.5).isnan().all() and compiled(a, c, 0.25).isnan().all()
    with torch.compiler.set_stance("fail_on_recompile"):
        assert (compiled(a, c, 0.0) == 4).all()
