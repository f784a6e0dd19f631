"""Plans, the plan cache and threads."""

import concurrent.futures
import copy
import gc
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

import einfuse as ef
import numpy as np
import pytest
from oracle import assert_close, wide
from places import Place

Normal = Callable[..., Any]


def test_a_plan_takes_new_arrays_and_numbers(place: Place, normal: Normal) -> None:
    def arrays() -> tuple[Any, ...]:
        return normal(5, 8), normal(3, 8), normal(3)

    x, w, bias = map(place.put, arrays())
    plan = ef.plan(ef.einsum, "mk,nk->mn", x, w, epilogue="scale * acc + bias[n]", bias=bias, scale=2.0)
    assert plan.explain().strip()
    x, w, bias = arrays()
    assert_close(place.get(plan(place.put(x), place.put(w), bias=place.put(bias))), 2 * wide(x) @ w.T + bias)
    again = plan("mk,nk->mn", place.put(x), place.put(w), bias=place.put(bias), scale=-1.0)
    assert_close(place.get(again), bias - wide(x) @ w.T)


def test_a_planned_alpha_of_one_may_change(normal: Normal) -> None:
    a, b = normal(5, 8), normal(8, 3)
    assert_close(ef.plan(ef.gemm, a, b, alpha=1)(a, b, alpha=3), 3 * wide(a) @ b)


def test_a_model_that_holds_a_plan_can_be_copied(normal: Normal) -> None:
    x, w = normal(5, 8), normal(3, 8)
    layer, weight = copy.deepcopy([ef.plan(ef.linear, x, w), w])
    assert_close(layer(x, weight), wide(x) @ w.T)


def test_a_plan_refuses_any_other_change(normal: Normal) -> None:
    x, w = normal(5, 8), normal(3, 8)
    plan = ef.plan(ef.linear, x, w, activation="relu")
    for changed in (normal(6, 8), x.astype(np.float64), normal(8, 5).T):
        with pytest.raises(ef.Error):
            plan(changed, w)
    with pytest.raises(ef.Error):
        plan(x, w, activation="gelu")


def test_planning_writes_nothing_and_holds_no_array(normal: Normal) -> None:
    x, w, bias, out = normal(5, 8), normal(3, 8), normal(3), np.zeros((5, 3), np.float32)
    plan = ef.plan(ef.linear, x, w, bias=bias, out=out)
    assert not out.any()
    references = [weakref.ref(array) for array in (x, w, bias, out)]
    del x, w, bias, out
    gc.collect()
    assert [reference() for reference in references] == [None] * 4
    assert plan.workspace_bytes >= 0


def test_calls_that_differ_only_in_layout_do_not_share_a_plan(normal: Normal) -> None:
    buffer, w = normal(65), normal(3, 8)
    for x in (buffer[:64].reshape(8, 8), buffer[1:].reshape(8, 8), buffer[:64].reshape(8, 8).T):
        assert_close(ef.linear(x, w), wide(x) @ w.T)


def test_threads_share_a_kernel(place: Place, normal: Normal) -> None:
    w, inputs = normal(24, 16), [normal(rows, 16) for rows in (3, 70, 200, 70)] * 4
    weight, placed = place.put(w), list(map(place.put, inputs))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: ef.linear(x, weight), placed))
    for x, y in zip(inputs, results, strict=True):
        assert_close(place.get(y), wide(x) @ w.T)


def test_other_threads_run_during_a_call(normal: Normal) -> None:
    x, out = normal(512, 512), np.empty((512, 512), np.float32)
    ef.linear(x, x, out=out)
    may_run, has_run = threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: may_run.wait() and has_run.set())
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # From here on only a call that releases the interpreter lets the other thread run.
    try:
        may_run.set()
        for _ in range(200):
            if has_run.is_set():
                break
            ef.linear(x, x, out=out)
        assert has_run.is_set()
    finally:
        sys.setswitchinterval(interval)
        other.join()
