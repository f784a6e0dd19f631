"""Layers with the state-dict keys of those that they replace."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from einfuse import _errors
from einfuse.torch import _fusions
from einfuse.torch._calls import einsum, linear, linear_cross_entropy, mixture_of_experts
from einfuse.torch._children import can_read, parameter_of
from einfuse.torch._extended_linear import Deferred, ExtendedLinear
from einfuse.torch._tensors import is_distributed

_PYTORCH_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_tanh": functools.partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "sigmoid": torch.sigmoid,
    "silu": F.silu,
    "tanh": torch.tanh,
}


def _product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return linear(x, weight, bias) if can_read((x, weight, bias)) else F.linear(x, weight, bias)


def _activate(activation: str, h: Tensor) -> Tensor:
    """On what a child gave. PyTorch's own functions also take the tensors that einfuse cannot read."""
    if activation in _PYTORCH_ACTIVATIONS:
        return _PYTORCH_ACTIVATIONS[activation](h)
    return einsum("...->...", h, epilogue=f"{activation}(acc)")


class Linear(ExtendedLinear):
    """`nn.Linear`, then an activation, then an optional residual."""

    _SECOND = "residual"

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, activation: str | None = None, **factory: Any
    ) -> None:
        super().__init__(in_features, out_features, bias, **factory)
        self.activation = activation

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        weight, bias = parameter_of(self, "weight"), parameter_of(self, "bias")
        if type(residual) is Deferred:
            return _product(x, weight, bias)
        if can_read((x, weight, bias, residual)):
            return linear(x, weight, bias, activation=self.activation, residual=residual)
        return self._finish(F.linear(x, weight, bias), residual)

    def _finish(self, product: Tensor, second: Tensor | None) -> Tensor:
        y = _activate(self.activation, product) if self.activation else product
        return y if second is None else y + second

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, activation={self.activation}"


class MLP(nn.Module):
    """`dropout(fc2(activation(fc1(x))))`."""

    def __init__(
        self,
        features: int,
        hidden_features: int,
        out_features: int | None = None,
        *,
        activation: str = "gelu",
        bias: bool = True,
        dropout: float = 0.0,
        **factory: Any,
    ) -> None:
        super().__init__()
        self.fc1 = nn.Linear(features, hidden_features, bias, **factory)
        self.fc2 = nn.Linear(hidden_features, features if out_features is None else out_features, bias, **factory)
        self.dropout = nn.Dropout(dropout)
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        child = self._modules.get
        y = _fusions.feed_forward(x, (child("fc1"), child("fc2")), self.activation, child("dropout"))
        return self.dropout(self.fc2(_activate(self.activation, self.fc1(x)))) if y is None else y


class GatedMLP(nn.Module):
    """`down_proj(activation(gate_proj(x)) * up_proj(x))`, as in Llama."""

    def __init__(
        self, features: int, hidden_features: int, *, activation: str = "silu", bias: bool = False, **factory: Any
    ) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(features, hidden_features, bias, **factory)
        self.up_proj = nn.Linear(features, hidden_features, bias, **factory)
        self.down_proj = nn.Linear(hidden_features, features, bias, **factory)
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        child = self._modules.get
        y = _fusions.feed_forward(x, (child("up_proj"), child("gate_proj"), child("down_proj")), self.activation)
        return self.down_proj(_activate(self.activation, self.gate_proj(x)) * self.up_proj(x)) if y is None else y


class _Experts(nn.Module):
    def __init__(self, features: int, hidden_features: int, count: int, activation: str, **factory: Any) -> None:
        super().__init__()
        self.gate_up_proj = nn.Parameter(torch.empty(count, 2 * hidden_features, features, **factory))
        self.down_proj = nn.Parameter(torch.empty(count, features, hidden_features, **factory))
        self.activation = activation
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """As each expert's `nn.Linear` would."""
        for weight in (self.gate_up_proj, self.down_proj):
            bound = max(weight.shape[-1], 1) ** -0.5
            nn.init.uniform_(weight, -bound, bound)

    def forward(self, x: Tensor, experts: Tensor, weights: Tensor) -> Tensor:
        return mixture_of_experts(x, self.gate_up_proj, self.down_proj, experts, weights, activation=self.activation)

    def extra_repr(self) -> str:
        count, features, hidden_features = self.down_proj.shape
        return f"{count} x ({features}, {hidden_features}), activation={self.activation}"


class MixtureOfExperts(nn.Module):
    """A router, `gate`, and gated feed-forward `experts`, as in Mixtral.

    Each token takes the `choices` experts with the greatest softmax. With `normalize`, their weights sum to 1.
    """

    def __init__(
        self,
        features: int,
        hidden_features: int,
        experts: int,
        choices: int,
        *,
        activation: str = "silu",
        normalize: bool = True,
        **factory: Any,
    ) -> None:
        super().__init__()
        if not 1 <= choices <= experts:
            raise _errors.ValueError(f"MixtureOfExperts: choices is {choices}; it must lie between 1 and {experts}")
        self.gate = nn.Linear(features, experts, bias=False, **factory)
        self.experts = _Experts(features, hidden_features, experts, activation, **factory)
        self.choices, self.normalize = choices, normalize

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(0, -2) if x.ndim > 1 else x[None]
        best = f"acc, e, k={self.choices}"
        weights = f"softmax(topk({best}), e)" if self.normalize else f"exp(topk({best}) - logsumexp(acc, e))"
        logits = self.gate(tokens)
        wide = "f64" if logits.dtype is torch.float64 else "f32"
        weights, experts = einsum("te->te", logits, epilogue=f"return {wide}({weights}), argtopk({best})")
        return self.experts(tokens, experts, weights).reshape(x.shape)

    def extra_repr(self) -> str:
        return f"choices={self.choices}, normalize={self.normalize}"


class LinearNorm(nn.Module):
    """`LayerNorm(dropout(dense(x)) + residual)`, as in BERT. With `rms` the norm is RMSNorm, and `eps` may be None."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        eps: float | None = 1e-5,
        rms: bool = False,
        dropout: float = 0.0,
        **factory: Any,
    ) -> None:
        super().__init__()
        self.dense = nn.Linear(in_features, out_features, bias, **factory)
        self.LayerNorm = (nn.RMSNorm if rms else nn.LayerNorm)(out_features, eps, **factory)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        child = self._modules.get
        y = _fusions.linear_norm(x, residual, child("dense"), child("dropout"), child("LayerNorm"))
        if y is not None:
            return y
        h = self.dropout(self.dense(x))
        return self.LayerNorm(h if residual is None else h + residual)


class LinearCrossEntropy(ExtendedLinear):
    """An output layer and its loss. Called without a target, it gives the logits."""

    _SECOND = "target"

    def __init__(
        self,
        in_features: int,
        classes: int,
        bias: bool = True,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        **factory: Any,
    ) -> None:
        super().__init__(in_features, classes, bias, **factory)
        self.ignore_index, self.reduction = ignore_index, reduction

    def forward(self, x: Tensor, target: Tensor | None = None) -> Tensor:
        weight, bias = parameter_of(self, "weight"), parameter_of(self, "bias")
        if target is None or type(target) is Deferred:
            return _product(x, weight, bias)
        if can_read((x, weight, bias, target)):
            options = {"bias": bias, "ignore_index": self.ignore_index, "reduction": self.reduction}
            return linear_cross_entropy(x, weight, target, **options)
        return self._finish(F.linear(x, weight, bias), target)

    def _finish(self, product: Tensor, second: Tensor | None) -> Tensor:
        if second is None:
            return product
        if is_distributed([product, self.weight]) and not is_distributed([second]):
            from einfuse.torch._distributed import whole_logits

            product = whole_logits(product, self.weight)
        logits = product.to(torch.promote_types(product.dtype, torch.float32)).reshape(-1, product.shape[-1])
        loss = F.cross_entropy(
            logits, second.reshape(-1).long(), ignore_index=self.ignore_index, reduction=self.reduction
        )
        return loss.view_as(second) if self.reduction == "none" else loss
