"""The modules, alone and inside models of Hugging Face's architectures with random weights."""

import copy
import gc
import pathlib
import pickle
import weakref
from typing import Any

import pytest

pytestmark = pytest.mark.torch
torch = pytest.importorskip("torch")

import einfuse.torch as eft
import torch.nn.functional as F
from torch import nn
from torch_cases import DEVICES, dropout_as_in_layers, values_and_gradients
from torch_models import (
    ARCHITECTURES,
    architecture,
    assert_same_training_step,
    logits_and_gradients,
    recorded_runs,
    saved_and_loaded,
    stock_and_fused,
)


def assert_same_step(module: Any, plain: Any, *inputs: Any) -> None:
    """Both draw the same dropout mask."""

    def step(function: Any) -> list[Any]:
        torch.manual_seed(0)
        y = function(*inputs)
        return [y, *torch.autograd.grad(y.square().sum(), list(module.parameters()))]

    with dropout_as_in_layers():
        torch.testing.assert_close(step(module), step(plain))


def randomised(module: Any) -> Any:
    for parameter in module.double().parameters():
        nn.init.normal_(parameter)
    return module


X, RESIDUAL = torch.randn(2, 3, 8, dtype=torch.float64), torch.randn(2, 3, 6, dtype=torch.float64)


def test_linear() -> None:
    module, stock = randomised(eft.Linear(8, 6, activation="silu")), nn.Linear(8, 6).double()
    stock.load_state_dict(module.state_dict())
    assert_same_step(module, lambda x, r: F.silu(F.linear(x, module.weight, module.bias)) + r, X, RESIDUAL)


@pytest.mark.parametrize("training", [False, True])
def test_mlp(training: bool) -> None:
    module = randomised(eft.MLP(8, 12, 6, dropout=0.25)).train(training)
    assert_same_step(module, lambda x: F.dropout(module.fc2(F.gelu(module.fc1(x))), 0.25, training), X)


def test_complex_mlp() -> None:
    module, x = eft.MLP(8, 12, activation="tanh", dtype=torch.complex128), torch.complex(X, X.flip(0)).requires_grad_()
    expected = values_and_gradients(lambda x: module.fc2(module.fc1(x).tanh()), [x])
    torch.testing.assert_close(values_and_gradients(module, [x]), expected)


def test_gated_mlp() -> None:
    module = randomised(eft.GatedMLP(8, 12))
    assert_same_step(module, lambda x: module.down_proj(F.silu(module.gate_proj(x)) * module.up_proj(x)), X)
    with torch.no_grad():
        inferred = module(X)
    torch.testing.assert_close(inferred, module(X))


@pytest.mark.parametrize("rms", [False, True])
@pytest.mark.parametrize(("dropout", "training"), [(0.25, False), (0.25, True), (1.0, True)])
def test_linear_norm(dropout: float, training: bool, rms: bool) -> None:
    module = randomised(eft.LinearNorm(8, 6, eps=0.1, rms=rms, dropout=dropout)).train(training)
    assert_same_step(module, lambda x, r: module.LayerNorm(module.dropout(module.dense(x)) + r), X, RESIDUAL)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64], ids=str)
def test_rms_norm_s_default_eps(dtype: Any) -> None:
    """The values are so small that eps decides the result. The product is exact."""
    module = eft.LinearNorm(8, 8, bias=False, rms=True, eps=None, dtype=dtype)
    nn.init.eye_(module.dense.weight)
    x = (X * (1e-8 if dtype == torch.float64 else 3e-4)).to(dtype)
    torch.testing.assert_close(module(x), nn.RMSNorm(8, dtype=dtype)(x))


def test_linear_cross_entropy() -> None:
    module, target = randomised(eft.LinearCrossEntropy(8, 15, ignore_index=3)), torch.tensor([[0, 3, 14], [3, 5, 5]])
    assert_same_step(module, lambda x: F.linear(x, module.weight, module.bias), X)
    assert_same_step(
        module, lambda x, t: F.cross_entropy(F.linear(x, module.weight, module.bias).mT, t, ignore_index=3), X, target
    )


def test_modules_compile() -> None:
    model = nn.Sequential(
        eft.Linear(8, 8), eft.MLP(8, 12), eft.GatedMLP(8, 12), eft.LinearNorm(8, 6, dropout=0.25)
    ).double()
    assert_same_step(model, torch.compile(model, backend="aot_eager", fullgraph=True), X)


@pytest.mark.usefixtures("fused_at_any_size")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("name", "fused_per_layer"), [("bert", 3), ("gpt2", 1), ("llama", 1)])
def test_architectures(name: str, fused_per_layer: int, device: str) -> None:
    """On a GPU, BERT-base and DistilGPT2 have their full size."""
    with torch.device(device):
        stock = architecture(name, full_size=device == "cuda").eval()
    fused = copy.deepcopy(stock)
    assert len(eft.fuse_layers(fused)) == fused_per_layer * stock.config.num_hidden_layers
    assert list(fused.state_dict()) == list(stock.state_dict())
    tokens = torch.randint(stock.config.vocab_size, (4, 128 if device == "cuda" else 9), device=device)

    def step(model: Any, dtype: Any) -> list[Any]:
        """The logits, and all gradients as one vector."""
        output = model.to(dtype)(tokens, labels=tokens)
        gradients = torch.autograd.grad(output.loss, list(model.parameters()))
        return [output.logits.detach().double(), torch.cat([gradient.flatten() for gradient in gradients]).double()]

    exact = step(stock, torch.float32)
    for ours, right in zip(step(fused, torch.float32), exact, strict=True):
        assert (ours - right).norm() <= 2e-5 * right.norm()
    for ours, theirs, right in zip(step(fused, torch.bfloat16), step(stock, torch.bfloat16), exact, strict=True):
        assert (ours - right).norm() <= 1.25 * (theirs - right).norm()


def test_a_layer_with_a_hook_or_an_adapter_is_left_alone() -> None:
    class Linear(nn.Linear):
        """As adapter libraries name theirs."""

    model = architecture("llama", full_size=False)
    model.model.layers[0].mlp.up_proj.register_forward_hook(lambda *_: None)
    model.model.layers[1].mlp.up_proj = Linear(32, 48)
    assert eft.fuse_layers(model) == []


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_fused_layer_is_the_same_object_of_the_same_kind(name: str) -> None:
    model = architecture(name)
    before = {place: (module, type(module)) for place, module in model.named_modules()}
    assert eft.fuse_layers(model) and not eft.fuse_layers(model)
    for place, module in model.named_modules():
        original, kind = before[place]
        assert module is original and isinstance(module, kind) and type(module).__name__ == kind.__name__


def test_a_fused_gpt2_is_initialised_like_the_stock_one() -> None:
    stock, fused = stock_and_fused("gpt2")
    for model in (stock, fused):
        for parameter in model.parameters():
            parameter._is_hf_initialized = False
        torch.manual_seed(1)
        model.apply(model._init_weights)
    torch.testing.assert_close(fused.state_dict(), stock.state_dict(), rtol=0, atol=0)
    assert fused.transformer.h[0].mlp.c_proj.weight.std().item() == pytest.approx(0.01, rel=0.1)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_copy_is_fused_and_has_its_own_parameters(name: str, duplicate: Any) -> None:
    stock, fused = stock_and_fused(name)
    twin = duplicate(fused)
    assert list(map(type, twin.modules())) == list(map(type, fused.modules()))
    for parameter in fused.parameters():
        nn.init.zeros_(parameter)
    assert_same_training_step(twin, stock)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_save_pretrained(name: str, tmp_path: pathlib.Path) -> None:
    stock, fused = stock_and_fused(name)
    fused.save_pretrained(tmp_path)
    loaded = type(stock).from_pretrained(tmp_path, dtype=torch.float64)
    assert list(map(type, loaded.modules())) == list(map(type, stock.modules()))
    torch.testing.assert_close(logits_and_gradients(loaded)[0], logits_and_gradients(stock)[0])


@pytest.mark.parametrize(
    ("name", "place", "pickled_class"),
    [
        ("bert", "bert.encoder.layer.0.intermediate", "FusedIntermediate"),
        ("bert", "bert.encoder.layer.0.attention.output", "FusedOutput"),
        ("gpt2", "transformer.h.0.mlp", "FusedGPT2MLP"),
        ("llama", "model.layers.0.mlp", "FusedGatedMLP"),
    ],
)
def test_a_pickle_may_name_a_class_that_holds_only_the_children(name: str, place: str, pickled_class: str) -> None:
    stock = architecture(name).double().eval()
    model, holder = copy.deepcopy(stock), nn.Module()
    for child in model.get_submodule(place).named_children():
        holder.add_module(*child)
    kind = pickle.loads(f"ceinfuse.torch._huggingface\n{pickled_class}\n.".encode())
    layer = kind.__new__(kind)
    layer.__setstate__(vars(holder))
    model.set_submodule(place, layer)
    assert_same_training_step(model, stock)


def test_a_fused_layer_is_freed_without_the_cycle_collector() -> None:
    _, fused = stock_and_fused("llama")
    layer = weakref.ref(fused.model.layers[0].mlp)
    gc.disable()
    try:
        del fused.model.layers[0].mlp
        assert layer() is None
    finally:
        gc.enable()


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_compiled_model_stays_fused(name: str) -> None:
    stock, fused = stock_and_fused(name)
    with recorded_runs() as runs:
        assert_same_training_step(torch.compile(fused, backend="aot_eager", fullgraph=True), stock)
    assert runs
