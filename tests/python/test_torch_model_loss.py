"""`fuse_layers(model, loss=True)`, against the stock language models."""

import copy
import inspect
import pathlib
from typing import Any

import pytest

pytestmark = [pytest.mark.torch, pytest.mark.usefixtures("fused_at_any_size")]
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

import einfuse.torch as eft
import torch.nn.functional as F
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch_cases import DEVICES
from torch_models import TOKENS, architecture, language_model, recorded_runs, saved_and_loaded

LABELS = TOKENS.masked_fill(TOKENS % 4 == 0, -100)
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
FAMILIES = {
    "Llama": {},
    "Qwen3": {"tie_word_embeddings": True},
    "GPT2": {},
    "Granite": {"logits_scaling": 3.0},
    "Cohere": {"logit_scale": 0.3},
    "Gemma2": {"final_logit_softcapping": 2.0},
    "Gemma3": {},
    "Phi": {},  # Its head has a bias.
    "OPT": {"ffn_dim": 48, "word_embed_proj_dim": 32},
    "Mamba": {},  # It shifts the logits, and calls CrossEntropyLoss itself.
    "Qwen3Moe": EXPERTS | {"output_router_logits": True, "router_aux_loss_coef": 0.5},
}


def stock_and_fused(family: str = "Granite") -> tuple[Any, Any]:
    stock = language_model(family, **FAMILIES[family])
    if stock.lm_head.bias is not None:
        nn.init.normal_(stock.lm_head.bias)
    fused = copy.deepcopy(stock)
    assert "lm_head" in eft.fuse_layers(fused, loss=True)
    return stock, fused


def step(model: Any, has_logits: bool, labels: Any = LABELS, **keywords: Any) -> list[Any]:
    torch.manual_seed(0)
    learnt = [parameter for parameter in model.parameters() if parameter.requires_grad]
    output = model(input_ids=TOKENS.to(learnt[0].device), labels=labels.to(learnt[0].device), **keywords)
    assert (output.logits is not None) == has_logits
    return [output.loss, *torch.autograd.grad(output.loss, learnt), *[output.logits] * has_logits]


def assert_same_loss(fused: Any, stock: Any, **keywords: Any) -> None:
    torch.testing.assert_close(step(fused, False, **keywords), step(stock, True, **keywords)[:-1])


@pytest.mark.parametrize("family", FAMILIES)
def test_the_loss_and_its_gradients(family: str) -> None:
    stock, fused = stock_and_fused(family)
    assert_same_loss(fused, stock)
    torch.testing.assert_close(fused.eval()(TOKENS).logits, stock.eval()(TOKENS).logits)


@pytest.mark.parametrize(
    "keywords",
    [
        {"num_items_in_batch": 37},
        {"num_items_in_batch": torch.tensor(37)},
        {"shift_labels": LABELS.flip(1)},
        {"labels": TOKENS, "ignore_index": int(TOKENS[0, 3])},
        {"labels": LABELS[:, -4:], "logits_to_keep": 4},
    ],
    ids=lambda keywords: " ".join(keywords),
)
def test_the_keywords_of_the_loss(keywords: dict[str, Any]) -> None:
    stock, fused = stock_and_fused()
    assert_same_loss(fused, stock, **keywords)


class Widths(TorchDispatchMode):
    """Notes the last extent of each tensor that PyTorch makes."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: set[int] = set()

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        self.seen |= set(result.shape[-1:]) if isinstance(result, torch.Tensor) else set()
        return result


def test_no_logits_are_made() -> None:
    for model, has_logits in zip(stock_and_fused(), (True, False), strict=True):
        with Widths() as widths:
            model(TOKENS, labels=LABELS)
        assert (model.config.vocab_size in widths.seen) == has_logits


def test_positional_labels_tuples_and_other_outputs() -> None:
    stock, fused = stock_and_fused()
    assert inspect.signature(fused.forward) == inspect.signature(stock.forward)
    arguments = [TOKENS, *[None] * (list(inspect.signature(stock.forward).parameters).index("labels") - 1), LABELS]
    options = {"return_dict": False, "use_cache": False, "output_hidden_states": True}
    loss, _, hidden_states = stock(*arguments, **options)
    torch.testing.assert_close(fused(*arguments, **options), (loss, hidden_states))
    torch.testing.assert_close(*(model.generate(TOKENS, max_new_tokens=3) for model in (fused, stock)))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("autocast", [False, True])
def test_bf16_is_as_accurate_as_the_stock_model(autocast: bool, device: str) -> None:
    stock = language_model("Granite", logits_scaling=3.0, num_hidden_layers=0)
    fused = copy.deepcopy(stock.to(device, torch.float32 if autocast else torch.bfloat16))
    assert eft.fuse_layers(fused, loss=True) == ["lm_head"]
    exact = step(copy.deepcopy(stock).double(), True)
    with torch.autocast(device, torch.bfloat16, enabled=autocast):
        ours, theirs = step(fused, False), step(stock, True)
    assert ours[0].dtype == theirs[0].dtype
    errors = [torch.cat([(x - y).flatten() for x, y in zip(z[:4], exact, strict=False)]).norm() for z in (ours, theirs)]
    assert errors[0] <= 1.25 * errors[1]


def test_without_the_flag_the_logits_stay() -> None:
    stock = language_model("Llama")
    fused = copy.deepcopy(stock)
    assert "lm_head" not in eft.fuse_layers(fused)
    torch.testing.assert_close(step(fused, True), step(stock, True))
    assert eft.fuse_layers(fused, loss=True) == ["lm_head"]
    assert eft.fuse_layers(fused, loss=True) == []
    assert_same_loss(fused, stock)
    assert sorted(eft.unfuse_layers(fused)) == ["lm_head", "model.layers.0.mlp", "model.layers.1.mlp"]
    torch.testing.assert_close(step(fused, True), step(stock, True), rtol=0, atol=0)


def test_a_model_without_a_head_is_warned_of() -> None:
    with pytest.warns(UserWarning, match="no module takes `labels`"):
        assert eft.fuse_layers(architecture("llama").model, loss=True) == ["layers.0.mlp", "layers.1.mlp"]


def smoothed_loss(logits: Any, labels: Any, vocab_size: int, **_: Any) -> Any:
    weights = torch.linspace(0.5, 2, vocab_size, dtype=logits.dtype)
    return F.cross_entropy(logits.view(-1, logits.size(-1)), labels.view(-1), weights, label_smoothing=0.1)


def loss_with_a_penalty(logits: Any, labels: Any, vocab_size: int, **_: Any) -> Any:
    return F.cross_entropy(logits.view(-1, logits.size(-1)), labels.view(-1)) + logits.logsumexp(-1).square().mean()


CHANGES = {
    "hook": lambda model: model.lm_head.register_forward_hook(lambda _, x, y: 2 * y),
    "penalty": lambda model: setattr(model, "loss_function", loss_with_a_penalty),
}


def test_label_smoothing_and_class_weights_are_fused():
    stock, fused = stock_and_fused("Gemma3")
    stock.loss_function = fused.loss_function = smoothed_loss
    found = step(fused, has_logits=False)
    torch.testing.assert_close(found, step(stock, True)[: len(found)])


@pytest.mark.parametrize("name", CHANGES)
def test_a_later_change_that_needs_the_logits_gets_them(name: str) -> None:
    stock, fused = stock_and_fused("Gemma3")
    CHANGES[name](stock), CHANGES[name](fused)
    torch.testing.assert_close(step(fused, True), step(stock, True))


def test_logits_keep_the_autocast_of_their_head():
    def loss_in_the_logits_type(logits, labels, vocab_size, **_):
        with torch.autocast("cpu", enabled=False):
            return F.cross_entropy(logits.view(-1, vocab_size), labels.view(-1))

    stock, fused = (model.float() for model in stock_and_fused("Gemma3"))
    stock.loss_function = fused.loss_function = loss_in_the_logits_type
    with torch.autocast("cpu", torch.bfloat16):
        ours, expected = (model(input_ids=TOKENS, labels=LABELS).loss for model in (fused, stock))
    assert expected.dtype == torch.bfloat16
    torch.testing.assert_close(ours, expected)


def test_a_later_soft_cap_is_seen() -> None:
    stock, fused = stock_and_fused("Gemma3")
    stock.config.final_logit_softcapping = fused.config.final_logit_softcapping = 0.5
    assert_same_loss(fused, stock)


def test_a_later_scale_and_a_resized_vocabulary_are_seen() -> None:
    stock, fused = stock_and_fused()
    for model in (stock, fused):
        torch.manual_seed(0)
        model.config.logits_scaling = 0.7
        model.resize_token_embeddings(120, mean_resizing=False)
    assert_same_loss(fused, stock)


@pytest.mark.parametrize("fused_first", [True, False])
@pytest.mark.parametrize("targets", [["q_proj", "up_proj"], ["q_proj", "lm_head"]])
@pytest.mark.filterwarnings("ignore:fuse_layers")
def test_peft(targets: list[str], fused_first: bool) -> None:
    peft = pytest.importorskip("peft")

    def adapted(model: Any) -> Any:
        torch.manual_seed(1)
        config = peft.LoraConfig(task_type="CAUSAL_LM", r=2, target_modules=targets, init_lora_weights=False)
        return peft.get_peft_model(model, config)

    stock, fused = stock_and_fused()
    ours, stock = adapted(fused if fused_first else copy.deepcopy(stock)), adapted(stock)
    eft.fuse_layers(ours, loss=True)
    found = step(ours, has_logits="lm_head" in targets)
    torch.testing.assert_close(found, step(stock, True)[: len(found)])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded])
def test_a_copy_has_a_fused_loss(duplicate: Any) -> None:
    stock, fused = stock_and_fused()
    assert_same_loss(duplicate(fused), stock)


def test_a_saved_model_is_the_stock_one(tmp_path: pathlib.Path) -> None:
    stock, fused = stock_and_fused("Qwen3")
    fused.set_attn_implementation("eager")
    assert fused.config._attn_implementation == "eager"
    fused.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert type(loaded) is type(stock)
    torch.testing.assert_close(step(loaded, True), step(stock, True))


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("case", ["one graph", "graph break", "penalty"])
def test_a_compiled_model(case: str) -> None:
    stock = language_model("Granite", logits_scaling=3.0, num_hidden_layers=0)
    fused = copy.deepcopy(stock)
    assert eft.fuse_layers(fused, loss=True)
    if case == "graph break":
        fused.model.norm.register_forward_hook(lambda *_: torch._dynamo.graph_break())
    elif case == "penalty":
        CHANGES[case](stock), CHANGES[case](fused)
    compiled = torch.compile(fused, backend="aot_eager", fullgraph=case != "graph break")
    found = step(compiled, has_logits=case == "penalty")
    torch.testing.assert_close(found, step(stock, True)[: len(found)])


def test_trainer_with_gradient_accumulation_and_evaluation(tmp_path: pathlib.Path) -> None:
    """The sequences have different counts of labels, so a mean of means would give other gradients."""
    pytest.importorskip("accelerate")
    tokens = torch.randint(3, 99, (8, 9), generator=torch.Generator().manual_seed(1))
    rows = [
        {"input_ids": row, "labels": row.masked_fill(torch.arange(9) < count, -100)} for count, row in enumerate(tokens)
    ]

    def trained(model: Any) -> list[Any]:
        arguments = transformers.TrainingArguments(
            str(tmp_path),
            per_device_train_batch_size=2,
            gradient_accumulation_steps=2,
            max_steps=3,
            optim="sgd",
            learning_rate=0.1,
            save_strategy="no",
            report_to="none",
            use_cpu=True,
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows)
        assert trainer.model_accepts_loss_kwargs
        losses = [trainer.train().training_loss, trainer.evaluate()["eval_loss"]]
        return [torch.tensor(losses), *model.parameters()]

    stock, fused = stock_and_fused("Qwen3")
    outputs = []
    fused.register_forward_hook(lambda _, x, output: outputs.append(output))
    with recorded_runs() as runs:
        torch.testing.assert_close(trained(fused), trained(stock))
    assert runs and outputs and all(output.logits is None for output in outputs)
