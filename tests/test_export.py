"""Exports are read back with the libraries that trainers use."""

import io

import datasets
import lhotse
import pyarrow.parquet as pq
import pytest
import soundfile

from instruct_stab.app.recipe import Recipe, run_recipe
from instruct_stab.audio.perturbations import choose_perturbations
from tests.helpers import command, corpus_of, rows_of


@pytest.fixture(scope="module")
def training_set(tmp_path_factory):
    folder = tmp_path_factory.mktemp("set")
    clips = [
        {"id": "with space", "text": "Two\nlines."},
        {"text": "你好"},
        {"seconds": 26},
        {"text": "word " * 196, "seconds": 9},
    ]
    rows = [clip | {"emotion": "sad", "split": "train"} for clip in clips] + [{"emotion": "happy", "split": "dev"}]
    slower = choose_perturbations(pitch=[], speed=[0.8], volume=[])
    run_recipe(corpus_of(folder, rows), folder / "set", Recipe(1, 0.5, perturbations=slower))
    return folder / "set"


@pytest.mark.parametrize(
    ("version", "lost"),
    [
        (2, {"clip2__speed0.8": "too long", "clip3__style1": "too many tokens", "clip3__speed0.8": "too many tokens"}),
        (3, {"clip2__speed0.8": "too long"}),
    ],
)
def test_cosyvoice_gets_its_instruction_and_loses_no_row_silently(training_set, tmp_path, version, lost):
    command("export", training_set, "--format", f"cosyvoice{version}", "--out", tmp_path, code=3)
    assert {row["id"]: row["kind"] for row in rows_of(tmp_path / "rejected.jsonl")} == lost
    shards = (tmp_path / "train/parquet/data.list").read_text().splitlines()
    rows = {row["utt"]: row for shard in shards for row in pq.read_table(shard).to_pylist()}
    assert len(rows) + len(lost) == len(source := rows_of(training_set / "train.jsonl"))
    row, instruction = rows["clip1__style1"], next(r["instruction"] for r in source if r["id"] == "clip1__style1")
    if version == 2:
        assert row["text"] == f"{instruction}<|endofprompt|>你好" and "instruct" not in row
    else:
        assert (row["text"], row["instruct"]) == ("你好", f"You are a helpful assistant. {instruction}<|endofprompt|>")
    recordings, supervisions, _ = lhotse.load_kaldi_data_dir(tmp_path / "train", 16000)
    assert {supervision.id: supervision.text for supervision in supervisions} == {n: r["text"] for n, r in rows.items()}
    for name, row in rows.items():
        assert (recordings[name].load_audio()[0] == soundfile.read(io.BytesIO(row["audio_data"]))[0]).all()


def test_parler(training_set, tmp_path):
    assert "--max_duration_in_seconds 33" in command(
        "export", training_set, "--format", "parler", "--out", tmp_path / "out"
    )
    loaded = datasets.load_dataset(str(tmp_path / "out"), cache_dir=str(tmp_path / "cache"))
    assert loaded["train"].features["audio"].sampling_rate == 16000
    for split, name in {"train": "train", "validation": "valid"}.items():
        rows = loaded[split].cast_column("audio", datasets.Audio(decode=False))
        assert [(r["text"], r["text_description"], r["audio"]["bytes"]) for r in rows] == [
            (r["text"], r["instruction"], (training_set / r["audio"]).read_bytes())
            for r in rows_of(training_set / f"{name}.jsonl")
        ]


def test_lhotse(training_set, tmp_path):
    command("export", training_set, "--format", "lhotse", "--out", tmp_path)
    cuts = lhotse.load_manifest(tmp_path / "cuts_train.jsonl.gz")
    lhotse.validate(cuts, read_data=True)
    assert [cut.supervisions[0].instruction for cut in cuts] == [
        r["instruction"] for r in rows_of(training_set / "train.jsonl")
    ]


def test_a_newer_format_is_refused(training_set, tmp_path):
    newer = (training_set / "train.jsonl").read_bytes().replace(b'"format_version":1', b'"format_version":99')
    (tmp_path / "train.jsonl").write_bytes(newer)
    assert "Upgrade" in command("export", tmp_path, "--format", "lhotse", "--out", tmp_path / "out", code=1)


@pytest.mark.parametrize(("name", "folder"), [("cosyvoice3", "train"), ("parler", "data")])
def test_exporting_again_never_removes_the_users_files(training_set, tmp_path, name, folder):
    words = ("export", training_set, "--format", name, "--out", tmp_path)
    for _ in range(2):
        command(*words, code=(0, 3))
    (tokens := tmp_path / folder / "utt2speech_token.pt").write_text("hours of work")
    assert tokens.name in command(*words, code=1) and tokens.exists()
