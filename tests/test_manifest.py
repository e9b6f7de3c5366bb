import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.corpora import real_corpus
from instruct_stab.corpus.manifest import read_corpus
from instruct_stab.corpus.records import InputError
from tests.helpers import corpus_of, write_rows

CLEAN = "id,audio,text,emotion\n007,a.wav,NA,happy\nb,b.wav,你好,\nc,c.wav,Yes,happy\n"


def read(path, text, **options):
    path.write_bytes(text.encode(options.get("encoding", "utf-8")))
    clips = read_corpus(path, check_audio=False, **options).clips
    return [(clip.id, clip.audio.name, clip.text, clip.language, clip.attributes) for clip in clips]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "My corpus\n\n" + CLEAN.replace("\nb", "\n,,,\n\nb"),
        CLEAN.replace("id,audio,text,emotion", "ID,Audio Path,Transcript,Emotion"),
        CLEAN.replace("你好,", "你好,N/A"),
    ],
)
def test_a_file_as_people_save_it(tmp_path, text):
    assert read(tmp_path / "m.csv", text) == [
        ("007", "a.wav", "NA", "en", {"emotion": "happy"}),
        ("b", "b.wav", "你好", "zh", {}),
        ("c", "c.wav", "Yes", "en", {"emotion": "happy"}),
    ]


def test_another_encoding_is_named_not_guessed(tmp_path):
    (path := tmp_path / "m.csv").write_bytes(CLEAN.encode("gb18030"))
    with pytest.raises(InputError, match="row 3.*--encoding"):
        read_corpus(path)
    assert read(path, CLEAN, encoding="gb18030")[1][2] == "你好"


@given(st.lists(st.text('ab 好,;"', min_size=1).map(str.strip).filter(bool), min_size=1, max_size=5))
def test_transcripts_come_back_as_typed(tmp_path_factory, texts):
    csv.writer(buffer := io.StringIO()).writerows([("audio", "text"), *((f"{n}.wav", t) for n, t in enumerate(texts))])
    assert [clip[2] for clip in read(tmp_path_factory.mktemp("csv") / "m.csv", buffer.getvalue())] == texts


def test_bookkeeping_is_never_a_label(tmp_path):
    other = {"duration": 1.5, "chapter": "intro", "split": "train", "snr": 30, "mic_id": "left", "checked": "yes"}
    rows = [{"audio": f"{n}.wav", "text": "x", "age": 23, "texture": "raspy", "room": "hall"} | other for n in range(3)]
    corpus = read_corpus(write_rows(tmp_path / "m.jsonl", rows), check_audio=False)
    assert corpus.clips[0].attributes == {"age": "23", "room": "hall", "texture": "raspy"}
    assert read_corpus(tmp_path / "m.jsonl", ["Chapter"], check_audio=False).label_columns == ["chapter"]


def test_a_missing_column_is_named(tmp_path):
    with pytest.raises(InputError, match="`audio` and `text`.*found: clip, words"):
        read(tmp_path / "m.csv", "clip,words\na.wav,x\n")


@pytest.mark.parametrize(
    ("name", "clip", "audio", "files", "attributes"),
    [
        ("emodb", "03a01Wa", "wav/03a01Wa.wav", {}, {"emotion": "angry", "gender": "male"}),
        (
            "librispeech",
            "7-12-0000",
            "test-clean/7/12/7-12-0000.flac",
            {
                "test-clean/7/12/7-12.trans.txt": "7-12-0000 A LINE\n",
                "SPEAKERS.TXT": ";ID |SEX\n7    | F | test-clean\n",
            },
            {"gender": "F"},
        ),
        (
            "vctk",
            "p1_005_mic1",
            "wav48_silence_trimmed/p1/p1_005_mic1.flac",
            {"txt/p1/p1_005.txt": "A line.\n", "speaker-info.txt": "ID  AGE\np1  23  F    Welsh    Cardiff\n"},
            {"accent": "Welsh", "age": "23", "gender": "F"},
        ),
    ],
)
def test_the_layouts_of_the_public_releases(tmp_path, monkeypatch, name, clip, audio, files, attributes):
    monkeypatch.setattr("benchmarks.corpora._CLIP_IDS", tmp_path)
    (tmp_path / f"{name}.txt").write_text(clip)
    corpus_of(tmp_path, [{}])
    for path, content in {
        audio: (tmp_path / "0.wav").read_bytes(),
        **{p: t.encode() for p, t in files.items()},
    }.items():
        (tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name / path).write_bytes(content)
    assert [(c.id, c.attributes) for c in real_corpus(name, tmp_path, tmp_path / "work").clips] == [(clip, attributes)]


def test_placeholders_and_codes_are_no_labels(tmp_path):
    text = "audio,text,gender,age,emotion\na.wav,The word 茶 means tea.,other,-1,W\nb.wav,打开 WiFi 吧,F,30,T\n"
    assert [clip[3:] for clip in read(tmp_path / "m.csv", text)] == [("und", {}), ("zh", {"age": "30", "gender": "F"})]
