"""Models of Hugging Face's architectures with random weights, and how two of them are compared."""

import contextlib
import copy
import io
from collections.abc import Iterator
from typing import Any

import einfuse.torch as eft
import pytest
import torch
from einfuse import _core

ARCHITECTURES = ["bert", "gpt2", "llama"]
TOKENS = torch.randint(99, (2, 9), generator=torch.Generator().manual_seed(0))
SMALL = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 99}


def language_model(family: str, **settings: Any) -> Any:
    """Its weights are large enough for the activations and the softmax to be far from linear."""
    transformers = pytest.importorskip("transformers")
    kind = getattr(transformers, "GPT2LMHeadModel" if family == "GPT2" else f"{family}ForCausalLM")
    tokens = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    sizes = SMALL | tokens | {"num_key_value_heads": 2, "head_dim": 16, "initializer_range": 0.2} | settings
    torch.manual_seed(0)
    return kind(kind.config_class(**sizes))


def architecture(name: str, full_size: bool = False) -> Any:
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    if name == "bert":
        return transformers.BertForMaskedLM(transformers.BertConfig(**({} if full_size else SMALL)))
    if name == "gpt2":
        sizes = {"n_layer": 6} if full_size else {"n_layer": 2, "n_embd": 32, "n_head": 2, "vocab_size": 99}
        return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SMALL))


def stock_and_fused(name: str) -> tuple[Any, Any]:
    stock = architecture(name).double().eval()
    fused = copy.deepcopy(stock)
    assert eft.fuse_layers(fused)
    return stock, fused


def logits_and_gradients(model: Any) -> list[Any]:
    """The gradients are those of a sum in f64: the models' own losses are in f32."""
    torch.manual_seed(0)
    logits = model(input_ids=TOKENS.to(next(model.parameters()).device)).logits
    learnt = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return [logits.detach(), *torch.autograd.grad(logits.sin().sum(), learnt, materialize_grads=True)]


def assert_same_training_step(ours: Any, stock: Any) -> None:
    torch.testing.assert_close(logits_and_gradients(ours), logits_and_gradients(stock))


def saved_and_loaded(model: Any) -> Any:
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@contextlib.contextmanager
def recorded_runs() -> Iterator[list[Any]]:
    """The calls that einfuse runs meanwhile, by name. A layer that calls its children runs none."""
    runs = []

    def recording(entry: Any) -> Any:
        def record(function: str, *arguments: Any) -> Any:
            results = entry(function, *arguments)
            runs.extend([] if results is None else [function])
            return results

        return record

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_core, "run", recording(_core.run))
        patch.setattr(_core, "train", recording(_core.train))
        yield runs
