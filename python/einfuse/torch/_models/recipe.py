"""How a fused layer's `forward` runs, and what must still be true of the layer each time."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn

from einfuse.torch._children import are_calls_observed, is_plain
from einfuse.torch._models.forms import Children, Form, is_suitable
from einfuse.torch._models.hidden import Deferral
from einfuse.torch._models.lazy import Arguments, Keywords, Step, computed
from einfuse.torch._models.overlay import Overlay, stand_in

#: With a smaller input than this, a transformer's layer takes an H100 less time than its host. Stand-ins cost the host
#: time, so they would only slow it down.
LEAST_GPU_ELEMENTS = 1 << 22


def waits_for_host(x: Any) -> bool:
    """Whether a GPU is likely to finish a layer on this input before the host has queued it."""
    is_eager_on_gpu = isinstance(x, Tensor) and x.is_cuda and not torch.compiler.is_compiling()
    return is_eager_on_gpu and x.is_floating_point() and x.numel() < LEAST_GPU_ELEMENTS


def essence_of(value: Any) -> Any:
    """An attribute as something that is equal in every layer that behaves alike."""
    if type(value) is functools.partial:
        return value.func, value.args, tuple(value.keywords.items())
    if type(value) is MethodType:
        return value.__func__
    return tuple(value) if type(value) is dict else value


@dataclasses.dataclass(frozen=True)
class Shortcut:
    """For a layer that is nothing but a form, and perhaps dropouts after it."""

    form: Form
    #: Whether the residual is the first argument.
    is_reversed: bool
    arity: int
    dropouts: tuple[str, ...]

    def run(self, children: Children, args: Arguments) -> Any:
        if len(args) != self.arity or not all(map(is_suitable, args)):
            return None
        for name in self.dropouts:
            if name not in children:
                return None
        y = self.form.run(children, *(args[::-1] if self.is_reversed else args))
        if y is not None:
            for name in self.dropouts:
                y = children[name](y)
        return y


@dataclasses.dataclass(frozen=True)
class Recipe:
    shortcut: Shortcut | None
    #: The children that make up the activations, and their classes.
    activations: tuple[tuple[str, type], ...]
    #: What `forward` reads, as a child's name or "", an attribute and its essence.
    settings: tuple[tuple[str, str, Any], ...]
    #: The children that get stand-ins, with their classes and methods of `Deferral`.
    roles: tuple[tuple[str, type, str], ...]
    forms: Mapping[Step, Form] = dataclasses.field(hash=False)

    def _holds(self, layer: nn.Module, children: Children) -> bool:
        for name, kind in self.activations:
            if not is_plain(children.get(name), kind):
                return False
        for name, attribute, essence in self.settings:
            value = essence_of(getattr(children[name] if name else layer, attribute, ...))
            if type(value) is not type(essence) or value != essence:
                return False
        return True

    def run(
        self, layer: nn.Module, forward: Callable[..., Any], overlay: type, args: Arguments, kwargs: Keywords
    ) -> Any:
        """`forward` is the original one, and `overlay` a class of overlays like the layer's."""
        children = layer._modules
        if self.shortcut is not None and not kwargs and self._holds(layer, children):
            y = self.shortcut.run(children, args)
            if y is not None:
                return y
        # The compiler fuses the activation by itself, and could not follow every lazy tensor.
        if self.roles and not torch.compiler.is_compiling():
            x = args[0] if args else next(iter(kwargs.values()), None)
            if not waits_for_host(x) and self._holds(layer, children) and (stand_ins := self._stand_ins(children)):
                return computed(forward(overlay(layer, stand_ins), *args, **kwargs))
        return forward(layer, *args, **kwargs)

    def _stand_ins(self, children: Children) -> dict[str, Overlay] | None:
        deferral, stand_ins = Deferral(children, self.forms), {}
        for name, kind, role in self.roles:
            child: Any = children.get(name)
            if not is_plain(child, kind):
                return None
            stand_ins[name] = stand_in(child, functools.partial(getattr(deferral, role), name))
        return None if are_calls_observed() else stand_ins
