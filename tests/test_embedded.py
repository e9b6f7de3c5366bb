import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.praat_prosody import praat_values
from instruct_stab.app.recipe import Recipe, run_recipe
from instruct_stab.audio.files import encode_wav
from instruct_stab.corpus.store import write_csv
from instruct_stab.training.prosody_tokens import VOICES, Prosody
from instruct_stab.tts.piper import PIPER_RATE, render
from tests.helpers import command, corpus_of, rows_of, write_rows

TEXT = "We can walk to the market if the rain holds off."


@settings(max_examples=10)
@given(st.sampled_from(list(VOICES)), st.floats(0.85, 1.25), st.floats(3.3, 6.2), st.floats(-34, -15))
def test_piper_is_brought_to_the_prosody_without_clipping(tmp_path_factory, voice, ratio, rate, loudness_db):
    samples = render(TEXT, Prosody(voice, VOICES[voice][0] * ratio, rate, loudness_db))
    (path := tmp_path_factory.getbasetemp() / "rendered.wav").write_bytes(encode_wav(samples, PIPER_RATE))
    found = praat_values(path, TEXT)
    assert found["pitch"] == pytest.approx(VOICES[voice][0] * ratio, rel=0.04) and abs(samples).max() < 1
    assert found["speed"] == pytest.approx(rate, rel=0.07) and found["volume"] == pytest.approx(loudness_db, abs=0.7)


def test_the_model_learns_from_the_audio_and_not_from_labels_or_keywords(tmp_path):
    # The clips that are labelled quiet are the loud ones.
    manifest = corpus_of(tmp_path, [{"volume": "quiet", "peak": 0.5}, {"volume": "loud", "peak": 0.06}] * 5)
    run_recipe(manifest, tmp_path / "set", Recipe(12, perturbed_share=0, valid_share=0))
    command("train", tmp_path / "set", "--out", tmp_path / "model", "--steps", 60, "--batch-size", 8)
    items = [
        {"id": level, "text": TEXT, "instruction": f"Read this in a {level} voice."} for level in ("quiet", "loud")
    ]
    soundfile.write(tmp_path / "woman.wav", render(TEXT, Prosody("female", 210, 4.5, -24)), PIPER_RATE)
    items += [items[0] | {"id": "prompted", "voice": "woman.wav"}, items[0] | {"id": "zh", "text": "你好。"}]
    said = command(
        "speak",
        write_rows(tmp_path / "items.jsonl", items),
        "--model",
        tmp_path / "model",
        "--out",
        tmp_path / "out",
        code=3,
    )
    found = {name: praat_values(tmp_path / f"out/{name}.wav", TEXT) for name in ("quiet", "loud", "prompted")}
    assert found["quiet"]["volume"] > found["loud"]["volume"] + 10
    assert found["quiet"]["pitch"] < 140 and found["prompted"]["pitch"] > 150
    assert "only English" in said and len(rows_of(tmp_path / "out/speech.jsonl")) == 4


def test_a_spreadsheet_of_items_is_spoken_under_safe_names(tmp_path):
    rows = [
        {"ID": name, "Text": "Good [[morning]].", "Instruction": ""} for name in ("007", "../x", "录音.1", "A", "a")
    ]
    command("speak", write_csv(tmp_path / "items.csv", rows), "--model", "embedded", "--out", tmp_path / "out")
    names = {path.name for path in tmp_path.rglob("*.wav") if path.parent.name == "out"}
    assert len({name.lower() for name in names}) == 5 and {"007.wav", "录音.1.wav"} <= names
