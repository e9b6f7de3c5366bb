"""Kill each long command at random moments, and compare what it then finishes with an unbroken run's output.

python -m benchmarks.kills CORPORA
"""

import random
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.corpora import real_corpus
from benchmarks.perturb_speed import PROGRAM
from instruct_stab.corpus.cache import file_sha256
from instruct_stab.corpus.store import write_csv


def _files(folder: Path) -> dict[str, str]:
    "Without caches, temporary files and logs of time."
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    kept = (name for name in names if not any(mark in name for mark in (".partial", ".sqlite", ".lock", "tfevents")))
    return {name: file_sha256(folder / name) for name in kept}


def survives_kills(words: Sequence[object], folder: Path, kills: int, seed: int = 0) -> list[str]:
    """The faults found in `kills` kills of a command that runs in `folder` and writes under `out` and `cache`.

    After each kill, every file must be absent or final. After every second kill, the command is left to finish.
    """
    draw, command, faults = random.Random(seed), list(map(str, (PROGRAM, *words))), list[str]()

    def clear() -> None:
        for name in ("out", "cache"):
            shutil.rmtree(folder / name, ignore_errors=True)

    def finish() -> dict[str, str]:
        if (done := subprocess.run(command, cwd=folder, capture_output=True, text=True)).returncode not in (0, 3):
            raise RuntimeError(done.stderr)
        return _files(folder / "out")

    clear()
    start, whole = time.perf_counter(), finish()
    seconds, killed = time.perf_counter() - start, 0
    clear()
    while killed < kills:
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            with suppress(subprocess.TimeoutExpired):
                process.wait(seconds * draw.uniform(0.2, 1))
            process.kill()
        if process.returncode >= 0:  # it was done first
            seconds *= 0.9
        else:
            killed += 1
            found = _files(folder / "out").items()
            faults += [
                f"kill {killed} left a wrong {name}" for name, digest in found if whole.get(name, digest) != digest
            ]
            if killed % 2 and killed < kills:
                continue
        if (resumed := finish()) != whole:
            faults.append(f"after kill {killed}, these differ: {sorted(dict(resumed.items() ^ whole.items()))[:5]}")
        clear()
    return faults


def main(corpora: Path) -> None:
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        clips = real_corpus("librispeech", corpora.resolve(), folder).clips
        rows = [
            {"audio": c.audio, "text": c.text, "speaker": c.speaker, "age": 20 + n % 60} | c.attributes
            for n, c in enumerate(clips)
        ]
        write_csv(folder / "all.csv", rows), write_csv(folder / "few.csv", rows[:8])
        write_csv(
            folder / "items.csv",
            [{"text": c.text[:60], "instruction": "Slowly.", "audio": c.audio} for c in clips[:20]],
        )
        subprocess.run(
            [PROGRAM, "run", "all.csv", "--out", "set", "--lazy"], cwd=folder, capture_output=True, check=True
        )
        out, cache, tiny = ["--out", "out"], ["--cache", "cache"], ["--recogniser", "openai/whisper-tiny"]
        commands: list[tuple[int, list[object]]] = [
            (10, ["run", "all.csv", *out]),
            (10, ["perturb", "all.csv", *out]),
            (6, ["annotate", "all.csv", "--out", "out/m.csv", *cache]),
            (4, ["rewrite", "all.csv", "--out", "out/m.jsonl"]),
            (6, ["export", "set", "--format", "cosyvoice2", *out]),
            (2, ["audit", "set/valid.jsonl", "--out", "out/m.jsonl"]),
            (2, ["train", "set", "--steps", 30, "--save-every", 5, *out, *cache]),
            (4, ["speak", "items.csv", "--model", "embedded", *out]),
            (2, ["evaluate", "items.csv", "--no-quality", *tiny, *out, *cache]),
            (4, ["label-prompts", "few.csv", "--model", "embedded", "--seeds", 1, "--budget", 0.2, *tiny, *out]),
        ]
        for kills, words in commands:
            print(f"{words[0]}, {kills} kills:", survives_kills(words, folder, kills) or "no fault", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
