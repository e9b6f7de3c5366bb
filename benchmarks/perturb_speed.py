"""The 17-variant job from decoding to written files, each tool as a whole process, taking turns.

As a program: python -m benchmarks.perturb_speed MANIFEST
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.peers import OURS, PEERS
from instruct_stab.corpus.manifest import read_corpus
from instruct_stab.corpus.records import Clip
from instruct_stab.corpus.store import write_csv

PROGRAM = Path(sys.executable).with_name("instruct-stab")
# A child's peak memory includes its parent's at the moment it starts, so a small parent does the measuring.
_MEASURE = "import os, sys; _, status, u = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0); "
_MEASURE += "print(u.ru_utime + u.ru_stime, u.ru_maxrss); sys.exit(status != 0)"


def measure(command: Sequence[object]) -> dict[str, float]:
    "The CPU time, wall time and peak memory of a command and its children."
    os.sync()  # so that no run pays for writing out the one before
    start, environment = time.perf_counter(), os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    words = [sys.executable, "-S", "-c", _MEASURE, *map(str, command)]
    done = subprocess.run(words, stdout=subprocess.PIPE, cwd=Path(__file__).parents[1], env=environment, check=True)
    cpu_seconds, peak = map(float, done.stdout.split()[-2:])
    peak_mb = peak / (2**20 if sys.platform == "darwin" else 2**10)
    return {"cpu_seconds": cpu_seconds, "wall_seconds": time.perf_counter() - start, "peak_mb": peak_mb}


def time_tools(clips: Sequence[Clip], rounds: int, copies: int) -> pd.DataFrame:
    """Every tool on `clips`, and ours with one and two workers, also on `copies` of each clip.

    `jobs` is 0 for a tool at its default settings. librosa, which no target names, runs in the first round only.
    """
    rows, seconds = [], sum(clip.seconds for clip in clips)
    with TemporaryDirectory() as scratch:
        out, manifests = Path(scratch) / "out", {}
        for count in (1, copies):
            listed = [
                {"id": f"{c.id}-{n}", "audio": c.audio.resolve(), "text": c.text} for n in range(count) for c in clips
            ]
            manifests[count] = write_csv(Path(scratch) / f"{count}.csv", listed)
        measure([PROGRAM, "perturb", manifests[1], "--out", out])  # compiles the kernels if need be
        runs = [(OURS, 1, 0), *((OURS, count, jobs) for count in manifests for jobs in (1, 2))]
        runs += 2 * [run for run in runs if run[1] == 1]  # these last seconds, so chance moves them most
        for number in range(rounds):
            for tool, count, jobs in runs + [(peer, 1, 0) for peer in PEERS if peer != "librosa" or number == 0]:
                shutil.rmtree(out)
                ours = [PROGRAM, "perturb", manifests[count], "--out", out, *(["--jobs", jobs] if jobs else [])]
                peer = [sys.executable, "-m", "benchmarks.peers", tool, manifests[count], out]
                setting = {
                    "tool": tool,
                    "round": number,
                    "copies": count,
                    "jobs": jobs,
                    "audio_seconds": seconds * count,
                }
                rows.append(setting | measure(ours if tool == OURS else peer))
    return pd.DataFrame(rows)


if __name__ == "__main__":
    timings = time_tools(read_corpus(sys.argv[1]).clips, rounds=3, copies=6)
    print(timings.groupby(["tool", "copies", "jobs"]).median().drop(columns="round").round(2))
