"""Operators that exported programs and Inductor's cache may name. Each is a case of one of the two primitives."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from einfuse._adapters.torch import CODES
from einfuse._request import Request
from einfuse.torch._einsum import EINSUM_SCHEMA, SETTINGS_SCHEMA, Einsum, Settings
from einfuse.torch._primitives import BACKWARD, FORWARD, LIBRARY, Flat

_LOSS_SCHEMA = f"Tensor x, Tensor weight, Tensor? bias, Tensor target, int ignore_index, {SETTINGS_SCHEMA}"


def _codes(request: Request, wanted: Sequence[bool]) -> dict[str, int]:
    return {name: CODES[x.dtype] for (name, x), flag in zip(request.values.items(), wanted, strict=False) if flag}


def _einsum_forward(out_dtype: Sequence[int], *flattened: Any) -> Any:
    return FORWARD(*Flat.of(Einsum.unflattened(*flattened).request(out_dtype), {}))


def _einsum_backward(upstream: Sequence[Tensor | None], wanted: Sequence[bool], *flattened: Any) -> list[Tensor]:
    einsum = Einsum.unflattened(*flattened)
    request = einsum.request()
    codes = _codes(request, wanted)
    # Only the operands of a product give their gradients their layout.
    factors = list(request.values)[: len(einsum.operands)] if len(einsum.operands) > 1 else []
    gradients = zip(codes, BACKWARD([], upstream, *Flat.of(request, codes)), strict=True)
    return [gradient if name in factors else gradient.contiguous() for name, gradient in gradients]


def _loss(x: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor, ignore_index: int, *settings: Any) -> Request:
    attributes = {"ignore_index": ignore_index, "reduction": "none", "return_logsumexp_terms": True}
    values = {"x": x, "weight": weight, "bias": bias, "target": target}
    return Request("linear_cross_entropy", values, attributes, Settings(*settings)._asdict())


def _cross_entropy_backward(
    of_losses: Tensor, of_excess: Tensor | None, excess: Tensor, shift: Tensor, wanted: Sequence[bool], *arguments: Any
) -> Any:
    request = _loss(*arguments)
    return BACKWARD([None, excess, shift], [of_losses, of_excess, None], *Flat.of(request, _codes(request, wanted)))


for _name, _schema, _kernel in [
    ("_einsum_forward", f"(int[] out_dtype, {EINSUM_SCHEMA}) -> Tensor[]", _einsum_forward),
    ("_einsum_backward", f"(Tensor?[] upstream, bool[] wanted, {EINSUM_SCHEMA}) -> Tensor[]", _einsum_backward),
    (
        "_cross_entropy_forward",
        f"({_LOSS_SCHEMA}) -> (Tensor, Tensor, Tensor)",
        lambda *arguments: tuple(FORWARD(*Flat.of(_loss(*arguments), {}))),
    ),
    (
        "_cross_entropy_backward",
        "(Tensor of_losses, Tensor? of_excess, Tensor excess, Tensor shift, bool[] wanted, "
        f"{_LOSS_SCHEMA}) -> Tensor[]",
        _cross_entropy_backward,
    ),
]:
    LIBRARY.define(_name + _schema)
    LIBRARY.impl(_name, _kernel, "CompositeImplicitAutograd")
