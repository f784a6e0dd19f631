"""The arguments of the public calls. Each body only names them; `public` makes a call that runs its request."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypedDict

from einfuse import _errors, _operands
from einfuse._request import COMMON_KEYWORDS, Request, as_number
from einfuse._stand_ins import Selector, StandIn, with_marks_in_spec

if TYPE_CHECKING:
    from typing_extensions import Unpack

#: An array of NumPy, PyTorch, CuPy or JAX.
Array = Any
#: A number or a 0-d array.
Scalar = Any
Parameters = ParamSpec("Parameters")


class Common(TypedDict, total=False):
    """The keywords that every call takes."""

    out: Array | tuple[Array, ...] | None
    out_dtype: Any
    precision: Literal["highest", "tf32", "fast"] | None
    batch_invariant: bool
    options: str | None
    optimize: Any


class _LeftOut(int):
    """A factor of 1 that the caller did not give: it costs no multiplication."""


_ONE = _LeftOut(1)
# torch.compile cannot ask a symbolic number for an attribute.
_NUMBERS = (int, float)
_NUMPY_KEYWORDS = {
    "dtype": "use out_dtype",
    "order": "results are row-major, and `out` may have any strides",
    "casting": "operands always promote to the wider type",
}


def public(
    request_of: Callable[Parameters, Request], run: Callable[[Request], Any], module: str
) -> Callable[Parameters, Any]:
    @functools.wraps(request_of)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        return run(request_of(*args, **kwargs))

    call.__module__ = module
    call.request_of = request_of  # type: ignore[attr-defined]
    return call


def einsum(spec: str | Array, /, *operands: Array, epilogue: str | None = None, **inputs: Any) -> Request:
    """NumPy's einsum, then the epilogue over its result, which the epilogue calls `acc`.

    Other keywords are the numbers and arrays that the epilogue reads, or those that every call takes: `out`,
    `out_dtype`, `precision`, `batch_invariant` and `options`. `optimize` may be a path of NumPy or opt_einsum. Several
    results come as a tuple.

        ef.einsum("mk,nk->mn", x, w, epilogue="gelu(acc + bias[n])", bias=b)
    """
    if not isinstance(spec, str):
        spec, operands = _operands.from_interleaved((spec, *operands))
    if not operands:
        raise _errors.ValueError(f"einsum: the spec '{spec}' is followed by no operand")
    if any(isinstance(operand, _NUMBERS) or not hasattr(operand, "__dlpack__") for operand in operands):
        if any(isinstance(operand, StandIn) for operand in operands):
            spec, operands = with_marks_in_spec(spec, operands)
        operands = tuple(
            x.operand() if isinstance(x, Selector) else x for x in _operands.with_numbers_as_arrays(operands)
        )
    if "optimize" in inputs:
        spec += _operands.path_text(inputs["optimize"])
    values = {f"operand {position}": operand for position, operand in enumerate(operands)}
    common = {}
    for name in sorted(inputs):  # The order of keywords must not matter to a plan.
        if name in COMMON_KEYWORDS:
            common[name] = inputs[name]
        elif name == "stream":
            raise _errors.ValueError(
                "einsum: 'stream' cannot name an input; a call runs on the framework's current stream"
            )
        elif name in _NUMPY_KEYWORDS and name not in str(epilogue or ""):
            raise _errors.TypeError(f"einsum has no '{name}', unlike NumPy's: {_NUMPY_KEYWORDS[name]}")
        elif name.isidentifier():
            values[name] = inputs[name]
        else:
            raise _errors.ValueError(f"einsum: '{name}' cannot name an input; use letters, digits and underscores")
    return Request("einsum", values, {"spec": spec, "epilogue": epilogue, "operands": len(operands)}, common)


def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: Scalar = _ONE,
    beta: Scalar | None = None,
    activation: str | None = None,
    **common: Unpack[Common],
) -> Request:
    """`activation(alpha * a @ b + beta * c)`. Batch dimensions and `c` broadcast.

    `beta` defaults to 1 when `c` is given. As in BLAS, `beta == 0` ignores `c`, and `alpha == 0` ignores `a` and `b`.
    """
    values = {"a": a, "b": b, "c": c, "alpha": None if type(alpha) is _LeftOut else alpha, "beta": beta}
    return Request("gemm", values, {"activation": activation}, common)


def linear(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    activation: str | None = None,
    residual: Array | None = None,
    **common: Unpack[Common],
) -> Request:
    """`activation(x @ weight.T + bias) + residual`, where `weight` is (out, in)."""
    values = {"x": x, "weight": weight, "bias": bias, "residual": residual}
    return Request("linear", values, {"activation": activation}, common)


def gemm_softmax(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: Scalar = _ONE,
    beta: Scalar | None = None,
    return_logits: bool = False,
    return_stats: bool = False,
    **common: Unpack[Common],
) -> Request:
    """The softmax of `gemm(a, b, c, alpha=alpha, beta=beta)` over its last dimension.

    `return_logits` adds the logits; `return_stats` adds each row's maximum and its sum of `exp(logit - maximum)`.
    """
    values = {"a": a, "b": b, "c": c, "alpha": None if type(alpha) is _LeftOut else alpha, "beta": beta}
    return Request("gemm_softmax", values, {"return_logits": return_logits, "return_stats": return_stats}, common)


def linear_layernorm(
    x: Array,
    weight: Array,
    gamma: Array | None,
    beta: Array | None = None,
    *,
    bias: Array | None = None,
    residual: Array | None = None,
    eps: float = 1e-5,
    rms: bool = False,
    return_prenorm: bool = False,
    return_stats: bool = False,
    **common: Unpack[Common],
) -> Request:
    """`norm(x @ weight.T + bias + residual) * gamma + beta`, where `norm` is LayerNorm, or RMSNorm if `rms`.

    `return_prenorm` adds the values before the norm; `return_stats` adds each row's mean and reciprocal deviation.
    """
    values = {"x": x, "weight": weight, "gamma": gamma, "beta": beta, "bias": bias, "residual": residual}
    attributes = {"eps": eps, "rms": rms, "return_prenorm": return_prenorm, "return_stats": return_stats}
    return Request("linear_layernorm", values, attributes, common)


def linear_layernorm_linear(
    x: Array,
    w0: Array,
    gamma: Array | None,
    beta: Array | None,
    w1: Array,
    *,
    bias0: Array | None = None,
    residual: Array | None = None,
    eps: float = 1e-5,
    rms: bool = False,
    bias1: Array | None = None,
    activation: str | None = None,
    return_normalized: bool = False,
    return_prenorm: bool = False,
    return_stats: bool = False,
    **common: Unpack[Common],
) -> Request:
    """`linear_layernorm` with `w0` and `bias0`, then `linear` with `w1`, `bias1` and `activation`.

    Extra results follow in the order of their flags.
    """
    values = {
        "x": x,
        "w0": w0,
        "gamma": gamma,
        "w1": w1,
        "beta": beta,
        "bias0": bias0,
        "residual": residual,
        "bias1": bias1,
    }
    attributes = {
        "eps": eps,
        "rms": rms,
        "activation": activation,
        "return_normalized": return_normalized,
        "return_prenorm": return_prenorm,
        "return_stats": return_stats,
    }
    return Request("linear_layernorm_linear", values, attributes, common)


def mixture_of_experts(
    x: Array,
    gate_up: Array,
    down: Array,
    experts: Array,
    weights: Array,
    *,
    activation: str = "silu",
    **common: Unpack[Common],
) -> Request:
    """For each token, the weighted sum of the gated feed-forward layers of its chosen experts.

    `x` is (tokens, K), `gate_up` is (E, 2N, K) with the gate's rows first, and `down` is (E, K, N). `experts` and
    `weights` are (tokens, choices). An expert of -1 adds nothing.
    """
    values = {"x": x, "gate_up": gate_up, "down": down, "experts": experts, "weights": weights}
    return Request("mixture_of_experts", values, {"activation": activation}, common)


def _real(name: str, value: Any) -> float:
    """An array is refused, since it would get no gradient."""
    number: Any = value if type(value) in (int, float) else as_number(value)
    if not isinstance(number, int | float):
        raise _errors.TypeError(f"linear_cross_entropy: {name} must be a real number, not {type(value).__name__}")
    return number


def has_loss_options(request: Request) -> bool:
    """A request has all the options of `linear_cross_entropy` that follow `reduction`, or none."""
    return request.function == "linear_cross_entropy" and "weight_by_class" in request.values


def linear_cross_entropy(
    x: Array,
    weight: Array,
    target: Array,
    *,
    bias: Array | None = None,
    ignore_index: int = -100,
    reduction: Literal["mean", "sum", "none"] = "mean",
    softcap: float | None = None,
    temperature: float = 1,
    label_smoothing: float = 0,
    z_loss: float = 0,
    weight_by_class: Array | None = None,
    return_logsumexp: bool = False,
    **common: Unpack[Common],
) -> Request:
    """The cross-entropy of `linear(x, weight, bias)` against integer classes, in f32, with no logits in memory.

    The logits are divided by `temperature`, and then capped as `softcap * tanh(x / softcap)`. `z_loss` adds that factor
    times the squared logsumexp to each counted row. `label_smoothing` and `weight_by_class` are as in PyTorch.
    A target outside the classes that is not `ignore_index` gives NaN for its row.
    """
    values = {"x": x, "weight": weight, "target": target, "bias": bias}
    attributes: dict[str, Any] = {"ignore_index": ignore_index, "reduction": reduction}
    options = {
        "softcap": None if softcap is None else _real("softcap", softcap),
        "temperature": _real("temperature", temperature),
        "label_smoothing": _real("label_smoothing", label_smoothing),
        "z_loss": _real("z_loss", z_loss),
        "return_logsumexp": return_logsumexp,
    }
    if weight_by_class is not None or tuple(options.values()) != (None, 1, 0, 0, False):
        values["weight_by_class"] = weight_by_class
        attributes.update(options)
    return Request("linear_cross_entropy", values, attributes, common)
