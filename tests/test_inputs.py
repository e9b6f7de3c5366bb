"""One small corpus, as each tool writes it. Where that tool is installed, it writes the files."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from instruct_stab.app.recipe import run_recipe
from instruct_stab.audio.files import read_audio
from instruct_stab.audio.measures import measure
from instruct_stab.audio.vowel import vowel
from instruct_stab.corpus.manifest import read_corpus
from instruct_stab.corpus.records import InputError
from instruct_stab.corpus.store import write_csv
from instruct_stab.tables.cells import Wanted
from instruct_stab.tables.files import read_table
from tests.helpers import command, rows_of, write_rows

IDS, PITCHES, TEXTS = ["007", "008", "009"], [110, 160, 220], ["NA", '"Well," she said', "Yes"]
EMOTIONS = ["happy", "HAPPY ", "happy"]


@pytest.fixture
def frame(tmp_path):
    (tmp_path / "wavs").mkdir()
    for name, hz in zip(IDS, PITCHES, strict=True):
        soundfile.write(tmp_path / f"wavs/{name}.wav", vowel(hz), 16000)
    soundfile.write(tmp_path / "talk.flac", np.concatenate([vowel(hz) for hz in PITCHES]), 16000)
    return pd.DataFrame({"id": IDS, "audio": [f"wavs/{name}.wav" for name in IDS], "text": TEXTS, "emotion": EMOTIONS})


def check(corpus, **labels):
    assert not corpus.rejects and [(clip.id, clip.text) for clip in corpus.clips] == list(zip(IDS, TEXTS, strict=True))
    heard = [measure(read_audio(clip.audio, 16000), 16000).pitch_hz for clip in corpus.clips]
    assert heard == pytest.approx(PITCHES, rel=0.02) and {clip.seconds for clip in corpus.clips} == {1}
    assert all(clip.attributes == labels for clip in corpus.clips)
    return corpus


@pytest.mark.parametrize("name", ["m.csv", "m.tsv", "m.xlsx", "m.jsonl", "m.jsonl.gz", "m.json", "m.parquet"])
def test_tables(tmp_path, frame, name):
    frame, path = frame.rename(columns={"audio": "Audio Path", "text": "文本"}), tmp_path / name
    {
        "csv": lambda: frame.to_csv(path, index=False),
        "tsv": lambda: frame.to_csv(path, sep="\t"),
        "xlsx": lambda: frame.to_excel(path, index=False, startrow=2, startcol=1),
        "jsonl": lambda: frame.to_json(path, orient="records", lines=True),
        "json": lambda: frame.to_json(path, orient="records", indent=2),
        "parquet": lambda: frame.to_parquet(path),
    }[name.split(".")[1]]()
    check(read_corpus(path), emotion="happy")


def test_a_data_frame(tmp_path, frame, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert [c.attributes.get("age") for c in read_corpus(frame.assign(age=[23, None, 40])).clips] == ["23", None, "40"]
    check(read_corpus(frame.set_index("id")), emotion="happy")
    assert sum(run_recipe(frame, "set").summary.clips.values()) == 3


def test_any_column_can_be_mapped(tmp_path, frame):
    frame.rename(columns={"audio": "take", "emotion": "label", "text": "clean"}).assign(text="x").to_csv(
        path := tmp_path / "m.csv"
    )
    assert "--column audio=NAME" in command("run", path, "--out", tmp_path / "set", code=1)
    mapped = ["--column", "audio=Take", "--column", "text=clean", "--column", "emotion=label"]
    assert "`lable`" in command("run", path, "--out", tmp_path / "set", *mapped, "--column", "age=lable", code=1)
    command("run", path, "--out", tmp_path / "set", *mapped, "--valid-share", 0, "--perturbed-share", 0)
    assert {(r["text"], r["attributes"]["emotion"]) for r in rows_of(tmp_path / "set/train.jsonl")} == {
        (t, "happy") for t in TEXTS
    }


@pytest.mark.parametrize("form", ["memory", "disk", "parquet"])
def test_a_hugging_face_dataset(tmp_path, frame, form):
    import datasets

    audio = [{"bytes": (tmp_path / path).read_bytes(), "path": path} for path in frame.audio]
    rows = datasets.Dataset.from_dict({"audio": audio[::-1], "text": TEXTS[::-1], "emotion": [1, 1, 1]})
    rows = rows.cast_column("emotion", datasets.ClassLabel(names=["sad", "happy"])).select([2, 1, 0])
    rows = rows.cast_column("audio", datasets.Audio(decode=False))
    source = rows if form == "memory" else tmp_path / "hub"
    if form == "disk":
        datasets.DatasetDict(dev=rows.select([0, 1]), train=rows.select([2])).save_to_disk(source)
    if form == "parquet":
        (source / "data").mkdir(parents=True)
        rows.select([0, 1]).to_parquet(source / "data/dev-00000-of-00001.parquet")
        rows.select([2]).to_parquet(source / "data/train-00000-of-00001.parquet")
    corpus = check(read_corpus(source), emotion="happy")
    assert [clip.split for clip in corpus.clips] == (["", "", ""] if form == "memory" else ["dev", "dev", "train"])


def test_audio_folders(tmp_path, frame):
    for name, text in zip(IDS, TEXTS, strict=True):
        (tmp_path / f"wavs/{name}.lab").write_text(f"{text}\n")
    check(read_corpus(tmp_path / "wavs"))
    frame.assign(file_name=frame.id + ".wav")[["file_name", "text"]].to_csv(tmp_path / "wavs/metadata.csv", index=False)
    check(read_corpus(tmp_path))


def kaldi(folder, **files):
    folder.mkdir(parents=True)
    for name, values in files.items():
        lines = values if isinstance(values, str) else "".join(f"{i} {v}\n" for i, v in zip(IDS, values, strict=True))
        (folder / name.replace("wav_", "wav.")).write_text(lines)
    return folder


def test_a_kaldi_folder_with_segments(tmp_path, frame):
    files = {"wav_scp": "talk  ./talk.flac\n", "segments": ["talk 0 1", "talk 1.00 2.00", "talk 2 -1"], "text": TEXTS}
    folder = kaldi(tmp_path / "data/train", **files, utt2spk=["a"] * 3, spk2gender="a f\n", utt2dur=[1] * 3)
    assert check(read_corpus(folder, audio_root=tmp_path), gender="f").clips[0].speaker == "a"
    (folder / "wav.scp").write_text(f"talk {tmp_path}/talk.flac\n")
    command("annotate", folder, "--out", tmp_path / "labelled.csv", code=(0, 3))
    check(read_corpus(tmp_path / "labelled.csv", labels=()))
    command("run", folder, "--out", tmp_path / "set", "--lazy", "--valid-share", 0, "--perturbed-share", 0)
    command("export", tmp_path / "set", "--format", "lhotse", "--out", tmp_path / "cuts")
    made = {
        round(measure(read_audio(c.audio, 16000), 16000).pitch_hz, -1) for c in read_corpus(tmp_path / "cuts").clips
    }
    assert made == set(PITCHES)


def test_a_pipeline_is_never_run(tmp_path, frame):
    wavs = [f"touch {tmp_path}/ran; cat wavs/007.wav |", "wavs/008.wav", "wavs/009.wav"]
    folder = kaldi(tmp_path / "data/train", wav_scp=wavs, text=TEXTS, utt2emo=EMOTIONS)
    said = command("run", folder, "--out", tmp_path / "set", code=3)
    assert "train/wav.scp, row 1 (id 007)" in said and "never run" in said and "save_audios" in said
    assert not (tmp_path / "ran").exists() and len(read_corpus(folder, check_audio=False).clips) == 3


def test_lhotse(tmp_path, frame):
    import lhotse

    talk = soundfile.read(tmp_path / "talk.flac")[0]
    soundfile.write(tmp_path / "call.wav", np.stack([talk[::-1], talk], 1), 16000)
    recordings = lhotse.RecordingSet([lhotse.Recording.from_file(tmp_path / "call.wav")])
    supervisions = lhotse.SupervisionSet(
        [
            lhotse.SupervisionSegment(i, "call", n, 1, 1, TEXTS[n], custom={"emotion": "happy"})
            for n, i in enumerate(IDS)
        ]
    )
    (folder := tmp_path / "manifests").mkdir()
    cuts = lhotse.CutSet.from_manifests(recordings, supervisions).trim_to_supervisions().to_eager()
    for name, manifest in {"recordings": recordings, "supervisions": supervisions, "cuts": cuts}.items():
        manifest.to_file(folder / f"calls_{name}.jsonl.gz")
    for source in (folder, *folder.iterdir()):
        check(read_corpus(source), emotion="happy")
    cuts.perturb_speed(1.1).to_file(tmp_path / "fast.jsonl")
    with pytest.raises(InputError, match="changed as it loads"):
        read_corpus(tmp_path / "fast.jsonl")


def test_times_mean_a_part_only_where_they_must(tmp_path, frame):
    rows = [
        {"id": i, "audio_filepath": "talk.flac", "text": TEXTS[n], "offset": n, "duration": 1.0}
        for n, i in enumerate(IDS)
    ]
    check(read_corpus(write_rows(tmp_path / "nemo.json", rows)))
    frame.assign(start=[50, 60, 70], end=[51, 61, 71]).to_csv(path := tmp_path / "m.csv")
    check(read_corpus(path), emotion="happy")
    frame.assign(audio="talk.flac", start=[0, 1, 2000], end=[1, 2, 3000]).to_csv(path)
    assert "row 4 (id 009): talk.flac#t=2000,3000 is no part" in str(*read_corpus(path).rejects)


@pytest.mark.parametrize(
    "line",
    [
        "{id}|{text}|{text}",
        "{id}|{text}",
        "wavs/{id}.wav|{text}",
        "wavs/{id}.wav|12|{text}",
        "wavs/{id}.wav|{text}|12",
        "wavs/{id}.wav|12|EN|{text}",
    ],
)
def test_file_lists(tmp_path, frame, line):
    path = tmp_path / ("filelists/train.txt" if "/" in line else "metadata.csv")
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(line.format(**row) + "\r\n" for row in frame.to_dict("records")))
    assert check(read_corpus(path)).clips[0].speaker == "12" * ("12" in line)


@pytest.mark.parametrize("name", ["m.xlsx", "m.parquet", "m.jsonl.gz", "m.xls"])
def test_a_damaged_table_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(gzip.compress(json.dumps({"audio": "a.wav"}).encode())[:20])
    with pytest.raises(InputError, match=name):
        read_corpus(tmp_path / name)


@given(st.text("=+-@'(|a ", min_size=1).map(str.strip).filter(bool))
def test_our_csv_holds_no_formula_and_reads_back_as_typed(tmp_path_factory, text):
    path = write_csv(tmp_path_factory.mktemp("csv") / "m.csv", [{"text": text, "format_version": 1}])
    assert path.read_text().splitlines()[1][0] not in "=@"
    assert read_table(path, Wanted(["text"], {})).rows[0][1]["text"] == text


def texts_of(path, content):
    path.write_text(content, encoding="utf-8")
    return [(clip.text, clip.speaker) for clip in read_corpus(path, check_audio=False).clips]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('audio,text,speaker\na.wav,"Well, hi\nthere, you",s\n', [("Well, hi\nthere, you", "s")]),
        ('audio,text\na.wav,"Open\nb.wav,shut"\n', [('"Open', ""), ('shut"', "")]),
        ('path\tsentence\tup_votes\tdown_votes\na.mp3\t"Hi"\t2\t0\n', [('"Hi"', "")]),
        ("a.wav|paimon_cn|你好。\nb.wav|paimon_cn|不错。\n", [("你好。", "paimon_cn"), ("不错。", "paimon_cn")]),
        ("My list\n\na.wav\tHi.\n", [("Hi.", "")]),
        ("a.wav|No. 5 is here|Number 5 is here|2.5\n", [("Number 5 is here", "")]),
    ],
)
def test_text_that_could_be_misread(tmp_path, content, expected):
    assert texts_of(tmp_path / "m.txt", content) == expected


def test_labels_as_people_type_them(tmp_path):
    (tmp_path / "m.csv").write_text("audio,text,emotion,age\na,x,happy.,23.0\nb,x,ｈａｐｐｙ,２３\n", encoding="utf-8")
    assert [c.attributes for c in read_corpus(tmp_path / "m.csv", check_audio=False).clips] == [
        {"age": "23", "emotion": "happy"}
    ] * 2


def test_clips_that_are_already_cut_and_times_in_milliseconds(tmp_path, frame):
    frame.assign(offset=35.2, duration=1).to_json(tmp_path / "m.jsonl", orient="records", lines=True)
    frame.assign(audio="talk.flac", start_ms=[0, 1000, 2000], end_ms=[1000, 2000, 3000]).to_csv(tmp_path / "m.csv")
    for name in ("m.jsonl", "m.csv"):
        check(read_corpus(tmp_path / name), emotion="happy")


def test_every_split_of_a_folder_is_read_and_no_stale_shard(tmp_path, frame):
    import datasets

    frame = frame.assign(audio="../../" + frame.audio)
    for name, rows in {"dev/metadata.jsonl": frame[:1], "train/metadata.csv": frame[1:]}.items():
        (path := tmp_path / "hub" / name).parent.mkdir(parents=True)
        rows.to_csv(path) if "csv" in name else rows.to_json(path, orient="records", lines=True)
    assert [clip.split for clip in check(read_corpus(tmp_path / "hub"), emotion="happy").clips] == [
        "dev",
        "train",
        "train",
    ]
    (rows := datasets.Dataset.from_pandas(frame)).save_to_disk(tmp_path / "saved", num_shards=3)
    rows.select([0]).save_to_disk(tmp_path / "saved")
    assert len(read_corpus(tmp_path / "saved", check_audio=False).cells) == 1


def test_nameless_embedded_audio_has_the_same_ids_unread(tmp_path, frame):
    frame.drop(columns="id").assign(audio=[(tmp_path / path).read_bytes() for path in frame.audio]).to_parquet(
        path := tmp_path / "m.parquet"
    )
    unread, read = ([clip.id for clip in read_corpus(path, check_audio=on).clips] for on in (False, True))
    assert unread == read and len(read) == 3
