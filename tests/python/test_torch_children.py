"""Whatever changes a layer's child is seen by the next call, which then gives what unfused PyTorch gives."""

import contextlib
import copy
import dataclasses
import sys
from collections.abc import Callable
from typing import Any

import pytest

pytestmark = [pytest.mark.torch, pytest.mark.usefixtures("fresh_compiler")]
torch = pytest.importorskip("torch")

import einfuse.torch as eft
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrize, prune
from torch_cases import dropout_as_in_layers, values_and_gradients
from torch_models import architecture, recorded_runs

X, RESIDUAL = torch.randn(2, 2, 3, 32, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


@dataclasses.dataclass(frozen=True)
class Layer:
    make: Callable[[], Any]
    #: Takes the layer and the inputs, and calls the children.
    plain: Callable[..., Any]
    #: The children that have weights.
    weighted: tuple[str, ...]
    others: tuple[str, ...] = ()
    inputs: tuple[Any, ...] = (X,)


def of_model(name: str, place: str, *children: Any) -> Layer:
    def make() -> Any:
        model = architecture(name)
        assert place in eft.fuse_layers(model)
        return model.get_submodule(place)

    def plain(layer: Any, *inputs: Any) -> Any:
        stock = getattr(sys.modules[type(layer).__module__], type(layer).__name__)
        assert stock is not type(layer)
        return stock.forward(layer, *inputs)

    return Layer(make, plain, *children)


GATED, NORMED = ("gate_proj", "up_proj", "down_proj"), (("dense", "LayerNorm"), ("dropout",), (X, RESIDUAL))
LAYERS = {
    "MLP": Layer(
        lambda: eft.MLP(32, 12, activation="hardswish", dropout=0.25),
        lambda m, x: m.dropout(m.fc2(F.hardswish(m.fc1(x)))),
        ("fc1", "fc2"),
        ("dropout",),
    ),
    "GatedMLP": Layer(
        lambda: eft.GatedMLP(32, 12), lambda m, x: m.down_proj(F.silu(m.gate_proj(x)) * m.up_proj(x)), GATED
    ),
    "LinearNorm": Layer(
        lambda: eft.LinearNorm(32, 32, dropout=0.25), lambda m, x, r: m.LayerNorm(m.dropout(m.dense(x)) + r), *NORMED
    ),
    "BertIntermediate": of_model("bert", "bert.encoder.layer.0.intermediate", ("dense",), ("intermediate_act_fn",)),
    "BertSelfOutput": of_model("bert", "bert.encoder.layer.0.attention.output", *NORMED),
    "GPT2MLP": of_model("gpt2", "transformer.h.0.mlp", ("c_fc", "c_proj"), ("act", "dropout")),
    "LlamaMLP": of_model("llama", "model.layers.0.mlp", GATED, ("act_fn",)),
}


def made(case: Layer) -> Any:
    layer = case.make().double()
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=0.3)
    return layer


def step(layer: Any, function: Any, case: Layer) -> list[Any]:
    """With the gradients of the inputs and the parameters. Each step draws the same dropout mask."""
    torch.manual_seed(0)
    inputs = [x.clone().requires_grad_() for x in case.inputs]
    return values_and_gradients(lambda *_: function(*inputs), [*inputs, *layer.parameters()])


def assert_as_plain(layer: Any, case: Layer, function: Any = None) -> None:
    is_ours = isinstance(layer, eft.MLP | eft.LinearNorm)
    with dropout_as_in_layers() if is_ours else contextlib.nullcontext():
        expected = step(layer, lambda *x: case.plain(layer, *x), case)
        torch.testing.assert_close(step(layer, layer if function is None else function, case), expected)


class Doubled(nn.Module):
    def forward(self, x: Any) -> Any:
        return 2 * x


class Halving(torch.Tensor):
    """Like a quantised weight, it means something else than its memory says."""

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (F.linear, F.layer_norm, torch.addmm):
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **(kwargs or {})) / 2
        return super().__torch_function__(function, types, args, kwargs)


def give_a_subclass(child: Any) -> None:
    child.weight = nn.Parameter(child.weight.detach().as_subclass(Halving))


def replace_forward(child: Any) -> None:
    child.forward = lambda x: 2 * type(child).forward(child, x)


def derive(child: Any) -> None:
    kind = type(child)
    members = {"forward": lambda self, x: 2 * kind.forward(self, x)}
    child.__class__ = type(kind.__name__, (kind,), members)


#: Each takes a child, and may return another in its place.
CHANGES: dict[str, Callable[[Any], Any]] = {
    "forward hook": lambda child: child.register_forward_hook(lambda _, x, y: 2 * y),
    "forward pre-hook": lambda child: child.register_forward_pre_hook(lambda _, x: x[0].sin()),
    "backward hook": lambda child: child.register_full_backward_hook(lambda _, of_x, of_y: (2 * of_x[0],)),
    "backward pre-hook": lambda child: child.register_full_backward_pre_hook(lambda _, of_y: (2 * of_y[0],)),
    "forward": replace_forward,
    "derived class": derive,
    "wrapper": lambda child: nn.Sequential(child, Doubled()),
}
CHANGES_OF_WEIGHTS: dict[str, Callable[[Any], Any]] = {
    "parametrisation": lambda child: parametrize.register_parametrization(child, "weight", Doubled()),
    "pruning": lambda child: prune.l1_unstructured(child, "weight", 0.5),
    "tensor subclass": give_a_subclass,
}


def change(layer: Any, name: str, how: Callable[[Any], Any]) -> None:
    if isinstance(replacement := how(getattr(layer, name)), nn.Module):
        setattr(layer, name, replacement)


@pytest.mark.parametrize("how", CHANGES | CHANGES_OF_WEIGHTS)
@pytest.mark.parametrize("name", LAYERS)
def test_a_changed_child_is_called(name: str, how: str) -> None:
    case = LAYERS[name]
    untouched = made(case)
    for child in case.weighted + (case.others if how in CHANGES else ()):
        layer = copy.deepcopy(untouched)
        layer(*case.inputs)
        change(layer, child, (CHANGES | CHANGES_OF_WEIGHTS)[how])
        assert_as_plain(layer, case)


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_fused_again_once_its_hook_is_gone(name: str) -> None:
    case = LAYERS[name]
    layer = made(case)
    with recorded_runs() as before:
        layer(*case.inputs)
    CHANGES["forward hook"](getattr(layer, case.weighted[0])).remove()
    with recorded_runs() as after:
        layer(*case.inputs)
    assert after == before != []


@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
@pytest.mark.parametrize("name", LAYERS)
def test_a_global_hook_hears_every_child(name: str, kind: str, monkeypatch: pytest.MonkeyPatch) -> None:
    case, heard = LAYERS[name], set()
    layer = made(case)
    monkeypatch.setattr(nn.modules.module, "_global_is_full_backward_hook", None)
    with getattr(nn.modules.module, f"register_module_{kind}_hook")(lambda module, *_: heard.add(module)):
        step(layer, layer, case)
    assert heard == set(layer.modules())


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh, nn.PReLU, nn.Identity])
@pytest.mark.parametrize("name", ["BertIntermediate", "GPT2MLP", "LlamaMLP"])
def test_a_swapped_activation(name: str, activation: Any) -> None:
    case = LAYERS[name]
    layer = made(case)
    setattr(layer, case.others[0], activation().double())
    assert_as_plain(layer, case)


def test_an_activation_that_becomes_a_function() -> None:
    case = LAYERS["BertIntermediate"]
    layer = made(case)
    del layer.intermediate_act_fn
    layer.intermediate_act_fn = torch.sin
    assert_as_plain(layer, case)


@pytest.mark.parametrize(
    ("child", "replacement"),
    [
        ("LayerNorm", nn.LayerNorm(32, elementwise_affine=False)),
        ("LayerNorm", nn.LayerNorm(32, bias=False)),
        ("LayerNorm", nn.LayerNorm((3, 32))),
        ("LayerNorm", nn.RMSNorm(32)),
        ("LayerNorm", nn.RMSNorm(32, elementwise_affine=False)),
        ("LayerNorm", nn.Identity()),
        ("dropout", nn.Identity()),
        ("dropout", nn.AlphaDropout(0.5)),
        ("dropout", nn.Dropout(0.5).eval()),
        ("dense", eft.Linear(32, 32, activation="relu")),
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["LinearNorm", "BertSelfOutput"])
def test_a_swapped_child_of_a_norm_layer(name: str, child: str, replacement: Any) -> None:
    layer = made(LAYERS[name])
    setattr(layer, child, replacement.double())
    assert_as_plain(layer, LAYERS[name])


@pytest.mark.parametrize("activation", ["gelu", "gelu_tanh", "relu", "sigmoid", "silu", "tanh", "softplus"])
def test_an_activation_means_the_same_with_and_without_fusion(activation: str) -> None:
    layer = eft.MLP(32, 12, activation=activation).double()
    fused = layer(X)
    layer.fc1.register_forward_hook(lambda *_: None)
    torch.testing.assert_close(layer(X), fused)


def test_a_linear_layer_s_own_weight_may_be_a_subclass() -> None:
    layer, head = eft.Linear(32, 32, activation="tanh").double(), eft.LinearCrossEntropy(32, 5, ignore_index=1).double()
    target = torch.tensor([[0, 1, 2], [3, 4, 1]])
    expected = (F.linear(X, layer.weight, layer.bias) / 2).tanh() + RESIDUAL
    loss = F.cross_entropy(F.linear(X, head.weight, head.bias).mT / 2, target, ignore_index=1)
    give_a_subclass(layer)
    give_a_subclass(head)
    torch.testing.assert_close([layer(X, RESIDUAL), head(X, target)], [expected, loss])


@pytest.mark.parametrize("how", [None, "forward hook", "forward pre-hook", "forward", "wrapper", "parametrisation"])
@pytest.mark.parametrize("name", LAYERS)
def test_the_check_compiles_into_one_graph(name: str, how: str | None) -> None:
    case = LAYERS[name]
    layer = made(case).eval()
    if how:
        change(layer, case.weighted[0], (CHANGES | CHANGES_OF_WEIGHTS)[how])
    with recorded_runs() as runs:
        assert_as_plain(layer, case, torch.compile(layer, backend="aot_eager", fullgraph=True))
    assert runs or how


@pytest.mark.parametrize("how", ["wrapper", "forward", "parametrisation", "pruning"])
def test_a_compiled_layer_sees_a_later_change(how: str) -> None:
    """These are the changes that the compiler notices in a stock layer."""
    case = LAYERS["LlamaMLP"]
    layer = made(case)
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
    with recorded_runs() as runs:
        assert_as_plain(layer, case, compiled)
    assert runs
    change(layer, "up_proj", (CHANGES | CHANGES_OF_WEIGHTS)[how])
    assert_as_plain(layer, case, compiled)


@pytest.mark.filterwarnings("ignore:.*global hooks")
def test_a_compiled_layer_obeys_a_global_hook() -> None:
    case = LAYERS["GatedMLP"]
    layer = made(case)
    with nn.modules.module.register_module_forward_hook(lambda module, x, y: 2 * y if type(module) is nn.Linear else y):
        assert_as_plain(layer, case, torch.compile(layer, backend="aot_eager", fullgraph=True))


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_an_exported_layer_stays_fused(name: str, strict: bool) -> None:
    case = LAYERS[name]
    layer = made(case).eval()
    program = torch.export.export(layer, case.inputs, strict=strict)
    assert "torch.ops.einfuse" in program.graph_module.code
    torch.testing.assert_close(program.module()(*case.inputs), case.plain(layer, *case.inputs))
