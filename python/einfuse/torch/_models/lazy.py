"""Tensors that are not computed yet, so that a model's own code can ask for steps that then run as one kernel.

Any use that was not foreseen computes the tensor by the very steps that were asked for, and so stays right.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from einfuse import _errors

Arguments = tuple[Any, ...]
Keywords = Mapping[str, Any]


class Step(NamedTuple):
    """A call whose arguments are constants and other steps."""

    #: A function, the name of a child, or the position of an input.
    function: Any
    arguments: Arguments = ()
    keywords: tuple[tuple[str, Any], ...] = ()


INPUT, RESIDUAL = Step(0), Step(1)

_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor".split()
_OPERATORS = [
    *(side + name for name in _ARITHMETIC for side in ("", "r", "i")),
    *"neg pos abs invert lt le gt ge eq ne getitem setitem contains len iter bool int float index".split(),
]
_OUT_OF_PLACE = {
    **{f"__i{name}__": f"__{name}__" for name in ("add", "mul", "truediv")},
    **{f"{name}_": name for name in ("add", "mul", "div", "relu", "sigmoid", "tanh")},
}


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """With the function applied to each lazy tensor, in plain containers too."""
    if isinstance(value, Lazy):
        return function(value)
    if type(value) is tuple or type(value) is list:
        return type(value)([mapped(function, item) for item in value])
    if type(value) is dict:
        return {key: mapped(function, item) for key, item in value.items()}
    return value


def computed(value: Any) -> Any:
    return mapped(lambda tensor: tensor._work.value_of(tensor._step), value)


def _autocast_type(x: Any) -> torch.dtype | None:
    """What autocast would cast it to, if it is on. A symbol of a trace has no device."""
    if not torch._C._is_any_autocast_enabled() or not isinstance(x, Tensor) or x.is_meta:
        return None
    return torch.get_autocast_dtype(x.device.type) if torch.is_autocast_enabled(x.device.type) else None


class Work:
    """The steps that a layer has asked for on one input. A subclass says which may wait, and which run fused."""

    def __init__(self, children: Mapping[str, Any], *inputs: Any) -> None:
        self.children, self.inputs = children, list(inputs)
        self.tracks_gradients, self.cast_type = torch.is_grad_enabled(), _autocast_type(inputs[0])
        #: Once a tensor exists, the model may change it in place. From then on every step runs as it is asked for.
        self.is_open = True
        self._values: list[tuple[Step, Any]] = []

    def follow(self, name: str, function: Any, args: Arguments, kwargs: Keywords) -> Any:
        """The result of a call on lazy tensors, or None if they must be computed for it."""
        return None

    def fused(self, step: Step) -> Tensor | None:
        return None

    def force(self, name: str, function: Any, args: Arguments, kwargs: Keywords) -> Any:
        return function(*computed(args), **computed(dict(kwargs)))

    def may_wait(self) -> bool:
        has_same_modes = self.tracks_gradients == torch.is_grad_enabled()
        return self.is_open and has_same_modes and self.cast_type == _autocast_type(self.inputs[0])

    def record(self, function: Any, args: Arguments, kwargs: Keywords) -> "Lazy":
        arguments = tuple([x._step if isinstance(x, Lazy) else x for x in args])
        return Lazy(self, Step(function, arguments, tuple(kwargs.items())))

    def value_of(self, step: Step) -> Any:
        """In the modes that held when the work began."""
        if self.cast_type != _autocast_type(self.inputs[0]):
            with torch.autocast(self.inputs[0].device.type, self.cast_type, self.cast_type is not None):
                return self.value_of(step)
        if self.tracks_gradients == torch.is_grad_enabled():
            value = self._evaluate(step)
        elif self.tracks_gradients and not torch._C._is_fwd_grad_enabled():
            # This is the `forward` of an autograd.Function, which has not counted the lazy tensor among its inputs.
            raise _errors.Error(
                "a fused layer passed a product that is not computed yet to an autograd.Function, which would lose "
                "its gradient; call unfuse_layers on that layer"
            )
        else:
            with torch.set_grad_enabled(self.tracks_gradients):
                value = self._evaluate(step)
        self.is_open = False
        return value

    def _evaluate(self, step: Any) -> Any:
        if not isinstance(step, Step):
            return step
        if isinstance(step.function, int):
            return self.inputs[step.function]
        for known, value in self._values:
            if known is step:
                return value
        value = self.fused(step) if self.is_open else None
        if value is None:
            function = self.children[step.function] if isinstance(step.function, str) else step.function
            value = function(*[self._evaluate(x) for x in step.arguments], **dict(step.keywords))
        self._values.append((step, value))
        return value


def apply(name: str, function: Any, args: Arguments, kwargs: Keywords) -> Any:
    """A call with a lazy tensor among its arguments."""
    found: list[Lazy] = []
    if args and isinstance(args[0], Lazy):
        found.append(args[0])
    else:
        mapped(found.append, (args, dict(kwargs)))
    work, result = found[0]._work, None
    if work.may_wait():
        if name not in _OUT_OF_PLACE and not kwargs.get("inplace"):
            result = work.follow(name, function, args, kwargs)
        elif args and isinstance(args[0], Lazy):
            result = _follow_in_place(name, function, args, kwargs)
    return work.force(name, function, args, kwargs) if result is None else result


def _follow_in_place(name: str, function: Any, args: Arguments, kwargs: Keywords) -> Any:
    tensor = args[0]
    if name in _OUT_OF_PLACE:
        result = tensor._work.follow(_OUT_OF_PLACE[name], getattr(Tensor, _OUT_OF_PLACE[name]), args, kwargs)
    else:
        result = tensor._work.follow(name, function, args, {**kwargs, "inplace": False})
    if result is None:
        return None
    tensor._step = result._step
    return tensor


class Lazy:
    """It is no subclass of Tensor, which would take longer to make than the kernel launch that it saves."""

    def __init__(self, work: Work, step: Step) -> None:
        self._work, self._step = work, step

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Arguments = (), kwargs: Any = None) -> Any:
        return apply(function.__name__, function, args, kwargs or {})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(f"'Tensor' object has no attribute {name!r}")
        if name in _PROPERTIES:
            return apply(name, getattr, (self, name), {})
        return functools.partial(_call_method, self, name)


_PROPERTIES = frozenset(name for name in dir(Tensor) if not callable(getattr(Tensor, name, None)))


def _call_method(tensor: Lazy, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return apply(name, getattr(Tensor, name), (tensor, *args), kwargs)


def _operator(name: str) -> Callable[..., Any]:
    return lambda *args: apply(name, getattr(Tensor, name), args, {})


for _name in _OPERATORS:
    if hasattr(Tensor, f"__{_name}__"):
        setattr(Lazy, f"__{_name}__", _operator(f"__{_name}__"))
