"""google-bert/bert-base-uncased with its layers fused gives the stock model's hidden states and guesses."""

import copy

import einfuse.torch as eft
import torch
import transformers

MODEL = "google-bert/bert-base-uncased"
SENTENCES = ["Paris is the [MASK] of France.", "She poured a cup of [MASK] and sat down to read the morning [MASK]."]


@torch.no_grad()
def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    stock = transformers.AutoModelForMaskedLM.from_pretrained(MODEL).to(device)
    fused = copy.deepcopy(stock)
    print(f"fused {len(eft.fuse_layers(fused))} layers, on {device}")

    batch = tokenizer(SENTENCES, padding=True, return_tensors="pt").to(device)
    ours, theirs = (model(**batch, output_hidden_states=True) for model in (fused, stock))
    torch.testing.assert_close(ours.hidden_states, theirs.hidden_states, rtol=1e-4, atol=1e-4)

    masked = batch.input_ids == tokenizer.mask_token_id
    our_guesses, their_guesses = (output.logits[masked].topk(3).indices for output in (ours, theirs))
    torch.testing.assert_close(our_guesses, their_guesses)
    for guesses in our_guesses:
        print("[MASK]:", ", ".join(tokenizer.convert_ids_to_tokens(guesses.tolist())))
    print("einfuse and PyTorch agree")


if __name__ == "__main__":
    main()
