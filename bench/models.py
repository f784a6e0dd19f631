"""Checks and times a stock model beside its fused or compiled forms. The host's time counts."""

import concurrent.futures
import contextlib
import copy
import dataclasses
import gc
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

STOCK, INDUCTOR, LAYERS_ALONE = "eager", "compile", "layers alone"
#: Of the relative RMS difference from the stock model. Both round to bf16 in every layer, and so differ by about 2%.
TOLERANCE = 0.08


class _Contenders:
    """A stock model and its inputs. Its fused forms share its weights."""

    def __init__(self, step: ModelStep, device: torch.device) -> None:
        import transformers  # It may start CUDA, which the parent process must not.

        self.step, self.device, kind = step, device, getattr(transformers, step.kind)
        config = kind.config_class(**step.shape, num_hidden_layers=step.layers, use_cache=False)
        if step.mode:
            # While it is traced, transformers builds masks that eager mode leaves out, and they select slower kernels.
            # An attention under another name gets no mask.
            transformers.AttentionInterface.register("unmasked", transformers.AttentionInterface()["sdpa"])
            config._attn_implementation = "unmasked"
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
        parameters = [one for one in model.parameters() if one.requires_grad]

        def run() -> tuple[Tensor, Sequence[Tensor]]:
            return self.run(model if model.training == training else model.train(training), parameters)

        model.train(training)
        return run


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


class Trial:
    """One step's contenders. Entering them compiles them, and may share the GPU; timing them may not."""

    def __init__(self, step: ModelStep, settings: Settings) -> None:
        self.step, self.settings, self.contenders = step, settings, _Contenders(step, settings.device)
        self.row = Row(step.group, step.name, describe_machine(settings.device), settings.quick)
        self.row.peers = [STOCK, INDUCTOR] if step.mode else [STOCK]
        self.row.references = [LAYERS_ALONE] * (step.fuses_loss and not step.mode)
        self.passes: dict[str, timing.Pass] = {}
        #: The passes whose results are compared, which have no dropout.
        self.checks: dict[str, Callable[[], Any]] = {}

    def enter(self, name: str) -> float:
        """Gives the seconds of the contender's first step."""
        contenders = self.contenders
        drops = any(isinstance(module, nn.Dropout) and module.p > 0 for module in contenders.stock.modules())
        timing.synchronize()
        start = time.perf_counter()
        model = contenders.model(name)
        run = contenders.pass_of(model, self.step.trains)
        run()
        timing.synchronize()
        seconds = time.perf_counter() - start
        check = contenders.pass_of(model, self.step.trains and not drops)
        check()
        self.passes[name], self.checks[name] = run, check
        return seconds

    def finish(self) -> Row:
        row, expected = self.row, self.checks.pop(STOCK)()
        for name, check in self.checks.items():
            first, gradients = check()
            errors = [_difference([first], expected[:1]), *([_difference(gradients, expected[1])] if gradients else [])]
            if all(error <= TOLERANCE for error in errors):
                row.rms_errors[name] = max(errors)
            else:
                row.failures[name] = f"the output and the gradients differ by {errors}, tolerance {TOLERANCE}"
                del self.passes[name]
        del expected
        if self.settings.device.type == "cuda":
            row.extra_bytes = {name: extra_bytes_of(run) for name, run in self.passes.items()}
        effort = timing.QUICK_MODELS if self.settings.quick else timing.MODELS
        times = timing.side_by_side(self.passes, partial(timing.host_clock, waits_for_device=True), effort)
        row.microseconds = {name: round(time) for name, time in times.items()}
        return row


def select_device(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)


def release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def work(
    steps: Sequence[ModelStep], settings: Settings, barred: Mapping[str, str], send: Callable[[Any], None]
) -> None:
    """For `supervise.measure_all`."""
    select_device(settings.device)
    _compile_kernels(steps, settings.device)
    send(None)
    for position, step in enumerate(steps):
        trial = Trial(step, settings)
        entries = dict.fromkeys([*trial.row.peers, *trial.row.references, OURS], trial.enter)
        enter_all(trial.row, entries, barred if position == 0 else {}, send)
        send(trial.finish())
        del trial, entries
        release_memory()
