"""The operator that stands for a cut in a graph."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from einfuse import _core
from einfuse._adapters.torch import is_traced
from einfuse._request import as_tuple
from einfuse.torch._compiler.inductor import call_directly
from einfuse.torch._primitives import FORWARD, Flat, decoded, define_primitive
from einfuse.torch._tensors import uses_tf32


def _forward(call: str, tensors: Sequence[Tensor], numbers: Sequence[Any]) -> Any:
    return FORWARD(call, tensors, numbers, [])


def _run(call: str, tensors: Sequence[Tensor], numbers: Sequence[Any]) -> Any:
    function, names, attributes = decoded(call)
    values = dict(zip(names, [*tensors, *numbers], strict=True))
    results = None if is_traced() else _core.run(function, values, attributes, (), None, uses_tf32(), None)
    return _forward(call, tensors, numbers) if results is None else as_tuple(results)


CUT = define_primitive(
    "_cut",
    "(str call, Tensor[] tensors, Scalar[] numbers) -> Tensor[]",
    _forward,
    _forward,
    lambda call, tensors, numbers: Flat(call, tensors, numbers, []).outline().forward_operations(),
)
call_directly(CUT, _run)
