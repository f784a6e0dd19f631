"""The base of the layers that are an `nn.Linear` with more work after the product.

PEFT and tensor parallelism take such a layer for a plain one: an adapter adds to the layer's result, and a parallel
style drops its second argument. Under either, the layer gives only the product, and a hook does the rest afterwards.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from einfuse.torch._tensors import is_distributed

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]


class Deferred:
    """Stands in for a layer's second argument. The layer then gives its product, which a hook of `owner` finishes."""

    def __init__(self, owner: nn.Module, second: Tensor | None) -> None:
        self.owner, self.second = owner, second


class ExtendedLinear(nn.Linear):
    #: The name of the second argument of `forward`.
    _SECOND: str
    #: The rest of the layer's work, unfused, given the product and the second argument.
    _finish: Callable[..., Tensor]

    def register_forward_pre_hook(self, hook: Callable[..., Any], **options: bool) -> RemovableHandle:
        if _distributes(hook):
            hook, options = functools.partial(_keep_second, hook), {**options, "with_kwargs": True}
        return super().register_forward_pre_hook(hook, **options)

    def register_forward_hook(self, hook: Callable[..., Any], **options: bool) -> RemovableHandle:
        handle = super().register_forward_hook(hook, **options)
        if _distributes(hook):
            super().register_forward_hook(_finish_deferred)
        return handle


def _distributes(hook: Callable[..., Any]) -> bool:
    """Whether `distribute_module`, which the parallel styles call, made this hook."""
    return getattr(hook, "__qualname__", "").startswith("distribute_module.")


def _layer_in(module: Any) -> Any:
    return module if isinstance(module, ExtendedLinear) else module.get_base_layer()


def _second_of(layer: ExtendedLinear, args: Arguments, kwargs: Keywords) -> tuple[Any, Keywords]:
    """The second argument, and the other keywords."""
    others = {name: value for name, value in kwargs.items() if name != layer._SECOND}
    return args[1] if len(args) > 1 else kwargs.get(layer._SECOND), others


def _keep_second(hook: Any, layer: ExtendedLinear, args: Arguments, kwargs: Keywords) -> tuple[Arguments, Keywords]:
    """A plain residual is laid out like the layer's result, so it is added once the output hook has made that."""
    changed = hook(layer, args)
    changed = args if changed is None else changed if isinstance(changed, tuple) else (changed,)
    second, others = _second_of(layer, args, kwargs)
    if second is None or len(changed) != 1:
        return changed, kwargs
    is_ready = isinstance(second, Deferred) or is_distributed([second])
    return (changed[0], second if is_ready else Deferred(layer, second)), others


def _defer(wrapper: nn.Module, args: Arguments, kwargs: Keywords) -> tuple[Arguments, Keywords]:
    second, others = _second_of(_layer_in(wrapper), args, kwargs)
    x = args[0] if args else others.pop("x")
    return (x, second if isinstance(second, Deferred) else Deferred(wrapper, second)), others


def _finish_deferred(module: nn.Module, args: Arguments, result: Tensor) -> Tensor:
    if len(args) > 1 and isinstance(args[1], Deferred) and args[1].owner is module:
        return _layer_in(module)._finish(result, args[1].second)
    return result


def _notice_adapter(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    """PEFT tells a layer nothing when it wraps it. Its wrappers pass further arguments on to the layer."""
    if name != "base_layer" or (peft := sys.modules.get("peft.tuners.tuners_utils")) is None:
        return
    layer = child.get_base_layer() if isinstance(child, peft.BaseTunerLayer) else child
    if isinstance(layer, ExtendedLinear) and isinstance(parent, peft.BaseTunerLayer):
        if _defer not in parent._forward_pre_hooks.values():
            parent.register_forward_pre_hook(_defer, with_kwargs=True)
            parent.register_forward_hook(_finish_deferred)


nn.modules.module.register_module_module_registration_hook(_notice_adapter)
