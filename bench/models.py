"""Checks and times a stock model beside its fused or compiled forms. The host's time counts."""

import concurrent.futures
import contextlib
import copy
import dataclasses
import gc
import os
import pathlib
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import einfuse.torch as eft
import torch
from torch import Tensor, nn

from bench import timing
from bench.check import WrongResultError
from bench.groups.models import ModelStep
from bench.measure import Settings, describe_machine, enter_all, extra_bytes_of
from bench.results import OURS, Row
from bench.supervise import COMPILE_LIMIT_SECONDS, ChildFailedError, child

STOCK, INDUCTOR, LAYERS_ALONE = "eager", "compile", "layers alone"
#: So many training steps fit in a GPU of 80 GB.
_FIRST_STEPS_AT_ONCE = 6
#: Of the relative RMS difference from the stock model. Both round to bf16 in every layer, and so differ by about 2%.
TOLERANCE = 0.08


class _Contenders:
    """A stock model and its inputs. Its fused forms share its weights."""

    def __init__(self, step: ModelStep, device: torch.device) -> None:
        import transformers  # It may start CUDA, which the parent process must not.

        self.step, self.device, kind = step, device, getattr(transformers, step.kind)
        config = kind.config_class(**step.shape, num_hidden_layers=step.layers, use_cache=False)
        torch.manual_seed(0)
        with torch.device(device):
            self.stock = kind(config).to(torch.float32 if step.autocast else torch.bfloat16)
            if step.rank:
                import peft

                adapters = peft.LoraConfig(r=step.rank, target_modules="all-linear", init_lora_weights=False)
                self.stock = peft.get_peft_model(self.stock, adapters, autocast_adapter_dtype=False)
            if "image_size" in step.shape:
                self.inputs = {"pixel_values": torch.randn(*step.batch, 3, config.image_size, config.image_size)}
            else:
                self.inputs = {"input_ids": torch.randint(config.vocab_size, step.batch)}
            if step.trains:
                # With one class for all, the samples' gradients do not cancel, which would magnify their rounding.
                is_classifier = step.kind.endswith("Classification")
                classes = torch.zeros(step.batch[0], dtype=torch.int64)
                self.inputs["labels"] = classes if is_classifier else self.inputs["input_ids"]

    def model(self, name: str) -> nn.Module:
        if name == STOCK:
            return self.stock
        fused = copy.deepcopy(self.stock, {id(parameter): parameter for parameter in self.stock.parameters()})
        loss = self.step.fuses_loss and name == OURS
        if loss or not self.step.mode:
            names = eft.fuse_layers(fused, loss=loss)
            if loss and "lm_head" not in names:
                raise WrongResultError(f"the loss is not fused: {names.left_alone.get('lm_head')}")
        if self.step.mode:
            fused.compile(backend="einfuse" if name == OURS else "inductor", mode=self.step.mode, dynamic=False)
        return fused

    def run(self, model: nn.Module, parameters: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
        """The loss or the model's first output, and the gradients."""
        with torch.set_grad_enabled(self.step.trains):
            with torch.autocast(self.device.type, torch.bfloat16, enabled=self.step.autocast):
                first = model(**self.inputs)[0]
            return first.detach(), torch.autograd.grad(first, parameters) if self.step.trains else ()

    def pass_of(self, model: nn.Module, training: bool) -> Callable[[], Any]:
        return partial(self.run, model.train(training), [one for one in model.parameters() if one.requires_grad])


def _difference(ours: Sequence[Tensor], stock: Sequence[Tensor]) -> float:
    errors = [(x.float() - y.float()).norm() for x, y in zip(ours, stock, strict=True)]
    return float(torch.stack(errors).norm() / torch.stack([y.float().norm() for y in stock]).norm())


def _compile_kernels(steps: Sequence[ModelStep], device: torch.device) -> None:
    """One layer needs the same kernels as many, and only a fused loss needs the whole vocabulary."""

    def warm(contenders: _Contenders, model: nn.Module) -> None:
        # Autograd's own thread would compile one backward pass after another. The measurement meets any error again.
        with contextlib.suppress(Exception), torch.autograd.set_multithreading_enabled(False):
            for training in {False, contenders.step.trains}:
                contenders.pass_of(model, training)()

    jobs = []
    for step in steps:
        shape = step.shape if step.fuses_loss else {**step.shape, "vocab_size": 256}
        contenders = _Contenders(dataclasses.replace(step, layers=1, shape=shape), device)
        with contextlib.suppress(WrongResultError):
            jobs.append((contenders, contenders.model(OURS)))
    with concurrent.futures.ThreadPoolExecutor(len(steps)) as pool:
        for job in jobs:
            pool.submit(warm, *job)
    timing.synchronize()


def _use_inductor_cache(caches: pathlib.Path, step: ModelStep, name: str) -> pathlib.Path:
    """Each contender of each step has its own, so that none finds another's kernels."""
    own = caches / step.name.replace(" ", "") / name
    os.environ.update(TORCHINDUCTOR_CACHE_DIR=str(own), TRITON_CACHE_DIR=str(own / "triton"))
    return own


def _time_first_step(
    step: ModelStep, name: str, device: torch.device, caches: pathlib.Path, send: Callable[[Any], None]
) -> None:
    os.environ["EINFUSE_CACHE_DIR"] = str(_use_inductor_cache(caches, step, name) / "einfuse")
    os.environ["CUDA_CACHE_DISABLE"] = "1"  # NVRTC has a cache of its own.
    contenders = _Contenders(step, device)
    timing.synchronize()
    start = time.perf_counter()
    model = contenders.model(name)
    contenders.pass_of(model, step.trains)()
    timing.synchronize()
    seconds = time.perf_counter() - start
    contenders.pass_of(model, training=False)()  # The check's graph has no dropout.
    send(round(seconds, 1))


def first_steps(steps: Sequence[ModelStep], device: torch.device, caches: pathlib.Path) -> dict[str, dict[str, float]]:
    """The seconds of each compiler's first step in a new process, by the step's name. It fills the empty `caches`."""
    seconds: dict[str, dict[str, float]] = {step.name: {} for step in steps}

    def run(job: tuple[ModelStep, str]) -> None:
        # The measurement meets the same error, and records it.
        with contextlib.suppress(ChildFailedError), child(partial(_time_first_step, *job, device, caches)) as receive:
            seconds[job[0].name][job[1]] = receive(COMPILE_LIMIT_SECONDS)

    with concurrent.futures.ThreadPoolExecutor(_FIRST_STEPS_AT_ONCE) as pool:
        list(pool.map(run, [(step, name) for step in steps for name in (OURS, INDUCTOR)]))
    return seconds


def _measure(
    step: ModelStep,
    settings: Settings,
    barred: Mapping[str, str],
    announce: Callable[[str], None],
    caches: pathlib.Path | None,
) -> Row:
    contenders, passes = _Contenders(step, settings.device), {}
    row = Row(step.group, step.name, describe_machine(settings.device), settings.quick)
    row.peers = [STOCK, INDUCTOR] if step.mode else [STOCK]
    row.references = [LAYERS_ALONE] * (step.fuses_loss and not step.mode)
    expected = list(contenders.pass_of(contenders.stock, training=False)())

    def enter(name: str) -> None:
        if caches:
            _use_inductor_cache(caches, step, name)
        model = contenders.model(name)
        if name != STOCK:
            first, gradients = contenders.pass_of(model, training=False)()
            errors = [_difference([first], expected[:1]), *([_difference(gradients, expected[1])] if gradients else [])]
            if not all(error <= TOLERANCE for error in errors):
                raise WrongResultError(f"the output and the gradients differ by {errors}, tolerance {TOLERANCE}")
            row.rms_errors[name] = max(errors)
        run = contenders.pass_of(model, step.trains)
        run()
        if settings.device.type == "cuda":
            row.extra_bytes[name] = extra_bytes_of(run)
        passes[name] = run

    enter_all(row, dict.fromkeys([*row.peers, *row.references, OURS], enter), barred, announce)
    expected.clear()
    effort = timing.QUICK_MODELS if settings.quick else timing.MODELS
    times = timing.side_by_side(passes, partial(timing.host_clock, waits_for_device=True), effort) if passes else {}
    row.microseconds = {name: round(time) for name, time in times.items()}
    return row


def work(
    steps: Sequence[ModelStep],
    settings: Settings,
    barred: Mapping[str, str],
    send: Callable[[Any], None],
    caches: pathlib.Path | None = None,
) -> None:
    """For `supervise.measure_all`. Compiled steps need the `caches` that `first_steps` has filled."""
    on_gpu = settings.device.type == "cuda"
    if on_gpu:
        torch.cuda.set_device(settings.device.index or 0)
    if not caches:
        _compile_kernels(steps, settings.device)
    send(None)
    for position, step in enumerate(steps):
        if caches:
            torch.compiler.reset()  # Steps share code, and one function may only be compiled a few times.
        gc.collect()
        if on_gpu:
            torch.cuda.empty_cache()
        send(_measure(step, settings, barred if position == 0 else {}, send, caches))
