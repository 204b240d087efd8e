"""`gaudit step` on Hugging Face's Trainer and distilgpt2. Run as a program, this is that training.

The unit is one forward and backward pass of the same model and batch in float64. All times are processor time.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from transformers import AutoModelForCausalLM

STEPS, BATCH, TOKENS = 2, 4, 128


def load() -> tuple[Any, torch.Tensor]:
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
    torch.manual_seed(0)
    return model, torch.randint(model.config.vocab_size, (STEPS * BATCH, TOKENS))


def train() -> None:
    from transformers import Trainer, TrainingArguments

    model, tokens = load()
    settings = {"per_device_train_batch_size": BATCH // 2, "gradient_accumulation_steps": 2, "max_steps": STEPS}
    arguments = TrainingArguments(tempfile.gettempdir(), save_strategy="no", use_cpu=True, report_to=[], **settings)
    Trainer(model, arguments, train_dataset=[{"input_ids": each, "labels": each} for each in tokens]).train()


def processor_seconds(work: Callable[[], object]) -> float:
    before = sum(os.times()[:4])
    work()
    return sum(os.times()[:4]) - before


def comparisons(repeats: int) -> Iterator[Any]:
    from benchmarks.measure import Comparison

    model, tokens = load()
    model, run = model.double(), partial(subprocess.run, check=True, capture_output=True)
    works = [
        partial(run, [sys.executable, "-m", "gaudit", "step", "-m", __name__]),
        partial(run, [sys.executable, "-m", __name__]),
        lambda: model(input_ids=tokens[:BATCH], labels=tokens[:BATCH]).loss.backward(),
    ]
    rounds = [[processor_seconds(work) for work in works] for _ in range(repeats)]
    audited, plain, unit = map(statistics.median, zip(*rounds, strict=True))
    name = f"`gaudit step`: Trainer on distilgpt2, {STEPS} steps of {BATCH} by {TOKENS} tokens"
    yield Comparison(f"{name}, whole process", audited, "the program alone", plain)
    yield Comparison(f"{name}, beyond the program's own time", audited - plain, "one step in float64", unit)


if __name__ == "__main__":
    train()
