"""Layers with the state-dict keys of those that they replace."""

from typing import Any

from torch import Tensor, nn

from einfuse.torch._calls import linear, linear_cross_entropy, linear_layernorm, run, through_operator
from einfuse.torch._operators import invoke


def feed_forward(x: Tensor, weights: list[Tensor], biases: list[Tensor | None], activation: str) -> Tensor:
    return invoke("feed_forward", x, weights, biases, activation)


def linear_norm(x: Tensor, residual: Tensor | None, dense: nn.Linear, dropout: nn.Dropout, norm: nn.Module) -> Tensor:
    rms = isinstance(norm, nn.RMSNorm)
    arguments = (x, dense.weight, norm.weight, None if rms else norm.bias)
    request = linear_layernorm.request_of(  # type: ignore[attr-defined]
        *arguments, bias=dense.bias, residual=residual, eps=norm.eps, rms=rms
    )
    if not (dropout.training and dropout.p):
        return run(request)
    request.attributes["dropout"] = dropout.p
    return through_operator(request)


class Linear(nn.Linear):
    """`nn.Linear`, then an activation, then an optional residual."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, activation: str | None = None, **factory: Any
    ) -> None:
        super().__init__(in_features, out_features, bias, **factory)
        self.activation = activation

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        return linear(x, self.weight, self.bias, activation=self.activation, residual=residual)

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
        weights, biases = [self.fc1.weight, self.fc2.weight], [self.fc1.bias, self.fc2.bias]
        return self.dropout(feed_forward(x, weights, biases, self.activation))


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
        layers = (self.up_proj, self.gate_proj, self.down_proj)
        return feed_forward(x, [layer.weight for layer in layers], [layer.bias for layer in layers], self.activation)


class LinearNorm(nn.Module):
    """`LayerNorm(dropout(dense(x)) + residual)`, as in BERT. With `rms` the norm is RMSNorm."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        eps: float = 1e-5,
        rms: bool = False,
        dropout: float = 0.0,
        **factory: Any,
    ) -> None:
        super().__init__()
        self.dense = nn.Linear(in_features, out_features, bias, **factory)
        self.LayerNorm = (nn.RMSNorm if rms else nn.LayerNorm)(out_features, eps, **factory)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        return linear_norm(x, residual, self.dense, self.dropout, self.LayerNorm)


class LinearCrossEntropy(nn.Linear):
    """An output layer and its loss. Called without a target, it gives the logits."""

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
        if target is None:
            return linear(x, self.weight, self.bias)
        options = {"bias": self.bias, "ignore_index": self.ignore_index, "reduction": self.reduction}
        return linear_cross_entropy(x, self.weight, target, **options)
