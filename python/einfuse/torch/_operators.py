"""The operators `torch.ops.einfuse.*`. Each follows autocast, checks its call, and then is its formula.

They are composite, so fake tensors, functionalisation and the compiler see only the primitives beneath them.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from einfuse import _errors
from einfuse._adapters.torch import CODES, changing_number, is_changing
from einfuse._request import Request
from einfuse.torch import _formulas
from einfuse.torch._autograd import needs_autograd
from einfuse.torch._einsum import EINSUM_SCHEMA, LIBRARY, SETTINGS_SCHEMA, Einsum, Settings, analysis_of, check_tensors
from einfuse.torch._feed_forward import FeedForward, affine, hidden_value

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
}
#: Each named operator's own arguments. `out_dtype` and the settings follow them.
PARAMETERS = {name: [item.split()[1] for item in schema.split(", ")] for name, schema in _SCHEMAS.items()}
_OPERANDS = ("a", "b", "x", "weight", "w0", "w1")
#: What errors call the tensors of `feed_forward`, by its count of layers.
_LAYER_TENSORS = {
    len(layers): ["x", *(f"the {layer} projection's {kind}" for kind in ("weight", "bias") for layer in layers)]
    for layers in (("up", "down"), ("up", "gate", "down"))
}


def _autocast(operand: Tensor) -> Tensor:
    if not torch._C._is_any_autocast_enabled():
        return operand
    device = operand.device.type
    is_eligible = operand.dtype in (torch.float32, torch.float16, torch.bfloat16) and device in ("cpu", "cuda")
    return (
        operand.to(torch.get_autocast_dtype(device)) if is_eligible and torch.is_autocast_enabled(device) else operand
    )


def _autocast_type(function: str, first: Tensor, residual: Tensor | None) -> tuple[int, ...]:
    """Autocast keeps softmax, norms and a wider residual stream in f32."""
    is_narrow = first.dtype in (torch.float16, torch.bfloat16) and not first.is_meta
    has_wide_residual = function == "linear" and residual is not None and residual.dtype == torch.float32
    stays_wide = has_wide_residual or function in ("gemm_softmax", "linear_layernorm")
    return (CODES[torch.float32],) if is_narrow and stays_wide and torch.is_autocast_enabled(first.device.type) else ()


def _lift_changing_floats(arguments: Any, first: Tensor) -> None:
    """The compiler makes a graph for each value of a float that reaches an operator; a 0-d tensor needs only one.

    An epilogue's inputs do not widen its work, so an f64 tensor means the same as the number.
    """
    for name, value in arguments.items():
        if type(value) is torch.SymFloat:
            arguments[name] = changing_number(value, torch.float64, first.device)


def _einsum(out_dtype: Sequence[int], *flattened: Any) -> list[Tensor]:
    einsum = Einsum.unflattened(*flattened)
    if len(einsum.operands) > 1:
        einsum = einsum._replace(operands=list(map(_autocast, einsum.operands)))
    request = einsum.request(out_dtype)
    check_tensors("einsum", request.values)
    dtypes = analysis_of(request).dtypes
    _lift_changing_floats(einsum.inputs, einsum.operands[0])
    return _formulas.contract(einsum, None, dtypes)


def _named(function: str, *positional: Any) -> list[Tensor]:
    names = PARAMETERS[function]
    arguments = dict(zip(names, positional, strict=False))
    out_dtype, *settings = positional[len(names) :]
    for factor in ("alpha", "beta"):
        if (number := arguments.pop(f"{factor}_number", None)) is not None:
            arguments[factor] = number
    if torch._C._is_any_autocast_enabled():
        arguments |= {name: _autocast(arguments[name]) for name in _OPERANDS if name in arguments}
        out_dtype = out_dtype or _autocast_type(function, arguments[names[0]], arguments.get("residual"))

    values = {name: x for name, x in arguments.items() if isinstance(x, Tensor) or name in ("alpha", "beta")}
    attributes = {**arguments, **dict.fromkeys(values), "out_dtype": tuple(out_dtype)}
    check_tensors(function, values)
    dtypes = analysis_of(Request(function, values, attributes, None)).dtypes
    _lift_changing_floats(arguments, arguments[names[0]])
    results: list[Tensor] = getattr(_formulas, function)(dtypes, Settings(*settings), **arguments)
    return results


def _feed_forward(x: Tensor, weights: list[Tensor], biases: list[Tensor | None], activation: str) -> list[Tensor]:
    """The weights are those of the up projection, the gate if there is one, and the down projection."""
    if not activation or len(weights) not in (2, 3) or len(biases) != len(weights):
        raise _errors.ValueError("feed_forward: give two or three weights, as many biases or None, and an activation")
    check_tensors("feed_forward", dict(zip(_LAYER_TENSORS[len(weights)], [x, *weights, *biases], strict=True)))
    x, weights = _autocast(x), list(map(_autocast, weights))
    up, *gating, down = zip(weights, biases, strict=True)
    for layer in (*gating, up, down):
        stand_in = x if layer is not down else torch.empty((1, up[0].shape[0]), dtype=x.dtype, device="meta")
        values = {"x": stand_in, "weight": layer[0], "bias": layer[1]}
        dtypes = analysis_of(Request("linear", values, {"activation": activation}, None)).dtypes

    is_uniform = x.is_floating_point() and all(weight.dtype == x.dtype == dtypes[0] for weight in weights)
    tensors = [x, *weights, *biases]
    if is_uniform and needs_autograd(tensors) and not _formulas.is_distributed(tensors):
        return [FeedForward.apply(activation, x, *up, *(gating[0] if gating else (None, None)), *down)]
    gate = _formulas.contract(affine(x, *gating[0]), None, dtypes)[0] if gating else None
    (hidden,) = _formulas.contract(affine(x, *up), hidden_value(activation, gate), dtypes)
    return _formulas.contract(affine(hidden, *down), None, dtypes)


KERNELS: dict[str, Any] = {}


def _define(name: str, schema: str, kernel: Any) -> None:
    LIBRARY.define(f"{name}({schema}) -> Tensor[]", tags=(torch.Tag.pt2_compliant_tag,))
    LIBRARY.impl(name, kernel, "CompositeImplicitAutograd")
    KERNELS[name] = kernel


_define("einsum", f"int[] out_dtype, {EINSUM_SCHEMA}", _einsum)
_define("feed_forward", "Tensor x, Tensor[] weights, Tensor?[] biases, str activation", _feed_forward)
for _name, _schema in _SCHEMAS.items():
    _define(_name, f"{_schema}, int[] out_dtype, {SETTINGS_SCHEMA}", functools.partial(_named, _name))
    if "eps" in PARAMETERS[_name]:  # A float in a schema cannot be symbolic.
        _schema = _schema.replace("float eps", "Scalar eps")
        _define(f"{_name}.changing_eps", f"{_schema}, int[] out_dtype, {SETTINGS_SCHEMA}", KERNELS[_name])


def _traced_operator(name: str, arguments: Sequence[Any]) -> Any:
    operator = getattr(torch.ops.einfuse, name)
    if "eps" in PARAMETERS.get(name, ()) and is_changing(arguments[PARAMETERS[name].index("eps")]):
        return operator.changing_eps
    return operator


def invoke(name: str, *arguments: Any) -> Any:
    """Only a tracer needs to see the operator; elsewhere the dispatcher's time is saved."""
    if torch.compiler.is_compiling():
        operator = _traced_operator(name, arguments)
    elif not torch._C._is_tracing():
        operator = KERNELS[name]
    elif name in _SCHEMAS:
        operator = getattr(torch.ops.einfuse, name)
    else:
        raise _errors.Error(f"{name}: torch.jit.trace cannot record its arguments; use torch.export or torch.compile")
    results = operator(*arguments)
    return results[0] if len(results) == 1 else tuple(results)
