"""One einsum over tensors, real or fake, for the parts of this package that write their own."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from einfuse._adapters.torch import CODES
from einfuse._execute import execute
from einfuse._request import Request
from einfuse.torch._autograd import forward
from einfuse.torch._tensors import uses_tf32


class Settings(NamedTuple):
    #: None follows PyTorch's setting at the time of each run.
    precision: str | None
    batch_invariant: bool
    options: str | None

    @staticmethod
    def of(request: Request) -> "Settings":
        attributes = request.attributes
        return Settings(attributes.get("precision"), bool(attributes.get("batch_invariant")), attributes.get("options"))


SETTINGS_SCHEMA = "str? precision, bool batch_invariant, str? options"
EINSUM_SCHEMA = f"str spec, str epilogue, str names, Tensor[] tensors, Scalar[] numbers, {SETTINGS_SCHEMA}"


class Einsum(NamedTuple):
    spec: str
    operands: Sequence[Tensor]
    epilogue: str
    #: Tensors and numbers.
    inputs: Mapping[str, Any]
    settings: Settings
    #: That of a named call's stage.
    sequel: tuple[str, ...] | None = None

    def flattened(self) -> tuple[Any, ...]:
        """As the arguments of EINSUM_SCHEMA. `names` lists the tensors after the operands, and then the numbers."""
        tensors = {name: value for name, value in self.inputs.items() if isinstance(value, Tensor)}
        numbers = {name: value for name, value in self.inputs.items() if not isinstance(value, Tensor)}
        names, operands = " ".join([*tensors, *numbers]), [*self.operands, *tensors.values()]
        return self.spec, self.epilogue, names, operands, list(numbers.values()), *self.settings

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
        attributes = {"spec": self.spec, "epilogue": self.epilogue, "operands": len(values), "sequel": self.sequel}
        attributes |= {"out_dtype": tuple(out_dtype), **self.settings._asdict()}
        return Request("einsum", {**values, **self.inputs}, attributes, None)

    def run(self, dtype: torch.dtype) -> Any:
        """On any tensors, unseen by autograd and autocast."""
        return forward(self.request([CODES[dtype]]))

    def write(self, *out: Tensor) -> Any:
        """The same, on concrete tensors."""
        request = self.request()
        request.out = out
        return execute(request, uses_tf32())
