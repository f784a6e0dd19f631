"""Finds a layer's recipe from the paths through its `forward`, and checks it against the layer's own code."""

import dis
import functools
import inspect
import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from einfuse.torch._children import is_intercepted
from einfuse.torch._models.forms import Children, FeedForward, Form
from einfuse.torch._models.lazy import Step, Work
from einfuse.torch._models.matching import LeftAlone, form_of, partial_forms, products_in, text_of, widths_of
from einfuse.torch._models.overlay import Double, class_like
from einfuse.torch._models.probe import Path, Use, is_linear, linear_kinds, paths_of, steps_in
from einfuse.torch._models.recipe import Recipe, Shortcut, essence_of

#: The width of the inputs and the results of the small layers on which a recipe is checked.
_FEATURES = 6
_checked: set[tuple[type, Recipe]] = set()


def resembles_linear(module: Any) -> bool:
    """Adapters and quantised layers keep the attribute."""
    return isinstance(module, linear_kinds()) or hasattr(module, "in_features")


def why_not_plain(name: str, child: nn.Module) -> str:
    if is_intercepted(child):
        return f"{name} has a hook or its own forward"
    return f"{name} is a {type(child).__module__}.{type(child).__qualname__}, not a plain nn.Linear"


class _Findings:
    """Gathers the uses on all paths. A linear layer is fused only if every use of its product has a form."""

    def __init__(self, children: Children) -> None:
        self.children, self.linear = children, {name for name, child in children.items() if is_linear(child)}
        self.forms: dict[Step, Form] = {}
        self.refusals: dict[str, str] = {}

    def is_hopeless_after(self, use: Use) -> bool:
        """The search then ends, so that an attention layer's code is not run beyond its projections."""
        try:
            if use.obstacle:
                raise LeftAlone(f"{text_of(use.step)} cannot be fused: {use.obstacle}")
            self.forms[use.step] = form_of(use.step, self.children)
        except LeftAlone as refusal:
            for name in sorted(products_in(use.step)):
                self.refusals.setdefault(name, str(refusal))
        return bool(self.refusals) and len(self.linear - self.refusals.keys()) < 2

    def accepted(self) -> dict[Step, Form]:
        return {step: form for step, form in self.forms.items() if products_in(step).isdisjoint(self.refusals)}


def _is_transparent(value: Any, kind: type, seen: frozenset[Any] = frozenset()) -> bool:
    """Whether a trace shows all that a function does: it has no branch, and reads no global that may change.

    A trace cannot show that a branch tested the class of a tensor, or whether an argument is None. The same must hold
    for each helper, and each method of `kind`, that the function names.
    """
    value = value.func if type(value) is functools.partial else getattr(value, "__func__", value)
    origin = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
    if inspect.isbuiltin(value) or origin in ("math", "torch", "torch.nn", "torch.nn.functional"):
        return inspect.ismodule(value) or inspect.isroutine(value)
    if not inspect.isfunction(value):
        return False
    if value in seen:
        return True
    steps = list(dis.get_instructions(value))
    if any("_IF_" in step.opname or step.opname == "MAKE_FUNCTION" for step in steps):
        return False
    globals_read = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"} & value.__globals__.keys()
    methods = [getattr(kind, name, None) for name in value.__code__.co_names]
    named = [
        *(value.__globals__[name] for name in globals_read),
        *(cell.cell_contents for cell in value.__closure__ or ()),
        *filter(inspect.isfunction, methods),
    ]
    return all(_is_transparent(helper, kind, seen | {value}) for helper in named)


def _is_function(value: Any) -> bool:
    return callable(value) and not isinstance(value, nn.Module)


def _doubles(path: Path) -> dict[str, Double]:
    return {"": path.double, **path.passed}


def _is_setting(double: Double, name: str) -> bool:
    """Whether the attribute can be compared in each call. The names of the children count as one."""
    value = double._read[name]
    if name == "training" or name in double._written or name not in vars(double._overlaid):
        return False
    if name == "_modules":
        return True
    if inspect.ismethod(value):
        return value.__self__ is double._overlaid
    parts = [value.func, *value.args, *value.keywords.values()] if type(value) is functools.partial else [value]
    return all(inspect.isroutine(part) or type(part) in (bool, int, float, str, type(None)) for part in parts)


def _shortcut(path: Path, forms: dict[Step, Form]) -> Shortcut | None:
    """If the path is a form of the layer's arguments and nothing else, and depends only on settings."""
    if len(path.uses) != 1 or path.uses[0].step not in forms or path.tracer.choices or path.error:
        return None
    (use,), children = path.uses, path.layer._modules
    if sorted(map(id, use.inputs)) != sorted(map(id, path.arguments)):
        return None
    for name in children:
        double = vars(path.double).get(name)
        if isinstance(double, Double) and name not in path.passed and (double._read or double._written):
            return None
    for double in _doubles(path).values():
        are_known = all(name in double._overlaid._modules or _is_setting(double, name) for name in double._read)
        kind = type(double._overlaid)
        functions = [kind.forward, *filter(_is_function, double._read.values())]
        if not are_known or double._written or not all(_is_transparent(function, kind) for function in functions):
            return None

    result, dropouts = use.result, []
    for call in path.calls:
        if type(call.target) is not nn.Dropout or len(call.arguments) != 1 or call.arguments[0] is not result:
            return None
        result = call.result
        dropouts.append(next(name for name, child in children.items() if child is call.target))
    if path.result is not result:
        return None
    return Shortcut(forms[use.step], use.inputs[0] is not path.arguments[0], len(use.inputs), tuple(dropouts))


def _takes_one_row(path: Path, x: Any) -> bool:
    """Whether x is picked from a sequence, as a classifier picks the first token."""
    for call in reversed(path.calls):
        if call.result is x and type(call.target) is nn.Dropout:
            x = call.arguments[0]
        elif call.result is x:
            index = call.arguments[1] if call.target is operator.getitem else None
            return type(index) is tuple and any(type(part) is int for part in index)
    return False


def _roles(steps: Iterable[Step], children: Children) -> tuple[tuple[str, type, str], ...]:
    roles, first = {}, {name for step in steps for name in products_in(step)}
    for name in {part.function for step in steps for part in steps_in(step) if isinstance(part.function, str)}:
        roles[name] = "first" if name in first else "last" if is_linear(children[name]) else "dropout"
    return tuple((name, type(children[name]), roles[name]) for name in sorted(roles))


def recipe_of(layer: nn.Module) -> Recipe:
    """Raises LeftAlone if there is none."""
    children = layer._modules
    findings = _Findings(children)
    reasons = [
        why_not_plain(name, child)
        for name, child in children.items()
        if resembles_linear(child) and name not in findings.linear
    ]
    if not findings.linear or (len(findings.linear) == 1 and not _is_transparent(type(layer).forward, type(layer))):
        raise LeftAlone("; ".join(reasons) or "it has only one linear layer, and other work besides")

    with paths_of(layer, findings.is_hopeless_after) as paths:
        return _recipe_from(layer, paths, findings, reasons)


def _recipe_from(layer: nn.Module, paths: list[Path], findings: _Findings, reasons: list[str]) -> Recipe:
    children, forms = layer._modules, findings.accepted()
    shortcuts = {_shortcut(path, forms) for path in paths}
    shortcut = shortcuts.pop() if len(shortcuts) == 1 else None
    # Lazy tensors cost the host some time, which only a whole MLP on every token wins back.
    mlps = {
        use.step: form
        for path in paths
        for use in path.uses
        if isinstance(form := forms.get(use.step), FeedForward) and not _takes_one_row(path, use.inputs[0])
    }
    if not shortcut and not mlps:
        errors = [f"tracing it fails with {type(path.error).__name__}: {path.error}" for path in paths if path.error]
        small = [f"{text_of(step)} is too small a part of its work" for step in forms]
        reasons = reasons or [*findings.refusals.values(), *small, *errors, "it calls none of its linear layers"][:1]
        raise LeftAlone("; ".join(reasons))

    activations = {name: type(children[name]) for path in paths for name in path.passed}
    settings = {
        (place, name): essence_of(value)
        for path in paths
        for place, double in _doubles(path).items()
        for name, value in double._read.items()
        if _is_setting(double, name) and (shortcut or _is_function(value))
    }
    recipe = Recipe(
        shortcut,
        tuple(activations.items()),
        tuple((*key, essence) for key, essence in settings.items()),
        _roles(mlps, children),
        {part: form for step in mlps for part, form in partial_forms(step, children).items()} | mlps,
    )
    if (type(layer), recipe) not in _checked:
        _check(layer, recipe, paths[0].uses[0].step if shortcut else None)
        _checked.add((type(layer), recipe))
    return recipe


def randomise(module: nn.Module) -> None:
    """In f64 on the CPU. Assigning a parameter would go through Accelerate's `init_empty_weights`."""
    for name, parameter in module._parameters.items():
        module._parameters[name] = torch.randn(parameter.shape, dtype=torch.float64)


def _small_children(step: Step, children: Children, keeps_width: bool) -> dict[str, Any]:
    """Like those of the step, but narrow and with random parameters."""
    small: dict[str, Any] = {}
    for name in {part.function for part in steps_in(step) if isinstance(part.function, str)}:
        child = children[name]
        if is_linear(child):
            is_down = name == step.function
            width = widths_of(child)[0 if is_down else 1] if keeps_width else _FEATURES
            widths = (width, _FEATURES) if is_down else (_FEATURES, width)
            small[name] = type(child)(*(widths if type(child) is nn.Linear else widths[::-1]))
        else:
            small[name] = nn.Dropout(child.p).eval() if type(child) is nn.Dropout else type(child)(_FEATURES, child.eps)
        randomise(small[name])
    return small


def _check(layer: nn.Module, recipe: Recipe, whole: Step | None) -> None:
    """The shortcut, which stands for the step `whole`, must give what `forward` gives; a form, what its steps give."""
    inputs = list(torch.randn(2, 2, 3, _FEATURES, dtype=torch.float64))
    for step, form in recipe.forms.items():
        small = _small_children(step, layer._modules, isinstance(form, FeedForward))
        _compare(step, form.run(small, *inputs[:1]), Work(small, inputs[0]).value_of(step))
    if recipe.shortcut and whole:
        small = _small_children(whole, layer._modules, isinstance(recipe.shortcut.form, FeedForward))
        small |= {name: nn.Dropout().eval() for name in recipe.shortcut.dropouts}
        kind: Any = type(layer)
        arguments = tuple(inputs[: recipe.shortcut.arity])
        _compare(
            whole,
            recipe.shortcut.run(small, arguments),
            kind.forward(class_like(kind)(layer, small), *arguments),
        )


def _compare(step: Step, ours: Tensor | None, original: Tensor) -> None:
    if ours is None:
        raise LeftAlone("it cannot be checked while a global module hook is set")
    if ours.shape != original.shape or not (ours - original).norm() <= 1e-7 * original.norm():
        raise LeftAlone(f"the fused form of {text_of(step)} gives other values than the layer")
