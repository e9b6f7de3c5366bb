"""Every arm's models on the benchmark, and the paper's own figures to set beside them."""

from dataclasses import replace
from itertools import product

import pandas as pd

from instruct_stab.app.experiment import STUDIED_ARMS, UNTUNED, Experiment
from instruct_stab.evaluate import Scoring, score_items
from instruct_stab.scoring.acoustic import AcousticJudge
from instruct_stab.scoring.recognition import Recogniser
from instruct_stab.scoring.scores import Run, estimate
from instruct_stab.scoring.summaries import compare
from instruct_stab.tts.items import TASKS

HEARD_ARMS = (UNTUNED, "naive", "full")  # the others are judged, but not transcribed
# Geng et al., 2026, Tables 1, 3, 4 and 5: CosyVoice 2, in Chinese, judged by Gemini.
PAPER = {
    "accuracy": {UNTUNED: 0.345, "naive": 0.510, "full": 0.564}
    | {"no_constraints": 0.518, "no_filtering": 0.489, "no_perturbation": 0.531},
    "cer": {UNTUNED: 0.350, "naive": 0.192, "full": 0.177},
    "DSD": {"no_filtering": 0.573, "threshold": 0.638, "voting": 0.635, "full": 0.654},
    "pitch": {UNTUNED: 0.246, "full": 0.567},
    "speed": {UNTUNED: 0.263, "full": 0.582},
    "volume": {UNTUNED: 0.087, "full": 0.405},
}


def _runs(experiment: Experiment, arm: str, scoring: Scoring) -> list[Run]:
    runs: list[Run] = []
    for seed, (number, voice) in product(experiment.seeds(arm), enumerate(experiment.voices)):
        items = experiment.speech(experiment.model(arm, seed), experiment.items, f"{arm}-{seed}-{number}", voice).items
        measuring = Scoring(AcousticJudge(cache=scoring.cache), None, False, scoring.cache)
        rows = score_items(items, scoring if arm in HEARD_ARMS else replace(scoring, recogniser=None, quality=False))
        if not isinstance(scoring.judge, AcousticJudge):  # an LLM gives no verdict by attribute
            rows = [
                replace(row, axes=measured.axes)
                for row, measured in zip(rows, score_items(items, measuring), strict=True)
            ]
        runs.append(rows)
    return runs


def score_arms(experiment: Experiment, recogniser: Recogniser) -> pd.DataFrame:
    "Each figure of each arm with its difference from `full`. A task's name stands for the accuracy in it."
    scoring = Scoring(experiment.open_judge(), recogniser, cache=experiment.calls.cache)
    systems = {arm: _runs(experiment, arm, scoring) for arm in dict.fromkeys(["full", UNTUNED, *STUDIED_ARMS])}
    rows = [figure.cells() for figure in compare(systems)]
    for task in TASKS:
        parts = {arm: [[row for row in run if row.task == task] for run in runs] for arm, runs in systems.items()}
        rows += [figure.cells() | {"metric": task} for figure in compare(parts, ["accuracy"])]
    if gain := estimate(systems["naive"], "accuracy", minus=systems[UNTUNED]):
        rows.append({"system": "naive", "metric": "over untuned", **gain._asdict()})
    first = systems["full"][0]
    return pd.DataFrame(rows).assign(
        clips=len(first), judge=first[0].judge, recogniser=recogniser.name, base=experiment.base
    )
