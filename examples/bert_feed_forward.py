"""The feed-forward layer of google-bert/bert-base-uncased, with its real weights and inputs, against PyTorch.

It runs on the GPU if there is one. For a machine with no network, --save the layer on another and pass --weights.
"""

import argparse
import pathlib

import einfuse as ef
import torch
import torch.nn.functional as F
from torch import Tensor

MODEL = "google-bert/bert-base-uncased"
LAYER = 6
EPS = 1e-12
TEXT = "A fused kernel finishes each tile of a product while it is still in registers, and writes it to memory once. "
FORMAT = 1


def download() -> dict[str, Tensor]:
    """One layer's weights in bf16, and `x`, what the layer receives when the model reads TEXT."""
    import transformers

    model = transformers.AutoModel.from_pretrained(MODEL)
    block = model.encoder.layer[LAYER]
    up, down, norm = block.intermediate.dense, block.output.dense, block.output.LayerNorm
    layer = {
        "w1": up.weight,
        "b1": up.bias,
        "w2": down.weight,
        "b2": down.bias,
        "gamma": norm.weight,
        "beta": norm.bias,
    }
    up.register_forward_pre_hook(lambda _, inputs: layer.update(x=inputs[0][0]))
    with torch.no_grad():
        model(**transformers.AutoTokenizer.from_pretrained(MODEL)(TEXT * 8, return_tensors="pt"))
    return {name: tensor.detach().bfloat16() for name, tensor in layer.items()}


def fused(x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    hidden = ef.linear(x, w1, b1, activation="gelu")
    result: Tensor = ef.linear_layernorm(hidden, w2, gamma, beta, bias=b2, residual=x, eps=EPS)
    return result


def unfused(x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    hidden = F.gelu(F.linear(x, w1, b1))
    return F.layer_norm(F.linear(hidden, w2, b2) + x, gamma.shape, gamma, beta, EPS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save", type=pathlib.Path, help="write the layer to this new file (10 MB)")
    parser.add_argument("--weights", type=pathlib.Path, help="read the layer from a saved file")
    arguments = parser.parse_args()
    if arguments.save and arguments.save.exists():
        parser.error(f"{arguments.save} exists")

    saved = torch.load(arguments.weights) if arguments.weights else {"format": FORMAT, "layer": download()}
    if saved.get("format") != FORMAT:
        parser.error(f"{arguments.weights} was not written by --save")
    if arguments.save:
        torch.save(saved, arguments.save)

    device = "cuda" if torch.cuda.is_available() else "cpu"
    print(f"{MODEL}, layer {LAYER}, {len(saved['layer']['x'])} tokens, on {device}; relative RMS error against f64:")
    exact = unfused(**{name: tensor.to(device, torch.float64) for name, tensor in saved["layer"].items()})
    for dtype in (torch.bfloat16, torch.float16, torch.float32):
        layer = {name: tensor.to(device, dtype) for name, tensor in saved["layer"].items()}
        ours, theirs = (float((run(**layer) - exact).norm() / exact.norm()) for run in (fused, unfused))
        print(f"  {dtype!s:<15} einfuse {ours:.2e}  PyTorch {theirs:.2e}")
        # In f32 the order of a sum matters more than the number of roundings.
        if not ours <= max(1.25 * theirs, 4 * torch.finfo(torch.float32).eps):
            raise SystemExit("einfuse is less accurate than PyTorch")
    print("einfuse and PyTorch agree")


if __name__ == "__main__":
    main()
