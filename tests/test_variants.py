"""The audio is measured, with a tracker that is not ours."""

import numpy as np
import parselmouth
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.perturb_accuracy import RATES, pitch_shifts, track_pitch
from instruct_stab.audio.files import AudioError, level_db, read_audio
from instruct_stab.audio.perturbations import PAPER_PERTURBATIONS, REFERENCE, Perturbation
from instruct_stab.audio.variants import VariantMaker
from instruct_stab.audio.vowel import vowel
from instruct_stab.corpus.manifest import read_corpus
from instruct_stab.perturb import perturb_corpus
from tests.helpers import corpus_of, rows_of


@pytest.mark.parametrize(("rate", "index"), list(zip(RATES, (9, 0, 17, 12, 3, 10), strict=True)))
def test_each_variant_changes_its_own_property_only(speech, rate, index):
    make = VariantMaker(read_audio(read_corpus(speech).clips[index].audio, rate), rate, 11)
    reference = make(REFERENCE).astype(np.float32)
    track = track_pitch(reference, rate)
    for change in PAPER_PERTURBATIONS:
        asked = {"pitch": 0, "speed": 1, "volume": 0} | {change.axis: change.amount}
        variant = make(change).astype(np.float32)
        shifts = pitch_shifts(track, track_pitch(variant, rate), asked["speed"])
        assert abs(np.median(shifts) - 100 * asked["pitch"]) < 5, change
        assert np.median(np.abs(shifts - 100 * asked["pitch"])) < 10, change
        assert len(variant) * asked["speed"] == pytest.approx(len(reference), rel=1e-3)
        assert level_db(variant) - level_db(reference) == pytest.approx(asked["volume"], abs=0.05)


@pytest.mark.parametrize("hertz", [65, 110, 220])
def test_pitch_moves_and_formants_stay(hertz):
    make = VariantMaker(vowel(hertz), 16000, 11)
    before, after = (parselmouth.Sound(make(p) / 32768, 16000) for p in (REFERENCE, Perturbation("pitch", 3)))
    assert np.nanmedian(track_pitch(after.values[0], 16000)[1]) == pytest.approx(1200 * np.log2(hertz) + 300, abs=3)
    centres = [sound.to_spectrum().get_centre_of_gravity() for sound in (before, after)]
    assert centres[1] / centres[0] == pytest.approx(1, abs=0.1)  # resampling would give 1.19


changes = st.one_of(
    st.builds(Perturbation, st.just("pitch"), st.sampled_from([-6, -0.3, 0.7, 6])),
    st.builds(Perturbation, st.just("speed"), st.sampled_from([0.5, 0.77, 1.01, 2])),
)


@given(st.sampled_from([8000, 11025, 16000, 44100, 96000]), st.floats(0.1, 1.4), st.integers(0, 2**16), changes)
def test_any_signal_stays_in_bounds_and_gets_its_length(rate, seconds, seed, change):
    random, time = np.random.default_rng(seed), np.arange(int(seconds * rate)) / rate
    sweep = np.sin(2 * np.pi * np.cumsum(np.geomspace(*random.uniform(30, 1200, 2), len(time))) / rate)
    parts = [sweep, np.sign(sweep), random.normal(size=len(time)) / 4, np.zeros(len(time)), 1.0 * (sweep > 0.999)]
    choice = np.repeat(random.integers(0, len(parts), 6), len(time) // 6 + 1)[: len(time)]
    samples = np.choose(choice, parts).astype(np.float32) / 2
    try:
        variant = VariantMaker(samples, rate, 20)(change)
    except AudioError as error:
        assert error.kind in ("no pitch", "too faint")
    else:
        assert len(variant) == change.frames(len(samples))


def test_headroom_keeps_level_differences_and_nothing_clips(tmp_path):
    manifest = corpus_of(tmp_path, [{"peak": 0.05}, {"audio": "loud.wav"}])
    soundfile.write(tmp_path / "loud.wav", vowel(140, peak=2.0), 16000, "FLOAT")
    summary = perturb_corpus(manifest, tmp_path / "out").summary
    assert summary.headroom_db > 11 and summary.files == 36
    sources = {"clip0": "0.wav", "clip1": "loud.wav"}
    for row in rows_of(tmp_path / "out/variants.jsonl"):
        variant, source = (read_audio(tmp_path / p, 16000) for p in (f"out/{row['audio']}", sources[row["source_id"]]))
        boost = row["amount"] if row["axis"] == "volume" else 0
        assert level_db(variant) - level_db(source) == pytest.approx(boost - summary.headroom_db, abs=0.05)
        assert np.abs(variant).max() < 32767 / 32768


def test_any_format_rate_and_channels_give_one_format(tmp_path):
    files = {"a.flac": (48000, 2), "b.mp3": (44100, 1), "c.ogg": (22050, 2), "d.wav": (8000, 1)}
    for name, (rate, channels) in files.items():
        soundfile.write(tmp_path / name, np.tile(vowel(150, 1, rate)[:, None], channels), rate)
    perturb_corpus(corpus_of(tmp_path, [{"audio": name} for name in files]), tmp_path / "out", sample_rate=24000)
    rows = rows_of(tmp_path / "out/variants.jsonl")
    headers = [soundfile.info(tmp_path / "out" / row["audio"]) for row in rows]
    assert len(rows) == 72 and {(h.samplerate, h.channels, h.subtype) for h in headers} == {(24000, 1, "PCM_16")}
    for row in (row for row in rows if row["axis"] == "none"):
        pitch = track_pitch(*soundfile.read(tmp_path / "out" / row["audio"]))[1]
        assert 2 ** (np.nanmedian(pitch) / 1200) == pytest.approx(150, rel=0.01)


def test_unvoiced_audio_gets_no_false_pitch_label(tmp_path):
    soundfile.write(tmp_path / "hiss.wav", np.random.default_rng(0).normal(size=32000) / 10, 16000)
    result = perturb_corpus(corpus_of(tmp_path, [{"audio": "hiss.wav"}]), tmp_path / "out")
    assert {row["axis"] for row in rows_of(tmp_path / "out/variants.jsonl")} == {"none", "speed", "volume"}
    assert [reject.kind for reject in result.rejects] == ["no pitch"] * 6


@pytest.mark.parametrize("channels", [[1, 1], [1, -1], [0, 1], [0, 0, 1, 0]])
def test_dead_or_inverted_channels_and_an_offset_leave_the_speech_as_it_is(tmp_path, channels):
    voice = vowel(120, peak=0.1)
    soundfile.write(tmp_path / "a.wav", voice[:, None] * channels, 16000)
    soundfile.write(tmp_path / "offset.wav", voice + 0.2, 16000)
    for name in ("a.wav", "offset.wav"):
        assert np.abs(read_audio(tmp_path / name, 16000) - voice).max() < 1e-3
