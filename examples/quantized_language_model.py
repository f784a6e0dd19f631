"""HuggingFaceTB/SmolLM2-135M with its linear layers quantised, and the perplexity that each format leaves."""

import copy

import einfuse.torch as eft
import torch
import transformers

MODEL = "HuggingFaceTB/SmolLM2-135M"
#: The opening of Jane Austen's Pride and Prejudice, which is in the public domain.
TEXT = """\
It is a truth universally acknowledged, that a single man in possession of a good fortune, must be in want of a \
wife. However little known the feelings or views of such a man may be on his first entering a neighbourhood, this \
truth is so well fixed in the minds of the surrounding families, that he is considered as the rightful property of \
some one or other of their daughters. "My dear Mr. Bennet," said his lady to him one day, "have you heard that \
Netherfield Park is let at last?" Mr. Bennet replied that he had not. "But it is," returned she; "for Mrs. Long \
has just been here, and she told me all about it." Mr. Bennet made no answer."""
#: Each format, its block, and the factor by which it may raise the perplexity.
FORMATS = [("u4", (1, 32), 1.5), ("i8", (1, 64), 1.03), ("e4m3", (128, 128), 1.08)]


@torch.no_grad()
def main() -> None:
    device, dtype = ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)
    tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt").input_ids.to(device)
    stock = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype).to(device)

    def perplexity(model: torch.nn.Module) -> float:
        return float(model(tokens, labels=tokens).loss.exp())

    expected = perplexity(stock)
    print(f"stock: perplexity {expected:.2f}, on {device}")
    for format, block, most in FORMATS:
        model = copy.deepcopy(stock)
        layers = eft.quantize_layers(model, format, block=block)
        print(
            f"{format} in blocks of {block}: perplexity {(found := perplexity(model)):.2f}, with {len(layers)} layers"
        )
        assert found < most * expected
    print("the perplexities agree within their bounds")


if __name__ == "__main__":
    main()
