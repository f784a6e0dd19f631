"""Runs requests through a bounded cache of plans, with results and workspace from the framework's allocator."""

from collections.abc import Hashable
from typing import Any

from einfuse import _core, _dtypes
from einfuse._adapters.base import CPU
from einfuse._cache import Cache
from einfuse._request import BoundCall, Request

_WORKSPACE_ALIGNMENT = 256
_LARGEST_ALIGNMENT_CLASS = 16
_BYTE = _dtypes.CODES["u8"]


class Prepared:
    __slots__ = ("plan", "results", "workspace_bytes")

    def __init__(self, bound: BoundCall) -> None:
        self.results = bound.call.results()
        if bound.outputs:
            self.plan = _core.Plan(bound.call, bound.outputs)
            self.results = [(code, shape) for _, code, _, shape, _, _ in bound.outputs]
        else:
            self.plan = _core.Plan(
                bound.call, [(0, code, bound.device, shape, (), None) for code, shape in self.results]
            )
        self.workspace_bytes = self.plan.workspace_bytes()

    def run(self, bound: BoundCall) -> Any:
        adapter, device, results, outputs = bound.adapter, bound.device, bound.out, bound.outputs
        if not results:
            outputs = []
            for code, shape in self.results:
                array, address = adapter.allocate(code, shape, device)
                outputs.append((address, code, device, shape, (), array))
                results += (array,)
        address = 0
        if self.workspace_bytes:
            # Only the GPU allocators align this far by themselves. Theirs reuse memory in stream order, so the
            # workspace may be dropped as soon as the work is queued.
            slack = _WORKSPACE_ALIGNMENT if device == CPU else 0
            _workspace, address = adapter.allocate(_BYTE, (self.workspace_bytes + slack,), device)
            address += -address % _WORKSPACE_ALIGNMENT if slack else 0
        self.plan.run(bound.call, outputs, address)
        adapter.finish(device, bound.out)
        return results[0] if len(results) == 1 else results


_plans: Cache[Prepared] = Cache()


def forget_plans() -> None:
    _plans.clear()


def execute(request: Request) -> Any:
    bound = BoundCall(request)
    key: Hashable = bound.call.key
    if bound.outputs:
        key = (key, *((output[0] % _LARGEST_ALIGNMENT_CLASS, *output[1:5]) for output in bound.outputs))
    return (_plans.get(key) or _plans.add(key, Prepared(bound))).run(bound)
