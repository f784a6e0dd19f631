"""Einsums as autograd sees them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from einfuse import _errors
from einfuse._adapters.torch import tracks_tangents
from einfuse.torch._backward import Backward, product_type
from einfuse.torch._einsum import Einsum


class Sequel(NamedTuple):
    """Work on `h`, the value of an einsum's epilogue, in the same kernel.

    Training keeps `h`, so that the backward pass need not repeat the product to differentiate this work.
    """

    results: Sequence[str]
    inputs: Mapping[str, Any] = {}

    def joined_to(self, einsum: Einsum) -> Einsum:
        epilogue = f"h = {einsum.epilogue or 'acc'}; return {', '.join(self.results)}"
        return Einsum(einsum.spec, einsum.operands, epilogue, {**einsum.inputs, **self.inputs}, einsum.settings)

    def keeping(self) -> "Sequel":
        """With `h` as a further result."""
        return Sequel([*self.results, "h"], self.inputs)


def needs_autograd(tensors: Sequence[Tensor | None]) -> bool:
    return tracks_tangents() or (torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors))


def refuse_second_derivatives() -> None:
    if torch.is_grad_enabled():
        raise _errors.Error("einfuse has no second derivatives: call backward without create_graph=True")


class _Recomputing(torch.autograd.Function):
    """Keeps nothing but its arguments. A derivative that needs `acc` is fused into a second run of the product."""

    @staticmethod
    def forward(ctx: Any, einsum: Einsum, dtypes: Sequence[torch.dtype], *_: Tensor) -> tuple[Tensor, ...]:
        ctx.whole = Backward(einsum)
        ctx.save_for_backward(*ctx.whole.to_save(einsum, ctx.needs_input_grad[2:]))
        ctx.set_materialize_grads(False)
        return tuple(einsum.forward(dtypes))

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        return None, None, *ctx.whole.run(ctx.saved_tensors, upstream, ctx.needs_input_grad[2:])


class _WithSequel(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, einsum: Einsum, sequel: Sequel, dtypes: Sequence[torch.dtype], *_: Tensor
    ) -> tuple[Tensor, ...]:
        # However narrow the results, the derivative needs `h` as precisely as the operands have it.
        dtype = torch.promote_types(dtypes[0], product_type(einsum.operands))
        if "h" in sequel.results and dtypes[place := sequel.results.index("h")] == dtype:
            results = sequel.joined_to(einsum).forward(dtypes)
            h = results[place]
        else:
            *results, h = sequel.keeping().joined_to(einsum).forward([*dtypes, dtype])

        ctx.first = Backward(einsum)
        rest = sequel.joined_to(Einsum("", (), "", {}, einsum.settings).over(h, ctx.first.analysis.anatomy))
        ctx.second = Backward(rest)
        wanted, count = ctx.needs_input_grad[3:], ctx.first.tensor_count
        ctx.wanted = first, second = wanted[:count], (any(wanted[:count]), *wanted[count:])
        ctx.save_for_backward(*ctx.first.to_save(einsum, first), *ctx.second.to_save(rest, second))
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        saved, count, (first, second) = ctx.saved_tensors, ctx.first.tensor_count, ctx.wanted
        if ctx.second.analysis.anatomy.named:
            # Alone, h's gradient takes one pass over each row; the inputs' column sums would break it into several.
            of_h, *_ = ctx.second.run(saved[count:], upstream, [second[0]] + [False] * len(second[1:]))
            _, *of_second = ctx.second.run(saved[count:], upstream, [False, *second[1:]])
        else:
            of_h, *of_second = ctx.second.run(saved[count:], upstream, second)
        return None, None, None, *ctx.first.run(saved[:count], [of_h], first), *of_second


def differentiable(einsum: Einsum, sequel: Sequel | None, dtypes: Sequence[torch.dtype]) -> list[Tensor]:
    whole = sequel.joined_to(einsum) if sequel else einsum
    tensors = whole.tensors()
    if not needs_autograd(tensors):
        return whole.forward(dtypes)
    # An integer or FP8 result's type says nothing of the precision that `h` needs.
    if sequel and dtypes[0].itemsize > 1 and (dtypes[0].is_floating_point or dtypes[0].is_complex):
        return list(_WithSequel.apply(einsum, sequel, dtypes, *tensors))
    return list(_Recomputing.apply(whole, dtypes, *tensors))
