import base64
import io
import json
import shutil
from contextlib import closing

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.scripted_server import Answer, serve
from instruct_stab.app.label_prompts import label_prompts
from instruct_stab.audio.files import encode_wav, level_db, read_audio
from instruct_stab.corpus.manifest import read_corpus
from instruct_stab.corpus.records import InputError
from instruct_stab.corpus.store import write_csv
from instruct_stab.prompts.activity import FRAME_SECONDS, Activity
from instruct_stab.prompts.labelling import Labelling
from instruct_stab.prompts.outcomes import Outcome, Outcomes, Prompt, read_outcomes
from instruct_stab.prompts.picking import rank_recording
from instruct_stab.prompts.selectors import read_selector
from instruct_stab.prompts.stretches import cut_prompts, group_recordings
from instruct_stab.prompts.voices import open_speaker_encoder
from instruct_stab.prompts.windows import candidate_windows
from instruct_stab.select_prompt import choose_selector, pick_prompt, train_selector
from instruct_stab.tts.cloners import Tts
from instruct_stab.tts.items import Item
from instruct_stab.tts.piper import PIPER_RATE, plain_speech
from tests.helpers import STAND_IN, command, kill_when, rows_of

TINY, SENTENCE = "openai/whisper-tiny", "The lamp is on the table."


@pytest.fixture(scope="module")
def sentences(speech):
    "One voice's clips."
    return [read_audio(clip.audio, 16000) for clip in read_corpus(speech).clips if clip.speaker == "john"]


def recording(path, clips, rate=16000):
    soundfile.write(path, np.concatenate([np.pad(clip, 4000) for clip in clips]), rate)
    return path


def noisy(samples, snr_db, seed=0):
    noise = np.random.default_rng(seed).standard_normal(len(samples), np.float32)
    return (samples + noise * 10 ** ((level_db(samples) - snr_db) / 20)).clip(-1, 1)


def test_a_prompt_is_cut_in_pauses_from_the_clean_part(tmp_path, sentences):
    tune = 0.3 * np.sin(np.cumsum(np.repeat([0.1, 0, 0.13, 0, 0.17, 0] * 4, 6000)))
    before = [tune, noisy(np.concatenate(sentences[:3]), 8)]
    path = recording(tmp_path / "talk.flac", [*before, *sentences[3:6], (30 * sentences[6]).clip(-1, 1)])
    said = command("pick-prompt", path, "--out", tmp_path / "p.wav", "--model", "f5-tts", "--recogniser", TINY)
    assert (
        "clean speech bounded by pauses" in said
        and "No trained selector was used for f5-tts" in said
        and "--probe" in said
    )
    best, samples = (
        json.loads((tmp_path / "p.ranking.json").read_bytes())["ranking"][0],
        soundfile.read(tmp_path / "p.wav")[0],
    )
    start, end = (sum(len(clip) + 8000 for clip in clips) / 16000 for clips in (before, before + sentences[3:6]))
    assert start - 0.3 < best["start"] < best["end"] < end + 0.3 and 3 <= len(samples) / 16000 <= 10
    assert max(level_db(samples[:400]), level_db(samples[-400:])) < level_db(samples) - 20
    assert (tmp_path / "p.txt").read_text().strip() == best["text"] and len(best["text"].split()) > 6


@given(st.lists(st.tuples(st.integers(1, 400), st.integers(1, 60)), min_size=1, max_size=30))
def test_windows_hold_speech_and_never_cut_it(runs):
    chances = np.concatenate([np.repeat([1.0, 0.0], run) for run in runs])
    activity = Activity(len(chances) * FRAME_SECONDS, 60 * chances - 80, chances, chances < 0)
    for window in candidate_windows(activity):
        assert 2.99 <= window.end - window.start <= 10.01 and 0 <= window.start < window.end <= activity.seconds + 0.001
        frames = chances[window.frames]
        assert frames.any() and not (window.in_pauses and (frames[0] or frames[-1]))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (np.zeros(80000), "is silent"),
        (noisy(np.full(80000, 0.1), 0), "speech"),
        (np.ones(40000) / 9, "needs 3 s"),
        (None, "cannot be decoded"),
    ],
)
def test_what_holds_no_prompt(tmp_path, content, cause):
    (tmp_path / "in.wav").write_bytes(b"some notes" if content is None else encode_wav(content, 16000))
    with pytest.raises(InputError, match=cause):
        pick_prompt(tmp_path / "in.wav", tmp_path / "p.wav")
    assert [path.name for path in tmp_path.iterdir()] == ["in.wav"]


def test_no_file_of_the_users_is_replaced(tmp_path, sentences):
    path = recording(tmp_path / "talk.wav", sentences[:3])
    (tmp_path / "notes.txt").write_text("mine")
    for name, cause in {"talk.wav": "is the recording", "notes.wav": "did not write it"}.items():
        with pytest.raises(InputError, match=cause):
            pick_prompt(path, tmp_path / name)


def test_a_selector_serves_only_its_own_tts():
    assert choose_selector(None) == choose_selector(None, "chatterbox") == "rule"
    shipped = choose_selector(None, "embedded").lineage
    assert shipped.tts == "embedded" and shipped.held_out_gain[1] > 0
    assert choose_selector(None, Tts("embedded", "http://localhost:1/v1").name) == "rule"
    with pytest.raises(InputError, match="trained for embedded, and not for chatterbox"):
        choose_selector("embedded", "chatterbox")


def test_the_anchor_lies_two_seconds_from_the_papers_windows(tmp_path, sentences):
    path = recording(tmp_path / "talk.wav", [clip * (1 - n / 40) for n, clip in enumerate(sentences * 2)])
    clips = read_corpus(write_csv(tmp_path / "m.csv", [{"audio": path}]), recordings=True).clips
    prompts, whole = cut_prompts(*group_recordings(clips), tmp_path, "paper"), soundfile.read(path)[0]

    def place(file):
        from scipy.signal import correlate

        part = soundfile.read(file)[0]
        distances = correlate(whole**2, np.ones(len(part)), "valid") - 2 * correlate(whole, part, "valid")
        return distances.argmin() / 16000

    assert sorted(prompt.seconds for prompt in prompts) == [3] * 10 + [5] * 6 + [10] * 3
    assert place(prompts[0].anchor) - (place(prompts[-1].audio) + 10) == pytest.approx(2)


@pytest.mark.parametrize("name", ["embedded", "embedded-cepstral"])
def test_the_embedded_tts_takes_the_prompts_voice(speech, name):
    clips, embed = read_corpus(speech).clips, open_speaker_encoder()
    with Tts(name).speaker() as speaker:
        outputs = [speaker.speak(Item("a", SENTENCE, "", "en", voice=clips[n].audio), 0)[0] for n in (0, 16)]
        again, other = (speaker.speak(Item("a", SENTENCE, "", "en", voice=clips[16].audio), s)[0] for s in (0, 1))
    women = np.stack([embed(read_audio(clips[n].audio, 16000)) for n in (1, 17)])
    assert embed(outputs[1]) @ women[1] > embed(outputs[0]) @ women[1] + 0.03
    assert np.array_equal(outputs[1], again) and not np.array_equal(again, other)


@pytest.mark.parametrize(
    ("model", "reads"),
    [
        ("qwen3-tts", "Hi."),
        ("F5-TTS", "Hi."),
        ("chatterbox", ""),
        (2, "Hi."),
        (3, "You are a helpful assistant.<|endofprompt|>Hi."),
    ],
)
def test_each_system_gets_its_own_call(tmp_path, sentences, monkeypatch, model, reads):
    monkeypatch.setenv("STAND_IN_LOG", str(tmp_path / "log"))
    (tmp_path / "llm.pt").touch(), (tmp_path / f"cosyvoice{model}.yaml").touch()
    item = Item("a", SENTENCE, "", "en", voice=recording(tmp_path / "v.wav", sentences[:1]), voice_text="Hi.")
    with closing(Tts(str(tmp_path) if model in (2, 3) else model, checkout=STAND_IN)) as tts, tts.speaker() as speaker:
        samples, rate = speaker.speak(item, 0)
    assert len(samples) / rate == 1.2 and rows_of(tmp_path / "log") == [reads + SENTENCE]


def test_a_model_folder_runs_no_code(tmp_path, cosyvoice, sentences):
    (shutil.copytree(cosyvoice, tmp_path / "m") / "cosyvoice2.yaml").write_text("a: !new:cosyvoice.llm.llm.os.Getcwd\n")
    item = Item("a", SENTENCE, "", "en", voice=recording(tmp_path / "v.wav", sentences[:1]))
    with (
        closing(Tts(str(tmp_path / "m"), checkout=STAND_IN)) as tts,
        tts.speaker() as s,
        pytest.raises(InputError, match="would run"),
    ):
        s.speak(item, 0)


def prompt_seconds(call):
    return soundfile.info(io.BytesIO(base64.b64decode(call.json["ref_audio"].split(",")[1]))).duration


def needs_a_long_prompt(call):
    "It says the words from a prompt of over 4 s, and nothing from any other."
    assert call.json["ref_text"]
    return Answer(encode_wav(plain_speech(call.json["input"], "male") * (prompt_seconds(call) > 4), PIPER_RATE))


def test_labelling_pays_once_and_counts_failed_calls_apart(tmp_path, sentences):
    manifest = write_csv(
        tmp_path / "m.csv",
        [
            {"audio": recording(tmp_path / "a.wav", sentences[:6])},
            {"audio": recording(tmp_path / "b.wav", sentences[:1])},
        ],
    )
    (tmp_path / "s.txt").write_text(f"{SENTENCE}\nPlease leave the parcel\n")  # the recording says the second
    refused = []

    def script(call):
        refused.append(len(refused) == 5)
        return Answer({"error": "no"}, 400) if refused[-1] else needs_a_long_prompt(call)

    with serve(script) as served:
        words = [
            "label-prompts",
            manifest,
            "--model",
            "m",
            "--tts-url",
            served.url,
            "--out",
            tmp_path / "out",
            "--jobs",
            1,
        ]
        words += ["--sentences", tmp_path / "s.txt", "--seeds", 2, "--windows", "paper", "--recogniser", TINY]
        kill_when(lambda: len(list(tmp_path.glob("out/speech/*/*.flac"))) >= 3, *words)
        with pytest.raises(InputError, match="did not finish"):
            read_outcomes(tmp_path / "out")
        assert "row 3 (id b): 3 s of speech is too little" in command(*words, code=3)
        command(*words, code=3)
    rows = read_outcomes(tmp_path / "out").rows
    assert {row.sentence for row in rows} == {SENTENCE} and len(rows) == 2 * len({row.prompt for row in rows}) >= 14
    assert len(served.calls) <= len(rows) + 2 and len(rows_of(tmp_path / "out/rejected.jsonl")) == 1
    for row in rows:
        assert (row.wer, row.failed) == ((0, False) if row.prompt.seconds > 4 else (1, True))
        assert row.quality is None if row.failed else row.quality > 2.5 and row.similarity > 0.7


def test_an_adaptive_budget_leaves_bad_prompts(tmp_path, sentences):
    manifest = write_csv(tmp_path / "m.csv", [{"audio": recording(tmp_path / "a.wav", sentences)}])
    with serve(needs_a_long_prompt) as served:
        labelling = Labelling((SENTENCE,), 5, 1 / 3, TINY)
        rows = label_prompts(manifest, tmp_path / "out", Tts("m", served.url), labelling, windows="paper").rows
    prompts = list(tmp_path.glob("out/prompts/*/[0-9]*.wav"))
    assert len(served.calls) == len(rows) == -(-5 * len(prompts) // 3) and np.mean([row.failed for row in rows]) < 0.25


def test_probing_overrules_the_rule(tmp_path, sentences):
    path = recording(tmp_path / "talk.wav", sentences[:4])
    favourite = rank_recording(path)[0]

    def script(call):
        is_favourite = abs(prompt_seconds(call) - (favourite.end - favourite.start)) < 0.01
        return Answer(encode_wav(plain_speech("Quite other words." if is_favourite else SENTENCE, "male"), PIPER_RATE))

    with serve(script) as served:
        probe = Labelling((SENTENCE,), 2, recogniser=TINY)
        picked = pick_prompt(path, tmp_path / "p.wav", tts=Tts("m", served.url), probe=probe, top=3, recogniser=TINY)
    assert picked.ranking[2].score == favourite.score
    assert picked.trained_for == "m" and len(served.calls) == 6 and picked.ranking[0].wer < 0.3 < picked.ranking[2].wer


@pytest.fixture(scope="module")
def planted(tmp_path_factory, speech):
    "Twenty recordings, in which a muffled prompt makes more errors."
    from scipy.signal import lfilter

    folder, random, rows = tmp_path_factory.mktemp("planted"), np.random.default_rng(0), []
    clips = [read_audio(clip.audio, 16000)[:24000] for clip in read_corpus(speech).clips]
    for name, number in np.ndindex(20, 6):
        muffling, samples = random.uniform(0, 0.95), clips[name % 3 * 8 + random.integers(8)]
        soundfile.write(
            audio := folder / f"{name}-{number}.wav", lfilter([1 - muffling], [1, -muffling], samples), 16000
        )
        wer = max(0.4 * muffling + random.normal(0, 0.05), 0)
        rows.append(Outcome(Prompt(f"r{name}", f"s{name}", audio), "", 0, round(wer, 4), False))
    return folder, rows


def test_a_planted_effect_is_learned_from_a_users_table(planted, tmp_path):
    folder, rows = planted
    table = [
        {"Recording": r.prompt.recording, "Prompt Audio": r.prompt.audio.name, "WER": f"{r.wer:.2%}"} for r in rows
    ]
    words = "train-selector", write_csv(folder / "table.csv", table), "--out", tmp_path / "s", "--cache", folder
    assert "give --model" in command(*words, code=1)
    assert "trained for f5-tts" in command(*words, "--model", "F5-TTS")
    lineage = read_selector(tmp_path / "s").lineage
    assert lineage.held_out_gain[1] > 0.05 and lineage.measures == ["wer", "failed"]  # the best prompt gains 0.14


def test_shuffled_outcomes_teach_nothing(planted, tmp_path):
    folder, rows = planted
    gains = []
    for seed in range(4):
        shuffled = np.random.default_rng(seed).permutation([row.wer for row in rows])
        outcomes = Outcomes(
            "m", [Outcome(row.prompt, "", 0, wer, False) for row, wer in zip(rows, shuffled, strict=True)]
        )
        gains.append(train_selector(outcomes, tmp_path / "s", cache=folder).lineage.held_out_gain[0])
    assert abs(np.mean(gains)) < 0.025


def test_an_x_vector_model_as_speaker_encoder(tmp_path, sentences):
    from transformers import Wav2Vec2FeatureExtractor, WavLMConfig, WavLMForXVector

    sizes = {
        "hidden_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "conv_dim": [16] * 7,
        "xvector_output_dim": 8,
    }
    WavLMForXVector(WavLMConfig(**sizes)).save_pretrained(tmp_path)
    Wav2Vec2FeatureExtractor().save_pretrained(tmp_path)
    vector = open_speaker_encoder(str(tmp_path))(sentences[0][:3000])
    assert vector.shape == (8,) and np.linalg.norm(vector) == pytest.approx(1)


def test_checkpoints_of_one_name_are_told_apart(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "last.pt").write_text(name)
    first, second = (Tts(f"f5-tts:{tmp_path / name}/last.pt").name for name in "ab")
    assert first != second and Tts(first).name == first


def test_a_faint_recording_in_an_unstated_language(tmp_path, sentences):
    path = recording(tmp_path / "talk.wav", [clip / 100 for clip in sentences[:2]])
    assert pick_prompt(path, tmp_path / "p.wav", top=1, recogniser=TINY).language == "en"
    assert level_db(read_audio(tmp_path / "p.wav", 16000)) > -30
