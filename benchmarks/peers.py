"""The 17-variant job done with other tools, each used as well as we know how.

As a program: python -m benchmarks.peers PEER MANIFEST OUT
"""

import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

from instruct_stab.audio.files import write_wav
from instruct_stab.audio.perturbations import PAPER_PERTURBATIONS, Perturbation, default_headroom_db
from instruct_stab.corpus.manifest import read_corpus

# Peers get the same headroom as we do, so that none is charged with clipping.
HEADROOM_DB = default_headroom_db(PAPER_PERTURBATIONS)
OURS = "instruct_stab"
Targets = Iterable[tuple[Perturbation, Path]]


def _gain_db(perturbation: Perturbation) -> float:
    return (perturbation.amount if perturbation.axis == "volume" else 0) - HEADROOM_DB


def _write(path: Path, samples: NDArray[np.floating], rate: int, perturbation: Perturbation) -> None:
    # Our own writer: soundfile's float conversion would slow a peer down several times.
    write_wav(path, (samples * (32768 * 10 ** (_gain_db(perturbation) / 20))).astype(np.int16), rate)


def sox(source: Path, targets: Targets) -> None:
    "One command per variant, with the speech profile for tempo and no dither."
    for perturbation, path in targets:
        effects = {"pitch": ["pitch", 100 * perturbation.amount], "speed": ["tempo", "-s", perturbation.amount]}
        command = ["sox", "-D", source, "-b", 16, path, "gain", _gain_db(perturbation)]
        subprocess.run([str(part) for part in command + effects.get(perturbation.axis, [])], check=True)


def praat(source: Path, targets: Targets) -> None:
    "PSOLA, with one analysis of the clip shared by all variants."
    import parselmouth
    from parselmouth.praat import call

    samples, rate = soundfile.read(source)
    sound = parselmouth.Sound(samples, rate)
    manipulation = call(sound, "To Manipulation", 0.01, 60, 600)
    pitch = call(manipulation, "Extract pitch tier")
    for perturbation, path in targets:
        changed = samples
        if perturbation.axis in ("pitch", "speed"):
            tier, duration = pitch.copy(), call("Create DurationTier", "rate", 0, sound.duration)
            if perturbation.axis == "pitch":
                call(tier, "Multiply frequencies", 0, sound.duration, 2 ** (perturbation.amount / 12))
            else:
                call(duration, "Add point", 0, 1 / perturbation.amount)
            call([manipulation, tier], "Replace pitch tier")
            call([manipulation, duration], "Replace duration tier")
            changed = call(manipulation, "Get resynthesis (overlap-add)").values[0]
        _write(path, changed, rate, perturbation)


def librosa_vocoder(source: Path, targets: Targets) -> None:
    "The phase vocoder, at its defaults."
    from librosa.effects import pitch_shift, time_stretch

    samples, rate = soundfile.read(source, dtype="float32")
    for perturbation, path in targets:
        changed = samples
        if perturbation.axis == "pitch":
            changed = pitch_shift(samples, sr=rate, n_steps=perturbation.amount)
        elif perturbation.axis == "speed":
            changed = time_stretch(samples, rate=perturbation.amount)
        _write(path, changed, rate, perturbation)


PEERS: dict[str, Callable[[Path, Targets], None]] = {"Praat": praat, "SoX": sox, "librosa": librosa_vocoder}
if not shutil.which("sox"):
    del PEERS["SoX"]
RIVAL = "SoX" if "SoX" in PEERS else "Praat"  # where only one peer is shown

if __name__ == "__main__":
    peer, manifest, out = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
    out.mkdir(parents=True)
    for clip in read_corpus(manifest, check_audio=False).clips:
        PEERS[peer](clip.audio, [(p, out / f"{clip.row}_{p.name}.wav") for p in PAPER_PERTURBATIONS])
