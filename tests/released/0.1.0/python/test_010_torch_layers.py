"""The layers of `einfuse.torch` and `fuse_layers`, against PyTorch and the stock models."""

import copy
from collections.abc import Callable
from typing import Any

import einfuse as ef
import pytest
from released_010 import normal

pytestmark = pytest.mark.torch
torch = pytest.importorskip("torch")
eft = pytest.importorskip("einfuse.torch")
F = torch.nn.functional

X, RESIDUAL, TARGET = torch.tensor(normal(5, 4)), torch.tensor(normal(5, 7)), torch.tensor([0, 6, 2, 3, 2])
FACTORY = {"device": "cpu", "dtype": torch.float64}
Parameters = dict[str, Any]


def shapes(prefix: str, rows: int, columns: int | None = None, bias: bool = True) -> dict[str, tuple[int, ...]]:
    weight = {f"{prefix}weight": (rows,) if columns is None else (rows, columns)}
    return weight | ({f"{prefix}bias": (rows,)} if bias else {})


def affine(x: Any, parameters: Parameters, prefix: str = "") -> Any:
    return F.linear(x, parameters[f"{prefix}weight"], parameters.get(f"{prefix}bias"))


def check(
    layer: Any, keys: dict[str, tuple[int, ...]], formula: Callable[[Parameters], Any], *args: Any, **kwargs: Any
) -> None:
    """Loads a checkpoint with exactly these keys, then compares the result and every parameter's gradient."""
    saved = {key: torch.tensor(normal(*shape, seed=seed)) for seed, (key, shape) in enumerate(keys.items())}
    layer.double().load_state_dict(saved)
    assert list(layer.state_dict()) == list(keys)
    found = layer(*args, **kwargs)
    expected = formula({key: tensor.requires_grad_() for key, tensor in saved.items()})
    torch.testing.assert_close(found, expected)
    upstream = torch.tensor(normal(*expected.shape, seed=9))
    torch.testing.assert_close(
        torch.autograd.grad(found, [layer.get_parameter(key) for key in keys], upstream),
        torch.autograd.grad(expected, list(saved.values()), upstream),
    )


def test_linear() -> None:
    check(eft.Linear(4, 7), shapes("", 7, 4), lambda p: affine(X, p), X)
    check(eft.Linear(4, 7, False), shapes("", 7, 4, False), lambda p: affine(X, p) + RESIDUAL, X, RESIDUAL)
    layer = eft.Linear(in_features=4, out_features=7, bias=True, activation="gelu", **FACTORY)
    assert isinstance(layer, torch.nn.Linear) and layer.weight.dtype == torch.float64
    assert (layer.in_features, layer.out_features, layer.activation) == (4, 7, "gelu")
    check(layer, shapes("", 7, 4), lambda p: F.gelu(affine(X, p)) + RESIDUAL, x=X, residual=RESIDUAL)


def test_mlp() -> None:
    def formula(activation: Any) -> Callable[[Parameters], Any]:
        return lambda p: affine(activation(affine(X, p, "fc1.")), p, "fc2.")

    check(eft.MLP(4, 7), shapes("fc1.", 7, 4) | shapes("fc2.", 4, 7), formula(F.gelu), X)
    check(eft.MLP(4, 7, 3), shapes("fc1.", 7, 4) | shapes("fc2.", 3, 7), formula(F.gelu), X)
    layer = eft.MLP(features=4, hidden_features=7, out_features=3, activation="relu", bias=False, dropout=1, **FACTORY)
    assert (layer.activation, layer.dropout.p, layer.fc1.out_features, layer.fc2.out_features) == ("relu", 1, 7, 3)
    assert not layer(X).any()
    check(layer.eval(), shapes("fc1.", 7, 4, False) | shapes("fc2.", 3, 7, False), formula(F.relu), x=X)


def test_gated_mlp() -> None:
    def keys(bias: bool) -> dict[str, tuple[int, ...]]:
        return shapes("gate_proj.", 7, 4, bias) | shapes("up_proj.", 7, 4, bias) | shapes("down_proj.", 4, 7, bias)

    def formula(activation: Any) -> Callable[[Parameters], Any]:
        return lambda p: affine(activation(affine(X, p, "gate_proj.")) * affine(X, p, "up_proj."), p, "down_proj.")

    check(eft.GatedMLP(4, 7), keys(False), formula(F.silu), X)
    layer = eft.GatedMLP(features=4, hidden_features=7, activation="gelu", bias=True, **FACTORY)
    assert layer.activation == "gelu"
    assert {child.weight.dtype for child in (layer.gate_proj, layer.up_proj, layer.down_proj)} == {torch.float64}
    check(layer, keys(True), formula(F.gelu), x=X)


def test_linear_norm() -> None:
    def formula(residual: Any) -> Callable[[Parameters], Any]:
        return lambda p: F.layer_norm(
            affine(X, p, "dense.") + residual, (7,), p["LayerNorm.weight"], p["LayerNorm.bias"], 1e-5
        )

    check(eft.LinearNorm(4, 7), shapes("dense.", 7, 4) | shapes("LayerNorm.", 7), formula(0), X)
    keys = shapes("dense.", 7, 4, False) | shapes("LayerNorm.", 7)
    check(eft.LinearNorm(4, 7, False), keys, formula(RESIDUAL), X, RESIDUAL)

    layer = eft.LinearNorm(in_features=4, out_features=7, bias=True, eps=0.125, rms=True, dropout=1, **FACTORY)
    assert (layer.dense.in_features, layer.LayerNorm.eps, layer.dropout.p) == (4, 0.125, 1)
    torch.testing.assert_close(layer(X, RESIDUAL), F.rms_norm(RESIDUAL, (7,), eps=0.125))
    check(
        layer.eval(),
        shapes("dense.", 7, 4) | shapes("LayerNorm.", 7, bias=False),
        lambda p: F.rms_norm(affine(X, p, "dense.") + RESIDUAL, (7,), p["LayerNorm.weight"], 0.125),
        x=X,
        residual=RESIDUAL,
    )


def test_linear_cross_entropy() -> None:
    padded = torch.tensor([0, 6, -100, 3, 2])
    check(eft.LinearCrossEntropy(4, 7), shapes("", 7, 4), lambda p: F.cross_entropy(affine(X, p), padded), X, padded)
    check(eft.LinearCrossEntropy(4, 7, False), shapes("", 7, 4, False), lambda p: affine(X, p), X)
    options = {"ignore_index": 2, "reduction": "none"}
    layer = eft.LinearCrossEntropy(in_features=4, classes=7, bias=True, **options, **FACTORY)
    assert isinstance(layer, torch.nn.Linear) and (layer.ignore_index, layer.reduction) == (2, "none")
    check(layer, shapes("", 7, 4), lambda p: F.cross_entropy(affine(X, p), TARGET, **options), x=X, target=TARGET)


def test_rehearsing_a_layer() -> None:
    precompiler = ef.Precompiler("a100")
    precompiler.add(eft.Linear(64, 32, dtype=torch.bfloat16), torch.empty(16, 64, dtype=torch.bfloat16))
    assert precompiler.compile() > 0


SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
ENCODER = SIZES, [f"encoder.layer.0.{name}" for name in ("attention.output", "intermediate", "output")]
DECODER = SIZES | {"num_key_value_heads": 2, "head_dim": 8}, ["layers.0.mlp"]
FAMILIES = {
    **dict.fromkeys(["Bert", "Roberta", "XLMRoberta"], ENCODER),
    **dict.fromkeys(["Llama", "Mistral", "Qwen2", "Qwen3"], DECODER),
    "GPT2": ({"n_embd": 16, "n_layer": 1, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}, ["h.0.mlp"]),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_fuse_layers(family: str) -> None:
    transformers = pytest.importorskip("transformers")
    sizes, names = FAMILIES[family]
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(vocab_size=32, initializer_range=0.3, **sizes)
    stock = getattr(transformers, f"{family}Model")(config).eval()
    model = copy.deepcopy(stock)
    parameters = dict(model.named_parameters())

    fused = eft.fuse_layers(model) if family == "GPT2" else eft.fuse_layers(model=model)
    assert isinstance(fused, list) and set(names) <= set(fused)
    assert list(model.state_dict()) == list(stock.state_dict())
    assert all(model.get_parameter(name) is parameter for name, parameter in parameters.items())

    def outcome(network: Any) -> list[Any]:
        hidden = network(torch.tensor([[3, 9, 27, 4, 11]])).last_hidden_state
        upstream = torch.tensor(normal(*hidden.shape)).float()
        return [hidden, *torch.autograd.grad(hidden, list(network.parameters()), upstream, materialize_grads=True)]

    torch.testing.assert_close(outcome(model), outcome(stock), rtol=1e-3, atol=1e-3)
