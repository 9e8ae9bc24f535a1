"""Continues a text with gpt2.kina: python3 gpt2.py "Hello, I am"

Needs `pip install huggingface_hub tokenizers`, and downloads the 550 MB of weights once. With
--compare it also needs `transformers` and `torch`, and checks that they choose the same tokens.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL = "openai-community/gpt2"
HERE = Path(__file__).resolve().parent
KINA = Path(os.environ.get("KINA", HERE.parent / "build/bin/kina")).resolve()
LONGEST_PROMPT = 1024 - 20


def generate(prompt: list[int]) -> list[int]:
    weights = Path(hf_hub_download(MODEL, "model.safetensors"))
    value = f"{len(prompt)}xi32={' '.join(map(str, prompt))}"
    output = subprocess.check_output(
        [KINA, "run", HERE / "gpt2.kina", f"--input={value}"], cwd=weights.parent, text=True
    )
    return [int(token) for token in output.rpartition("=")[2].split()]


def generate_with_transformers(prompt: list[int], count: int) -> list[int]:
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(MODEL)
    tokens = list(prompt)
    with torch.no_grad():
        for _ in range(count):
            tokens.append(int(model(torch.tensor([tokens])).logits[0, -1].argmax()))
    return tokens[len(prompt) :]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text")
    parser.add_argument("--compare", action="store_true")
    arguments = parser.parse_args()
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    prompt = tokenizer.encode(arguments.text).ids
    if not 0 < len(prompt) <= LONGEST_PROMPT:
        sys.exit(f"the text must have from 1 to {LONGEST_PROMPT} tokens")
    tokens = generate(prompt)
    print(tokenizer.decode(prompt + tokens))
    if arguments.compare:
        expected = generate_with_transformers(prompt, len(tokens))
        if tokens != expected:
            sys.exit(f"Kina chose {tokens}, but transformers {expected}")
        print(f"all {len(tokens)} tokens equal those of transformers")


if __name__ == "__main__":
    main()
