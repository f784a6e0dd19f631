"""Runs requests through a bounded cache of plans, with results and workspace from the framework's allocator."""

import contextlib
import contextvars
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from einfuse import _core, _dtypes, _errors
from einfuse._adapters.base import CPU
from einfuse._adapters.loans import LOANS
from einfuse._cache import Cache
from einfuse._request import BoundCall, Request

_WORKSPACE_ALIGNMENT = 256
_LARGEST_ALIGNMENT_CLASS = 16
_BYTE = _dtypes.CODES["u8"]


class Prepared:
    __slots__ = ("plan", "results", "warnings", "workspace_bytes")

    def __init__(self, bound: BoundCall) -> None:
        self.results, self.warnings = bound.call.results(), bound.call.warnings()
        if bound.outputs:
            self.plan = _core.Plan(bound.call, bound.outputs)
            self.results = [(code, shape) for _, code, _, shape, _, _ in bound.outputs]
        else:
            self.plan = _core.Plan(
                bound.call, [(0, code, bound.device, shape, (), None) for code, shape in self.results]
            )
        self.workspace_bytes = self.plan.workspace_bytes()

    def run(self, bound: BoundCall) -> Any:
        for warning in self.warnings:
            _errors.warn(warning)
        adapter, device, results, outputs = bound.adapter, bound.device, bound.out, bound.outputs
        if not results:
            outputs = []
            for code, shape in self.results:
                array, address = adapter.allocate(code, shape, device, bound.inputs)
                outputs.append((address, code, device, shape, (), array))
                results += (array,)
        address = 0
        if self.workspace_bytes:
            # Only the GPU allocators align this far by themselves. Theirs reuse memory in stream order, so the
            # workspace may be dropped as soon as the work is queued.
            slack = _WORKSPACE_ALIGNMENT if device == CPU else 0
            _workspace, address = adapter.allocate(_BYTE, (self.workspace_bytes + slack,), device, bound.inputs)
            address += -address % _WORKSPACE_ALIGNMENT if slack else 0
        self.plan.run(bound.call, outputs, address)
        adapter.finish(device, bound.out)
        if bound.borrowed or (LOANS.pending and device != CPU):
            LOANS.settle(adapter, device, bound.borrowed)
        return results[0] if len(results) == 1 else results


_plans: Cache[Prepared] = Cache()


def forget_plans() -> None:
    _plans.clear()


Listener = Callable[[BoundCall], None]
_listener: contextvars.ContextVar[Listener | None] = contextvars.ContextVar("listener", default=None)


@contextlib.contextmanager
def rehearsal(listener: Listener) -> Iterator[None]:
    """Meanwhile this thread's calls go to `listener` and do not run. Their results are allocated and left unset."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def _rehearse(bound: BoundCall, listener: Listener) -> Any:
    listener(bound)
    results = bound.out or tuple(
        bound.adapter.allocate(*result, bound.device, bound.inputs)[0] for result in bound.call.results()
    )
    return results[0] if len(results) == 1 else results


def execute(request: Request, prepared: Prepared | None = None) -> Any:
    """Through `prepared`, or else a cached plan."""
    bound = BoundCall(request)
    if listener := _listener.get():
        return _rehearse(bound, listener)
    if prepared:
        return prepared.run(bound)
    key: Hashable = bound.call.key
    if bound.outputs:
        key = (key, *((output[0] % _LARGEST_ALIGNMENT_CLASS, *output[1:5]) for output in bound.outputs))
    return (_plans.get(key) or _plans.add(key, Prepared(bound))).run(bound)
