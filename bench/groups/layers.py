"""The products of published models' layers, forward and backward, at random counts of tokens.

The cost model is never fitted to these.
"""

import math
import random
from collections.abc import Iterator

from bench.case import Case
from bench.groups.products import LINEAR, label, product

MOST_TOKENS = 20_000

#: Each layer's outputs and inputs, from the configurations that the models' makers publish: Llama (Meta), Qwen
#: (Alibaba), Gemma and ViT (Google), Whisper (OpenAI).
LAYERS = {
    "Llama-3.2-1B qkv": (3072, 2048),
    "Llama-3.2-1B down": (2048, 8192),
    "Llama-3.1-8B key": (1024, 4096),
    "Llama-3.1-8B output": (4096, 4096),
    "Llama-3.1-8B up": (14336, 4096),
    "Llama-3.1-8B down": (4096, 14336),
    "Qwen2.5-0.5B up": (4864, 896),
    "Qwen2.5-7B qkv": (4608, 3584),
    "Qwen2.5-7B down": (3584, 18944),
    "Qwen3-0.6B query": (2048, 1024),
    "Qwen3-4B up": (9728, 2560),
    "Gemma-2-2B query": (2048, 2304),
    "Gemma-2-2B down": (2304, 9216),
    "Gemma-3-1B up": (6912, 1152),
    "Gemma-3-27B output": (5376, 4096),
    "ViT-B qkv": (2304, 768),
    "ViT-B down": (768, 3072),
    "ViT-L up": (4096, 1024),
    "ViT-H output": (1280, 1280),
    "Whisper-tiny up": (1536, 384),
    "Whisper-base output": (512, 512),
    "Whisper-large up": (5120, 1280),
    "Whisper-large down": (1280, 5120),
}


def draw_tokens(draw: random.Random) -> int:
    """Half are spread evenly, as in training, and half evenly in their logarithm, as in serving."""
    if draw.random() < 0.5:
        return draw.randint(1, MOST_TOKENS)
    return round(math.exp(draw.uniform(0, math.log(MOST_TOKENS))))


def layers() -> Iterator[Case]:
    draw = random.Random(17)
    for layer, (outputs, inputs) in LAYERS.items():
        for name, spec in (("forward", LINEAR), ("input gradient", "mk,kn->mn"), ("weight gradient", "km,kn->mn")):
            tokens = draw_tokens(draw)
            shape = {
                "forward": (tokens, outputs, inputs),
                "input gradient": (tokens, inputs, outputs),
                "weight gradient": (outputs, inputs, tokens),
            }[name]
            yield product(shape, spec, name=f"{layer}, {name}, {label(*shape)}")
