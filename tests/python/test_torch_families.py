"""`fuse_layers` on a tiny model of each of many families of transformers, against the stock model."""

import copy
import dataclasses
import functools
import gc
import random
import weakref
from collections.abc import Callable
from typing import Any

import pytest

pytestmark = [pytest.mark.torch, pytest.mark.usefixtures("fused_at_any_size")]
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

import einfuse.torch as eft
from torch import nn
from torch_cases import DEVICES
from torch_models import SMALL, TOKENS, assert_same_training_step, language_model, recorded_runs, saved_and_loaded

GENERATOR = torch.Generator().manual_seed(0)
TEXT, PAIR = {"input_ids": TOKENS}, {"input_ids": TOKENS, "decoder_input_ids": TOKENS[:, :4]}
IMAGE = {"pixel_values": torch.randn(2, 3, 8, 8, generator=GENERATOR)}
SPEECH = {"input_features": torch.randn(2, 4, 12, generator=GENERATOR), "decoder_input_ids": TOKENS}


@dataclasses.dataclass(frozen=True)
class Family:
    make: Callable[[], Any]
    #: The fused layers, with `{}` for the number of each block.
    places: tuple[str, ...]
    inputs: dict[str, Any]


def causal(family: str, place: str = "model.layers.{}.mlp", **settings: Any) -> Family:
    return Family(functools.partial(language_model, family, **settings), (place,), TEXT)


def other(kind: str, inputs: dict[str, Any], *places: str, **settings: Any) -> Family:
    def make() -> Any:
        torch.manual_seed(0)
        return getattr(transformers, kind)(getattr(transformers, kind).config_class(**settings))

    return Family(make, places, inputs)


WIDE = SMALL | {"initializer_range": 0.2}
VISION = WIDE | {"image_size": 8, "patch_size": 4}
SPECIAL = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 0)
T5 = {"d_model": 32, "d_ff": 48, "d_kv": 16, "num_layers": 2, "num_heads": 2, "vocab_size": 99}
T5_PLACES = "encoder.block.{}.layer.1.DenseReluDense", "decoder.block.{}.layer.2.DenseReluDense"
TWO_STACKS = {"d_model": 32, "vocab_size": 99, "init_std": 0.2, "dropout": 0.1, **SPECIAL} | {
    f"{stack}_{name}": size
    for stack in ("encoder", "decoder")
    for name, size in {"layers": 2, "attention_heads": 2, "ffn_dim": 48}.items()
}
WHISPER = TWO_STACKS | {"num_mel_bins": 4, "max_source_positions": 6, "decoder_start_token_id": 0}
BLOCKS = "encoder.layers.{}", "decoder.layers.{}"
BERT_PLACES = tuple(f"roberta.encoder.layer.{{}}.{name}" for name in ("attention.output", "intermediate", "output"))
MODERN_BERT = WIDE | SPECIAL | {"cls_token_id": 0, "sep_token_id": 0}
FAMILIES = {
    **{name: causal(name) for name in ("Gemma2", "Gemma3", "Phi3", "Olmo2", "Granite", "SmolLM3", "Nemotron", "Phi")},
    "GPT-NeoX": causal("GPTNeoX", "gpt_neox.layers.{}.mlp"),
    "OPT": causal("OPT", "model.decoder.layers.{}", ffn_dim=48, word_embed_proj_dim=32, init_std=0.2),
    "StarCoder2": causal("Starcoder2", residual_dropout=0.1),
    "ViT": other("ViTModel", IMAGE, "layers.{}.mlp", **VISION, hidden_dropout_prob=0.1),
    "CLIP": other(
        "CLIPModel",
        TEXT | IMAGE,
        "text_model.encoder.layers.{}.mlp",
        "vision_model.encoder.layers.{}.mlp",
        text_config=WIDE | SPECIAL,
        vision_config=VISION,
    ),
    "T5": other("T5Model", PAIR, *T5_PLACES, **T5),
    "T5, gated": other("T5Model", PAIR, *T5_PLACES, **T5, feed_forward_proj="gated-gelu"),
    "Whisper": other("WhisperModel", SPEECH, *BLOCKS, **WHISPER),
    "BART": other("BartModel", PAIR, *BLOCKS, **TWO_STACKS, activation_dropout=0.2),
    "ModernBERT": other("ModernBertModel", TEXT, "layers.{}.mlp", **MODERN_BERT),
    "DistilBERT": other("DistilBertModel", TEXT, "transformer.layer.{}.ffn", **WIDE, hidden_dim=48),
    "RoBERTa": other("RobertaForSequenceClassification", TEXT, *BERT_PLACES, **WIDE),
}
#: One for each way in which a layer is fused.
KINDS = ["Phi3", "CLIP", "T5, gated", "Whisper"]


def stock_and_fused(name: str, dtype: Any = torch.float64, device: str = "cpu") -> tuple[Any, Any]:
    stock = FAMILIES[name].make().to(device, dtype).eval()
    fused = copy.deepcopy(stock)
    expected = [place.format(block) for place in FAMILIES[name].places for block in range(2)]
    assert sorted(eft.fuse_layers(fused)) == sorted(expected)
    return stock, fused


def step(model: Any, name: str, function: Any = None) -> list[Any]:
    """The first output and the gradients. Each step draws the same dropout masks."""
    torch.manual_seed(0)
    inputs = FAMILIES[name].inputs.items()
    y = (model if function is None else function)(
        **{key: x.to(model.device, model.dtype if x.is_floating_point() else None) for key, x in inputs}
    )[0]
    model.zero_grad()
    y.sin().sum().backward()
    return [y.detach(), *(x.grad for x in model.parameters() if x.grad is not None)]


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_gives_the_stock_values_and_gradients(name: str, training: bool) -> None:
    stock, fused = (model.train(training) for model in stock_and_fused(name))
    with recorded_runs() as runs:
        torch.testing.assert_close(step(fused, name), step(stock, name))
    assert runs


@pytest.mark.parametrize(
    "activation",
    "gelu gelu_fast gelu_new gelu_python gelu_pytorch_tanh gelu_python_tanh gelu_accurate quick_gelu relu relu2 "
    "sigmoid silu swish tanh gelu_10 relu6 leaky_relu laplace linear prelu".split(),
)
def test_each_activation_is_fused_rightly_or_not_at_all(activation: str) -> None:
    stock = language_model("Llama", hidden_act=activation, num_hidden_layers=1).double()
    fused = copy.deepcopy(stock)
    is_unknown = activation in ("gelu_10", "relu6", "leaky_relu", "laplace", "linear", "prelu")
    assert eft.fuse_layers(fused) == ([] if is_unknown else ["model.layers.0.mlp"])
    assert_same_training_step(fused, stock)


def distance(values: list[Any], exact: list[Any]) -> float:
    return sum((x.double() - y).square().sum().item() for x, y in zip(values, exact, strict=True)) ** 0.5


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("name", KINDS)
def test_bf16_is_as_accurate_as_the_stock_model(name: str, autocast: bool, device: str) -> None:
    stock, fused = stock_and_fused(name, torch.float32 if autocast else torch.bfloat16, device)
    exact = step(copy.deepcopy(stock).double(), name)

    def narrow_step(model: Any) -> list[Any]:
        return step(model, name, torch.autocast(device, torch.bfloat16, enabled=autocast)(model))

    with recorded_runs() as runs:
        ours, theirs = narrow_step(fused), narrow_step(stock)
    assert runs and ours[0].dtype == theirs[0].dtype
    assert distance(ours, exact) <= 1.25 * distance(theirs, exact)


def test_t5_may_keep_its_last_layer_in_f32() -> None:
    """Only the activation is fused then, and ReLU rounds nothing."""
    x, outputs = torch.randint(-2, 3, (2, 3, 32), generator=GENERATOR).half(), []
    for model in stock_and_fused("T5", torch.float16):
        layer = model.get_submodule(T5_PLACES[0].format(0))
        layer.wo.float()
        layer.wi.weight.data.mul_(16).round_()
        with recorded_runs() as runs:
            outputs.append(layer(x))
    assert runs and outputs[0].dtype == torch.float32
    torch.testing.assert_close(*outputs)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("name", ["Phi3", "OPT", "BART"])
def test_gradient_checkpointing(name: str, reentrant: bool) -> None:
    stock, fused = stock_and_fused(name)
    for model in (stock, fused):
        model.train().gradient_checkpointing_enable({"use_reentrant": reentrant})
    with recorded_runs() as runs:
        torch.testing.assert_close(step(fused, name), step(stock, name))
    assert runs
    assert eft.fuse_layers(stock) == eft.unfuse_layers(fused)


@pytest.mark.parametrize("name", ["Phi3", "OPT"])
def test_generation(name: str) -> None:
    stock, fused = stock_and_fused(name)
    options = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    torch.testing.assert_close(fused.generate(TOKENS, **options).logits, stock.generate(TOKENS, **options).logits)


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize(("name", "stays_fused"), [("Phi3", True), ("CLIP", True), ("OPT", False)])
def test_a_compiled_model_is_one_graph(name: str, stays_fused: bool) -> None:
    stock, fused = stock_and_fused(name)
    with recorded_runs() as runs:
        ours = step(fused, name, torch.compile(fused, backend="aot_eager", fullgraph=True))
    torch.testing.assert_close(ours, step(stock, name))
    assert bool(runs) == stays_fused


@pytest.mark.parametrize("name", KINDS)
def test_a_pickled_model_is_fused_and_can_be_unfused(name: str) -> None:
    stock, fused = stock_and_fused(name)
    loaded = saved_and_loaded(fused)
    assert list(map(type, loaded.modules())) == list(map(type, fused.modules()))
    torch.testing.assert_close(step(loaded, name), step(stock, name))

    assert eft.unfuse_layers(loaded) == eft.fuse_layers(copy.deepcopy(stock))
    assert list(map(type, loaded.modules())) == list(map(type, stock.modules()))
    assert eft.unfuse_layers(loaded) == []


@pytest.mark.parametrize("child", ["fc1", "activation_fn", "fc2"])
def test_a_hook_within_a_larger_layer_gets_tensors(child: str) -> None:
    stock, fused = stock_and_fused("Whisper")
    for model in (stock, fused):
        hooked = getattr(model.encoder.layers[0], child)
        hooked.register_forward_hook(lambda _, x, y: y * torch.is_tensor(x[0]) * torch.is_tensor(y) * 2)
    torch.testing.assert_close(step(fused, "Whisper"), step(stock, "Whisper"))


@pytest.mark.parametrize("name", KINDS)
def test_a_model_may_be_fused_before_it_has_weights(name: str) -> None:
    stock, fused = stock_and_fused(name)
    with torch.device("meta"), torch.inference_mode():
        empty = FAMILIES[name].make().eval()
        assert eft.fuse_layers(empty)
    assert list(map(type, empty.modules())) == list(map(type, fused.modules()))
    for ours, theirs in zip(empty.modules(), stock.modules(), strict=True):
        ours._parameters, ours._buffers = theirs._parameters, theirs._buffers
    torch.testing.assert_close(step(empty, name), step(fused, name))


@pytest.mark.parametrize("name", KINDS)
def test_fusing_disturbs_nothing(name: str) -> None:
    model, heard = FAMILIES[name].make().train(), []
    step(model, name)
    model.register_forward_hook(lambda *_: heard.append(None))

    def state() -> Any:
        tensors = [*model.state_dict().values(), *(x.grad for x in model.parameters() if x.grad is not None)]
        attributes = [{key: id(value) for key, value in vars(module).items()} for module in model.modules()]
        return [x.tolist() for x in (*tensors, torch.get_rng_state())], attributes, random.getstate()

    before = state()
    assert eft.fuse_layers(model)
    assert state() == before and not heard
    assert torch.is_grad_enabled() and not torch._C._is_any_autocast_enabled()


@pytest.mark.parametrize("name", ["Phi3", "OPT"])
def test_a_fused_model_is_freed_without_the_cycle_collector(name: str) -> None:
    model = FAMILIES[name].make()
    parameters = [weakref.ref(parameter) for parameter in model.parameters()]
    gc.collect()
    gc.disable()
    try:
        assert eft.fuse_layers(model, loss=True)
        model(TOKENS, labels=TOKENS).loss.backward()
        del model
        assert all(parameter() is None for parameter in parameters)
    finally:
        gc.enable()


def test_the_result_says_why_a_layer_is_left_alone() -> None:
    model = language_model("Llama", num_hidden_layers=4)
    hooked, adapted, swapped, _ = (layer.mlp for layer in model.model.layers)
    hooked.up_proj.register_forward_hook(lambda *_: None)
    adapted.down_proj = eft.Linear(48, 32)
    swapped.act_fn = nn.Mish()
    names = eft.fuse_layers(model)
    assert names == ["model.layers.3.mlp"] and names[0] not in names.left_alone
    for block, reason in enumerate(["up_proj has a hook", "down_proj is a einfuse.", "`mish` reads it"]):
        assert reason in names.left_alone[f"model.layers.{block}.mlp"]
