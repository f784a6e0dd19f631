"""The operators `torch.ops.einfuse.*`, and the choice between a request's operator and performing it at once.

They are composite, so fake tensors, functionalisation and the compiler see only the primitives beneath them.
"""

import ast
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from einfuse import _errors
from einfuse._adapters.torch import is_changing
from einfuse._request import Request, as_tuple
from einfuse._signatures import has_loss_options
from einfuse.torch import _saved_graphs  # noqa: F401  It defines operators.
from einfuse.torch._einsum import EINSUM_SCHEMA, SETTINGS_SCHEMA, Einsum, Settings
from einfuse.torch._perform import perform, refuse_out
from einfuse.torch._primitives import LIBRARY, one_or_several
from einfuse.torch._tensors import tensors_and_numbers

# A schema cannot say "tensor or number", so a factor has an argument for each.
_GEMM = "Tensor a, Tensor b, Tensor? c, Tensor? alpha, Tensor? beta, Scalar? alpha_number, Scalar? beta_number"
_NORM = "Tensor? gamma, Tensor? beta, Tensor? residual, float eps, bool rms, bool return_prenorm, bool return_stats"
_SCHEMAS = {
    "gemm": f"{_GEMM}, str? activation",
    "gemm_softmax": f"{_GEMM}, bool return_logits, bool return_stats",
    "linear": "Tensor x, Tensor weight, Tensor? bias, Tensor? residual, str? activation",
    "linear_layernorm": f"Tensor x, Tensor weight, Tensor? bias, {_NORM}, float dropout",
    "linear_layernorm_linear": (
        f"Tensor x, Tensor w0, Tensor? bias0, {_NORM}, "
        "Tensor w1, Tensor? bias1, str? activation, bool return_normalized"
    ),
    "linear_cross_entropy": "Tensor x, Tensor weight, Tensor target, Tensor? bias, int ignore_index, str reduction",
    "mixture_of_experts": "Tensor x, Tensor gate_up, Tensor down, Tensor experts, Tensor weights, str activation",
}
_LOSS_WITH_OPTIONS = "linear_cross_entropy.with_options"
_SCHEMAS[_LOSS_WITH_OPTIONS] = (
    f"{_SCHEMAS['linear_cross_entropy']}, float? softcap, float temperature, float label_smoothing, float z_loss, "
    "Tensor? weight_by_class, bool return_logsumexp"
)
#: Each named operator's own arguments. `out_dtype` and the settings follow them.
PARAMETERS = {name: [item.split()[1] for item in schema.split(", ")] for name, schema in _SCHEMAS.items()}
_TENSORS = {
    name: [item.split()[1] for item in schema.split(", ") if item.startswith("Tensor")]
    for name, schema in _SCHEMAS.items()
}


def feed_forward_request(
    x: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor | None],
    activation: str,
    dropout: float = 0.0,
    transposed: bool = False,
) -> Request:
    """The weights are those of the up projection, the gate if there is one, and the down projection."""
    if not activation or len(weights) not in (2, 3) or len(biases) != len(weights):
        raise _errors.ValueError("feed_forward: give two or three weights, as many biases or None, and an activation")
    values = {
        "x": x,
        "up_weight": weights[0],
        "up_bias": biases[0],
        "down_weight": weights[-1],
        "down_bias": biases[-1],
    }
    if len(weights) == 3:
        values["gate_weight"], values["gate_bias"] = weights[1], biases[1]
    attributes: dict[str, Any] = {"activation": activation, "transposed": transposed}
    if dropout:
        attributes["dropout"] = dropout
    return Request("feed_forward", values, attributes, None)


def _einsum_request(out_dtype: Sequence[int], *flattened: Any) -> Request:
    return Einsum.unflattened(*flattened).request(out_dtype)


def _named_request(function: str, *positional: Any) -> Request:
    attributes = dict(zip([*PARAMETERS[function], "out_dtype", *Settings._fields], positional, strict=True))
    attributes["out_dtype"] = tuple(attributes["out_dtype"])
    values = {name: attributes.pop(name) for name in _TENSORS[function]}
    for factor in ("alpha", "beta"):
        if (number := attributes.pop(f"{factor}_number", None)) is not None:
            values[factor] = number
    if not attributes.get("dropout", True):
        del attributes["dropout"]
    return Request(function.partition(".")[0], values, attributes, None)


def _quantized_request(function: str, places: str, attributes: str, tensors: Sequence[Tensor], numbers: Any) -> Request:
    """`places` names each value, after a T if it is the next tensor, an N if the next number, and a dash if None."""
    sources = {"T": iter(tensors), "N": iter(numbers), "-": itertools.repeat(None)}
    values = {place[1:]: next(sources[place[0]]) for place in places.split(",")}
    return Request(function, values, ast.literal_eval(attributes), None)


def _quantized_arguments(request: Request) -> tuple[Any, ...]:
    refuse_out(request)
    values = tensors_and_numbers(request)
    kinds = {name: "T" if isinstance(x, Tensor) else "-" if x is None else "N" for name, x in values.items()}
    tensors, numbers = ([values[name] for name in values if kinds[name] == kind] for kind in "TN")
    attributes = ", ".join([f"{name!r}: {value!r}" for name, value in request.attributes.items()])
    places = ",".join([kind + name for name, kind in kinds.items()])
    return request.function, places, "{" + attributes + "}", tensors, numbers


def _define(name: str, schema: str, request_of: Callable[..., Request]) -> None:
    LIBRARY.define(f"{name}({schema}) -> Tensor[]", tags=(torch.Tag.pt2_compliant_tag,))
    LIBRARY.impl(name, lambda *arguments: list(as_tuple(perform(request_of(*arguments)))), "CompositeImplicitAutograd")


_define("einsum", f"int[] out_dtype, {EINSUM_SCHEMA}", _einsum_request)
_define(
    "feed_forward",
    "Tensor x, Tensor[] weights, Tensor?[] biases, str activation, float dropout=0",
    feed_forward_request,
)
_define(
    "with_quantized", "str function, str places, str attributes, Tensor[] tensors, Scalar[] numbers", _quantized_request
)
for _name, _own in _SCHEMAS.items():
    _schema, _request_of = f"{_own}, int[] out_dtype, {SETTINGS_SCHEMA}", functools.partial(_named_request, _name)
    _define(_name, _schema, _request_of)
    if "eps" in PARAMETERS[_name]:  # A float in a schema cannot be symbolic.
        _define(f"{_name}.changing_eps", _schema.replace("float eps", "Scalar eps"), _request_of)


def operator_arguments(request: Request) -> list[Any]:
    refuse_out(request)
    function, attributes, values = request.function, request.attributes, tensors_and_numbers(request)
    if function == "feed_forward":
        layers = [layer for layer in ("up", "gate", "down") if f"{layer}_weight" in values]
        weights = [values[f"{layer}_weight"] for layer in layers]
        weights = [weight.T for weight in weights] if attributes["transposed"] else weights
        biases = [values[f"{layer}_bias"] for layer in layers]
        return [values["x"], weights, biases, attributes["activation"], attributes.get("dropout", 0.0)]

    out_dtype, settings = list(attributes.get("out_dtype") or ()), Settings.of(request)
    if function == "einsum":
        operands = [values.pop(name) for name in list(values)[: attributes["operands"]]]
        return [
            out_dtype,
            *Einsum(attributes["spec"], operands, attributes["epilogue"] or "", values, settings).flattened(),
        ]
    arguments = {"dropout": 0.0, **attributes}
    parameters = PARAMETERS[_LOSS_WITH_OPTIONS if has_loss_options(request) else function]
    for name, value in values.items():
        is_number = value is not None and not isinstance(value, Tensor)
        if is_number and f"{name}_number" not in parameters:
            raise _errors.TypeError(f"{function}: {name} must be an array, not {value}")
        arguments[f"{name}_number" if is_number else name] = value
    return [*[arguments.get(name) for name in parameters], out_dtype, *settings]


def run(request: Request) -> Any:
    """Only a tracer needs to see the operator; elsewhere the dispatcher's time is saved."""
    function, is_compiling = request.function, torch.compiler.is_compiling()
    if not (is_compiling or torch._C._is_tracing()):
        return perform(request)
    if request.is_quantized() and is_compiling:
        return one_or_several(torch.ops.einfuse.with_quantized(*_quantized_arguments(request)))
    if not is_compiling and (function not in _SCHEMAS or request.is_quantized()):
        raise _errors.Error(
            f"{function}: torch.jit.trace cannot record its arguments; use torch.export or torch.compile"
        )
    operator = getattr(torch.ops.einfuse, function)
    if is_changing(request.attributes.get("eps")):
        operator = operator.changing_eps
    if has_loss_options(request):
        operator = operator.with_options
    return one_or_several(operator(*operator_arguments(request)))


def run_plainly(request: Request) -> Any:
    """A call of `einfuse` itself means the same with and without gradients."""
    request.attributes["precision"] = request.attributes.get("precision") or "highest"
    if not torch._C._is_any_autocast_enabled():
        return run(request)
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        return run(request)
