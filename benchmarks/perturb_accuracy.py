"""What each tool's variants really are, measured from the written files with Praat's tracker and a recogniser."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import cycle, zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import parselmouth
import soundfile

from benchmarks.peers import HEADROOM_DB, OURS, PEERS, RIVAL
from instruct_stab.audio.files import level_db, read_audio
from instruct_stab.audio.perturbations import PAPER_PERTURBATIONS, Perturbation
from instruct_stab.corpus.records import Clip, Example
from instruct_stab.corpus.store import read_jsonl, write_csv
from instruct_stab.llm.weights import fast_precision, load_pretrained
from instruct_stab.perturb import perturb_corpus

RATES = (16000, 22050, 24000, 32000, 44100, 48000)
RECOGNISER = "facebook/wav2vec2-base-960h"


def spread(clips: Sequence[Clip], count: int, longest_seconds: float = 9) -> list[Clip]:
    "Up to `count` short clips, taking the speakers in turn."
    by_speaker: dict[str, list[Clip]] = {}
    for clip in clips:
        by_speaker.setdefault(clip.speaker, []).extend([clip] * (clip.seconds <= longest_seconds))
    return [clip for turn in zip_longest(*by_speaker.values()) for clip in turn if clip][:count]


def held_back(clips: Sequence[Clip]) -> list[Clip]:
    "The clips of every second speaker. The engine's constants were chosen on the others."
    speakers = sorted({clip.speaker for clip in clips})[1::2]
    return [clip for clip in clips if clip.speaker in speakers]


def variants(clip: Clip, rate: int, tools: Sequence[str]) -> Iterator[tuple[str, Perturbation | None, Path]]:
    "First the clip itself at `rate`, then each tool's 17 files. They last only as long as the iteration."
    with TemporaryDirectory() as scratch:
        folder, samples = Path(scratch), read_audio(clip.audio, rate)
        soundfile.write(source := folder / "source.wav", samples / max(1, np.abs(samples).max()), rate, "PCM_16")
        yield "source", None, source
        for tool in tools:
            paths = {p: folder / f"{tool}-{p.name}.wav" for p in PAPER_PERTURBATIONS}
            if tool == OURS:
                perturb_corpus(write_csv(folder / "one.csv", [{"audio": source, "text": clip.text}]), folder / tool)
                rows = [row for _, row in read_jsonl(folder / tool / "variants.jsonl", Example) if row.axis != "none"]
                paths = {Perturbation(row.axis, row.amount): folder / tool / row.audio for row in rows}
            else:
                PEERS[tool](source, paths.items())
            yield from ((tool, perturbation, path) for perturbation, path in paths.items())


def track_pitch(samples: np.ndarray, rate: int) -> tuple[np.ndarray, np.ndarray]:
    "The times of frames and their pitch in cents above 1 Hz, NaN where unvoiced."
    pitch = parselmouth.Sound(samples, rate).to_pitch_ac(0.01, 55)
    hertz = pitch.selected_array["frequency"]
    return pitch.xs(), 1200 * np.log2(np.where(hertz > 0, hertz, np.nan))


def pitch_shifts(
    before: tuple[np.ndarray, np.ndarray], after: tuple[np.ndarray, np.ndarray], speed: float
) -> np.ndarray:
    "The change in cents at each moment that is voiced in both."
    shifts = after[1] - np.interp(after[0] * speed, *before)
    return shifts[~np.isnan(shifts)]


def measure_variants(corpora: dict[str, Sequence[Clip]]) -> pd.DataFrame:
    "A row for each clip, tool and variant. The clips take the sample rates in turn."
    rows = []
    for (corpus, clip), rate in zip(((n, c) for n in corpora for c in corpora[n]), cycle(RATES)):
        for tool, change, path in variants(clip, rate, [OURS, *PEERS]):
            samples = soundfile.read(path, dtype="float32")[0]
            if change is None:
                source, track = samples, track_pitch(samples, rate)
                continue
            asked = {"pitch": 0.0, "speed": 1.0, "volume": 0.0} | {change.axis: change.amount}
            shifts = pitch_shifts(track, track_pitch(samples, rate), asked["speed"])
            found = {
                "pitch": np.median(shifts) / 100,
                "speed": len(source) / len(samples),
                "volume": level_db(samples) - level_db(source) + HEADROOM_DB,
            }
            rows.append(
                {"corpus": corpus, "clip": clip.id, "rate": rate, "f0_hz": round(2 ** (np.nanmedian(track[1]) / 1200))}
                | {"tool": tool, "axis": change.axis, "amount": change.amount, "measured": round(found[change.axis], 4)}
                | {
                    "pitch_error_cents": round(np.median(np.abs(shifts - 100 * asked["pitch"])), 2),
                    "duration_error_percent": round(100 * abs(asked["speed"] / found["speed"] - 1), 3),
                    "level_error_db": round(abs(found["volume"] - asked["volume"]), 3),
                    "clipped_samples": int((np.abs(samples) >= 32767 / 32768).sum()),
                }
            )
    return pd.DataFrame(rows)


@cache
def _wav2vec2() -> tuple[Any, Any]:
    return load_pretrained("AutoModelForCTC", RECOGNISER, mask_time_prob=0.0)


def wav2vec2_transcript(samples: np.ndarray) -> str:
    "What `RECOGNISER` hears in mono samples at 16 kHz."
    import torch

    (tokenizer, model), normal = _wav2vec2(), (samples - samples.mean()) / (samples.std() + 1e-7)
    with torch.inference_mode(), fast_precision():
        return tokenizer.decode(model(torch.from_numpy(normal)[None]).logits[0].argmax(-1))


def recognise_variants(clips: Sequence[Clip], tools: Sequence[str] = (OURS, RIVAL)) -> pd.DataFrame:
    "Word errors on each English clip and on its pitch and speed variants."
    import jiwer

    rows = []
    for clip in clips:
        truth = " ".join(re.findall(r"[A-Z']+", clip.text.upper()))
        for tool, change, path in variants(clip, 16000, tools):
            if change is None or change.axis != "volume":
                heard = wav2vec2_transcript(read_audio(path, 16000))
                words = len(truth.split())
                names = {"clip": clip.id, "tool": tool, "axis": change.axis if change else "none"}
                counts = {"amount": change.amount if change else math.nan, "words": words}
                rows.append(names | counts | {"errors": round(jiwer.wer(truth, heard) * words)})
    return pd.DataFrame(rows)
