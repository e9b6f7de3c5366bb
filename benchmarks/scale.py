"""The paper's 90 hours, and ten times its rows. It needs about 35 GB of temporary disk.

python -m benchmarks.scale CORPORA [hours | rows]
"""

import json
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from itertools import islice, product
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.corpora import real_corpus
from benchmarks.perturb_speed import PROGRAM, measure
from benchmarks.prompt_speed import write_recording
from instruct_stab.corpus.records import Clip, keyed_random
from instruct_stab.corpus.store import write_csv, write_jsonl

_LABELS = {
    "emotion": ("happy", "sad", "angry", "fearful", "surprised", "neutral", "disgusted", "calm"),
    "accent": ("Scottish", "Irish", "American", "Indian", "Welsh", "Australian", "Canadian"),
    "gender": ("male", "female"),
    "speed": ("slow", "fast", ""),
    "volume": ("quiet", "loud", ""),
}
# Every row of a lazy set through the torch dataset, a clip's rows together, in two threads.
_ON_THE_FLY = """
import sys
from instruct_stab.audio.dataset import SpeechDataset
from instruct_stab.corpus.workers import in_batches, parallel_map
rows = SpeechDataset(sys.argv[1])
clips = in_batches(range(len(rows)), 18)
assert sum(parallel_map(lambda clip: sum(len(rows[n].samples) for n in clip), clips, 2, "Reading")) > 0
"""


def made_corpus(folder: Path, clips: Sequence[Clip], rows: int, seconds: float, rate: int) -> Path:
    "`rows` files, which are links to up to 200 different ones, with a label set for every 120 rows."
    (folder / "audio").mkdir(parents=True)
    distinct = [
        write_recording(folder / f"audio/{n}.flac", [*clips[n:], *clips[:n]], seconds, rate)
        for n in range(min(rows, 200))
    ]
    labels = [dict(zip(_LABELS, values, strict=True)) for values in product(*_LABELS.values())]
    labels, listed = keyed_random(0, "labels").sample(labels, max(rows // 120, 4)), []
    for number in range(rows):
        if number >= len(distinct):
            os.link(distinct[number % len(distinct)], folder / f"audio/{number}.flac")
        text = " ".join((clips[number % len(clips)].text.split() * 20)[: round(2.6 * seconds)])
        listed.append(
            {"audio": f"audio/{number}.flac", "text": text, "speaker": f"s{number % 30}"} | labels[number % len(labels)]
        )
    return write_csv(folder / "manifest.csv", listed)


def _timed(job: str, rows: int, words: Sequence[object], out: Path | None = None) -> dict[str, object]:
    found = measure(words)
    files = {} if out is None else {s.st_ino: s.st_blocks for s in map(Path.stat, [out, *out.rglob("*")])}
    print(row := {"job": job, "rows": rows, **found, "disk_gb": 512e-9 * sum(files.values())}, flush=True)
    return row


def _uncache(folder: Path) -> None:
    "Otherwise only the smaller set would be read from memory."
    os.sync()
    for path in folder.rglob("*.wav") if sys.platform == "linux" else ():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _hours(folder: Path, clips: Sequence[Clip]) -> Iterator[dict[str, object]]:
    manifest, lazy, written = made_corpus(folder, clips, 12000, 27, 24000), folder / "lazy", folder / "set"
    yield _timed("perturb --lazy", 12000, [PROGRAM, "perturb", manifest, "--out", lazy, "--lazy"], lazy)
    yield _timed("SpeechDataset", 12000, [sys.executable, "-c", _ON_THE_FLY, lazy])
    yield _timed("run", 12000, [PROGRAM, "run", manifest, "--out", written], written)


def _rows(folder: Path, clips: Sequence[Clip]) -> Iterator[dict[str, object]]:
    for rows in (12000, 120000):
        manifest = made_corpus(work := folder / str(rows), clips, rows, 1.4, 16000)
        yield _timed("rewrite", rows, [PROGRAM, "rewrite", manifest, "--out", work / "rewrites.jsonl"])
        yield _timed("run", rows, [PROGRAM, "run", manifest, "--out", work / "set"], work / "set")
        with (work / "set/train.jsonl").open() as lines:
            write_jsonl(work / "rows.jsonl", islice((r for r in map(json.loads, lines) if r["axis"] == "none"), rows))
        yield _timed("audit", rows, [PROGRAM, "audit", work / "rows.jsonl", "--out", work / "audited.jsonl"])
        for form in ("lhotse", "cosyvoice2"):
            _uncache(work / "set")
            yield _timed(
                f"export {form}", rows, [PROGRAM, "export", work / "set", "--format", form, "--out", work / form]
            )
        shutil.rmtree(work)


def main(corpora: Path, parts: Sequence[str]) -> None:
    for part in parts or ("hours", "rows"):
        with TemporaryDirectory() as scratch:
            clips = real_corpus("librispeech", corpora.resolve(), Path(scratch)).clips
            print(pd.DataFrame({"hours": _hours, "rows": _rows}[part](Path(scratch), clips)).round(1).to_string())


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
