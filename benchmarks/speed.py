"""Every feature through the command line, a Python script and a notebook, on a small and a large input.

python -m benchmarks.speed CORPORA [FEATURE ...]

The inputs are cut from a seeded shuffle of real clips, and every run has an empty cache. The first two interfaces are
timed as whole processes, and the notebook as its one cell in a new kernel.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
import pandas as pd

from benchmarks.corpora import real_corpus
from benchmarks.perturb_speed import PROGRAM, measure
from benchmarks.prompt_speed import write_recording
from benchmarks.scale import made_corpus
from instruct_stab.app.recipe import run_recipe
from instruct_stab.corpus.records import Clip, keyed_random
from instruct_stab.corpus.store import write_csv, write_jsonl


@dataclass(frozen=True)
class Feature:
    "`{}` stands for the folder of inputs. The output is `{}/out`, or lies in it."

    sizes: tuple[int, int]  # clips of 5 s
    words: str
    call: str  # a module of the package, a space, and a call on it


_TINY = "openai/whisper-tiny"
FEATURES = {
    "run": Feature((8, 2000), "{}/manifest.csv --out {}/out", "app.recipe run_recipe('{}/manifest.csv', '{}/out')"),
    "perturb": Feature((8, 500), "{}/manifest.csv --out {}/out", "perturb perturb_corpus('{}/manifest.csv', '{}/out')"),
    "annotate": Feature(
        (8, 2000),
        "{}/manifest.csv --out {}/out/m.csv",
        "app.annotate annotate_corpus('{}/manifest.csv', '{}/out/m.csv')",
    ),
    "rewrite": Feature(
        (8, 12000),
        "{}/manifest.csv --out {}/out/r.jsonl",
        "rewrite rewrite_corpus('{}/manifest.csv', '{}/out/r.jsonl')",
    ),
    "audit": Feature(
        (8, 2000), "{}/set/train.jsonl --out {}/out/a.jsonl", "audit audit_rows('{}/set/train.jsonl', '{}/out/a.jsonl')"
    ),
    "export": Feature(
        (8, 2000), "{}/set --format cosyvoice2 --out {}/out", "app.export export_set('{}/set', 'cosyvoice2', '{}/out')"
    ),
    "train": Feature(
        (8, 500),
        "{}/set --steps 10 --out {}/out",
        "finetune train_model('{}/set', '{}/out', training=Training(steps=10))",
    ),
    "speak": Feature(
        (2, 24),
        "{}/items.csv --model embedded --out {}/out",
        "app.speak speak_items('{}/items.csv', open_speaker(), '{}/out')",
    ),
    "evaluate": Feature(
        (2, 16),
        f"{{}}/items.csv --recogniser {_TINY} --out {{}}/out",
        f"app.comparison evaluate_systems(['{{}}/items.csv'], '{{}}/out', Scoring(recogniser=Recogniser('{_TINY}')))",
    ),
    "pick-prompt": Feature(
        (6, 720), "{}/talk.flac --out {}/out/p.wav", "select_prompt pick_prompt('{}/talk.flac', '{}/out/p.wav')"
    ),
    "label-prompts": Feature(
        (3, 8),
        f"{{}}/talk.csv --model embedded --seeds 1 --budget 0.3 --recogniser {_TINY} --out {{}}/out",
        f"app.label_prompts label_prompts('{{}}/talk.csv', '{{}}/out', None, Labelling((), 1, 0.3, '{_TINY}'))",
    ),
    "train-selector": Feature(
        (8, 120), "{}/outcomes.csv --out {}/out/s", "select_prompt train_selector('{}/outcomes.csv', '{}/out/s')"
    ),
    "listening-test": Feature(
        (8, 2000), "{}/items.csv --out {}/out", "app.listening make_listening_test(['{}/items.csv'], '{}/out')"
    ),
    "review-sample": Feature(
        (8, 12000),
        "{}/audited.jsonl --out {}/out/r.xlsx",
        "people.review draw_review('{}/audited.jsonl', '{}/out/r.xlsx')",
    ),
}
_IMPORTS = {
    "Training": "training.settings",
    "open_speaker": "app.speak",
    "Scoring": "evaluate",
    "Recogniser": "scoring.recognition",
    "Labelling": "prompts.labelling",
}


def _write_inputs(folder: Path, clips: Sequence[Clip], size: int, words: str) -> None:
    if "talk" in words:
        folder.mkdir()
        write_csv(folder / "talk.csv", [{"audio": write_recording(folder / "talk.flac", clips, 5 * size)}])
        return
    rows, random = pd.read_csv(made_corpus(folder, clips, size, 5, 24000)), keyed_random(size, "scores")
    rows["score"] = [10 * random.random() for _ in range(size)]
    rows.assign(instruction="Speak slowly.").to_csv(folder / "items.csv")
    rows.assign(recording=rows.index // 4, wer=rows.score / 10, tts="any").drop(columns="speaker").to_csv(
        folder / "outcomes.csv"
    )
    audited = (
        {"attributes": {}, "instruction": f"{r.Index} {r.text}", "keep": r.score > 5, "score": r.score}
        for r in rows.itertuples()
    )
    write_jsonl(folder / "audited.jsonl", audited)
    if "/set" in words:
        run_recipe(folder / "manifest.csv", folder / "set")


def _times(name: str, feature: Feature, folder: Path) -> Iterator[tuple[str, dict[str, float]]]:
    module, call = feature.call.replace("{}", str(folder)).split(" ", 1)
    imports = {call.split("(")[0]: module} | {used: home for used, home in _IMPORTS.items() if f"{used}(" in call}
    code = "".join(f"from instruct_stab.{home} import {used}\n" for used, home in imports.items()) + f"_ = {call}"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    nbformat.write(notebook, path := folder / "timed.ipynb")
    papermill = [
        str(PROGRAM.with_name("papermill")),
        str(path),
        str(path),
        "--kernel",
        "python3",
        "--language",
        "python",
    ]
    words = [word.replace("{}", str(folder)) for word in feature.words.split()]
    for interface in ("command", "script", "notebook"):
        shutil.rmtree(folder / "out", ignore_errors=True)
        os.environ["INSTRUCT_STAB_CACHE"] = str(folder / interface)
        if interface == "notebook":
            subprocess.run(papermill, capture_output=True, check=True)
            yield interface, {"wall_seconds": nbformat.read(path, 4).cells[0].metadata.papermill.duration}
        else:
            yield (
                interface,
                measure([PROGRAM, name, *words] if interface == "command" else [sys.executable, "-c", code]),
            )


def main(corpora: Path, names: Sequence[str]) -> None:
    print(f"{'':16}{'clips':>8}{'command':>10}{'script':>10}{'notebook':>10}{'peak MB':>10}")
    for name in names or FEATURES:
        for size in FEATURES[name].sizes:
            with TemporaryDirectory() as scratch:
                clips = real_corpus("librispeech", corpora.resolve(), Path(scratch)).clips
                _write_inputs(
                    folder := Path(scratch, "in"),
                    keyed_random(1, name).sample(clips, len(clips)),
                    size,
                    FEATURES[name].words,
                )
                found = dict(_times(name, FEATURES[name], folder))
            seconds = "".join(f"{one['wall_seconds']:10.1f}" for one in found.values())
            print(f"{name:16}{size:8,}{seconds}{found['command']['peak_mb']:10,.0f}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
