"""A call's arguments as the user gave them, and as the library takes them."""

import numbers
from typing import Any

import numpy as np

from einfuse import _dtypes, _errors
from einfuse._adapters import adapter_of
from einfuse._adapters.base import CPU, Adapter, Description, Host, UnknownDeviceError, describe_dlpack
from einfuse._quantized import Quantized
from einfuse._stand_ins import Coded, Conjugate, Repeated, Selector, Stack, StandIn

COMMON_KEYWORDS = frozenset({"out", "out_dtype", "precision", "batch_invariant", "options", "optimize"})
_STAND_INS = frozenset({Stack, Conjugate, Selector, Quantized})
#: The weights that meet the last dimension of `x`.
_FIRST_WEIGHTS = ("weight", "w0", "gate_up")
_PLAIN = frozenset({type(None), bool, int, float, complex})


class Request:
    """`values` holds arrays, numbers and None by name, the operands first. `attributes` holds the rest."""

    __slots__ = ("attributes", "function", "out", "values")

    def __init__(self, function: str, values: dict[str, Any], attributes: dict[str, Any], common: Any) -> None:
        self.function, self.values, self.attributes = function, values, attributes
        self.out: Any = None
        if _STAND_INS & {*map(type, values.values())}:  # torch.compile misreads `isdisjoint`.
            self._take_stand_ins_apart()
        if not common:
            return
        if not COMMON_KEYWORDS.issuperset(common):
            raise _errors.TypeError(f"{function} has no argument '{min(common.keys() - COMMON_KEYWORDS)}'")
        attributes.update(common)
        attributes.pop("optimize", None)
        self.out = attributes.pop("out", None)
        if (types := attributes.get("out_dtype")) is not None:
            try:
                attributes["out_dtype"] = tuple(map(_dtypes.code_of, as_tuple(types)))
            except _errors.Error:
                choices = ", ".join(_dtypes.NAMES)
                raise _errors.TypeError(f"{function}: out_dtype is {types!r}; choose from {choices}") from None

    def _take_stand_ins_apart(self) -> None:
        """A quantised array leaves its codes in its place, and the rest under its name with a further word."""
        given, self.values = self.values, dict(self.values)
        for name, x in given.items():
            if not isinstance(x, Coded):
                if isinstance(x, Conjugate):
                    self.values[name] = x.operand()
                elif isinstance(x, StandIn):  # Only a spec can name one.
                    self.values[name] = x.dense()
                continue
            rows: Any = self.values.get("x") if name in _FIRST_WEIGHTS else None
            if x.order is not None and hasattr(rows, "__dlpack__") and rows.shape[-1:] == x.order.shape:
                self.values["x"] = rows[..., x.order]
            elif x.order is not None:
                x = x.in_order()
            self.values[name], self.values[f"{name} scales"] = x.codes, x.scales
            if x.zeros is not None:
                self.values[f"{name} zeros"] = x.zeros
            self.attributes[f"{name} format"] = (x.layout + x.format, *x.block)

    def is_quantized(self) -> bool:
        return any(name.endswith(" format") for name in self.attributes)

    def about(self, name: str, error: _errors.Error) -> _errors.Error:
        """Puts the call and the argument before an adapter's error."""
        return type(error)(f"{self.function}: {name} {error}")


class Described:
    """A request with its arrays described. It keeps them alive, with any copies and all that the call allocates."""

    __slots__ = ("adapter", "allocated", "borrowed", "device", "inputs", "out", "outputs", "stream", "values")

    def __init__(self, request: Request) -> None:
        self.values: dict[str, Any] = {}
        viewed = {name: x for name, x in request.values.items() if type(x) in (Repeated, Conjugate)}
        given = request.values | {name: x.array for name, x in viewed.items()}
        self.inputs = given.values()
        #: The GPU arrays of other frameworks than the first operand's.
        self.borrowed: tuple[Description, ...] = ()
        self.out = () if request.out is None else as_tuple(request.out)
        self.outputs: tuple[Description, ...] = ()
        self.allocated: list[Any] = []
        items = iter(given.items())
        name, first = next(items)
        try:
            adapter = adapter_of(first) or adapter_of(first := unlisted(first))
            if adapter is None:
                raise _errors.TypeError(f"must be a NumPy, PyTorch, CuPy or JAX array, not {type(first).__name__}")
            self.adapter = adapter
            self.values[name] = described = adapter.describe_first(first)
            self.device = device = described[2]
            self.stream = stream = 0 if device == CPU else adapter.stream(device)
            for name, value in items:
                if type(value) not in _PLAIN:
                    same = type(value) is type(first) or adapter_of(value) is adapter
                    described = adapter.describe(value) if same else _describe_foreign(value, stream)
                    if not same and type(described) is tuple and described[2] != CPU:
                        self.borrowed += (described,)
                    # A 0-d array in host memory goes with any device, as it does in PyTorch.
                    on_host = type(described) is tuple and described[2] == CPU != device and not described[3]
                    value = value.item() if on_host and name not in viewed else described
                self.values[name] = value
            for name, value in viewed.items():
                self.values[name] = value.view(self.values[name])
            name = "out"
            for array in self.out:
                self.outputs += (_describe_output(array, adapter),)
            if request.out is not None and not self.out:
                raise _errors.ValueError("is empty; give one array for each result")
        except UnknownDeviceError as error:
            place = f"; {next(iter(self.values))} lies on {_device_name(self.device)}" if self.values else ""
            raise request.about(name, _errors.TypeError(f"{error}{place}")) from None
        except _errors.Error as error:
            raise request.about(name, error) from None

    def _allocate(self, code: int, shape: tuple[int, ...]) -> tuple[Any, int]:
        array, address = self.adapter.allocate(code, shape, self.device, self.inputs)
        self.allocated.append(array)  # A framework without streams could reuse its memory before the work is done.
        return array, address

    def host(self) -> Host:
        return self.stream, self._allocate, self.adapter.recorder()


def _device_name(device: int) -> str:
    return "cpu" if device == CPU else f"cuda:{device}"


def as_tuple(one_or_several: Any) -> tuple[Any, ...]:
    return tuple(one_or_several) if isinstance(one_or_several, tuple | list) else (one_or_several,)


def as_number(value: object) -> complex | None:
    """The Python number that a scalar of Python, NumPy or ml_dtypes stands for."""
    plain = value.item() if isinstance(value, np.generic) else value
    if isinstance(plain, bool):
        return plain
    if isinstance(plain, numbers.Integral):
        return int(plain)
    if isinstance(plain, numbers.Real):
        return float(plain)
    return complex(plain) if isinstance(plain, numbers.Complex) else None


def unlisted(value: Any) -> Any:
    """Nested lists and tuples become the array that NumPy makes of them."""
    if not isinstance(value, list | tuple):
        return value
    try:
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise _errors.TypeError(f"is a {type(value).__name__} that makes no array: {error}") from None


def _describe_foreign(value: Any, stream: int) -> Any:
    """For anything but an array of the first operand's framework."""
    value = unlisted(value)
    if (adapter := adapter_of(value)) is not None:
        described = adapter.describe(value)
        if described[2] == CPU or adapter.stream(described[2]) == stream:
            return described
        return describe_dlpack(value, stream)
    if (number := as_number(value)) is not None:
        return number
    if hasattr(value, "__dlpack__"):
        return describe_dlpack(value, stream)
    raise _errors.TypeError(f"must be an array or a number, not {type(value).__name__}")


def _describe_output(array: Any, adapter: Adapter) -> Description:
    own = adapter_of(array)
    if own is None:
        raise _errors.TypeError(f"must be an array or a tuple of arrays, not {type(array).__name__}")
    if own is not adapter:
        raise _errors.TypeError(f"is a {type(array).__name__} of another framework than the first operand's")
    return adapter.describe_output(array)
