"""Runs a layer's `forward` on symbols, along each of its branches, and notes what becomes of every product."""

import collections
import contextlib
import dataclasses
import dis
import inspect
import itertools
import operator
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from einfuse.torch._children import is_intercepted, is_plain
from einfuse.torch._models.hidden import ADDITIONS, Deferral, HiddenWork
from einfuse.torch._models.lazy import INPUT, RESIDUAL, Arguments, Keywords, Lazy, Step, apply, computed, mapped
from einfuse.torch._models.overlay import Double, double_of

#: For each mode and set of arguments. A branch beyond these is still computed rightly, as lazy tensors always are.
_MOST_PATHS = 32
_MOST_CHOICES = 64


def linear_kinds() -> tuple[type, ...]:
    """Transformers' Conv1D is `nn.Linear` with a transposed weight."""
    utilities = sys.modules.get("transformers.pytorch_utils")
    return (nn.Linear,) if utilities is None else (nn.Linear, utilities.Conv1D)


def is_linear(child: Any) -> bool:
    return type(child) in linear_kinds() and not is_intercepted(child)


@dataclasses.dataclass
class Use:
    """A point where a lazy tensor had to be computed."""

    step: Step
    inputs: Sequence[Any]
    #: What stands in the way of fusing the step, whatever it computes.
    obstacle: str | None
    result: Any


@dataclasses.dataclass
class Call:
    """Something done with symbols alone."""

    #: A function, a method's name, or a child.
    target: Any
    arguments: Arguments
    result: Any


#: Hears of each use, and says whether to end the search.
Judge = Callable[[Use], bool]


class Stop(BaseException):
    """Ends a path. It is no Exception, which the layer's code might catch."""


class _Work(HiddenWork):
    def __init__(self, path: "Path", x: Any) -> None:
        super().__init__(path.layer._modules, x, {})
        self.path, self.mode = path, _mode()
        self.obstacle: str | None = None

    def may_wait(self) -> bool:
        if self.mode != _mode():
            self.obstacle = "gradients or autocast are switched on the way, as in an autograd.Function"
        return True

    def follow(self, name: str, function: Any, args: Arguments, kwargs: Keywords) -> Any:
        symbols = [x for x in args if isinstance(x, fx.Proxy)]
        if name in ADDITIONS and len(args) == 2 and len(symbols) == len(self.inputs) == 1 and not kwargs:
            self.inputs += symbols
            (other,) = (x for x in args if isinstance(x, Lazy))
            return self.path.watched(Lazy(self, Step(operator.add, (other._step, RESIDUAL))))
        return mapped(self.path.watched, super().follow(name, function, args, kwargs))

    def unchanged(self, name: str, function: Any, args: Arguments, kwargs: Keywords) -> Any:
        """A cast or a dropout counts as idle here. Each real call finds out whether it is."""
        is_cast = name == "to" and len(args) == 2 and not isinstance(args[1], Tensor)
        if name not in ("dtype", "device") and not is_cast and function is not F.dropout:
            return None
        symbol = self.path.trace(function, ())
        return symbol if function is getattr else args[0]

    def force(self, name: str, function: Any, args: Arguments, kwargs: Keywords) -> Any:
        return self.path.consume(f"`{name.strip('_')}`", args, kwargs)

    def value_of(self, step: Step, obstacle: str | None = None) -> Any:
        self.may_wait()
        use = Use(step, list(self.inputs), self.obstacle or obstacle, self.path.tracer.symbol())
        self.path.note(use)
        return use.result


def _mode() -> tuple[bool, ...]:
    return torch.is_grad_enabled(), torch.is_autocast_enabled("cpu"), torch.is_autocast_enabled("cuda")


def steps_in(step: Any) -> Iterator[Step]:
    if isinstance(step, Step):
        yield step
        for argument in step.arguments:
            yield from steps_in(argument)


class _Symbol(fx.Proxy):
    """Takes a few more uses than its base, so that the trace gets further."""

    def __getattr__(self, name: str) -> Any:
        return _Attribute(self, name)

    def __iter__(self) -> Iterator[Any]:
        """As many items as the caller unpacks. The base's method would keep the caller's locals alive in a cycle."""
        caller = sys._getframe(1)
        current = [step for step in dis.get_instructions(caller.f_code) if step.offset <= caller.f_lasti][-1]
        return iter([self[index] for index in range(current.argval if current.opname == "UNPACK_SEQUENCE" else 2)])

    def __len__(self) -> int:
        """Any length serves, since a layer that asks for one goes on running its own code."""
        return len([self[0], self[1]])

    def __setitem__(self, index: Any, value: Any) -> None:
        self.tracer.create_proxy("call_function", operator.setitem, (self, index, value), {})


class _Attribute(_Symbol, fx.proxy.Attribute):
    pass


class _Tracer(fx.proxy.GraphAppendingTracer):
    """`given` answers the first tests of symbols, and the rest come out false."""

    def __init__(self, trace: Callable[[Any, Arguments], fx.Proxy], given: Sequence[bool]) -> None:
        super().__init__(fx.Graph())
        self._trace, self._given, self.choices = trace, given, list[bool]()

    def symbol(self) -> fx.Proxy:
        return _Symbol(self.graph.placeholder("x"), self)

    def create_proxy(self, kind: str, target: Any, args: Arguments, kwargs: Keywords, *_: Any, **__: Any) -> Any:
        if not _has_lazy(args, kwargs):
            return self._trace(target, args)
        if kind == "call_method":
            return apply(target, getattr(Tensor, target, None), args, kwargs)
        return apply(target.__name__, target, args, kwargs)

    def to_bool(self, symbol: fx.Proxy) -> bool:
        if len(self.choices) == _MOST_CHOICES:
            raise RuntimeError("a loop depends on the data")
        self.choices.append(len(self.choices) < len(self._given) and self._given[len(self.choices)])
        return self.choices[-1]


class _Watched(Lazy):
    """Notices when the layer's code asks for its class, to which a tensor would give another answer."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        asker = sys._getframe(1)
        is_layer = not asker.f_globals.get("__name__", "").startswith(("einfuse.", "torch."))
        # PyTorch's native functions ask too, from the frame that calls them.
        if (is_layer and "isinstance" in asker.f_code.co_names) or asker.f_code is torch.is_tensor.__code__:
            self._work.obstacle = "its class is tested"  # type: ignore[attr-defined]
        return _Watched


class Path(Deferral):
    """One run of `forward`."""

    def __init__(self, layer: nn.Module, training: bool, choices: Sequence[bool], is_hopeless: Judge) -> None:
        super().__init__(layer._modules, {})
        self.layer, self.double, self._is_hopeless = layer, double_of(layer, training, self._call_child), is_hopeless
        self.tracer = _Tracer(self.trace, choices)
        self.arguments: list[Any] = []
        self.calls: list[Call] = []
        self.uses: list[Use] = []
        #: The children without parameters that lazy tensors went through.
        self.passed: dict[str, Double] = {}
        self.result: Any = None
        self.error: Exception | None = None
        #: The products that nothing has used yet, by their identity.
        self._pending: dict[int, tuple[Step, _Work]] = {}
        self._tensors: list[weakref.ref[Lazy]] = []

    def run(self, positional: int, keywords: Sequence[str]) -> None:
        self.arguments = [self.tracer.symbol() for _ in range(positional)]
        try:
            self.result = computed(
                type(self.layer).forward(
                    self.double, *self.arguments, **{name: self.tracer.symbol() for name in keywords}
                )
            )
        except Exception as error:
            self.error = error.with_traceback(None)
            for step, work in list(self._pending.values()):
                work.value_of(step, f"tracing then fails with {type(error).__name__}: {error}")
        else:
            for tensor in [reference() for reference in self._tensors]:
                if tensor is not None:
                    tensor._work.value_of(tensor._step, "it is kept after the call")  # type: ignore[call-arg]

    def watched(self, tensor: Lazy) -> Lazy:
        if type(tensor) is Lazy:
            tensor.__class__ = _Watched
            self._tensors.append(weakref.ref(tensor))
        return tensor

    def note(self, use: Use) -> None:
        for identity in {id(step) for step in steps_in(use.step) if step.arguments == (INPUT,)}:
            if self._pending.pop(identity, None) is None:
                use.obstacle = use.obstacle or "a product is used twice"
        self.uses.append(use)
        if self._is_hopeless(use):
            raise Stop

    def consume(self, reader: str, args: Arguments, kwargs: Keywords) -> Any:
        mapped(lambda tensor: tensor._work.value_of(tensor._step, f"{reader} reads it"), (args, dict(kwargs)))
        return self.tracer.symbol()

    def trace(self, target: Any, args: Arguments) -> fx.Proxy:
        for _, work in self._pending.values():
            if target not in ("size", "dim", getattr) and any(x is work.inputs[0] for x in args):
                work.obstacle = "its input is used meanwhile, and so might change"
        self.calls.append(Call(target, args, self.tracer.symbol()))
        return self.calls[-1].result

    def start(self, x: Any) -> HiddenWork | None:
        return _Work(self, x) if isinstance(x, fx.Proxy) else None

    def call(self, name: str, args: Arguments, kwargs: Keywords) -> Any:
        if _has_lazy(args, kwargs):
            return self.consume(name, args, kwargs)
        return self.trace(self.children.get(name), args)

    def _call_child(self, double: Double, /, *args: Any, **kwargs: Any) -> Any:
        name, child = double._place, self.children.get(double._place)
        if is_linear(child):
            result = self.first(name, *args, **kwargs)
            if isinstance(result, Lazy):
                self._pending[id(result._step)] = result._step, result._work  # type: ignore[assignment]
            return mapped(self.watched, result)
        if is_plain(child, nn.Dropout):
            return mapped(self.watched, self.dropout(name, *args, **kwargs))
        if is_plain(child, nn.LayerNorm) or is_plain(child, nn.RMSNorm):
            return self.last(name, *args, **kwargs)
        if child is None or not _has_lazy(args, kwargs) or is_intercepted(child) or _has_state(child):
            return self.call(name, args, kwargs)
        self.passed[name] = double
        return type(child).forward(double, *args, **kwargs)


def _has_state(child: nn.Module) -> bool:
    return bool(child._modules or child._parameters or child._buffers)


def _has_lazy(args: Arguments, kwargs: Keywords) -> bool:
    found: list[Lazy] = []
    mapped(found.append, (args, dict(kwargs)))
    return bool(found)


def _signatures(layer: nn.Module) -> list[tuple[int, list[str]]]:
    """The count of positional arguments and the keywords: only the required ones, and then all."""
    parameters = list(inspect.signature(type(layer).forward).parameters.values())[1:]
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    count = max(1, sum(p.default is p.empty and p.kind is not p.KEYWORD_ONLY for p in named))
    required, every = [p.name for p in named[count:] if p.default is p.empty], [p.name for p in named[count:]]
    return [(count, required)] + [(count, every)] * (every != required)


@contextlib.contextmanager
def paths_of(layer: nn.Module, is_hopeless: Judge) -> Iterator[list[Path]]:
    """In evaluation and in training."""
    paths: list[Path] = []
    try:
        _explore(layer, is_hopeless, paths)
        yield paths
    finally:
        for path in paths:  # Its cycles would keep the layer's weights until the next collection.
            vars(path).clear()


def _explore(layer: nn.Module, is_hopeless: Judge, paths: list[Path]) -> None:
    were_enabled = {device: torch.is_autocast_enabled(device) for device in ("cpu", "cuda")}
    try:
        for device in were_enabled:  # So that code which switches autocast off shows.
            torch.set_autocast_enabled(device, True)
        for training, signature in itertools.product((False, True), _signatures(layer)):
            waiting, limit = collections.deque([list[bool]()]), len(paths) + _MOST_PATHS
            while waiting and len(paths) < limit:
                given = waiting.popleft()
                paths.append(path := Path(layer, training, given, is_hopeless))
                path.run(*signature)
                waiting += (
                    [*path.tracer.choices[:place], True] for place in range(len(given), len(path.tracer.choices))
                )
    except Stop:
        pass
    finally:
        for device, was_enabled in were_enabled.items():
            torch.set_autocast_enabled(device, was_enabled)
