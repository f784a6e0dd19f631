"""One einsum over tensors, real or fake: what it yields, and the operator that runs it without autograd."""

import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from einfuse import _core, _dtypes, _errors
from einfuse._adapters.torch import CODES, DTYPES, IS_NESTED, PLAIN_CLASSES, check_device, is_traced
from einfuse._cache import Cache
from einfuse._execute import execute
from einfuse._request import Request

LIBRARY = torch.library.Library("einfuse", "DEF")


class Settings(NamedTuple):
    #: None follows PyTorch's setting at the time of each run.
    precision: str | None
    batch_invariant: bool
    options: str | None

    def keywords(self) -> dict[str, Any]:
        precision = self.precision or current_precision()
        return {"precision": precision, "batch_invariant": self.batch_invariant, "options": self.options}


SETTINGS_SCHEMA = "str? precision, bool batch_invariant, str? options"


def current_precision() -> str:
    return "tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "highest"


def are_concrete(tensors: Sequence[Tensor | None]) -> bool:
    """Whether a kernel may be called without the dispatcher, which takes longer than the kernel's own host code."""
    if is_traced() or torch.compiler.is_compiling():
        return False
    return not [x for x in tensors if x is not None and (type(x) not in PLAIN_CLASSES or x.is_meta)]


def check_tensors(function: str, values: Mapping[str, Any]) -> None:
    """Refuses what an analysis, which sees only types and shapes, would let through. The first value is a tensor."""
    first_name, first = next(iter(values.items()))
    is_meta = first.is_meta
    for name, x in values.items():
        if not isinstance(x, Tensor):
            continue
        if x.is_nested:
            raise _errors.TypeError(f"{function}: {name} {IS_NESTED}")
        # One meta tensor sends a call to its fake kernel. A 0-d CPU tensor may stand for a number on any device.
        if x.is_meta != is_meta and not (x.ndim == 0 and x.is_cpu):
            raise _errors.TypeError(f"{function}: {name} lies on {x.device}, but {first_name} lies on {first.device}")


def _example(number: Any) -> Any:
    """The value that a symbolic number has while it is traced. Reading it adds no guard."""
    if not isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool):
        return number
    return number.node.hint if number.node.has_hint() else number.node.pytype(1)


def _call_without_data(request: Request) -> _core.Call:
    values = {}
    for name, value in request.values.items():
        if not isinstance(value, Tensor):
            values[name] = _example(value)
            continue
        try:
            if value.dtype not in CODES:
                raise _dtypes.unsupported(value.dtype)
            if not value.is_meta:
                check_device(value)
        except _errors.Error as error:
            raise request.about(name, error) from None
        values[name] = (0, CODES[value.dtype], -1, tuple(map(_example, value.shape)), (), None)
    attributes = {name: _example(value) for name, value in request.attributes.items()}
    return _core.Call(request.function, values, attributes, 0)


class Anatomy(NamedTuple):
    """An einsum's structure. Modes are numbered; those of the output come first, in its order."""

    #: The output's part of a spec, with an ellipsis.
    output: str
    output_rank: int
    operands: list[tuple[int, ...]]
    #: For each tensor input, the modes of its dimensions wherever the epilogue reads it.
    inputs: dict[str, list[tuple[int, ...]]]
    results: list[tuple[int, ...]]
    #: The modes that a reduction, a slice, `index` or `extent` names.
    named: tuple[int, ...]


class Derivative(NamedTuple):
    """The fields of the library's `Gradient`."""

    epilogue: str
    needs_accumulator: bool
    has_accumulator_gradient: bool
    accumulator_gradient_is_upstream: int
    forward_inputs: list[str]
    upstream_names: list[str]
    inputs: list[tuple[str, tuple[int, ...]]]


class Analysis:
    """What the library says about a call, given its types and shapes. Making one checks the call."""

    def __init__(self, request: Request) -> None:
        self._call = _call_without_data(request)
        #: What the backward pass has worked out for this call.
        self.recipes: dict[Hashable, Any] = {}
        self.dtypes = [DTYPES[code] for code, _ in self._call.results()]

    @functools.cached_property
    def anatomy(self) -> Anatomy:
        return Anatomy(*self._call.anatomy())

    def derivative(self, accumulator: bool, inputs: tuple[str, ...], upstream: tuple[bool, ...]) -> Derivative:
        return Derivative(*self._call.derivative(accumulator, inputs, upstream))


_analyses: Cache[Analysis] = Cache()


def _signature(value: Any) -> object:
    return (value.dtype, tuple(map(_example, value.shape))) if isinstance(value, Tensor) else type(value)


def analysis_of(request: Request) -> Analysis:
    key: tuple[Any, ...] = (
        request.function,
        *request.values,
        *[(x.dtype, x.shape) if type(x) in PLAIN_CLASSES else _signature(x) for x in request.values.values()],
        # The hash of a symbolic float would tie the graph to its value.
        *[_example(x) if type(x) is torch.SymFloat else x for x in request.attributes.values()],
    )
    try:
        known = _analyses.get(key)
    except TypeError:  # A symbolic number, or a wrong argument, has no hash.
        return Analysis(request)
    return known or _analyses.add(key, Analysis(request))


@functools.cache
def _operand_names(count: int) -> list[str]:
    return [f"operand {position}" for position in range(count)]


class Einsum(NamedTuple):
    spec: str
    operands: Sequence[Tensor]
    epilogue: str
    #: Tensors and numbers.
    inputs: Mapping[str, Any]
    settings: Settings

    def tensor_inputs(self) -> dict[str, Tensor]:
        return {name: value for name, value in self.inputs.items() if isinstance(value, Tensor)}

    def tensors(self) -> list[Tensor]:
        return [*self.operands, *[value for value in self.inputs.values() if isinstance(value, Tensor)]]

    def flattened(self) -> tuple[Any, ...]:
        """As the arguments of EINSUM_SCHEMA. `names` lists the tensors after the operands, and then the numbers."""
        numbers = {name: value for name, value in self.inputs.items() if not isinstance(value, Tensor)}
        names = " ".join([*self.tensor_inputs(), *numbers])
        return self.spec, self.epilogue, names, self.tensors(), list(numbers.values()), *self.settings

    @staticmethod
    def unflattened(
        spec: str, epilogue: str, names: str, tensors: Sequence[Tensor], numbers: Sequence[Any], *settings: Any
    ) -> "Einsum":
        values = [*tensors, *numbers]
        count = len(values) - len(names.split())
        inputs = dict(zip(names.split(), values[count:], strict=True))
        return Einsum(spec, values[:count], epilogue, inputs, Settings(*settings))

    def request(self, out_dtype: Sequence[int] = ()) -> Request:
        values = dict(zip(_operand_names(len(self.operands)), self.operands, strict=False))
        attributes = {
            "spec": self.spec,
            "epilogue": self.epilogue,
            "operands": len(values),
            "out_dtype": tuple(out_dtype),
        }
        values.update(self.inputs)
        return Request("einsum", values, attributes, None)

    def analysis(self) -> Analysis:
        return analysis_of(self.request())

    def extents(self, anatomy: Anatomy) -> dict[int, int]:
        """Of each mode; they may be symbolic."""
        extents: dict[int, int] = {}
        for operand, modes in zip(self.operands, anatomy.operands, strict=True):
            for mode, extent in zip(modes, operand.shape, strict=True):
                if mode not in extents or _is_one(extents[mode]):
                    extents[mode] = extent
        return extents

    def over(self, accumulator: Tensor, anatomy: Anatomy) -> "Einsum":
        """The same epilogue over a finished contraction."""
        return Einsum(f"{anatomy.output}->{anatomy.output}", [accumulator], self.epilogue, self.inputs, self.settings)

    def run(self, dtypes: Sequence[torch.dtype] = (), out: Tensor | Sequence[Tensor] | None = None) -> list[Tensor]:
        """On concrete tensors, unseen by autograd."""
        request = self.request([CODES[dtype] for dtype in dtypes])
        request.attributes.update(self.settings.keywords())
        request.out = out
        results = execute(request)
        return list(results) if type(results) is tuple else [results]

    def forward(self, dtypes: Sequence[torch.dtype]) -> list[Tensor]:
        """On any tensors, unseen by autograd."""
        if are_concrete(self.tensors()):
            return self.run(dtypes)
        return list(_FORWARD([CODES[dtype] for dtype in dtypes], *self.flattened()))


EINSUM_SCHEMA = f"str spec, str epilogue, str names, Tensor[] tensors, Scalar[] numbers, {SETTINGS_SCHEMA}"


def _is_one(extent: int) -> bool:
    return isinstance(extent, int) and extent == 1  # Tracing never leaves an extent of 1 symbolic.


def define_primitive(name: str, schema: str, kernel: Any, fake: Any) -> Any:
    """An operator that only the autograd functions of this package call."""
    LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    LIBRARY.impl(name, torch.no_grad()(kernel), "CompositeExplicitAutograd")
    torch.library.register_fake(f"einfuse::{name}", fake, lib=LIBRARY)
    return getattr(torch.ops.einfuse, name).default


def _forward(out_dtype: Sequence[int], *flattened: Any) -> list[Tensor]:
    return Einsum.unflattened(*flattened).run([DTYPES[code] for code in out_dtype])


def _fake_forward(out_dtype: Sequence[int], *flattened: Any) -> list[Tensor]:
    einsum = Einsum.unflattened(*flattened)
    check_tensors("einsum", einsum.request().values)
    anatomy = einsum.analysis().anatomy
    extents = einsum.extents(anatomy)
    return [
        einsum.operands[0].new_empty([extents[mode] for mode in modes], dtype=DTYPES[code])
        for modes, code in zip(anatomy.results, out_dtype, strict=True)
    ]


_FORWARD = define_primitive(
    "_einsum_forward", f"(int[] out_dtype, {EINSUM_SCHEMA}) -> Tensor[]", _forward, _fake_forward
)
