import csv
import json
from collections import Counter

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.praat_prosody import praat_values
from instruct_stab.audio.files import read_audio
from instruct_stab.audio.measures import count_syllables, measure
from instruct_stab.audio.vowel import vowel
from instruct_stab.corpus.annotation import annotate_clips
from instruct_stab.corpus.manifest import read_corpus
from instruct_stab.corpus.store import write_csv
from tests.helpers import command, contents, corpus_of, rows_of


@given(st.integers(70, 400), st.floats(-30, 0), st.floats(0, 2), st.sampled_from([16000, 22050, 48000]))
def test_measures_follow_the_sound_and_not_the_silence_around_it(hz, gain_db, padding, rate):
    sound = vowel(hz, 1.0, rate)
    padded = np.pad(sound * np.float32(10 ** (gain_db / 20)), round(padding * rate))
    found = measure(padded, rate)
    assert found.pitch_hz == pytest.approx(hz, rel=0.02) and found.seconds == pytest.approx(1, abs=0.04)
    assert found.loudness_db - measure(sound, rate).loudness_db == pytest.approx(gain_db, abs=0.2)


def test_measures_of_speech_agree_with_praat(speech):
    differences = []
    for clip in read_corpus(speech).clips:
        ours, theirs = measure(read_audio(clip.audio, 16000), 16000), praat_values(clip.audio, clip.text)
        ratios = ours.pitch_hz / theirs["pitch"], ours.rate(clip.text, "en") / theirs["speed"]
        differences.append([*np.log(ratios), ours.loudness_db - theirs["volume"]])
    assert (np.median(np.abs(differences), 0) < [0.02, 0.03, 0.3]).all()


def test_syllables_are_counted_in_mixed_text():
    assert count_syllables("我用 iPhone 打电话[breath]。", "zh") == 7
    assert count_syllables("Der Lappen liegt auf dem Eisschrank.", "de") == 8


def graded(folder, extra=lambda number: {}):
    "Thirty-six men and as many women, whose pitch, speed and volume all rise with their number."
    rows = []
    for gender, lowest in {"male": 85, "female": 165}.items():
        for number in range(36):
            samples = vowel(lowest * 1.015**number, 2 - number / 40, peak=0.05 * 1.06**number)
            soundfile.write(folder / f"{gender}{number}.wav", samples, 16000)
            rows.append({"audio": f"{gender}{number}.wav", "text": "今天的天气真好", "gender": gender} | extra(number))
    return write_csv(folder / "clips.csv", rows)


def test_labels_are_thirds_within_each_gender_and_saved_edges_carry_over(tmp_path):
    command("annotate", graded(tmp_path), "--out", out := tmp_path / "elsewhere/labelled.csv")
    clips = {clip.id: clip.attributes for clip in read_corpus(out).clips}
    assert set(Counter((labels["gender"], labels["pitch"]) for labels in clips.values()).values()) == {12}
    assert clips["male35"] == {"gender": "male", "pitch": "high", "speed": "fast", "volume": "loud"}
    assert clips["female0"] == {"gender": "female", "pitch": "low", "speed": "slow", "volume": "quiet"}
    one = write_csv(tmp_path / "one.csv", [{"audio": "male17.wav", "text": "今天的天气真好", "gender": "m"}])
    command("annotate", one, "--out", tmp_path / "one.jsonl", "--levels", out.with_suffix(".levels.json"))
    assert {rows_of(tmp_path / "one.jsonl")[0][axis] for axis in ("pitch", "speed", "volume")} == {"normal"}
    before = contents(out.parent)
    command("annotate", tmp_path / "clips.csv", "--out", out)
    assert contents(out.parent) == before


def test_contradicted_labels_are_flagged_and_reach_no_instruction(tmp_path):
    manifest = graded(tmp_path, lambda number: {"speed": {0: "Fast", 1: "slow", 35: "快"}.get(number, "")})
    assert "contradicts 2 labels" in command("annotate", manifest, "--out", tmp_path / "out.csv")
    rows = {row["id"]: row for row in csv.DictReader((tmp_path / "out.csv").read_text("utf-8").splitlines())}
    assert {name for name, row in rows.items() if row["contradiction_note"]} == {"male0", "female0"}
    assert rows["male0"]["speed"] == "Fast"
    assert "labelled fast" in command("run", manifest, "--out", tmp_path / "set", "--annotate", "--lazy", code=3)
    made = rows_of(tmp_path / "set/train.jsonl") + rows_of(tmp_path / "set/valid.jsonl")
    asked = {row["source_id"]: set(row["attributes"]) for row in made if row["axis"] == "none"}
    assert asked["male0"] == {"gender", "pitch", "volume"} and asked["male5"] == asked["male0"] | {"speed"}
    assert json.loads((tmp_path / "set/levels.json").read_text())["edges"]["speed"]["zh"]


def test_a_corpus_that_is_all_fast_has_no_slow_third_to_flag(tmp_path):
    manifest = graded(tmp_path, lambda number: {"speed": "fast", "text": "今天的天气真好" * 2})
    assert not any(one.contradictions for one in annotate_clips(read_corpus(manifest)).clips)


def test_bad_rows_are_listed_and_no_file_of_the_users_is_replaced(tmp_path):
    manifest = corpus_of(tmp_path, [{"pitch": "181.5"}, {"peak": 0}, {"audio": "lost.wav"}])
    said = command("annotate", manifest, "--out", tmp_path / "out.jsonl", code=3)
    assert "row 3" in said and "silent" in said and "lost.wav" in said
    assert [row["input_pitch_note"] for row in rows_of(tmp_path / "out.jsonl")] == ["181.5"]
    assert "is the input" in command("annotate", manifest, "--out", manifest, code=1)
    (tmp_path / "mine.csv").write_text("audio,text\n")
    assert "did not write it" in command("annotate", manifest, "--out", tmp_path / "mine.csv", code=1)
