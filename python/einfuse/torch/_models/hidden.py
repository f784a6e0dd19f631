"""The steps that may wait between a layer's linear children."""

import operator
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from einfuse.torch._children import can_read
from einfuse.torch._models.forms import Form, is_suitable
from einfuse.torch._models.lazy import INPUT, Arguments, Keywords, Lazy, Step, Work, computed

ADDITIONS = frozenset(["add", "__add__", "__radd__"])
#: None of these can depart from an activation on a narrow range alone, as a comparison can, or hide from autograd. So
#: a formula of them that has an activation's values on a grid has its values and its derivative everywhere.
_ELEMENTWISE = ADDITIONS | frozenset(
    "sub __sub__ __rsub__ mul __mul__ __rmul__ div __truediv__ __rtruediv__ neg __neg__ pow __pow__ square "
    "exp erf tanh sigmoid relu gelu silu hardswish".split()
)


class HiddenWork(Work):
    """Starts at the products of one input."""

    def __init__(self, children: Mapping[str, Any], x: Any, forms: Mapping[Step, Form]) -> None:
        super().__init__(children, x)
        self.forms = forms

    def fused(self, step: Step) -> Tensor | None:
        form = self.forms.get(step)
        return None if form is None else form.run(self.children, *self.inputs)

    def follow(self, name: str, function: Any, args: Arguments, kwargs: Keywords) -> Any:
        if name in _ELEMENTWISE:
            for x in args:
                if not (x._work is self if isinstance(x, Lazy) else type(x) in (int, float)):
                    return None
            are_constant = all(type(x) in (bool, int, float, str) for x in kwargs.values())
            return self.record(function, args, kwargs) if are_constant else None
        if not args or not isinstance(args[0], Lazy):
            return None
        if name in ("chunk", "split"):
            return self._halves(name, *args, **kwargs)
        return self.unchanged(name, function, args, kwargs)

    def unchanged(self, name: str, function: Any, args: Arguments, kwargs: Keywords) -> Any:
        """Answers the calls that need no values."""
        if function is F.dropout:
            return args[0] if _drops_nothing(*args, **kwargs) else None
        if name == "device":
            return self.inputs[0].device
        if name not in ("dtype", "to") or torch._C._is_any_autocast_enabled():
            return None
        dtype = self.inputs[0].dtype
        if name == "dtype":
            return dtype
        return args[0] if len(args) == 2 and args[1] is dtype and not kwargs else None

    def _halves(self, name: str, tensor: Lazy, *args: Any, **kwargs: Any) -> tuple[Lazy, Lazy] | None:
        product, given = tensor._step, [*args, *[kwargs[key] for key in sorted(kwargs, key="dim".__eq__)]]
        if product.arguments != (INPUT,) or type(self.children[product.function]) is not nn.Linear:
            return None
        half, is_odd = divmod(self.children[product.function].out_features, 2)
        sizes = [2] if name == "chunk" else [half, [half, half], (half, half)]
        if is_odd or not any(given == [size, -1] for size in sizes):
            return None
        both = Step(torch.chunk, (product, 2, -1))
        return Lazy(self, Step(operator.getitem, (both, 0))), Lazy(self, Step(operator.getitem, (both, 1)))


def _drops_nothing(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> bool:
    return not (training and p)


class Deferral:
    """What stands in for the linear layers and the dropouts during one call of a layer."""

    def __init__(self, children: Mapping[str, Any], forms: Mapping[Step, Form]) -> None:
        self.children, self.forms = children, forms
        self._work: HiddenWork | None = None

    def start(self, x: Any) -> HiddenWork | None:
        return HiddenWork(self.children, x, self.forms) if is_suitable(x) and can_read((x,)) else None

    def call(self, name: str, args: Arguments, kwargs: Keywords) -> Any:
        return self.children[name](*computed(args), **computed(dict(kwargs)))

    def first(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """An up projection or a gate."""
        if len(args) != 1 or kwargs or isinstance(args[0], Lazy):
            return self.last(name, *args, **kwargs)
        work = self._work
        if work is None or work.inputs[0] is not args[0] or not work.may_wait():
            work = self._work = self.start(args[0])
        return self.call(name, args, kwargs) if work is None else Lazy(work, Step(name, (INPUT,)))

    def dropout(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if not _is_waiting(args, kwargs):
            return self.call(name, args, kwargs)
        result = args[0]._work.record(name, args, kwargs)
        if self.children[name].inplace:
            args[0]._step = result._step
            return args[0]
        return result

    def last(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """A down projection."""
        if not _is_waiting(args, kwargs):
            return self.call(name, args, kwargs)
        return args[0]._work.value_of(Step(name, (args[0]._step,)))


def _is_waiting(args: Arguments, kwargs: Keywords) -> bool:
    return len(args) == 1 and not kwargs and isinstance(args[0], Lazy) and args[0]._work.may_wait()
