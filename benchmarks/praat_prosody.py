"""Pitch, rate and loudness from Praat, as a check that shares no signal processing with the package."""

from pathlib import Path

import numpy as np
import parselmouth
from parselmouth.praat import call

from instruct_stab.audio.measures import LONGEST_PAUSE_SECONDS, count_syllables


def praat_values(path: Path, text: str) -> dict[str, float]:
    "The measure of each axis, with Praat's pitch tracker, intensity and silence detection at their usual settings."
    sound = parselmouth.Sound(str(path))
    grid = call(sound, "To TextGrid (silences)", 100, 0, -25, 0.1, 0.05, "", "speech")
    spans = [
        (call(grid, "Get start time of interval", 1, number), call(grid, "Get end time of interval", 1, number))
        for number in range(1, call(grid, "Get number of intervals", 1) + 1)
        if call(grid, "Get label of interval", 1, number)
    ]
    pauses = [start - stop for (_, stop), (start, _) in zip(spans, spans[1:], strict=False)]
    seconds = sum(stop - start for start, stop in spans) + sum(min(pause, LONGEST_PAUSE_SECONDS) for pause in pauses)
    energy = sum(sound.get_energy(*span) for span in spans)
    hertz = sound.to_pitch(0.01, 60).selected_array["frequency"]
    return {
        "pitch": float(np.median(hertz[hertz > 0])),
        "speed": (count_syllables(text, "en") or np.nan) / seconds,
        "volume": float(10 * np.log10(energy / seconds)),
    }
