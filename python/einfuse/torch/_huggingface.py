"""The classes of fused layers that pickled models name. Reading one imports transformers."""

import importlib

from einfuse.torch._models.fusing import loading_class

#: Each holds only its children. Beside it is a layer of transformers with the same children and meaning.
_PICKLED_NAMES = {
    "FusedIntermediate": ("bert", "BertIntermediate"),
    "FusedOutput": ("bert", "BertOutput"),
    "FusedGPT2MLP": ("gpt2", "GPT2MLP"),
    "FusedGatedMLP": ("llama", "LlamaMLP"),
}


def __getattr__(name: str) -> type:
    if name not in _PICKLED_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    family, layer = _PICKLED_NAMES[name]
    original = getattr(importlib.import_module(f"transformers.models.{family}.modeling_{family}"), layer)
    return loading_class(original, loss=False)
