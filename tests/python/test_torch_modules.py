"""The modules, alone and inside models of Hugging Face's architectures with random weights."""

import copy
from typing import Any

import pytest

pytestmark = pytest.mark.torch
torch = pytest.importorskip("torch")

import einfuse.torch as eft
import torch.nn.functional as F
from torch import nn
from torch_cases import DEVICES, values_and_gradients


def assert_same_step(module: Any, plain: Any, *inputs: Any) -> None:
    """Both draw the same dropout mask."""

    def step(function: Any) -> list[Any]:
        torch.manual_seed(0)
        y = function(*inputs)
        return [y, *torch.autograd.grad(y.square().sum(), list(module.parameters()))]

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


def architecture(name: str, full_size: bool) -> Any:
    transformers = pytest.importorskip("transformers")
    small = {
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "vocab_size": 99,
    }
    torch.manual_seed(0)
    if name == "bert":
        return transformers.BertForMaskedLM(transformers.BertConfig(**({} if full_size else small)))
    if name == "gpt2":
        sizes = {"n_layer": 6} if full_size else {"n_layer": 2, "n_embd": 32, "n_head": 2, "vocab_size": 99}
        return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**small))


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
