"""The forward and the backward pass of any call as two operators, for whatever traces or watches PyTorch's work."""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from einfuse import _core
from einfuse._adapters.torch import ADAPTER, DTYPES
from einfuse._execute import execute
from einfuse._request import Described, Request, as_number, as_tuple
from einfuse.torch._outline import empty_outputs, outline_of
from einfuse.torch._tensors import check_tensors, uses_tf32

LIBRARY = torch.library.Library("einfuse", "DEF")


def define_primitive(name: str, schema: str, kernel: Any, fake: Any, operations: Callable[..., float]) -> Any:
    """An operator that only this package calls. `operations` counts its products' multiplications and additions."""
    LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    LIBRARY.impl(name, torch.no_grad()(kernel), "CompositeExplicitAutograd")
    torch.library.register_fake(f"einfuse::{name}", fake, lib=LIBRARY)
    operator = getattr(torch.ops.einfuse, name)
    register_flop_formula(operator, get_raw=True)(lambda *arguments, out_val=None: int(operations(*arguments)))
    return operator.default


@functools.lru_cache(maxsize=1024)
def decoded(call: str) -> tuple[str, list[str], dict[str, Any]]:
    function, names, attributes = json.loads(call)
    return function, names, {name: tuple(x) if isinstance(x, list) else x for name, x in attributes.items()}


def _as_constant(number: Any) -> Any:
    if isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool):
        return number.node.pytype(number)
    return float(number) if (plain := as_number(number)) is None else plain


class Flat(NamedTuple):
    """A request as the arguments of an operator."""

    #: JSON: the function, the names of the tensors and then of the numbers, and the attributes.
    call: str
    tensors: Sequence[Tensor]
    numbers: Sequence[Any]
    #: For each tensor, the type code of its gradient; 0, which is bool's, where none is wanted. It may be empty.
    wanted: Sequence[int]

    @staticmethod
    def of(request: Request, wanted: Mapping[str, int]) -> "Flat":
        tensors = {name: x for name, x in request.values.items() if isinstance(x, Tensor)}
        numbers = {name: x for name, x in request.values.items() if x is not None and name not in tensors}
        call = json.dumps([request.function, [*tensors, *numbers], request.attributes], default=_as_constant)
        codes = [wanted.get(name, 0) for name in tensors] if wanted else []
        return Flat(call, list(tensors.values()), list(numbers.values()), codes)

    def request(self) -> Request:
        function, names, attributes = decoded(self.call)
        return Request(function, dict(zip(names, [*self.tensors, *self.numbers], strict=True)), attributes, None)

    def outline(self) -> _core.Outline:
        return outline_of(self.request(), self.wanted)


_FLAT_SCHEMA = "str call, Tensor[] tensors, Scalar[] numbers, int[] wanted"


def _train(request: Request, wanted: Sequence[int], runs: bool) -> tuple[Any, tuple[Tensor, ...], _core.Tape]:
    function, attributes, rest = request.function, request.attributes, (uses_tf32(), tuple(wanted), runs)
    ran = _core.train(function, request.values, attributes, None, *rest)
    if ran is None:
        described = Described(request)
        ran = _core.train(function, described.values, attributes, described.host(), *rest)
    assert ran is not None
    return ran


def _forward(*arguments: Any) -> list[Tensor]:
    """The results, and then the other tensors that it makes and the backward pass reads."""
    flat = Flat(*arguments)
    if not flat.wanted:
        return list(as_tuple(execute(flat.request(), uses_tf32())))
    results, saved, tape = _train(flat.request(), flat.wanted, True)
    outputs = list(as_tuple(results))
    for place, tensor in zip(tape.saved_places(), saved, strict=True):
        if place == len(outputs):
            outputs.append(tensor)
    return outputs


def _fake_forward(*arguments: Any) -> list[Tensor]:
    flat = Flat(*arguments)
    check_tensors(flat.request())
    return empty_outputs(flat.request(), flat.outline())


def _empty_gradients(outputs: Any, upstream: Any, *arguments: Any) -> list[Tensor]:
    """Each has its tensor's layout, which saves autograd a copy for a transposed weight."""
    flat = Flat(*arguments)
    return [torch.empty_like(x, dtype=DTYPES[code]) for x, code in zip(flat.tensors, flat.wanted, strict=True) if code]


def _backward(outputs: Sequence[Tensor | None], upstream: Sequence[Tensor | None], *arguments: Any) -> list[Tensor]:
    """Of the forward pass's `outputs` and tensors, it reads only the saved ones."""
    flat = Flat(*arguments)
    request, gradients = flat.request(), _empty_gradients(outputs, upstream, *arguments)
    tape = _train(request, flat.wanted, False)[2]
    saved = [request.values[place] if isinstance(place, str) else outputs[place] for place in tape.saved_places()]
    if tape.backward(saved, tuple(upstream), tuple(gradients), None, uses_tf32()) is None:
        described = [[x if x is None else ADAPTER.describe(x) for x in xs] for xs in (saved, upstream, gradients)]
        tape.backward(described[0], tuple(described[1]), tuple(described[2]), Described(request).host(), uses_tf32())
    return gradients


def _backward_operations(outputs: Any, upstream: Sequence[Tensor | None], *arguments: Any) -> float:
    return Flat(*arguments).outline().backward_operations([gradient is not None for gradient in upstream])


FORWARD = define_primitive(
    "_forward",
    f"({_FLAT_SCHEMA}) -> Tensor[]",
    _forward,
    _fake_forward,
    lambda *arguments: Flat(*arguments).outline().forward_operations(),
)
BACKWARD = define_primitive(
    "_backward",
    f"(Tensor?[] outputs, Tensor?[] upstream, {_FLAT_SCHEMA}) -> Tensor[]",
    _backward,
    _empty_gradients,
    _backward_operations,
)


def one_or_several(results: Sequence[Tensor]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)
