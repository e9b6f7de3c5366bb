"""Speech tokens a second and peak memory of our trainer, at CosyVoice 2's real shape with random weights.

As a program: python -m benchmarks.training_speed FOLDER [--compile]. The model is written to FOLDER unless it is there.
"""

import resource
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random

import torch

from benchmarks.random_cosyvoice import REAL, SPEECH_TOKENS, random_cosyvoice
from instruct_stab.training.backbone import open_backbone
from instruct_stab.training.batches import TokenRow
from instruct_stab.training.settings import Training
from instruct_stab.training.trainer import Learner, start_processes

TOKENS_A_SECOND = 25


def mixed_rows(count: int, seed: int) -> list[TokenRow]:
    "Clips of 2 to 28 s, each with an instruction of 25 tokens and a transcript of three a second."
    random, rows = Random(seed), []
    for seconds in (random.uniform(2, 28) for _ in range(count)):
        text = random.choices(range(REAL["vocab_size"]), k=25 + round(3 * seconds))
        rows.append(TokenRow(text, random.choices(range(SPEECH_TOKENS), k=round(TOKENS_A_SECOND * seconds))))
    return rows


def time_steps(step: Callable[[Sequence[TokenRow]], object], steps: int = 1) -> str:
    "Time batches of 16 rows, after one of 3 that compiles and allocates."
    step(mixed_rows(3, seed=0))
    batches, start = [mixed_rows(16, seed) for seed in range(1, steps + 1)], time.perf_counter()
    for batch in batches:
        step(batch)
    speed = sum(len(row.speech) for batch in batches for row in batch) / (time.perf_counter() - start)
    peak = torch.cuda.max_memory_allocated() if torch.cuda.is_available() else 1024 * resource.getrusage(0).ru_maxrss
    hours = 3 * 90 * TOKENS_A_SECOND / speed
    return f"{speed:,.1f} speech tokens a second, {peak / 1e9:.1f} GB; {hours:,.1f} hours for 3 passes over 90 hours"


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    backbone = open_backbone(folder if folder.exists() else random_cosyvoice(folder, REAL))
    learner = Learner(backbone.load(), Training(compile="--compile" in sys.argv), start_processes())
    print(time_steps(lambda batch: learner.step(batch, 2e-5), 20 if torch.cuda.is_available() else 1))
