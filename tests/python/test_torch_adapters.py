"""Fused models and einfuse's layers under the real PEFT and Accelerate packages."""

import copy
import pathlib
from typing import Any

import pytest

pytestmark = pytest.mark.torch
torch = pytest.importorskip("torch")
peft = pytest.importorskip("peft")
accelerate = pytest.importorskip("accelerate")

import einfuse.torch as eft
import torch.nn.functional as F
from torch import nn
from torch_cases import DEVICES, values_and_gradients
from torch_models import (
    ARCHITECTURES,
    TOKENS,
    architecture,
    assert_same_training_step,
    recorded_runs,
    stock_and_fused,
)

TARGETS = {"bert": ["dense"], "gpt2": ["c_fc", "c_proj"], "llama": ["q_proj", "gate_proj", "down_proj"]}


def lora(name: str) -> Any:
    """Its adapters do not start at zero."""
    return peft.LoraConfig(r=2, target_modules=TARGETS[name], init_lora_weights=False, fan_in_fan_out=name == "gpt2")


def adapted(model: Any, config: Any) -> Any:
    torch.manual_seed(1)
    return peft.get_peft_model(model, config)


@pytest.mark.parametrize("fused_first", [True, False])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_lora(name: str, fused_first: bool) -> None:
    stock, ours = (architecture(name).double().eval() for _ in range(2))
    if fused_first:
        assert eft.fuse_layers(ours)
    stock, ours = adapted(stock, lora(name)), adapted(ours, lora(name))
    assert eft.fuse_layers(ours) == []
    assert_same_training_step(ours, stock)

    stock, ours = stock.merge_and_unload(), ours.merge_and_unload()
    with recorded_runs() as runs:
        torch.testing.assert_close(ours(TOKENS).logits, stock(TOKENS).logits)
    assert bool(runs) == fused_first


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_load_adapter(name: str, tmp_path: pathlib.Path) -> None:
    stock, fused = stock_and_fused(name)
    base = stock(TOKENS).logits
    adapted(copy.deepcopy(stock), lora(name)).save_pretrained(tmp_path)
    for model in (stock, fused):
        model.load_adapter(str(tmp_path))
    assert not torch.allclose(stock(TOKENS).logits, base)
    torch.testing.assert_close(fused(TOKENS).logits, stock(TOKENS).logits)


def test_a_fused_layer_may_be_trained_whole_beside_adapters() -> None:
    config = {"r": 2, "target_modules": ["q_proj"], "modules_to_save": ["mlp"], "init_lora_weights": False}
    stock, fused = (adapted(model, peft.LoraConfig(**config)) for model in stock_and_fused("llama"))
    with recorded_runs() as runs:
        assert_same_training_step(fused, stock)
    assert runs


class Network(nn.Module):
    def __init__(self, reduction: str = "mean") -> None:
        super().__init__()
        self.first = eft.Linear(8, 8, activation="gelu")
        self.mlp, self.gated, self.norm = eft.MLP(8, 12), eft.GatedMLP(8, 12), eft.LinearNorm(8, 8)
        self.head = eft.LinearCrossEntropy(8, 6, ignore_index=2, reduction=reduction)

    def forward(self, x: Any, target: Any) -> Any:
        h = self.first(x) + self.first(x, x) + self.first(x, residual=x)
        h = self.norm(self.gated(self.mlp(h)), x)
        return self.head(h), self.head(h, target), self.head(h, target=target)


class PlainNetwork(Network):
    """The same in PyTorch's layers. Only the children of einfuse's are called."""

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__()
        self.first, self.head, self.reduction = nn.Linear(8, 8), nn.Linear(8, 6), reduction

    def forward(self, x: Any, target: Any) -> Any:
        h = self.mlp.fc2(F.gelu(self.mlp.fc1(3 * F.gelu(self.first(x)) + 2 * x)))
        h = self.gated.down_proj(F.silu(self.gated.gate_proj(h)) * self.gated.up_proj(h))
        logits = self.head(self.norm.LayerNorm(self.norm.dense(h) + x))
        return logits, *[F.cross_entropy(logits.mT, target, ignore_index=2, reduction=self.reduction) for _ in range(2)]


def networks(reduction: str = "mean") -> tuple[Any, Any]:
    torch.manual_seed(0)
    ours, plain = Network(reduction).double(), PlainNetwork(reduction).double()
    plain.load_state_dict(ours.state_dict())
    return ours, plain


INPUTS = torch.randn(2, 3, 8, dtype=torch.float64), torch.tensor([[0, 2, 5], [1, 1, 4]])
EVERY_LINEAR = ["first", "fc1", "fc2", "gate_proj", "up_proj", "down_proj", "dense", "head"]
METHODS = {
    "LoRA": lambda: peft.LoraConfig(r=2, target_modules=EVERY_LINEAR, init_lora_weights=False),
    "DoRA": lambda: peft.LoraConfig(r=2, target_modules=EVERY_LINEAR, init_lora_weights=False, use_dora=True),
    "IA3": lambda: peft.IA3Config(target_modules=EVERY_LINEAR, feedforward_modules=["fc2"], init_ia3_weights=False),
    "LoHa": lambda: peft.LoHaConfig(r=2, target_modules=EVERY_LINEAR, init_weights=False),
}


def network_step(network: Any) -> list[Any]:
    return values_and_gradients(lambda *_: network(*INPUTS), [x for x in network.parameters() if x.requires_grad])


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("method", METHODS)
def test_an_adapter_changes_the_product_of_einfuse_s_layers(method: str, reduction: str) -> None:
    ours, plain = (adapted(network, METHODS[method]()) for network in networks(reduction))
    expected = network_step(plain)
    torch.testing.assert_close(network_step(ours), expected)
    torch.testing.assert_close(network_step(copy.deepcopy(ours)), expected)
    with ours.disable_adapter(), plain.disable_adapter():
        torch.testing.assert_close(ours(*INPUTS), plain(*INPUTS))
    torch.testing.assert_close(ours.merge_and_unload()(*INPUTS), plain.merge_and_unload()(*INPUTS))


def test_adapters_of_two_methods_wrap_each_other() -> None:
    def mixed(network: Any) -> Any:
        torch.manual_seed(1)
        model = peft.get_peft_model(network, METHODS["LoRA"](), "one", mixed=True)
        model.add_adapter("two", METHODS["LoHa"]())
        model.set_adapter(["one", "two"])
        return model

    torch.testing.assert_close(*(network_step(mixed(network)) for network in networks()))


@pytest.mark.usefixtures("fresh_compiler")
def test_adapted_layers_compile() -> None:
    ours, plain = (adapted(network, METHODS["LoRA"]()).base_model.model for network in networks())
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(network_step(compiled), network_step(plain))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("fused_first", [True, False])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_offloading(name: str, fused_first: bool, device: str) -> None:
    """Between calls the weights are meta tensors."""
    stock, ours = (architecture(name).double().eval() for _ in range(2))
    if fused_first:
        assert eft.fuse_layers(ours)
    for model in (stock, ours):
        accelerate.cpu_offload(model, torch.device(device))
    assert eft.fuse_layers(ours) == []
    assert all(parameter.is_meta for parameter in ours.parameters())
    with torch.no_grad():
        torch.testing.assert_close(ours(TOKENS).logits, stock(TOKENS).logits)


def test_a_layer_that_is_offloaded_whole_stays_fused(tmp_path: pathlib.Path) -> None:
    """Accelerate finds it by its class's name."""
    stock, fused = stock_and_fused("llama")
    accelerate.disk_offload(fused, tmp_path, torch.device("cpu"), preload_module_classes=["LlamaMLP"])
    with torch.no_grad(), recorded_runs() as runs:
        torch.testing.assert_close(fused(TOKENS).logits, stock(TOKENS).logits)
    assert runs


def test_offloading_einfuse_s_layers() -> None:
    ours, plain = networks()
    accelerate.cpu_offload(ours, torch.device("cpu"))
    with torch.no_grad():
        torch.testing.assert_close(ours(*INPUTS), plain(*INPUTS))


@pytest.mark.models
def test_a_fused_pretrained_model_trains_adapters_to_the_same_losses() -> None:
    """Every second MLP has no adapter, so gradients also pass through fused layers."""
    transformers = pytest.importorskip("transformers")
    name = "HuggingFaceTB/SmolLM2-135M"
    text = (
        "A tensor contraction sums the products of two arrays over the modes that they share, as a matrix product does."
    )
    tokens = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids

    def losses(fuse: bool) -> Any:
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        if fuse:
            assert len(eft.fuse_layers(model)) == 30
        model = adapted(model, peft.LoraConfig(target_modules=r".*[02468]\.mlp\.(gate|up|down)_proj"))
        optimiser, history = torch.optim.SGD([x for x in model.parameters() if x.requires_grad], lr=0.2), []
        with recorded_runs() as runs:
            for _ in range(6):
                optimiser.zero_grad()
                loss = model(input_ids=tokens, labels=tokens).loss
                loss.backward()
                optimiser.step()
                history.append(loss.detach())
        assert bool(runs) == fuse
        return torch.stack(history)

    stock = losses(fuse=False)
    assert stock[-1] < 0.9 * stock[0]
    torch.testing.assert_close(losses(fuse=True), stock)
