"""The outcomes behind the prompt selection study: clean and noisy prompts, and judges that no selector learns from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np

from benchmarks.perturb_accuracy import wav2vec2_transcript
from instruct_stab.app.label_prompts import label_prompts
from instruct_stab.audio.files import level_db, probe_audio, read_audio
from instruct_stab.corpus.cache import cache_key, file_sha256, remembered
from instruct_stab.corpus.manifest import Corpus
from instruct_stab.corpus.records import keyed_random
from instruct_stab.prompts.labelling import Labelling, label_outcomes
from instruct_stab.prompts.outcomes import Outcome, Outcomes, Prompt
from instruct_stab.prompts.stretches import transcribed, write_prompt
from instruct_stab.scoring.quality import open_rater
from instruct_stab.scoring.recognition import open_recogniser
from instruct_stab.scoring.transcripts import count_errors
from instruct_stab.tts.cloners import Tts

NOISE_DB = (20, 10, 5)


def speakers_of(corpus: Corpus) -> tuple[list[str], list[str]]:
    "The speakers on whom the selectors' design may be tried, and those held back from that."
    speakers = sorted({clip.speaker for clip in corpus.clips})
    return speakers[::2], speakers[1::2]


def label_speakers(corpus: Corpus, speakers: Sequence[str], tts: Tts, labelling: Labelling, folder: Path) -> Outcomes:
    "The paper's windows from one stretch of each of `speakers`."
    clips = [clip for clip in corpus.clips if clip.speaker in speakers]
    return label_prompts(replace(corpus, clips=clips, rejects=[]), folder, tts, labelling, windows="paper")


def _with_noise(prompt: Prompt, snr_db: int, folder: Path) -> Prompt:
    samples = read_audio(prompt.audio, rate := probe_audio(prompt.audio)[0])
    name = f"{prompt.audio.parent.name}/{prompt.audio.stem}_{snr_db}dB.wav"
    noise = np.random.default_rng(keyed_random(0, name).getrandbits(32)).standard_normal(len(samples), np.float32)
    noisy = samples + noise * np.float32(10 ** ((level_db(samples) - snr_db) / 20))
    return replace(prompt, audio=write_prompt(folder / "prompts" / name, noisy, rate))


def noise_db(prompt: Prompt) -> float:
    "The ratio at which `label_noisy` added noise to it; infinite for a clean one."
    return float(prompt.audio.stem.split("_")[1].removesuffix("dB")) if prompt.audio.stem.endswith("dB") else np.inf


def label_noisy(clean: Outcomes, speakers: Sequence[str], tts: Tts, labelling: Labelling, folder: Path) -> Outcomes:
    "For each speaker, the middle window of each length: as it is, and in white noise at each of `NOISE_DB`."
    kept, noisy = list[Outcome](), []
    for prompts in (of_one for of_one in clean.by_recording().values() if next(iter(of_one)).speaker in speakers):
        for seconds in sorted({prompt.seconds for prompt in prompts}):
            alike = [prompt for prompt in prompts if prompt.seconds == seconds]
            kept += prompts[middle := alike[len(alike) // 2]]
            noisy += [_with_noise(middle, snr_db, folder) for snr_db in NOISE_DB]
    found = label_outcomes(transcribed(noisy, open_recogniser(labelling.recogniser), folder), tts, labelling, folder)
    return replace(found, rows=kept + found.rows)


@dataclass(frozen=True)
class _Opinion:
    value: float


def _opinions(kind: str, groups: Sequence[Sequence[Outcome]], judge: Callable[..., float], cache: Path) -> list[float]:
    files = [[cast(Path, row.speech) for row in rows] for rows in groups]

    def judged(index: int) -> tuple[int, _Opinion]:
        samples = np.concatenate([read_audio(path, 16000, silent_db=-np.inf) for path in files[index]])
        return index, _Opinion(round(judge(samples, groups[index][0].sentence), 4))

    keys = [cache_key(kind, list(map(file_sha256, paths))) for paths in files]
    return [
        cast(_Opinion, o).value for o in remembered(cache, "opinions", _Opinion, keys, lambda due: map(judged, due))
    ]


def second_wer(rows: Sequence[Outcome], cache: Path) -> list[float]:
    "Each output's word error rate by wav2vec 2.0, which has no language model to guess words with."

    def wer(samples: np.ndarray, sentence: str) -> float:
        errors = count_errors(sentence, wav2vec2_transcript(samples), "en")
        return min(errors.word_errors / errors.words, 1)

    return _opinions("wav2vec2", [[row] for row in rows], wer, cache)


def second_quality(of_prompts: Sequence[Sequence[Outcome]], rater: str, cache: Path) -> list[float]:
    "For each prompt, `rater`'s score of the first 10 s of its outputs end to end."
    return _opinions(rater, of_prompts, lambda samples, _: open_rater(rater)(samples[:160000]), cache)
