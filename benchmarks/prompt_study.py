"""Each selector's gain over a random prompt, on speakers and a sentence that it has not used."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmarks.prompt_outcomes import noise_db
from instruct_stab.audio.files import read_audio
from instruct_stab.corpus.records import InputError
from instruct_stab.prompts.activity import activity_of
from instruct_stab.prompts.budget import next_trials, posterior, prior_covariance
from instruct_stab.prompts.descriptors import DESCRIPTORS
from instruct_stab.prompts.learning import held_out_rankers, recording_features
from instruct_stab.prompts.outcomes import MEASURES, SIGNS, Outcomes, Prompt
from instruct_stab.prompts.ranker import rank_scores
from instruct_stab.prompts.selectors import FEW_FEATURES, Kind, blended
from instruct_stab.prompts.windows import Window, rule_score

Array = NDArray[np.float64]
WEIGHTS = (0.0, 0.1, 0.25, 0.5, 0.75, 1.0)  # of the quality head
SHARES = (1 / 12, 1 / 6, 1 / 4, 1 / 3, 1 / 2, 3 / 4, 1.0)  # of the full budget
_QUALITY = DESCRIPTORS.index("predicted quality")


@dataclass(frozen=True, eq=False)
class Contest:
    "One stretch. Each measure is by prompt, sentence and seed."

    speaker: str
    prompts: list[Prompt]
    measures: dict[str, Array]

    def mean(self, measure: str) -> Array:
        return self.measures[measure].mean(2)

    def without(self, sentence: int) -> Array:
        "By prompt and by `MEASURES`, over the other sentences."
        return np.stack([np.nanmean(np.delete(self.mean(name), sentence, 1), 1) for name in MEASURES], 1)


def contests(outcomes: Outcomes, **others: Sequence[float]) -> list[Contest]:
    "`others` are further measures, with a value for each row. Every call must have succeeded."
    if failed := [reject for reject in outcomes.rejects if reject.kind.startswith(("failed", "unusable voice"))]:
        raise InputError(f"{len(failed):,} syntheses failed: {failed[0]}. Mend that, and run again.")
    index = {id(row): number for number, row in enumerate(outcomes.rows)}
    columns = {name: [getattr(row, name) for row in outcomes.rows] for name in MEASURES} | others
    found = []
    for prompts in outcomes.by_recording().values():
        rows = [
            [index[id(row)] for row in sorted(of_one, key=lambda r: (r.sentence, r.seed))]
            for of_one in prompts.values()
        ]
        shape = len(prompts), len({outcomes.rows[number].sentence for number in rows[0]}), -1
        measures = {name: np.array(values, float)[rows].reshape(shape) for name, values in columns.items()}
        found.append(Contest(next(iter(prompts)).speaker, list(prompts), measures))
    return found


def outcome_table(settings: Mapping[str, Sequence[Contest]]) -> pd.DataFrame:
    "A row for each prompt and sentence."
    return pd.DataFrame(
        {
            "setting": setting,
            "speaker": c.speaker,
            "start": p.start,
            "seconds": p.seconds,
            "noise_db": noise_db(p),
            "sentence": sentence,
        }
        | {name: values[number, sentence].mean() for name, values in c.measures.items()}
        for setting, of_setting in settings.items()
        for c in of_setting
        for number, p in enumerate(c.prompts)
        for sentence in range(c.mean("wer").shape[1])
    )


class Selection:
    "Scores by prompt and held-out sentence, from every selector."

    def __init__(self, cache_folder: Path, shuffles: int) -> None:
        self._shuffles, self._random = shuffles, np.random.default_rng(0)
        self._features = cache(lambda kind, contest: recording_features(kind, [contest.prompts], cache_folder)[0])

    def _heads(self, kind: Kind, target: str, taught: Sequence[Contest], tested: Sequence[Contest]) -> list[Array]:
        "For each tested contest, by prompt, sentence and head."
        features = [self._features(kind, contest) for contest in taught]
        found = [np.zeros((*c.mean("wer").shape, len(MEASURES))) for c in tested]
        speakers = [contest.speaker for contest in taught]

        def merits(contest: Contest, sentence: int) -> Array:
            if target == "quality":
                return np.tile(self._features("descriptors", contest)[:, [_QUALITY]], len(MEASURES)).astype(float)
            true = SIGNS * contest.without(sentence)
            return self._random.permutation(true) if target == "shuffled" else true

        for sentence in range(min(heads.shape[1] for heads in found)):
            wanted = [merits(contest, sentence) for contest in taught]
            for fold, weights in held_out_rankers(features, wanted, speakers, FEW_FEATURES[kind]):
                for contest, heads in zip(tested, found, strict=True):
                    if contest.speaker in {speakers[index] for index in fold}:
                        heads[:, sentence] = rank_scores(weights, self._features(kind, contest))
        return found

    def _rules(self, contest: Contest) -> dict[str, Array]:
        wer, activities = contest.mean("wer"), [activity_of(read_audio(p.audio, 16000)) for p in contest.prompts]
        bounded = [not (a.is_speech[:2].any() or a.is_speech[-2:].any()) for a in activities]
        rules = {
            "longest": [prompt.seconds for prompt in contest.prompts],
            "pause rule": [rule_score(a, Window(0, a.seconds, b)) for a, b in zip(activities, bounded, strict=True)],
            "quality rule": self._features("descriptors", contest)[:, _QUALITY],
        }
        return {name: np.tile(np.c_[scores], wer.shape[1]) for name, scores in rules.items()} | {
            "probe": wer - wer.sum(1, keepdims=True)
        }

    def scores(
        self, taught: Sequence[Contest], tested: Sequence[Contest], controls: bool
    ) -> Iterator[dict[str, Array]]:
        "For each tested contest, by selector. `controls` adds the quality weights and other things to learn from."
        audio, descriptors = (self._heads(kind, "outcomes", taught, tested) for kind in ("audio", "descriptors"))
        targets = {"trained on quality": "quality"} | {f"shuffle {n}": "shuffled" for n in range(self._shuffles)}
        others = {name: self._heads("audio", target, taught, tested) for name, target in targets.items() if controls}
        for index, contest in enumerate(tested):
            learned = {"descriptor ranker": descriptors, "audio selector": audio} | others
            found = self._rules(contest) | {name: heads[index][..., 0] for name, heads in learned.items()}
            for weight in WEIGHTS if controls else ():
                by_sentence = audio[index].astype(np.float32).swapaxes(0, 1)
                found[f"weight {weight}"] = np.stack([blended(heads, weight) for heads in by_sentence], 1).astype(float)
            yield found


def _lead(scores: Array, values: Array) -> float:
    "The chosen prompt's value over the mean, for each sentence. Ties share the choice."
    chosen = scores >= scores.max(0) - 1e-9
    return float(((chosen * values).sum(0) / chosen.sum(0) - values.mean(0)).mean())


def gain_rows(
    setting: str, tested: Sequence[Contest], scored: Iterator[dict[str, Array]]
) -> Iterator[dict[str, object]]:
    "A gain is over 0 for better. Balanced, a prompt is chosen within each length, and the lengths count alike."
    for contest, by_selector in zip(tested, scored, strict=True):
        seconds = np.array([prompt.seconds for prompt in contest.prompts])
        values = {
            name: contest.mean(name) * (-1 if name.endswith(("wer", "failed")) else 1) for name in contest.measures
        }
        values["clean"] = np.tile(
            np.c_[[np.isinf(noise_db(p)) for p in contest.prompts]], values["wer"].shape[1]
        ).astype(float)
        for selector, scores in by_selector.items():
            for is_balanced, groups in ((False, [seconds > 0]), (True, [seconds == one for one in set(seconds)])):
                gains = {name: np.mean([_lead(scores[g], of_it[g]) for g in groups]) for name, of_it in values.items()}
                yield {
                    "setting": setting,
                    "selector": selector,
                    "balanced": is_balanced,
                    "speaker": contest.speaker,
                } | gains


def _spent(scheme: str, prior: Array, truth: Array, budget: int, seed: int) -> Array:
    errors = np.full(truth.shape, np.nan)
    if scheme == "adaptive":
        while due := next_trials(prior, errors, ~np.isnan(errors), budget):
            for trial in due:
                errors[trial] = truth[trial]
    else:
        order = np.random.default_rng(seed).permutation(len(truth))
        for turn in range(budget):
            errors[trial] = truth[trial := (order[turn % len(order)], turn // len(order))]
    return errors


def budget_rows(tested: Sequence[Contest], repeats: int = 8) -> Iterator[dict[str, object]]:
    "What each budget gains on the sentence that it did not choose by, over `repeats` orders of the other sentences."
    for contest in tested:
        prior, wer = prior_covariance(contest.prompts), contest.measures["wer"]
        for share in SHARES:
            gains: dict[str, list[float]] = {}
            for sentence, seed in np.ndindex(wer.shape[1], repeats):
                truth = np.random.default_rng(seed).permutation(
                    np.delete(wer, sentence, 1).reshape(len(wer), -1), axis=1
                )
                budget, held_out = max(int(share * truth.size + 1e-9), 1), -contest.mean("wer")[:, [sentence]]
                errors = {scheme: _spent(scheme, prior, truth, budget, seed) for scheme in ("adaptive", "uniform")}
                estimates = {scheme: posterior(prior, seen)[0] for scheme, seen in errors.items()}
                plain = pd.DataFrame(errors["uniform"])
                estimates["uniform, plain means"] = (plain - plain.mean()).mean(axis=1).fillna(np.inf).to_numpy()
                for scheme, estimate in estimates.items():
                    gains.setdefault(scheme, []).append(_lead(-estimate[:, None], held_out))
            for scheme, found in gains.items():
                yield {
                    "speaker": contest.speaker,
                    "scheme": scheme,
                    "share": share,
                    "syntheses": budget,
                    "wer": np.mean(found),
                }
