"""The implementation "einfuse" of Transformers' experts interface."""

import sys
import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from einfuse.torch._calls import mixture_of_experts
from einfuse.torch._children import can_read, is_intercepted
from einfuse.torch._models.import_hook import when_imported
from einfuse.torch._models.matching import activation_of
from einfuse.torch._models.undisturbed import undisturbed

_INTERFACE = "transformers.integrations.moe"
_NAME = "einfuse"
_ACTIVATIONS: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


class _Replaced(NamedTuple):
    """A selected layer holds one. Unpickling it imports this module, which registers the implementation."""

    implementation: str | None


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _activation(function: Any) -> str:
    """Its name, or nothing."""
    if function not in _ACTIVATIONS:
        has_state = isinstance(function, nn.Module) and bool(function.state_dict())
        with undisturbed():
            found = None if has_state else activation_of(function)
        _ACTIVATIONS[function] = found[0] if found else ""
    return _ACTIVATIONS[function]


def _refusal(layer: Any) -> str | None:
    if not layer.has_gate or layer.has_bias or getattr(layer, "has_post_expert_norm", False):
        return "its experts have biases, a norm or no gate"
    gate = getattr(layer._apply_gate, "__func__", None)
    if gate is not sys.modules[_INTERFACE]._default_apply_gate:
        return "its experts have a gate of their own"
    if isinstance(layer.act_fn, nn.Module) and is_intercepted(layer.act_fn):
        return "its activation has hooks"
    if not _activation(layer.act_fn):
        return "its activation is none that einfuse has"
    if not can_read((layer.gate_up_proj, layer.down_proj)) or layer.down_proj.itemsize < 2:
        return "its weights are quantised, or of an unknown class"
    return None


def _forward(layer: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    if _refusal(layer):
        stock = sys.modules[_INTERFACE].grouped_mm_experts_forward
        return stock(layer, hidden_states, top_k_index, top_k_weights)
    gate_up, down = layer.gate_up_proj, layer.down_proj
    if layer.is_transposed:
        gate_up, down = gate_up.mT, down.mT
    if top_k_index.is_cpu:  # Another process's expert is named by the count. A GPU skips that anyway.
        top_k_index = top_k_index.masked_fill(top_k_index == down.shape[0], -1)
    activation, dtype = _activation(layer.act_fn), hidden_states.dtype
    return mixture_of_experts(
        hidden_states, gate_up, down, top_k_index, top_k_weights, activation=activation, out_dtype=dtype
    )


def _uses_the_interface(layer: nn.Module) -> bool:
    return all(name in vars(layer) for name in ("config", "has_gate", "has_bias", "is_transposed"))


def select(model: nn.Module) -> dict[str, str | None]:
    """For each module of experts that is not selected yet, why it is left alone, or None."""
    layers: dict[str, Any] = {place: one for place, one in model.named_modules() if _uses_the_interface(one)}
    reasons = {place: _refusal(layer) for place, layer in layers.items() if "_einfuse_replaced" not in vars(layer)}
    # Layers share a configuration, so all read it before any changes it.
    chosen = [layers[place] for place, reason in reasons.items() if reason is None]
    for layer in chosen:
        layer._einfuse_replaced = _Replaced(layer.config._experts_implementation)
    for layer in chosen:
        layer.config._experts_implementation = _NAME
    return reasons


def deselect(layer: Any) -> bool:
    """Whether `select` had selected it."""
    replaced = vars(layer).pop("_einfuse_replaced", None)
    if replaced is not None and layer.config._experts_implementation == _NAME:
        layer.config._experts_implementation = replaced.implementation
    return replaced is not None


when_imported(_INTERFACE, lambda module: module.ALL_EXPERTS_FUNCTIONS.register(_NAME, _forward))
