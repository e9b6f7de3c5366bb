"""Every arm's models on the benchmark, and the paper's own figures to set beside them."""

from dataclasses import replace
from itertools import product

import pandas as pd

from instruct_stab.app.experiment import STUDIED_ARMS, UNTUNED, Experiment
from instruct_stab.audio.files import encode_wav, read_audio
from instruct_stab.corpus.records import InputError
from instruct_stab.corpus.store import read_jsonl, write_jsonl
from instruct_stab.evaluate import Scoring, score_items
from instruct_stab.report.page import data_url
from instruct_stab.scoring.acoustic import AcousticJudge
from instruct_stab.scoring.recognition import Recogniser
from instruct_stab.scoring.scores import METRICS, Run, Scored
from instruct_stab.scoring.summaries import compare
from instruct_stab.tts.items import TASKS

HEARD_ARMS = (UNTUNED, "naive", "full")  # those of the paper's main table, which are also transcribed and rated
_MOST_FAILED_SHARE = 0.2
# Geng et al., 2026, Tables 1, 3, 4 and 5: CosyVoice 2, in Chinese, judged by Gemini. It reports one accuracy.
PAPER = {
    "accuracy_strict": {UNTUNED: 0.345, "naive": 0.510, "full": 0.564}
    | {"no_constraints": 0.518, "no_filtering": 0.489, "no_perturbation": 0.531},
    "cer": {UNTUNED: 0.350, "naive": 0.192, "full": 0.177},
    "DSD": {"no_filtering": 0.573, "threshold": 0.638, "voting": 0.635, "full": 0.654},
    "pitch": {UNTUNED: 0.246, "full": 0.567},
    "speed": {UNTUNED: 0.263, "full": 0.582},
    "volume": {UNTUNED: 0.087, "full": 0.405},
}


def _runs(experiment: Experiment, arm: str, recogniser: Recogniser) -> list[Run]:
    # A real TTS may say other words than it should, which the speed check has to know. Piper never does.
    is_heard, cache, runs = arm in HEARD_ARMS or not experiment.is_embedded, experiment.calls.cache, list[Run]()
    judge = experiment.open_judge(repeated=arm == "full")
    for seed, (number, voice) in product(experiment.seeds(arm), enumerate(experiment.voices)):
        name, is_rated = f"{arm}-{seed}-{number}", arm in HEARD_ARMS and not runs  # DNSMOS is slow
        scoring = Scoring(judge, recogniser if is_heard else None, is_rated, cache)
        items = experiment.speech(experiment.model(arm, seed), experiment.items, name, voice).items
        rows = score_items(items, scoring, experiment.work / "speech" / name)
        if len(failed := [row for row in rows if row.fault == "failed call"]) > _MOST_FAILED_SHARE * len(rows):
            raise InputError(
                f"The judge failed on {len(failed):,} clips of {name}: {failed[0].reason}. Mend that, and run again."
            )
        if not isinstance(judge, AcousticJudge):  # an LLM gives no verdict by attribute
            measured = score_items(items, replace(scoring, judge=None, quality=False))
            rows = [replace(row, axes=other.axes) for row, other in zip(rows, measured, strict=True)]
        write_jsonl(experiment.work / "speech" / name / "scored.jsonl", rows)
        runs.append(rows)
    return runs


def speech_samples(experiment: Experiment, count: int = 4) -> pd.DataFrame:
    "Some clips of each of `HEARD_ARMS` as MP3, with their verdicts. `score_arms` has made and judged them."
    samples = []
    for arm in HEARD_ARMS:
        folder = experiment.work / "speech" / f"{arm}-0-0"
        rows = [row for _, row in read_jsonl(folder / "scored.jsonl", Scored) if row.task == "DSD"]
        for row in (row for row in rows[:: -(-len(rows) // count)] if not row.fault):
            audio = encode_wav(read_audio(folder / row.audio, 22050)[: 22050 * 30], 22050, "MP3")
            shown = {name: getattr(row, name) for name in ("id", "instruction", "text", "outcome")}
            samples.append(shown | {"system": arm, "audio": data_url(audio, "audio/mpeg")})
    return pd.DataFrame(samples)


def score_arms(experiment: Experiment, recogniser: Recogniser) -> pd.DataFrame:
    "Each figure of each arm with its difference from `full`. A task's name stands for the strict accuracy in it."
    systems = {arm: _runs(experiment, arm, recogniser) for arm in dict.fromkeys(["full", UNTUNED, *STUDIED_ARMS])}
    rows = [figure.cells() for figure in compare(systems, [metric for metric in METRICS if metric != "dnsmos"])]
    rows += [figure.cells() for figure in compare({arm: runs[:1] for arm, runs in systems.items()}, ["dnsmos"])]
    for task in TASKS:
        parts = {arm: [[row for row in run if row.task == task] for run in runs] for arm, runs in systems.items()}
        rows += [figure.cells() | {"metric": task} for figure in compare(parts, ["accuracy_strict"])]
    for arm, runs in systems.items():
        rows.append({"system": arm, "metric": "faults", "value": sum(bool(row.fault) for run in runs for row in run)})
    first = systems["full"][0]
    return pd.DataFrame(rows).assign(
        clips=len(first), judge=first[0].judge, recogniser=recogniser.name, base=experiment.base
    )
