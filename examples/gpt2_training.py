"""distilbert/distilgpt2 trains with fused MLPs and no logits in memory, and tracks the stock model step by step."""

import copy

import einfuse.torch as eft
import torch
import transformers
from torch import Tensor, nn

MODEL = "distilbert/distilgpt2"
TEXT = "A matrix product is seldom the whole job: a bias, an activation or a loss follows it, and reads it all again."
STEPS = 3


def gradient_of(model: nn.Module) -> Tensor:
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt").input_ids.to(device)
    stock = transformers.AutoModelForCausalLM.from_pretrained(MODEL).to(device).train()
    fused = copy.deepcopy(stock)
    print(f"fused {len(eft.fuse_layers(fused, loss=True))} layers, on {device}")

    optimizer = torch.optim.SGD([*stock.parameters(), *fused.parameters()], lr=1e-3)
    for step in range(STEPS):
        optimizer.zero_grad()
        torch.manual_seed(step)  # Both models drop the same activations.
        theirs = stock(tokens, labels=tokens).loss
        torch.manual_seed(step)
        ours = fused(tokens, labels=tokens).loss
        (ours + theirs).backward()
        expected = gradient_of(stock)
        difference = float((gradient_of(fused) - expected).norm() / expected.norm())
        print(f"step {step}: loss {ours:.5f}, stock {theirs:.5f}; gradients differ by {difference:.1e}")
        torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=0)
        if not difference < 1e-3:
            raise SystemExit("the gradients differ")
        optimizer.step()
    print("einfuse and PyTorch agree")


if __name__ == "__main__":
    main()
