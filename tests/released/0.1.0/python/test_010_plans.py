"""Plans, precompiling and tuning from Python."""

import copy
import dataclasses
import os
import typing

import einfuse as ef
import numpy as np
import pytest
from released_010 import assert_close, normal

X, W, BIAS = normal(5, 4), normal(7, 4), normal(7)


def test_plans() -> None:
    for make in (ef.plan, ef.Plan):
        layer = make(ef.linear, X, W, BIAS, activation="tanh")
        assert isinstance(layer, ef.Plan)
        assert isinstance(layer.explain(), str) and layer.explain()
        assert isinstance(layer.workspace_bytes, int) and layer.workspace_bytes >= 0
        out = np.empty((5, 7))
        assert layer(X, W, BIAS, out=out) is out
        assert_close(out, np.tanh(X @ W.T + BIAS))
        assert_close(copy.deepcopy(layer)(2 * X, W, BIAS), np.tanh(2 * X @ W.T + BIAS))
        with pytest.raises(ef.ValueError):
            layer(normal(6, 4), W, BIAS)


def test_a_plan_keeps_its_spec_and_takes_new_numbers() -> None:
    scaled = ef.plan(ef.einsum, "mk,nk->mn", X, W, epilogue="s * acc + bias[n]", s=2.0, bias=BIAS)
    assert_close(scaled(X, W, bias=BIAS), 2 * X @ W.T + BIAS)
    assert_close(scaled(X, W, bias=-BIAS, s=0.25), X @ W.T / 4 - BIAS)
    assert_close(scaled("mk,nk->mn", X, W, epilogue="s * acc + bias[n]", bias=BIAS), 2 * X @ W.T + BIAS)


def test_precompiling(monkeypatch: pytest.MonkeyPatch) -> None:
    x, out = np.ones(1000, np.float32), np.full(1000, 7, np.float32)
    # No other test has this kernel, so the process cannot hold it already.
    epilogue = "hardswish(erf(softplus(acc)))"
    precompiler = ef.Precompiler(gpu="a100")
    precompiler.add(ef.einsum, "m->m", x, epilogue=epilogue, out=out)
    precompiler.add(lambda array, text: ef.einsum("m->m", array, epilogue=text), x, text=epilogue)
    assert (out == 7).all()

    before = ef.cache_counters()
    heard = []
    try:
        ef.allow_compiling(False)
        with pytest.raises(ef.DeviceError):
            precompiler.compile()
        monkeypatch.setenv("EINFUSE_COMPILE", "never")
        ef.allow_compiling(None)
        with pytest.raises(ef.DeviceError):
            precompiler.compile(None)
        ef.allow_compiling(allowed=True)
        compiled = precompiler.compile(progress=lambda done, total: heard.append((done, total)))
    finally:
        ef.allow_compiling(None)
    assert compiled > 0 and heard[-1][0] == heard[-1][1] >= compiled
    assert os.listdir(os.environ["EINFUSE_CACHE_DIR"])
    assert precompiler.compile() == 0

    after = ef.cache_counters()
    assert isinstance(after, ef.CacheCounters)
    assert after.compilations > before.compilations and after.compile_seconds > before.compile_seconds
    assert after.memory_hits >= before.memory_hits >= 0 and after.disk_hits >= before.disk_hits >= 0
    with pytest.raises(ef.ValueError):
        ef.Precompiler("no-such-model")


def test_tuning_refuses_the_cpu() -> None:
    with pytest.raises(ef.ValueError):
        ef.tune(ef.linear, X, W, activation="gelu", candidates=2, store=False, progress=print)


def test_the_fields_of_a_tuning() -> None:
    """Only a GPU gives an instance, which test_010_torch_calls.py then reads."""
    candidate = typing.get_type_hints(ef.Tuning)["winner"]
    assert {"candidates", "winner", "file"} <= {field.name for field in dataclasses.fields(ef.Tuning)}
    assert {"options", "plan", "seconds", "failure"} <= {field.name for field in dataclasses.fields(candidate)}
    assert hasattr(ef.Tuning, "speedup")
