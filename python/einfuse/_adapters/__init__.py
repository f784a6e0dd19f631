"""Finds the adapter of an array's framework. A framework is imported only once the caller has imported it."""

import sys

from einfuse._adapters.base import Adapter

_by_class: dict[type, Adapter | None] = {}


def _is_array(value: object, framework: str, array_class: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(framework), array_class, ()))


def _search(value: object) -> Adapter | None:
    """torch.compile can trace import statements, but not importlib."""
    adapter: Adapter | None = None
    if _is_array(value, "torch", "Tensor"):
        from einfuse._adapters.torch import ADAPTER as adapter
    elif _is_array(value, "numpy", "ndarray"):
        from einfuse._adapters.numpy import ADAPTER as adapter
    elif _is_array(value, "cupy", "ndarray"):
        from einfuse._adapters.cupy import ADAPTER as adapter
    elif _is_array(value, "jax", "Array"):
        from einfuse._adapters.jax import ADAPTER as adapter
    return adapter


def adapter_of(value: object) -> Adapter | None:
    try:
        return _by_class[type(value)]
    except KeyError:
        return _by_class.setdefault(type(value), _search(value))
