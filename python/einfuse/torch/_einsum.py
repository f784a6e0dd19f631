"""One einsum over tensors, real or fake: what it yields, and the operator that runs it without autograd."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from einfuse import _calls, _core, _dtypes, _errors
from einfuse._adapters.torch import CODES, DTYPES, check_device
from einfuse._cache import Cache
from einfuse._request import Request, as_tuple

LIBRARY = torch.library.Library("einfuse", "DEF")


class Settings(NamedTuple):
    #: None follows PyTorch's setting at the time of each run.
    precision: str | None
    batch_invariant: bool
    options: str | None

    def keywords(self) -> dict[str, Any]:
        return {**self._asdict(), "precision": self.precision or current_precision()}


SETTINGS_SCHEMA = "str? precision, bool batch_invariant, str? options"


def current_precision() -> str:
    return "tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "highest"


def _example(number: Any) -> Any:
    """The value that a symbolic number has while it is traced. Reading it adds no guard."""
    if not isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool):
        return number
    return number.node.hint if number.node.has_hint() else number.node.pytype(1)


def call_without_data(request: Request) -> _core.Call:
    """For asking about types and shapes."""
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


_results: Cache[list[torch.dtype]] = Cache()


def result_types(request: Request) -> list[torch.dtype]:
    """Also checks the call."""
    call = call_without_data(request)
    return _results.get(call.key) or _results.add(call.key, [DTYPES[code] for code, _ in call.results()])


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


_anatomies: Cache[Anatomy] = Cache()


@dataclasses.dataclass(frozen=True)
class Einsum:
    spec: str
    operands: Sequence[Tensor]
    epilogue: str
    #: Tensors and numbers.
    inputs: Mapping[str, Any]
    settings: Settings

    SCHEMA = f"str spec, str epilogue, str names, Tensor[] tensors, Scalar[] numbers, {SETTINGS_SCHEMA}"

    def tensor_inputs(self) -> dict[str, Tensor]:
        return {name: value for name, value in self.inputs.items() if isinstance(value, Tensor)}

    def tensors(self) -> list[Tensor]:
        return [*self.operands, *self.tensor_inputs().values()]

    def with_tensors(self, tensors: Sequence[Tensor]) -> "Einsum":
        count = len(self.operands)
        replaced = dict(zip(self.tensor_inputs(), tensors[count:], strict=True))
        return dataclasses.replace(self, operands=tensors[:count], inputs={**self.inputs, **replaced})

    def flattened(self) -> tuple[Any, ...]:
        """As the arguments of SCHEMA. `names` lists the tensors after the operands, and then the numbers."""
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
        values = {f"operand {position}": operand for position, operand in enumerate(self.operands)}
        attributes = {
            "spec": self.spec,
            "epilogue": self.epilogue,
            "operands": len(values),
            "out_dtype": tuple(out_dtype),
        }
        return Request("einsum", {**values, **self.inputs}, attributes, {})

    def anatomy(self) -> Anatomy:
        call = call_without_data(self.request())
        return _anatomies.get(call.key) or _anatomies.add(call.key, Anatomy(*call.anatomy()))

    def extents(self, anatomy: Anatomy) -> dict[int, int]:
        """Of each mode; they may be symbolic."""
        extents: dict[int, int] = {}
        for operand, modes in zip(self.operands, anatomy.operands, strict=True):
            for mode, extent in zip(modes, operand.shape, strict=True):
                if mode not in extents or _is_one(extents[mode]):
                    extents[mode] = extent
        return extents

    def over(self, accumulator: Tensor) -> "Einsum":
        """The same epilogue over a finished contraction."""
        output = self.anatomy().output
        return dataclasses.replace(self, spec=f"{output}->{output}", operands=[accumulator])

    def run(self, **keywords: Any) -> tuple[Tensor, ...]:
        """On real tensors."""
        keywords = {**self.inputs, **self.settings.keywords(), **keywords}
        return as_tuple(_calls.einsum(self.spec, *self.operands, epilogue=self.epilogue, **keywords))

    def forward(self, dtypes: Sequence[torch.dtype]) -> list[Tensor]:
        """On any tensors, unseen by autograd."""
        return list(torch.ops.einfuse._einsum_forward([CODES[dtype] for dtype in dtypes], *self.flattened()))


def _is_one(extent: int) -> bool:
    return isinstance(extent, int) and extent == 1  # Tracing never leaves an extent of 1 symbolic.


def define_primitive(name: str, schema: str, kernel: Any, fake: Any) -> None:
    """An operator that only the autograd functions of this package call."""
    LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    LIBRARY.impl(name, torch.no_grad()(kernel), "CompositeExplicitAutograd")
    torch.library.register_fake(f"einfuse::{name}", fake, lib=LIBRARY)


def _forward(out_dtype: Sequence[int], *flattened: Any) -> list[Tensor]:
    return list(Einsum.unflattened(*flattened).run(out_dtype=[DTYPES[code] for code in out_dtype]))


def _fake_forward(out_dtype: Sequence[int], *flattened: Any) -> list[Tensor]:
    einsum = Einsum.unflattened(*flattened)
    anatomy = einsum.anatomy()
    extents = einsum.extents(anatomy)
    return [
        einsum.operands[0].new_empty([extents[mode] for mode in modes], dtype=DTYPES[code])
        for modes, code in zip(anatomy.results, out_dtype, strict=True)
    ]


define_primitive("_einsum_forward", f"(int[] out_dtype, {Einsum.SCHEMA}) -> Tensor[]", _forward, _fake_forward)
