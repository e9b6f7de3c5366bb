"""The acoustic judge on perturbed speech, where the truth is known. It is given each prompt, and none of its labels."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

import pandas as pd

from instruct_stab.audio.levels import NAMES
from instruct_stab.audio.stored import read_set
from instruct_stab.corpus.records import Clip
from instruct_stab.corpus.store import write_csv
from instruct_stab.evaluate import Scoring, score_items
from instruct_stab.perturb import perturb_corpus
from instruct_stab.scoring.asked import asked_levels
from instruct_stab.tts.items import OUR_BENCHMARK, Item, read_items


def read_benchmark(cache: Path | None) -> pd.DataFrame:
    "For each instruction of our benchmark and each axis, the labelled level and the one that the judge reads."
    items = read_items(OUR_BENCHMARK).items
    return pd.DataFrame(
        {"id": item.id, "task": item.task, "axis": axis, "asked": item.attributes.get(axis), "found": read.get(axis)}
        for item, read in zip(items, asked_levels([item.instruction for item in items], cache), strict=True)
        for axis in NAMES
    )


def judge_variants(clips: Sequence[Clip], work: Path) -> pd.DataFrame:
    "A row for each variant and setting: with its reference or alone, under its own prompt or a shuffled one."
    listed = [{"id": c.id, "audio": c.audio.resolve(), "text": c.text, "language": c.language} for c in clips]
    perturb_corpus(write_csv(work / "judged.csv", listed), work / "judged")
    rows = read_set(work / "judged")["train"]
    plain = {row.example.source_id: row.path for row in rows if row.example.axis == "none"}
    variants, paths = zip(*((row.example, row.path) for row in rows if row.example.axis != "none"), strict=True)
    items = [
        Item(row.id, row.text, row.instruction, row.language, audio=path, reference=plain[row.source_id])
        for row, path in zip(variants, paths, strict=True)
    ]
    others = Random(0).sample([item.instruction for item in items], len(items))
    shuffled = [replace(item, instruction=other) for item, other in zip(items, others, strict=True)]
    scoring, found = Scoring(recogniser=None, quality=False, cache=work / "cache"), []
    for prompts, asked in {"own": items, "shuffled": shuffled}.items():
        for given, cases in {"reference": asked, "alone": [replace(item, reference=None) for item in asked]}.items():
            for row, scored in zip(variants, score_items(cases, scoring), strict=True):
                named = {"clip": row.source_id, "axis": row.axis, "amount": row.amount}
                found.append(named | {"prompts": prompts, "given": given, "outcome": scored.outcome})
    return pd.DataFrame(found)
