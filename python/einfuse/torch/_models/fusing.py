"""Fuses and unfuses layers in place.

A fused layer is the original object. Its class becomes a subclass of the same name, whose `forward` runs a recipe.
"""

import functools
import inspect
import warnings
from typing import Any

from torch import nn

from einfuse.torch._models import experts
from einfuse.torch._models.loss import LossRecipe, head_of, loss_recipe_of
from einfuse.torch._models.matching import LeftAlone
from einfuse.torch._models.overlay import class_like
from einfuse.torch._models.recipe import Recipe
from einfuse.torch._models.recognition import recipe_of, resembles_linear
from einfuse.torch._models.undisturbed import undisturbed


class FusedNames(list[str]):
    """The names of the fused layers."""

    def __init__(self) -> None:
        #: By name, why each other module that has linear layers is not fused.
        self.left_alone: dict[str, str] = {}

    def _note(self, name: str, reason: str | None) -> None:
        if reason is None:
            self.append(name)
        else:
            self.left_alone[name] = reason


class _Fused(nn.Module):
    """Comes before the original class among a fused class's bases."""

    _einfuse_original: type
    _einfuse_recipe: Recipe | LossRecipe

    def extra_repr(self) -> str:
        return ", ".join(filter(None, [super().extra_repr(), "fused by einfuse"]))

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle cannot find a fused class by its name."""
        if "_einfuse_original" not in vars(type(self)):
            return super().__reduce_ex__(protocol)
        return blank_layer, (self._einfuse_original, _Origin(type(self))), self.__getstate__()


class _Origin:
    """A copy gets the same fused class. A pickle keeps only what was fused, as its reader may have other code."""

    def __init__(self, kind: Any) -> None:
        self.kind = kind

    def __deepcopy__(self, memo: Any) -> "_Origin":
        return self

    def __reduce__(self) -> Any:
        return bool, (isinstance(self.kind._einfuse_recipe, LossRecipe),)


def blank_layer(original: type, origin: _Origin | bool = False) -> nn.Module:
    """Pickles name this function, and give as `origin` whether the layer is a language model with a fused loss."""
    return object.__new__(origin.kind if isinstance(origin, _Origin) else loading_class(original, origin))


def _subclass(original: type, bases: tuple[type, ...], **members: Any) -> type:
    """It keeps the names, by which transformers and Accelerate find a model's source, outputs and unsplit layers."""
    names = {"__module__": original.__module__, "__qualname__": original.__qualname__, "__doc__": original.__doc__}
    return type(original)(original.__name__, (*bases, original), names | members)  # type: ignore[misc]


@functools.cache
def loading_class(original: type, loss: bool) -> type:
    """That of a layer which is being unpickled, and is fused anew once it has its children."""

    def __setstate__(layer: nn.Module, state: Any) -> None:
        layer.__class__ = original
        layer.__setstate__(state)
        with undisturbed():
            _fuse(layer, head_of(layer) if loss else None)

    return _subclass(original, (), __setstate__=__setstate__)


@functools.cache
def _fused_class(original: Any, recipe: Recipe | LossRecipe) -> type:
    @functools.wraps(original.forward)  # Trainer and `generate` choose their arguments by the signature.
    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        return recipe.run(self, original.forward, overlay, args, kwargs)

    fused = _subclass(original, (_Fused,), forward=forward, _einfuse_original=original, _einfuse_recipe=recipe)
    overlay = class_like(fused)
    return fused


def _unfused_class(kind: Any) -> type:
    """FSDP2 and parametrisations derive a class of their own from a module's, which is then made again."""
    if "_einfuse_original" in vars(kind):
        return kind._einfuse_original
    if not issubclass(kind, _Fused):
        return kind
    members = dict(vars(kind))
    if inspect.unwrap(kind.forward) is inspect.unwrap(kind._einfuse_original.forward):
        members.pop("forward", None)  # Transformers wraps the inherited `forward` in each subclass of some layers.
    return type(kind)(kind.__name__, tuple(map(_unfused_class, kind.__bases__)), members)


def _fuse(layer: nn.Module, head: str | None) -> str | None:
    """Fuses the loss over the head if one is named, and otherwise the layer. Returns the reason if it does not."""
    if "forward" in vars(layer):
        return "its forward has been replaced, as by Accelerate; fuse it before that"
    try:
        recipe = loss_recipe_of(layer, head) if head else recipe_of(layer)
    except LeftAlone as refusal:
        return str(refusal)
    except Exception as error:  # The layer's own code has run on stand-ins, and may fail in any way.
        return f"checking it fails with {type(error).__name__}: {error}"
    original: type = type(layer)
    layer.__class__ = _fused_class(original, recipe)
    return None


def _is_candidate(layer: nn.Module) -> bool:
    kind = type(layer)
    is_ours = any(base.__module__.startswith("einfuse.") for base in kind.__mro__)
    has_forward = kind.forward is not nn.Module.forward
    return has_forward and not is_ours and not resembles_linear(layer) and any(map(resembles_linear, layer.children()))


def _name_of(place: str, head: str | None) -> str:
    return ".".join(filter(None, [place, head]))


def fuse_layers(model: nn.Module, *, loss: bool = False) -> FusedNames:
    """Fuses, in place, the layers that compute something einfuse has a fused form of, and returns their names.

    The modules, the parameters and the state dict stay the same. A layer with hooks, adapters, quantised weights or an
    unknown activation is left alone, and the result's `left_alone` says why. One that gets them later runs as it did
    before it was fused.

    The experts of a Transformers model get the implementation "einfuse".

    With `loss`, a language model that is given `labels` returns its loss and no logits. Its head is among the names.
    """
    names, complaint = FusedNames(), "no module takes `labels` and has a child that `get_output_embeddings` returns"
    of_experts = experts.select(model)
    with undisturbed():
        for place, layer in model.named_modules():
            head = head_of(layer) if loss else None
            if place in of_experts:
                names._note(place, of_experts[place])
            elif head and isinstance(layer, _Fused):
                complaint = ""
            elif head or _is_candidate(layer):
                reason = _fuse(layer, head)
                names._note(_name_of(place, head), reason)
                if head and complaint:
                    complaint = reason or ""
    if loss and complaint:
        warnings.warn(f"fuse_layers: the loss is not fused: {complaint}", stacklevel=2)
    return names


def unfuse_layers(model: nn.Module) -> list[str]:
    """Undoes `fuse_layers`, in place, and returns the names that it had returned."""
    names = []
    for place, layer in model.named_modules():
        if experts.deselect(layer):
            names.append(place)
        elif isinstance(layer, _Fused):
            recipe = layer._einfuse_recipe
            names.append(_name_of(place, recipe.head if isinstance(recipe, LossRecipe) else None))
            layer.__class__ = _unfused_class(type(layer))
    return names
