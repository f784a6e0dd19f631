"""A call prepared ahead of time."""

from collections.abc import Callable
from typing import Any

from einfuse import _core, _errors
from einfuse._execute import execute
from einfuse._request import Described, Request
from einfuse._stand_ins import StandIn


def detached_request(asker: str, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Request:
    """The request of a call that will give no results, and so cannot lose a gradient."""
    if not hasattr(call, "request_of"):
        raise _errors.TypeError(f"{asker}: the first argument must be a call such as ef.linear, not {call!r}")
    request: Request = call.request_of(*args, **kwargs)
    request.values = {name: x.detach() if hasattr(x, "detach") else x for name, x in request.values.items()}
    return request


class Plan:
    """A call with its types, shapes, strides and alignment fixed. Immutable and thread-safe; it holds no array."""

    __module__ = "einfuse"

    def __init__(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        request = detached_request("plan", call, args, kwargs)
        described = Described(request)
        self._plan = _core.Plan(request.function, described.values, request.attributes, described.outputs)
        self._request_of: Callable[..., Request] = call.request_of  # type: ignore[attr-defined]
        self._spec = args[:1] if args and isinstance(args[0], str) else ()
        arrays = {
            name for name, value in kwargs.items() if hasattr(value, "__dlpack__") or isinstance(value, StandIn)
        } | {"out"}
        self._kept = {name: value for name, value in kwargs.items() if name not in arrays}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs on new arrays, which go where the planned ones went. It never compiles.

        The spec and the keywords that are not arrays may be left out; numbers may change.
        """
        spec = () if args and isinstance(args[0], str) else self._spec
        return execute(self._request_of(*spec, *args, **(self._kept | kwargs)), plan=self._plan)

    def __deepcopy__(self, memo: object) -> "Plan":
        return self

    @property
    def workspace_bytes(self) -> int:
        """What each run takes from the framework's allocator besides its results."""
        return self._plan.workspace_bytes()

    @property
    def path(self) -> list[tuple[int, ...]]:
        """The order in which an einsum multiplies three or more operands, as `optimize=` and opt_einsum take it.

        It is empty for fewer, for a sum of products, and with a `segments` or a `one_hot`.
        """
        return [tuple(step) for step in self._plan.path()]

    def explain(self) -> str:
        """The kernels, tiles, copies and workspace, one step per line."""
        return self._plan.explain()


def plan(call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Plan:
    """Prepares `call(*args, **kwargs)` and compiles its kernels, without reading or writing any array.

    layer = ef.plan(ef.linear, x, w, activation="gelu")
    y = layer(x, w)
    """
    return Plan(call, *args, **kwargs)
