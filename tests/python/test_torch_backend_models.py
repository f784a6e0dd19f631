"""torch.compile's back end, on whole models."""

import copy

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = [pytest.mark.torch, pytest.mark.usefixtures("fresh_compiler")]

import einfuse.torch as eft
from torch_compiled import checked_report, fused_steps
from torch_models import SMALL, TOKENS, language_model

IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
ONE_LAYER = SMALL | {"num_hidden_layers": 1}
#: Each with a step of its activation.
DECODERS = {
    **dict.fromkeys(["Llama", "Mistral", "Qwen2", "Qwen3", "Phi3", "Olmo2", "Granite", "Cohere", "StableLm"], "exp"),
    **dict.fromkeys(["GPT2", "Gemma2", "Phi", "Starcoder2"], "tanh"),
    "GPTNeoX": "erf",
    "OPT": "relu",
}
ENCODERS = ["Bert", "Roberta", "Electra", "MPNet", "Ernie"]
TIMM = {
    "vit_tiny_patch16_224": {"img_size": 32, "depth": 1},
    "deit3_small_patch16_224": {"img_size": 32, "depth": 1, "embed_dim": 48},
    "eva02_tiny_patch14_224": {"img_size": 32, "patch_size": 8, "depth": 1},
    "vit_relpos_small_patch16_224": {"img_size": 32, "depth": 1, "embed_dim": 48},
    "swin_tiny_patch4_window7_224": {"img_size": 32, "window_size": 4, "depths": (1,), "num_heads": (3,)},
    "convnext_tiny": {"depths": (1, 1, 1, 1), "dims": (8, 8, 16, 16)},
}


def report_of(model, function, *arguments, **settings):
    learnt = [parameter for parameter in model.eval().parameters() if parameter.requires_grad]
    return checked_report(function, *arguments, learnt=learnt, tolerance=2e-4, **settings)


def logits_of(model):
    return lambda tokens: model(tokens, use_cache=False).logits


@pytest.mark.parametrize("family", DECODERS)
def test_decoder(family):
    model = language_model(family, num_hidden_layers=1)
    report = report_of(model, logits_of(model), TOKENS)
    assert fused_steps(report) >= {DECODERS[family], "add"}, str(report)


@pytest.mark.parametrize("family", ENCODERS)
def test_encoder(family):
    torch.manual_seed(0)
    model = getattr(transformers, f"{family}Model")(getattr(transformers, f"{family}Config")(**ONE_LAYER))
    report = report_of(model, lambda tokens: model(tokens).last_hidden_state, TOKENS)
    assert fused_steps(report) >= {"erf", "var_mean"}, str(report)


@pytest.mark.parametrize("name", TIMM)
def test_vision_model(name):
    torch.manual_seed(0)
    model = pytest.importorskip("timm").create_model(name, num_classes=10, **TIMM[name])
    report = report_of(model, model, IMAGES)
    assert fused_steps(report) & {"erf", "exp"}, str(report)


@pytest.mark.usefixtures("any_gain")
def test_llama_fuses_its_gate_its_rotation_and_its_norms():
    model = language_model("Llama", num_hidden_layers=1).requires_grad_(False)
    report = report_of(model, logits_of(model), TOKENS)
    assert any(len(finding.products) == 2 and "exp" in finding.steps for finding in report), str(report)
    assert fused_steps(report) >= {"cat", "rsqrt"}, str(report)


def test_lora_with_changing_sizes():
    peft = pytest.importorskip("peft")
    settings = peft.LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False)
    model = peft.get_peft_model(language_model("Llama", num_hidden_layers=1), settings)
    report = report_of(model, logits_of(model), TOKENS, dynamic=True)
    assert fused_steps(report) >= {"exp", "add"}, str(report)


@pytest.mark.usefixtures("any_gain")
def test_it_composes_with_a_fused_loss():
    model = language_model("Llama", num_hidden_layers=1)
    assert "lm_head" in eft.fuse_layers(model, loss=True)
    report = report_of(model, lambda tokens: model(tokens, labels=tokens, use_cache=False).loss, TOKENS)
    assert "cat" in fused_steps(report), str(report)


def test_generation_with_a_static_cache():
    stock = language_model("Llama", num_hidden_layers=1).eval()
    model = copy.deepcopy(stock)
    model.forward = torch.compile(model.forward, backend="einfuse")
    settings = {"max_new_tokens": 5, "do_sample": False, "cache_implementation": "static"}
    with eft.compile_report() as report:
        assert torch.equal(model.generate(TOKENS, **settings), stock.generate(TOKENS, **settings))
    assert "exp" in fused_steps(report)


def pretrained(kind, name, **settings):
    return getattr(transformers, kind).from_pretrained(name, dtype=torch.float32, **settings).eval()


SENTENCE = "A tensor contraction sums the products of two arrays over the modes that they share."


@pytest.mark.models
@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("AutoModelForCausalLM", "HuggingFaceTB/SmolLM2-135M"),
        ("AutoModelForMaskedLM", "google-bert/bert-base-uncased"),
        ("AutoModelForImageClassification", "google/vit-base-patch16-224"),
    ],
)
def test_pretrained_predictions(kind, name):
    model = pretrained(kind, name).requires_grad_(False)
    if "Image" in kind:
        given = torch.nn.functional.interpolate(IMAGES[:1], 224)
    else:
        given = transformers.AutoTokenizer.from_pretrained(name)(SENTENCE, return_tensors="pt").input_ids
    report = checked_report(lambda x: model(x).logits, given, tolerance=5e-4)
    assert sum(bool(finding.steps) for finding in report) >= model.config.num_hidden_layers


@pytest.mark.models
def test_fine_tuning_gives_the_stock_losses():
    name = "HuggingFaceTB/SmolLM2-135M"
    tokens = transformers.AutoTokenizer.from_pretrained(name)(SENTENCE, return_tensors="pt").input_ids

    def losses(compiled):
        model = pretrained("AutoModelForCausalLM", name, num_hidden_layers=2, use_cache=False)
        optimiser, history = torch.optim.SGD(model.parameters(), lr=1e-3), []
        step = torch.compile(model, backend="einfuse") if compiled else model
        for _ in range(5):
            optimiser.zero_grad()
            history.append(step(tokens, labels=tokens).loss)
            history[-1].backward()
            optimiser.step()
        return torch.stack(history).detach()

    with eft.compile_report() as report:
        ours, stock = losses(compiled=True), losses(compiled=False)
    assert stock[-1] < 0.9 * stock[0]
    assert "exp" in fused_steps(report)
    torch.testing.assert_close(ours, stock, rtol=1e-4, atol=0)
