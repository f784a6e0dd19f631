"""Prints the RMS error of einfuse and of unfused PyTorch against f64, for docs/numerics.md.

    python -m bench.accuracy [--device cuda] [--bert]

Exits with 1 if our error is anywhere over 1.25 times PyTorch's. `--bert` needs transformers and downloads the model.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import einfuse as ef
import torch
from torch import Tensor
from torch.nn import functional

PROMISED_RATIO = 1.25
TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
TEXT = (
    "A fused kernel keeps its sums in registers until the last step, so each result is rounded only once. "
    "Separate kernels write every intermediate value to memory in the narrow type, and read it back again. "
    "The difference matters most where a row has a large mean and a small spread, as in some layers of real models."
)


@dataclass(frozen=True)
class Case:
    name: str
    arrays: tuple[Tensor, ...]
    ours: Callable[..., Tensor]
    unfused: Callable[..., Tensor]


def gelu(data: str, *arrays: Tensor) -> Case:
    return Case(
        f"linear, GELU | {data}",
        arrays,
        lambda x, w, bias: ef.linear(x, w, bias, activation="gelu"),
        lambda x, w, bias: functional.gelu(functional.linear(x, w, bias)),
    )


def softmax(data: str, *arrays: Tensor) -> Case:
    return Case(
        f"product, softmax | {data}",
        arrays,
        lambda q, k: ef.gemm_softmax(q, k.mT, alpha=0.125),
        lambda q, k: torch.softmax(q @ k.mT * 0.125, -1),
    )


def chain(data: str, *arrays: Tensor) -> Case:
    def ours(x: Tensor, w0: Tensor, residual: Tensor, gamma: Tensor, beta: Tensor, w1: Tensor) -> Tensor:
        result: Tensor = ef.linear_layernorm_linear(x, w0, gamma, beta, w1, residual=residual)
        return result

    def unfused(x: Tensor, w0: Tensor, residual: Tensor, gamma: Tensor, beta: Tensor, w1: Tensor) -> Tensor:
        return functional.layer_norm(x @ w0.T + residual, gamma.shape, gamma, beta) @ w1.T

    return Case(f"linear, LayerNorm, linear | {data}", arrays, ours, unfused)


def random_cases() -> Iterator[Case]:
    torch.manual_seed(0)
    x, residual = torch.randn(2, 128, 768)
    w0, w1 = torch.randn(2, 768, 768) / 768**0.5
    gamma, beta = torch.randn(2, 768)
    yield gelu("random", x, w0, beta)
    yield softmax("random", 2 * torch.randn(4, 128, 64), 2 * torch.randn(4, 500, 64))
    yield chain("random", x, w0, residual, gamma, beta, w1)
    yield chain("row mean 100 deviations", x, w0, residual + 100 * 2**0.5, gamma, beta, w1)


def bert_cases() -> Iterator[Case]:
    from transformers import AutoModel, AutoTokenizer

    name = "google-bert/bert-base-uncased"
    model = AutoModel.from_pretrained(name).eval()
    layer = model.encoder.layer[5]
    attention, widen = layer.attention, layer.intermediate.dense
    seen: dict[torch.nn.Module, Tensor] = {}
    for module in (attention.self.query, attention.output.dense, widen):
        module.register_forward_pre_hook(lambda module, inputs: seen.update({module: inputs[0][0]}))
    model(**AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt"))

    hidden, output = seen[attention.self.query], attention.output
    q, k = (part(hidden).view(-1, 12, 64).transpose(0, 1) for part in (attention.self.query, attention.self.key))
    yield gelu("BERT", seen[widen], widen.weight, widen.bias)
    yield softmax("BERT", q, k)
    norm = output.LayerNorm
    yield chain(
        "BERT",
        seen[output.dense],
        output.dense.weight,
        hidden + output.dense.bias,
        norm.weight,
        norm.bias,
        widen.weight,
    )


def errors(case: Case, dtype: torch.dtype, device: str) -> tuple[float, float]:
    """Ours and PyTorch's, relative to the result's RMS. The reference starts from the same rounded inputs."""
    arrays = [array.detach().to(device, dtype) for array in case.arrays]
    exact = case.unfused(*(array.double() for array in arrays))
    ours, theirs = (float((call(*arrays) - exact).norm() / exact.norm()) for call in (case.ours, case.unfused))
    return ours, theirs


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--bert", action="store_true", help="add the activations of a layer of bert-base-uncased")
    options = parser.parse_args()
    cases = [*random_cases(), *(bert_cases() if options.bert else ())]
    print(f"| Work | Data | {' | '.join(TYPES)} |\n|---|---|{'---|' * len(TYPES)}")
    kept = True
    for case in cases:
        pairs = [errors(case, dtype, options.device) for dtype in TYPES.values()]
        print(f"| {case.name} | {' | '.join(f'{ours:.1e} / {theirs:.1e}' for ours, theirs in pairs)} |")
        kept &= all(ours <= PROMISED_RATIO * theirs for ours, theirs in pairs)
    return 0 if kept else 1


if __name__ == "__main__":
    sys.exit(main())
