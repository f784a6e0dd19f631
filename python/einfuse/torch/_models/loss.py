"""A language model's loss without its logits.

The model's own `forward` runs, with a head that gives lazy logits. So shifting the labels, dividing by the count of
items and adding other losses stay the model's business; only its call of `cross_entropy` is replaced.
"""

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from einfuse.torch._calls import linear_cross_entropy
from einfuse.torch._children import are_calls_observed, can_read, is_plain, parameter_of
from einfuse.torch._models.forms import is_suitable
from einfuse.torch._models.lazy import INPUT, Arguments, Keywords, Lazy, Step, Work, computed
from einfuse.torch._models.matching import LeftAlone
from einfuse.torch._models.overlay import Double, double_of, stand_in
from einfuse.torch._models.recognition import randomise, why_not_plain


class _Logits(NamedTuple):
    """`scale * head(hidden)`, or with a soft cap `scale * tanh(inner_scale * head(hidden))`."""

    hidden: Tensor
    scale: float
    #: What the model has cast them to, if anything.
    dtype: torch.dtype | None
    inner_scale: float | None = None


def _is_sharded_alone(head: Any) -> bool:
    """Whether it is a plain linear layer but for FSDP2, whose two hooks gather its weight while it is called."""
    fsdp = sys.modules.get("torch.distributed.fsdp")
    if fsdp is None or type(head).__bases__ != (fsdp.FSDPModule, nn.Linear) or "forward" in head.__dict__:
        return False
    hooks = (head._forward_pre_hooks, head._forward_hooks, head._backward_pre_hooks, head._backward_hooks)
    return [len(kind) for kind in hooks] == [1, 1, 0, 0]


def _loss(head: nn.Module, hidden: Tensor, logits: _Logits, target: Tensor, options: Keywords) -> Tensor:
    weight, bias = parameter_of(head, "weight"), parameter_of(head, "bias")
    scale, inner_scale = logits.scale, logits.inner_scale
    if not can_read((weight, bias)):
        product, others = F.linear(hidden, weight, bias).float(), dict(options)
        product = scale * (product if inner_scale is None else (inner_scale * product).tanh())
        return F.cross_entropy(product, target, others.pop("weight_by_class"), **others)
    if inner_scale is not None:
        options = {**options, "softcap": scale, "temperature": 1 / (scale * inner_scale)}
    elif scale != 1:
        hidden, bias = hidden * scale, None if bias is None else bias * scale
    return linear_cross_entropy(hidden, weight, target, bias=bias, **options)


def _sharded_loss(head: nn.Module, hidden: Tensor, *rest: Any) -> Tensor:
    """Calls the head for the sake of its hooks, and has it compute the loss."""
    losses: list[Tensor] = []

    def forward(x: Tensor) -> Tensor:
        losses.append(_loss(head, x, *rest))
        return losses[0]

    head.forward = forward
    try:
        result = head(hidden)
    finally:
        del head.forward
    # FSDP2 may cast a module's result to 16 bits, which a sum of losses would overflow.
    return result if result.dtype == losses[0].dtype else losses[0]


class _LossWork(Work):
    def __init__(self, name: str, head: nn.Module, hidden: Tensor) -> None:
        super().__init__({name: head}, hidden)
        self.head, self.gave_loss = head, False
        #: The first call that needed the logits' values.
        self.reader: str | None = None

    def force(self, name: str, function: Any, args: Arguments, kwargs: Keywords) -> Any:
        self.reader = self.reader or name
        return super().force(name, function, args, kwargs)

    def follow(self, name: str, function: Any, args: Arguments, kwargs: Keywords) -> Any:
        if not args or not isinstance(args[0], Lazy):
            return None
        logits = self._logits(args[0]._step)
        if name == "cross_entropy":
            return self._cross_entropy(logits, *args[1:], **kwargs)
        if name in ("shape", "size"):
            shape = torch.Size([*logits.hidden.shape[:-1], self.head.out_features])
            dimensions = [*args[1:], *kwargs.values()] if name == "size" else []
            return shape[dimensions[0]] if dimensions else shape
        if name in ("device", "ndim"):
            return getattr(logits.hidden, name)
        if name == "dtype" and self.cast_type is None:
            return logits.dtype or logits.hidden.dtype
        if kwargs or self._after(logits, name, args[1:]) is None:
            return None
        return Lazy(self, Step(_Method(name), (args[0]._step, *args[1:])))

    def _logits(self, step: Step) -> Any:
        if isinstance(step.function, str):
            return _Logits(self.inputs[0], 1.0, None)
        return self._after(self._logits(step.arguments[0]), step.function.name, step.arguments[1:])

    def _after(self, logits: _Logits, name: str, args: Arguments) -> _Logits | None:
        """The same logits after a method that only scales, caps, casts or rearranges their rows."""
        hidden, scale, given = logits.hidden, logits.scale, args[0] if len(args) == 1 else args
        if name in ("mul", "__mul__", "__rmul__") and isinstance(given, (int, float)):
            return logits._replace(scale=scale * given)
        if name in ("div", "__truediv__") and isinstance(given, (int, float)) and given != 0:
            return logits._replace(scale=scale / given)
        if name == "tanh" and logits.inner_scale is None and scale > 0:
            return logits._replace(scale=1.0, inner_scale=scale)
        if name == "float" or (name == "to" and given is torch.float32):
            return logits._replace(dtype=torch.float32)
        if name == "contiguous" or (name == "to" and isinstance(given, torch.device) and given == hidden.device):
            return logits
        if name in ("view", "reshape") and isinstance(given, (tuple, list)) and len(given) == 2:
            rows = hidden.reshape(-1, hidden.shape[-1])
            if given[0] in (-1, rows.shape[0]) and given[1] == self.head.out_features:
                return logits._replace(hidden=rows)
        if name == "__getitem__" and isinstance(given, tuple) and _picks_rows(given, hidden.ndim):
            return logits._replace(hidden=hidden[given])
        return None

    def _cross_entropy(
        self,
        logits: _Logits,
        target: Any,
        weight: Any = None,
        size_average: Any = None,
        ignore_index: int = -100,
        reduce: Any = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> Tensor | None:
        hidden, dtype = logits.hidden, logits.dtype
        if size_average is not None or reduce is not None or not can_read((weight,)):
            return None
        if logits.inner_scale is not None and logits.scale <= 0:  # A soft cap must be positive.
            return None
        if hidden.ndim != 2 or not isinstance(target, Tensor) or target.ndim != 1 or not can_read((target,)):
            return None
        options = {"ignore_index": ignore_index, "reduction": reduction, "label_smoothing": label_smoothing}
        options["weight_by_class"] = weight
        loss = (_loss if type(self.head) is nn.Linear else _sharded_loss)(self.head, hidden, logits, target, options)
        self.gave_loss = True
        return loss if self.cast_type is not None and dtype is None else loss.to(dtype or hidden.dtype)


class _Method:
    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, tensor: Tensor, *args: Any) -> Any:
        return getattr(tensor, self.name)(*args)


def _picks_rows(index: tuple[Any, ...], rank: int) -> bool:
    if not all(isinstance(part, slice) or part is Ellipsis for part in index):
        return False
    last = index[-1]
    if last is Ellipsis or (len(index) < rank and not any(part is Ellipsis for part in index)):
        return len([part for part in index if part is not Ellipsis]) < rank
    return last.start is None and last.stop is None and last.step is None


def _lazy_logits(name: str, head: nn.Module, works: list[_LossWork], *args: Any, **kwargs: Any) -> Any:
    if len(args) != 1 or kwargs or not is_suitable(args[0]) or not can_read(args):
        return head(*args, **kwargs)
    works.append(_LossWork(name, head, args[0]))
    return Lazy(works[-1], Step(name, (INPUT,)))


def lazy_linear(hidden: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    """`F.linear`, for a result that may be passed to `cross_entropy`."""
    head: Any = nn.Linear.__new__(nn.Linear)
    nn.Module.__init__(head)
    vars(head).update(weight=weight, bias=bias, out_features=weight.shape[0])
    return _lazy_logits("head", head, [], hidden)


def has_given_a_loss(value: Any) -> bool:
    """Whether these are lazy logits that were needed for nothing else."""
    return isinstance(value, Lazy) and value._work.gave_loss and value._work.is_open  # type: ignore[attr-defined]


def _without_logits(output: Any) -> Any:
    """Transformers' outputs leave out what is None, as tuples too."""
    if isinstance(output, dict):
        return type(output)(**{key: computed(value) for key, value in output.items() if not has_given_a_loss(value)})
    if type(output) is tuple:
        return tuple([computed(value) for value in output if not has_given_a_loss(value)])
    return computed(output)


@dataclasses.dataclass(frozen=True)
class LossRecipe:
    head: str
    #: Among the arguments of `forward`.
    labels_position: int

    def run(
        self, model: nn.Module, forward: Callable[..., Any], overlay: type, args: Arguments, kwargs: Keywords
    ) -> Any:
        labels = args[self.labels_position] if len(args) > self.labels_position else kwargs.get("labels")
        head: Any = model._modules.get(self.head)
        if labels is None or are_calls_observed() or not (is_plain(head, nn.Linear) or _is_sharded_alone(head)):
            return forward(model, *args, **kwargs)
        view = overlay(model, {self.head: stand_in(head, functools.partial(_lazy_logits, self.head, head, []))})
        return _without_logits(forward(view, *args, **kwargs))


def head_of(model: nn.Module) -> str | None:
    """The name of the child that gives a language model's logits, by transformers' convention."""
    if not hasattr(type(model), "get_output_embeddings"):
        return None
    if "labels" not in inspect.signature(type(model).forward).parameters:
        return None
    head = model.get_output_embeddings()
    return next((name for name, child in model._modules.items() if child is head and head is not None), None)


class _BodyOutput:
    """What a model's body gives when it is asked for nothing but its last hidden state."""

    def __init__(self, hidden: Tensor) -> None:
        self.last_hidden_state = hidden

    def __getitem__(self, index: int | slice) -> Any:
        return (self.last_hidden_state,)[index]

    def __getattr__(self, name: str) -> None:
        return None


def loss_recipe_of(model: nn.Module, name: str) -> LossRecipe:
    """Checks it against the model's own loss, with random hidden states and a narrow head. Raises LeftAlone."""
    head: Any = model._modules[name]
    if not (is_plain(head, nn.Linear) or _is_sharded_alone(head)):
        raise LeftAlone(why_not_plain(name, head))
    small, hidden = nn.Linear(8, head.out_features), 4 * torch.randn(2, 3, 8, dtype=torch.float64)
    randomise(small)
    tokens, parameters = (
        torch.randint(head.out_features, (2, 3)),
        list(inspect.signature(type(model).forward).parameters),
    )
    extras = {key: False for key in parameters if key.startswith("output_")}  # The body's stand-in has none.

    def outcome(training: bool, logits_of: Callable[[Tensor], Any]) -> Any:
        def call(double: Double, *args: Any, **kwargs: Any) -> Any:
            if double._place == name:
                return logits_of(args[0].double())
            takes_hidden = args and isinstance(args[0], Tensor) and args[0].is_floating_point()
            return hidden if takes_hidden else _BodyOutput(hidden)

        return type(model).forward(double_of(model, training, call), tokens, labels=tokens, **extras)

    for training in (False, True):
        works: list[_LossWork] = []
        original = outcome(training, small.forward)
        ours = _without_logits(outcome(training, functools.partial(_lazy_logits, name, small, works)))
        if readers := [work.reader.strip("_") for work in works if work.reader]:
            raise LeftAlone(f"the logits go through `{readers[0]}`, which needs them all")
        if not works or not all(work.gave_loss and work.is_open for work in works):
            raise LeftAlone("its loss is not a cross-entropy of the logits")
        if not isinstance(ours, Tensor | dict | tuple):
            raise LeftAlone(f"the logits cannot be left out of a {type(ours).__name__}")
        if not torch.isclose(_loss_in(ours), _loss_in(original), rtol=1e-4).all():
            raise LeftAlone("the fused loss has another value than the model's")
    return LossRecipe(name, parameters.index("labels") - 1)


def _loss_in(output: Any) -> Tensor:
    return output["loss"] if isinstance(output, dict) else output[0] if type(output) is tuple else output
