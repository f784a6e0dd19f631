"""Puts fused layers into a model of Hugging Face's transformers, which this file does not import."""

from torch import Tensor, nn

from einfuse.torch._calls import linear
from einfuse.torch._modules import GatedMLP, feed_forward, linear_norm

_ACTIVATIONS = {
    "GELUActivation": "gelu",
    "NewGELUActivation": "gelu_tanh",
    "GELUTanh": "gelu_tanh",
    "SiLUActivation": "silu",
    "SiLU": "silu",
    "ReLU": "relu",
}


class _Replacement(nn.Module):
    """Holds the original's children under their own names, so that parameters and keys stay the same."""

    #: The class name that each child must have: an adapter or a quantised layer does more than its weight shows.
    CHILDREN: dict[str, str]
    #: The child that is the activation.
    ACTIVATION = ""

    def __init__(self, original: nn.Module) -> None:
        nn.Module.__init__(self)
        self.training = original.training
        for name, child in original.named_children():
            self.add_module(name, child)
        self.activation = self._activation_of(original)

    @classmethod
    def _activation_of(cls, original: nn.Module) -> str:
        return _ACTIVATIONS.get(type(getattr(original, cls.ACTIVATION, None)).__name__, "")

    @classmethod
    def fits(cls, original: nn.Module) -> bool:
        # A replacement does not call the children, so their hooks would not run.
        for module in original.modules():
            hooks = (
                module._forward_hooks,
                module._forward_pre_hooks,
                module._backward_hooks,
                module._backward_pre_hooks,
            )
            if any(hooks) or "forward" in vars(module):
                return False
        is_plain = all(type(getattr(original, name, None)).__name__ == kind for name, kind in cls.CHILDREN.items())
        is_stock = all(
            type(child).__module__.startswith(("torch.nn.", "transformers.")) for child in original.children()
        )
        return is_plain and is_stock and bool(cls._activation_of(original) or not cls.ACTIVATION)


class FusedIntermediate(_Replacement):
    CHILDREN = {"dense": "Linear"}
    ACTIVATION = "intermediate_act_fn"

    def forward(self, hidden_states: Tensor) -> Tensor:
        return linear(hidden_states, self.dense.weight, self.dense.bias, activation=self.activation)


class FusedOutput(_Replacement):
    CHILDREN = {"dense": "Linear", "dropout": "Dropout", "LayerNorm": "LayerNorm"}

    def forward(self, hidden_states: Tensor, input_tensor: Tensor) -> Tensor:
        return linear_norm(hidden_states, input_tensor, self.dense, self.dropout, self.LayerNorm)


class FusedGPT2MLP(_Replacement):
    CHILDREN = {"c_fc": "Conv1D", "c_proj": "Conv1D"}
    ACTIVATION = "act"

    def forward(self, hidden_states: Tensor) -> Tensor:
        weights, biases = [self.c_fc.weight.T, self.c_proj.weight.T], [self.c_fc.bias, self.c_proj.bias]
        return self.dropout(feed_forward(hidden_states, weights, biases, self.activation))


class FusedGatedMLP(_Replacement, GatedMLP):
    CHILDREN = {"gate_proj": "Linear", "up_proj": "Linear", "down_proj": "Linear"}
    ACTIVATION = "act_fn"


_REPLACEMENTS: dict[str, type[_Replacement]] = {
    **{f"{family}Intermediate": FusedIntermediate for family in ("Bert", "Roberta", "XLMRoberta")},
    **{
        f"{family}{kind}": FusedOutput
        for family in ("Bert", "Roberta", "XLMRoberta")
        for kind in ("Output", "SelfOutput")
    },
    **{f"{family}MLP": FusedGatedMLP for family in ("Llama", "Mistral", "Qwen2", "Qwen3")},
    "GPT2MLP": FusedGPT2MLP,
}


def fuse_layers(model: nn.Module) -> list[str]:
    """Replaces, in place, the layers that einfuse has a fused form of, and returns their names.

    The parameters and the state dict stay the same. A layer with hooks, adapters, quantised weights or an unknown
    activation is left alone.
    """
    fused = []
    for name, module in list(model.named_modules()):
        kind = type(module)
        replacement = _REPLACEMENTS.get(kind.__name__) if kind.__module__.startswith("transformers.") else None
        if name and replacement and replacement.fits(module):
            model.set_submodule(name, replacement(module))
            fused.append(name)
    return fused
