"""Fuses the layers of a model of Hugging Face's transformers, which this file imports only to read a pickle.

A fused layer is the original object. Its class becomes a subclass of the same name, whose `forward` tries the fused
form and otherwise runs the original's.
"""

import functools
import importlib
import sys
from typing import Any

from torch import Tensor, nn

from einfuse.torch import _fusions
from einfuse.torch._children import is_intercepted

_ACTIVATIONS = {
    "transformers.activations.GELUActivation": "gelu",
    "transformers.activations.NewGELUActivation": "gelu_tanh",
    "transformers.activations.GELUTanh": "gelu_tanh",
    "transformers.activations.SiLUActivation": "silu",
    "torch.nn.modules.activation.SiLU": "silu",
    "torch.nn.modules.activation.ReLU": "relu",
}


def _activation_of(child: Any) -> str | None:
    name = _ACTIVATIONS.get(f"{type(child).__module__}.{type(child).__name__}")
    return None if name is None or is_intercepted(child) else name


class _Fused(nn.Module):
    """Comes before the original class among a fused class's bases."""

    #: The class name that each child must have when the layer is fused.
    _CHILDREN: dict[str, str]
    #: The child that is the activation.
    _ACTIVATION = ""
    _original: type

    @classmethod
    def _fits(cls, layer: nn.Module) -> bool:
        children = layer._modules
        return (
            all(type(children.get(name)).__name__ == kind for name, kind in cls._CHILDREN.items())
            and all(type(child).__module__.startswith(("torch.nn.", "transformers.")) for child in layer.children())
            and (not cls._ACTIVATION or _activation_of(children.get(cls._ACTIVATION)) is not None)
            and not any(map(is_intercepted, layer.modules()))
        )

    def extra_repr(self) -> str:
        return "fused by einfuse"

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle cannot find a fused class by its name."""
        if type(self) is not _fused_class(self._original):
            return super().__reduce_ex__(protocol)
        return _blank_layer, (self._original,), self.__getstate__()


class _Intermediate(_Fused):
    _CHILDREN = {"dense": "Linear"}
    _ACTIVATION = "intermediate_act_fn"

    def forward(self, hidden_states: Tensor) -> Tensor:
        child = self._modules.get
        activation = _activation_of(child(self._ACTIVATION))
        y = _fusions.activated_linear(hidden_states, child("dense"), activation) if activation else None
        return super().forward(hidden_states) if y is None else y


class _Output(_Fused):
    _CHILDREN = {"dense": "Linear", "dropout": "Dropout", "LayerNorm": "LayerNorm"}

    def forward(self, hidden_states: Tensor, input_tensor: Tensor) -> Tensor:
        child = self._modules.get
        y = _fusions.linear_norm(hidden_states, input_tensor, child("dense"), child("dropout"), child("LayerNorm"))
        return super().forward(hidden_states, input_tensor) if y is None else y


class _Conv1DMLP(_Fused):
    _CHILDREN = {"c_fc": "Conv1D", "c_proj": "Conv1D"}
    _ACTIVATION = "act"

    def forward(self, hidden_states: Tensor) -> Tensor:
        child, kind = self._modules.get, sys.modules["transformers.pytorch_utils"].Conv1D
        layers, activation = (child("c_fc"), child("c_proj")), _activation_of(child(self._ACTIVATION))
        y = _fusions.feed_forward(hidden_states, layers, activation, kind, transposed=True) if activation else None
        return super().forward(hidden_states) if y is None else self.dropout(y)


class _GatedMLP(_Fused):
    _CHILDREN = {"gate_proj": "Linear", "up_proj": "Linear", "down_proj": "Linear"}
    _ACTIVATION = "act_fn"

    def forward(self, x: Tensor) -> Tensor:
        child = self._modules.get
        layers = (child("up_proj"), child("gate_proj"), child("down_proj"))
        activation = _activation_of(child(self._ACTIVATION))
        y = _fusions.feed_forward(x, layers, activation) if activation else None
        return super().forward(x) if y is None else y


_FORMS: dict[str, type[_Fused]] = {
    **{f"{family}Intermediate": _Intermediate for family in ("Bert", "Roberta", "XLMRoberta")},
    **{f"{family}{kind}": _Output for family in ("Bert", "Roberta", "XLMRoberta") for kind in ("Output", "SelfOutput")},
    **{f"{family}MLP": _GatedMLP for family in ("Llama", "Mistral", "Qwen2", "Qwen3")},
    "GPT2MLP": _Conv1DMLP,
}


@functools.cache
def _fused_class(original: type) -> type[nn.Module]:
    """It keeps the name, by which transformers and Accelerate find the layers that they must not split."""
    members = {"__module__": __name__, "_original": original}
    return type(original.__name__, (_FORMS[original.__name__], original), members)


def _blank_layer(original: type) -> nn.Module:
    """Pickles name this function."""
    return object.__new__(_fused_class(original))


#: Class names that pickled models may hold, and a layer of transformers with the same children and meaning.
_PICKLED_NAMES = {
    "FusedIntermediate": ("bert", "BertIntermediate"),
    "FusedOutput": ("bert", "BertOutput"),
    "FusedGPT2MLP": ("gpt2", "GPT2MLP"),
    "FusedGatedMLP": ("llama", "LlamaMLP"),
}


def __getattr__(name: str) -> type[nn.Module]:
    if name not in _PICKLED_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    family, layer = _PICKLED_NAMES[name]
    return _fused_class(getattr(importlib.import_module(f"transformers.models.{family}.modeling_{family}"), layer))


def fuse_layers(model: nn.Module) -> list[str]:
    """Fuses, in place, the layers that einfuse has a fused form of, and returns their names.

    The modules, the parameters and the state dict stay the same. A layer with hooks, adapters, quantised weights or an
    unknown activation is left alone. One that gets them later runs as it did before it was fused.
    """
    fused = []
    for name, layer in model.named_modules():
        kind: type = type(layer)
        form = _FORMS.get(kind.__name__) if kind.__module__.startswith("transformers.") else None
        if name and form and form._fits(layer):
            layer.__class__ = _fused_class(kind)
            fused.append(name)
    return fused
