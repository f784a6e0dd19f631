"""Any call as one step of autograd. The compiled library says what it saves, and has its backward pass."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from einfuse import _core, _errors
from einfuse._adapters.loans import LOANS
from einfuse._adapters.torch import ADAPTER, CODES, DTYPES, is_traced
from einfuse._request import Request
from einfuse.torch import _autocast
from einfuse.torch._outline import outline_of
from einfuse.torch._primitives import BACKWARD, FORWARD, Flat, one_or_several
from einfuse.torch._tensors import check_tensors, tensors_and_numbers, uses_tf32


def refuse_second_derivatives() -> None:
    if torch.is_grad_enabled():
        raise _errors.Error("einfuse has no second derivatives: call backward without create_graph=True")


def _checked_outline(request: Request, wanted: Sequence[bool | int] = ()) -> _core.Outline:
    request.values = tensors_and_numbers(request)
    check_tensors(request)
    return outline_of(request, wanted)


def forward(request: Request) -> Any:
    """On any tensors, unseen by autograd. The dispatcher takes longer than a call, so it is the last resort."""
    if (results := ADAPTER.run_directly(request, uses_tf32(), None)) is not None:
        return results
    _checked_outline(request)
    return one_or_several(FORWARD(*Flat.of(request, {})))


class _TracedTape(NamedTuple):
    """What a `_core.Tape` tells of its forward pass, with shapes that may be symbolic."""

    places: list[str | int]
    values: dict[str, Any]

    def saved_places(self) -> list[str | int]:
        return self.places

    def arguments(self) -> dict[str, Any]:
        return self.values


def _traced_forward(request: Request, wanted: Sequence[bool | int]) -> tuple[Any, list[Tensor], _TracedTape]:
    outline, values = _checked_outline(request, wanted), request.values
    choices = zip(values.items(), wanted, strict=True)
    codes = {name: CODES[x.dtype] if choice is True else int(choice) for (name, x), choice in choices}
    outputs, places = FORWARD(*Flat.of(request, codes)), outline.saved_places()
    saved = [values[place] if isinstance(place, str) else outputs[place] for place in places]
    arguments = {name: (CODES[x.dtype], x.shape) if isinstance(x, Tensor) else x for name, x in values.items()}
    return one_or_several(outputs[: outline.results()]), saved, _TracedTape(places, arguments)


@torch._disable_dynamo  # A compiled function may call `backward`.
def _traced_backward(ctx: Any, saved: Sequence[Tensor], upstream: Sequence[Tensor | None]) -> list[Tensor | None]:
    function, names, attributes, wanted = ctx.call
    held, arguments = dict(zip(ctx.tape.saved_places(), saved, strict=True)), ctx.tape.arguments()
    like = next(gradient for gradient in upstream if gradient is not None)
    values, codes = {}, {}
    for name, choice in zip(names, wanted, strict=True):
        values[name] = held.get(name, argument := arguments.get(name))
        if isinstance(argument, tuple):
            code, shape = argument
            codes[name] = code if choice is True else int(choice)
            if name not in held:  # It is only described, so it needs no memory to speak of.
                values[name] = like.new_empty_strided(shape, [0] * len(shape), dtype=DTYPES[code])
    count = max([place + 1 for place in held if isinstance(place, int)], default=0)
    outputs = [held.get(place) for place in range(count)]
    gradients = iter(BACKWARD(outputs, list(upstream), *Flat.of(Request(function, values, attributes, None), codes)))
    return [next(gradients) if choice else None for choice in wanted]


class Einfuse(torch.autograd.Function):
    """Takes a request, and then its values. Tensors go through save_for_backward, so that checkpointing sees them."""

    @staticmethod
    def forward(ctx: Any, request: Request, *values: Any) -> Any:
        wanted = ctx.needs_input_grad[1:]
        if torch._C._is_any_autocast_enabled():
            # The backward products give each gradient in the type from before the cast.
            wanted = tuple([flag and CODES.get(x.dtype, True) for flag, x in zip(wanted, values, strict=True)])
            _autocast.apply_to(request)
        function, attributes, ran = request.function, request.attributes, None
        if not is_traced():
            ran = _core.train(function, request.values, attributes, None, uses_tf32(), wanted, True)
        results, saved, ctx.tape = ran or _traced_forward(request, wanted)
        ctx.call = function, tuple(request.values), attributes, wanted
        ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        if upstream[0] is None and all(gradient is None for gradient in upstream):
            return (None,) * len(ctx.needs_input_grad)
        saved = list(ctx.saved_tensors)
        # Unless the graph is retained, each saved tensor is then freed after its last use.
        ctx.maybe_clear_saved_tensors()
        is_direct = not (torch.compiler.is_compiling() or is_traced() or type(ctx.tape) is _TracedTape)
        gradients = ctx.tape.backward(saved, upstream, (), None, uses_tf32()) if is_direct else None
        return None, *(gradients or _traced_backward(ctx, saved, upstream))


#: `apply` without its preparations for torch.func, which take as long as a whole forward pass.
_apply = super(torch.autograd.Function, Einfuse).apply


def train(request: Request) -> Any:
    """Some of its tensors require gradients, which are enabled. It follows autocast."""
    if torch._C._are_functorch_transforms_active():
        raise _errors.Error(f"{request.function}: einfuse has no rules for the transforms of torch.func")
    if LOANS.pending and getattr(first := next(iter(request.values.values())), "is_cuda", False):
        LOANS.settle(ADAPTER, first.get_device(), ())
    return _apply(request, *request.values.values())


def differentiable(request: Request) -> Any:
    """For tensors that autocast has already seen."""
    trains = torch.is_grad_enabled() and torch._C._any_requires_grad(*request.values.values())
    return train(request) if trains else forward(request)
