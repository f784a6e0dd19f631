"""A module seen with some attributes replaced. The module itself never changes, so other threads may use it."""

import copy
import functools
from collections.abc import Callable, Iterator, Mapping, MutableMapping, MutableSequence, MutableSet
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn


class Overlay:
    """Passes for the module, as `self` of its methods too. `torch.compile` cannot trace a shallow copy."""

    _overlaid: Any = None

    def __init__(self, module: Any, attributes: Mapping[str, Any]) -> None:
        object.__setattr__(self, "_overlaid", module)
        for name, value in attributes.items():
            object.__setattr__(self, name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self if self._overlaid is None else self._overlaid)

    def __getattr__(self, name: str) -> Any:
        module = self._overlaid
        if module is None:  # The compiler inspects an instance before it is initialised.
            raise AttributeError(name)
        value = getattr(module, name)
        if name == "_modules":
            return {key: getattr(self, key) for key in value}
        if isinstance(value, MethodType) and value.__self__ is module and not hasattr(nn.Module, name):
            return MethodType(value.__func__, self)
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._overlaid, name, value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def __bool__(self) -> bool:
        return bool(self._overlaid)

    def __len__(self) -> int:
        return len(self._overlaid)

    def __iter__(self) -> Iterator[Any]:
        return iter(type(self._overlaid).__iter__(self))

    def __getitem__(self, key: Any) -> Any:
        return self._overlaid[key] if isinstance(key, slice) else type(self._overlaid).__getitem__(self, key)


class _Delegating(type):
    def __getattr__(cls, name: str) -> Any:
        return getattr(vars(cls)["_kind"], name)


@functools.cache
def class_like(kind: type, base: type = Overlay) -> type:
    """A class of overlays that has the attributes of `kind`, for a method that reads them from `type(self)`."""
    return _Delegating(kind.__name__, (base,), {"_kind": kind})


def stand_in(child: nn.Module, forward: Callable[..., Any]) -> Overlay:
    """Has the child's attributes, but calling it calls `forward`."""
    return Overlay(child, {"forward": forward})


class Double(Overlay):
    """Lets a module's code run without reaching the module: it keeps what the code writes, and notes what it reads.

    Its tensors are on the meta device, and its children are doubles. `call` takes the place of each one's `forward`,
    and is given that double and the arguments.
    """

    def __init__(self, module: nn.Module, training: bool, call: Callable[..., Any], place: str) -> None:
        super().__init__(module, {"_training": training, "_call": call, "_place": place, "_read": {}, "_written": {}})

    def __getattr__(self, name: str) -> Any:
        module = self._overlaid
        if name == "forward":
            return MethodType(self._call, self)
        if name == "training":
            self._read[name] = self._training
            return self._training
        value = getattr(module, name)
        is_method = isinstance(value, MethodType) and value.__self__ is module
        if not is_method or name in vars(module):
            self._read[name] = value
        if is_method:
            return MethodType(value.__func__, self)
        if name in ("_modules", "_parameters", "_buffers"):
            return {key: getattr(self, key) for key in value}
        vars(self)[name] = self._harmless(value, f"{self._place}.{name}".lstrip("."))
        return vars(self)[name]

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self)[name] = self._written[name] = value

    def _harmless(self, value: Any, place: str) -> Any:
        if isinstance(value, nn.Module):
            return double_of(value, self._training, self._call, place)
        if isinstance(value, Tensor):
            return torch.empty(value.shape, dtype=value.dtype, device="meta")
        if type(value) in (list, tuple):
            return type(value)(self._harmless(item, f"{place}.{index}") for index, item in enumerate(value))
        return copy.copy(value) if isinstance(value, MutableMapping | MutableSequence | MutableSet) else value

    def __getitem__(self, key: Any) -> Any:
        return (
            self._harmless(self._overlaid[key], f"{self._place}.{key}")
            if isinstance(key, slice)
            else super().__getitem__(key)
        )


def double_of(module: nn.Module, training: bool, call: Callable[..., Any], place: str = "") -> Double:
    kind: type = type(module)
    return class_like(kind, Double)(module, training, call, place)
