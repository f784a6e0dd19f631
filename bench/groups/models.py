"""Steps of whole models, as classes of Hugging Face's transformers with random weights."""

import dataclasses
from collections.abc import Mapping
from typing import Any

GROUP, COMPILED_GROUP = "models", "compiled-models"

# Each shape is that of a published model.

#: Meta's Llama-3.2-1B.
LLAMA = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "vocab_size": 128256,
    "tie_word_embeddings": True,
}
#: The Qwen team's Qwen3-0.6B.
QWEN3 = {
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151936,
    "tie_word_embeddings": True,
}
#: The Qwen team's Qwen3-30B-A3B, with a smaller vocabulary.
QWEN3_MOE = {
    "hidden_size": 2048,
    "moe_intermediate_size": 768,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "norm_topk_prob": True,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "vocab_size": 32000,
}
#: Google's BERT-base, and its ViT-B/16.
BERT = {"hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12, "vocab_size": 30522}
VIT = {"hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12, "image_size": 224, "patch_size": 16}

_TINY = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "moe_intermediate_size": 16,
    "num_experts": 8,
    "num_experts_per_tok": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "vocab_size": 99,
    "image_size": 32,
}


@dataclasses.dataclass(frozen=True)
class ModelStep:
    title: str
    #: The name of a class of transformers.
    kind: str
    shape: Mapping[str, Any]
    layers: int
    #: Sequences and tokens, or images.
    batch: tuple[int, ...]
    trains: bool = False
    #: f32 weights under bf16 autocast, and not bf16 weights.
    autocast: bool = False
    fuses_loss: bool = False
    #: The mode of `torch.compile`, if the step times einfuse's back end and not `fuse_layers`.
    mode: str | None = None
    #: The rank of LoRA adapters on every linear layer, which are then all that is trained.
    rank: int = 0

    @property
    def group(self) -> str:
        return COMPILED_GROUP if self.mode else GROUP

    @property
    def name(self) -> str:
        name = f"{self.title}, {self.layers} layers, {'x'.join(map(str, self.batch))}"
        return name + ", loss=True" * self.fuses_loss + f", LoRA of rank {self.rank}" * (self.rank > 0)

    def shrunk(self) -> "ModelStep":
        shape = {key: _TINY.get(key, value) for key, value in self.shape.items()}
        return dataclasses.replace(self, shape=shape, layers=2, batch=tuple(min(size, 5) for size in self.batch))


STEPS = [
    ModelStep("Llama training", "LlamaForCausalLM", LLAMA, 8, (4, 2048), trains=True, fuses_loss=True),
    ModelStep("Llama training", "LlamaForCausalLM", LLAMA, 8, (4, 2048), trains=True),
    ModelStep("Llama body forward", "LlamaModel", LLAMA, 8, (4, 2048)),
    ModelStep("Llama one token", "LlamaForCausalLM", LLAMA, 8, (8, 1)),
    ModelStep("Qwen3 training", "Qwen3ForCausalLM", QWEN3, 8, (4, 2048), trains=True, fuses_loss=True),
    ModelStep("Qwen3 training", "Qwen3ForCausalLM", QWEN3, 8, (4, 2048), trains=True),
    ModelStep("Qwen3 body forward", "Qwen3Model", QWEN3, 8, (4, 2048)),
    ModelStep("BERT training", "BertForSequenceClassification", BERT, 6, (32, 128), trains=True, autocast=True),
    ModelStep("BERT forward", "BertModel", BERT, 6, (32, 512)),
    ModelStep("ViT training", "ViTForImageClassification", VIT, 6, (128,), trains=True, autocast=True),
    ModelStep("Qwen3-MoE training", "Qwen3MoeForCausalLM", QWEN3_MOE, 2, (4, 2048), trains=True),
]
COMPILED_STEPS = [
    *(dataclasses.replace(step, mode="default") for step in STEPS),
    ModelStep("Llama training", "LlamaForCausalLM", LLAMA, 8, (4, 2048), trains=True, mode="default", rank=16),
    *(
        ModelStep("Llama one token in a CUDA graph", "LlamaForCausalLM", LLAMA, 8, (batch, 1), mode="reduce-overhead")
        for batch in (1, 32)
    ),
]
