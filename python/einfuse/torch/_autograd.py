"""Einsums as autograd sees them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from einfuse import _errors
from einfuse._adapters.torch import tracks_tangents
from einfuse.torch._backward import backward
from einfuse.torch._einsum import Einsum


@dataclasses.dataclass(frozen=True)
class Sequel:
    """Work on `h`, the value of an einsum's epilogue, in the same kernel.

    Training keeps `h`, so that the backward pass need not repeat the product to differentiate this work.
    """

    results: Sequence[str]
    inputs: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def joined_to(self, einsum: Einsum) -> Einsum:
        epilogue = f"h = {einsum.epilogue or 'acc'}; return {', '.join(self.results)}"
        return einsum._replace(epilogue=epilogue, inputs={**einsum.inputs, **self.inputs})


def needs_autograd(tensors: Sequence[Tensor | None]) -> bool:
    return tracks_tangents() or (torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors))


def refuse_second_derivatives() -> None:
    if torch.is_grad_enabled():
        raise _errors.Error("einfuse has no second derivatives: call backward without create_graph=True")


def _without_tensors(einsum: Einsum) -> Einsum:
    """Tensors go through save_for_backward, so that checkpointing and offloading see them."""
    return einsum.with_tensors([_NOTHING] * len(einsum.tensors()))


_NOTHING = torch.empty(0, device="cpu")


def _finish_forward(ctx: Any, results: Sequence[Tensor]) -> tuple[Tensor, ...]:
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(*(x for x in results if not (x.is_floating_point() or x.is_complex())))
    return tuple(results)


class _Recomputing(torch.autograd.Function):
    """Keeps nothing but its arguments. A derivative that needs `acc` is fused into a second run of the product."""

    @staticmethod
    def forward(ctx: Any, einsum: Einsum, dtypes: Sequence[torch.dtype], *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.einsum = _without_tensors(einsum)
        ctx.save_for_backward(*tensors)
        return _finish_forward(ctx, einsum.forward(dtypes))

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        return None, None, *backward(ctx.einsum.with_tensors(ctx.saved_tensors), upstream, ctx.needs_input_grad[2:])


class _WithSequel(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, einsum: Einsum, sequel: Sequel, dtypes: Sequence[torch.dtype], *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        keeping, count = sequel, len(sequel.results)
        if "h" not in sequel.results:
            keeping, dtypes = Sequel([*sequel.results, "h"], sequel.inputs), [*dtypes, dtypes[0]]
        results = keeping.joined_to(einsum).forward(dtypes)
        h = results[keeping.results.index("h")]
        ctx.first = _without_tensors(einsum)
        identity = Einsum(einsum.spec, [], "", {}, einsum.settings).over(h, einsum.analysis().anatomy)
        ctx.second = _without_tensors(sequel.joined_to(identity))
        ctx.save_for_backward(h, *tensors)
        return _finish_forward(ctx, results[:count])

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        (h, *tensors), wanted, count = ctx.saved_tensors, ctx.needs_input_grad[3:], len(ctx.first.tensors())
        second = ctx.second.with_tensors([h, *tensors[count:]])
        if second.analysis().anatomy.named:
            # Alone, h's gradient takes one pass over each row; the inputs' column sums would break it into several.
            of_h, *_ = backward(second, upstream, [any(wanted[:count])] + [False] * len(wanted[count:]))
            _, *of_second = backward(second, upstream, [False, *wanted[count:]])
        else:
            of_h, *of_second = backward(second, upstream, [any(wanted[:count]), *wanted[count:]])
        return None, None, None, *backward(ctx.first.with_tensors(tensors[:count]), [of_h], wanted[:count]), *of_second


def differentiable(einsum: Einsum, sequel: Sequel | None, dtypes: Sequence[torch.dtype]) -> list[Tensor]:
    whole = sequel.joined_to(einsum) if sequel else einsum
    tensors = whole.tensors()
    if not needs_autograd(tensors):
        return whole.forward(dtypes)
    # An `h` in an integer or FP8 result's type would be too coarse.
    if sequel and dtypes[0].itemsize > 1 and (dtypes[0].is_floating_point or dtypes[0].is_complex):
        return list(_WithSequel.apply(einsum, sequel, dtypes, *tensors))
    return list(_Recomputing.apply(whole, dtypes, *tensors))
