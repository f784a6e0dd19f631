"""What einfuse has a fused call for, with the children by name. `run` gives None where they must be called instead."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from einfuse.torch import _fusions
from einfuse.torch._children import is_plain

Children = Mapping[str, Any]
_NO_DROPOUT = nn.Dropout(0.0)


@dataclasses.dataclass(frozen=True)
class ActivatedLinear:
    dense: str
    activation: str

    def run(self, children: Children, x: Tensor) -> Tensor | None:
        return _fusions.activated_linear(x, children.get(self.dense), self.activation)


@dataclasses.dataclass(frozen=True)
class FeedForward:
    #: The up projection, the gate if it is a layer of its own, and the down projection.
    layers: tuple[str, ...]
    activation: str
    #: The layers' class. Any other than `nn.Linear` has transposed weights.
    kind: type
    #: Which half of the up projection is the gate, if one is.
    gate_half: int | None
    #: Those before the down projection, which must be idle.
    dropouts: tuple[str, ...]

    def run(self, children: Children, x: Tensor) -> Tensor | None:
        for name in self.dropouts:
            dropout = children.get(name)
            if not is_plain(dropout, nn.Dropout) or (dropout.training and dropout.p):  # type: ignore[union-attr]
                return None
        layers = [children.get(name) for name in self.layers]
        if self.gate_half is not None:
            return _fusions.joint_feed_forward(x, layers, self.activation, self.gate_half)
        return _fusions.feed_forward(x, layers, self.activation, kind=self.kind)


@dataclasses.dataclass(frozen=True)
class LinearNorm:
    dense: str
    dropout: str | None
    norm: str

    def run(self, children: Children, x: Tensor, residual: Tensor) -> Tensor | None:
        dense: Any = children.get(self.dense)
        # The sum in the model's code would also broadcast the product to the residual.
        if type(dense) is not nn.Linear or x.is_nested or residual.shape != (*x.shape[:-1], dense.out_features):
            return None
        dropout = _NO_DROPOUT if self.dropout is None else children.get(self.dropout)
        return _fusions.linear_norm(x, residual, dense, dropout, children.get(self.norm), stock_mask=x.is_cpu)


Form = ActivatedLinear | FeedForward | LinearNorm


def is_suitable(x: Any) -> bool:
    """Whether a form should take this input."""
    return isinstance(x, Tensor) and (x.is_cuda or x.is_cpu or x.is_meta) and x.is_floating_point()
