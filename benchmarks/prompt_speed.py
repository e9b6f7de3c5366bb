"""How fast a selector ranks 30 s, beside padded encoding, and the memory for a long recording."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import soundfile

from benchmarks.perturb_speed import PROGRAM, measure
from instruct_stab.audio.files import read_audio
from instruct_stab.corpus.records import Clip
from instruct_stab.prompts.encoder import RATE, encode
from instruct_stab.prompts.picking import rank_recording
from instruct_stab.prompts.selectors import read_selector


def write_recording(path: Path, clips: Sequence[Clip], seconds: float, rate: int = RATE) -> Path:
    "The clips end to end, repeated as often as it takes."
    with soundfile.SoundFile(path, "w", rate, 1) as file:
        while file.frames < seconds * rate:
            for clip in (clip for clip in clips if file.frames < seconds * rate):
                file.write(read_audio(clip.audio, rate)[: int(seconds * rate) - file.frames].clip(-1, 1))
    return path


def _seconds(work: Callable[[], object], rounds: int) -> float:
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def time_picking(clips: Sequence[Clip], selector_file: Path, minutes: int, recogniser: str) -> pd.DataFrame:
    "Once loaded, for the 19 windows of a stretch; then the whole command on a recording of `minutes` at 44.1 kHz."
    selector, rounds = read_selector(selector_file), 3 if minutes > 5 else 1
    with TemporaryDirectory() as scratch:
        stretch = write_recording(Path(scratch, "stretch.flac"), clips, 30)
        candidates = [window.samples(stretch) for window in rank_recording(stretch, selector, "paper")]
        jobs: dict[str, Callable[[], object]] = {
            "ranking the paper's windows": lambda: rank_recording(stretch, selector, "paper"),
            "ranking windows between pauses": lambda: rank_recording(stretch, selector),
            "ranking by the rule": lambda: rank_recording(stretch),
            "only encoding the paper's windows, padded": lambda: [
                encode(samples, padded=True) for samples in candidates
            ],
        }
        rows = [{"job": name, "wall_seconds": _seconds(job, rounds)} for name, job in jobs.items()]
        long = write_recording(Path(scratch, "long.flac"), clips, 60 * minutes, 44100)
        words = (
            "pick-prompt",
            long,
            "--out",
            Path(scratch, "prompt.wav"),
            "--selector",
            selector_file,
            "--recogniser",
            recogniser,
        )
        whole = measure([PROGRAM, *words])
        return pd.DataFrame([*rows, {"job": f"the whole command on {minutes} minutes", **whole}])
