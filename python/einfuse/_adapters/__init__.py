"""Finds the adapter of an array's framework. A framework is imported only once the caller has imported it."""

import importlib
import sys

from einfuse._adapters.base import Adapter

_ARRAY_CLASSES = {"numpy": "ndarray", "torch": "Tensor", "cupy": "ndarray", "jax": "Array"}
_by_class: dict[type, Adapter | None] = {}


def _search(value: object) -> Adapter | None:
    for framework, array_class in _ARRAY_CLASSES.items():
        if isinstance(value, getattr(sys.modules.get(framework), array_class, ())):
            adapter: Adapter = importlib.import_module(f"{__name__}.{framework}").ADAPTER
            return adapter
    return None


def adapter_of(value: object) -> Adapter | None:
    try:
        return _by_class[type(value)]
    except KeyError:
        return _by_class.setdefault(type(value), _search(value))
