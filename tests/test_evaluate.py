import base64
import csv
import io
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from transformers import pipeline

from benchmarks.judge_validation import judge_variants
from benchmarks.scripted_server import completion, serve
from instruct_stab.app.comparison import evaluate_systems
from instruct_stab.audio.files import read_audio
from instruct_stab.audio.vowel import vowel
from instruct_stab.corpus.manifest import read_corpus
from instruct_stab.evaluate import Scoring, score_items
from instruct_stab.scoring.listening import OFFICIAL_MARKER
from instruct_stab.scoring.quality import dnsmos
from instruct_stab.scoring.recognition import Recogniser
from instruct_stab.scoring.scores import Scored, estimate
from instruct_stab.scoring.transcripts import count_errors
from instruct_stab.tts.items import Item
from tests.helpers import command, rows_of, write_rows

WHISPER = "openai/whisper-tiny"
ONLY_JUDGED = Scoring(recogniser=None, quality=False)
NO_MODELS = ["--recogniser", "none", "--no-quality"]


def summary_of(folder):
    return json.loads((folder / "summary.json").read_bytes())


@pytest.mark.parametrize(
    ("text", "heard", "language"),
    [
        ("他说：“2023年有两千人。”", "他說 二〇二三年有2000人", "zh"),
        ("涨了百分之十五，OK？", "漲了15% ok", "zh"),
        ("DOCTOR LEE (MY FRIEND) PAID TWENTY-FIVE DOLLARS", "Dr. Lee, my friend, paid $25.", "en"),
        ("I don’t [breath] know.", "I do not know", "en"),
    ],
)
def test_script_punctuation_and_numbers_are_no_errors(text, heard, language):
    assert count_errors(text, heard, language).character_errors == 0 < count_errors(text, heard[2:], language)[0]


@given(st.text(max_size=40), st.sampled_from(["en", "zh", "de"]))
def test_any_text_equals_itself(text, language):
    errors = count_errors(text, text, language)
    assert (errors.character_errors, errors.word_errors) == (0, 0)


def test_bad_audio_is_counted_and_named_and_a_rerun_loads_no_model(speech, tmp_path, monkeypatch):
    clip = read_corpus(speech).clips[0]
    shutil.copy(clip.audio, tmp_path / "good.wav")
    soundfile.write(tmp_path / "silent.wav", np.zeros(16000), 16000)
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), 16000)
    (tmp_path / "corrupt.wav").write_text("no audio")
    names = ("good", "silent", "empty", "corrupt", "missing")
    rows = [{"id": name, "text": clip.text, "instruction": "Speak slowly.", "audio": f"{name}.wav"} for name in names]
    file = write_rows(tmp_path / "system.jsonl", rows)
    said = command("evaluate", file, "--out", tmp_path / "out", "--recogniser", WHISPER, code=3)
    summary = summary_of(tmp_path / "out")
    assert summary["faults"] == {f"{name} audio": 1 for name in names[1:]} and all(
        f"{n}.wav" in said for n in names[1:]
    )
    assert [summary[name] for name in ("accuracy", "accuracy_strict", "coverage", "missing")] == [0.5, 0.2, 0.4, 1]
    assert summary["cer"] == pytest.approx(0.5, abs=0.05) and summary["cer_strict"] == pytest.approx(0.8, abs=0.03)
    assert summary["judge"] == "acoustic" and summary["dnsmos"] > 2.5
    monkeypatch.setattr("transformers.AutoTokenizer.from_pretrained", None)
    monkeypatch.setattr("speechmos.dnsmos.run", None)
    evaluate_systems([file], tmp_path / "again", Scoring(recogniser=Recogniser(WHISPER)))
    assert summary_of(tmp_path / "again") == summary


def test_long_clips_are_heard_whole_and_a_spoken_instruction_is_noticed(speech, tmp_path):
    clips = read_corpus(speech).clips[:14]
    parts = [np.pad(read_audio(clip.audio, 16000), 4000) for clip in clips]
    soundfile.write(tmp_path / "long.wav", np.concatenate(parts), 16000)
    soundfile.write(tmp_path / "leak.wav", np.concatenate(parts[:2]), 16000)
    assert sum(map(len, parts)) > 45 * 16000
    items = [
        Item("long", " ".join(clip.text for clip in clips), "Sound bored.", "en", audio=tmp_path / "long.wav"),
        Item("leak", clips[1].text, clips[0].text, "en", audio=tmp_path / "leak.wav"),
    ]
    long, leak = score_items(items, Scoring(recogniser=Recogniser(WHISPER), quality=False))
    assert long.word_errors < 0.1 * long.words and (long.spoken_aloud, leak.spoken_aloud) == (False, True)


def test_a_recognisers_loop_is_not_the_speakers_but_a_real_repeat_is(speech, tmp_path, monkeypatch):
    clip, recogniser = read_corpus(speech).clips[1], Recogniser(WHISPER)
    soundfile.write(tmp_path / "thrice.wav", np.tile(np.pad(read_audio(clip.audio, 16000), 4000), 3), 16000)
    (repeated,) = recogniser.transcribe([tmp_path / "thrice.wav"], ["en"])
    assert not repeated.looped and repeated.text.lower().count("evening") >= 2
    tokenizer, _, model = recogniser.loaded
    generate, calls = model.generate, []

    def looping_at_first(max_new_tokens, **options):
        calls.append(written := generate(max_new_tokens=max_new_tokens, **options))
        return (
            written
            if len(calls) > 1
            else written.new_tensor([tokenizer.encode(" all", add_special_tokens=False) * max_new_tokens])
        )

    monkeypatch.setattr(model, "generate", looping_at_first)
    (heard,) = recogniser.transcribe([clip.audio], ["en"])
    assert heard.looped and count_errors(clip.text, heard.text, "en").word_errors <= 4


def test_batched_recognition_equals_the_librarys_pipeline(speech, monkeypatch):
    monkeypatch.setattr("instruct_stab.scoring.recognition.has_bfloat16", lambda: False)
    clips, peer = read_corpus(speech).clips[:5], pipeline("automatic-speech-recognition", WHISPER)
    for language, options in {"en": {"language": "en"}, "und": {}}.items():
        expected = [peer(read_audio(c.audio, 16000), generate_kwargs=options | {"num_beams": 1})["text"] for c in clips]
        heard = Recogniser(WHISPER).transcribe([clip.audio for clip in clips], [language] * len(clips))
        assert [found.text for found in heard] == [text.strip() for text in expected]


def test_noise_lowers_the_quality_score(speech, tmp_path):
    clean = read_audio(path := read_corpus(speech).clips[0].audio, 16000)
    soundfile.write(
        tmp_path / "noisy.wav", 3 * clean + np.random.default_rng(0).normal(0, 0.2, len(clean)), 16000, "FLOAT"
    )
    better, worse = dnsmos([path, tmp_path / "noisy.wav"])
    assert better > worse + 0.5


def test_the_acoustic_judge_on_perturbed_speech(speech, tmp_path):
    judged = judge_variants(read_corpus(speech).clips[::3], tmp_path)
    passed = (judged.outcome == "pass").groupby([judged.prompts, judged.given]).mean()
    assert passed["own", "reference"] >= 0.97 and passed["shuffled"].max() < 0.42 < passed["own", "alone"]


def benchmark_of(folder, pitches):
    "One item for each pitch. Each task asks for a high voice, and None is a clip that was never made."
    folder.mkdir()
    lines = []
    for number, hz in enumerate(pitches):
        if hz:
            soundfile.write(folder / f"{number}.wav", vowel(hz), 16000)
        asked = {"APS": "性别: 女性\n音高: 音调很高\n情绪: 低落", "DSD": "用很高的音调说。<script>", "RP": "像个海盗。"}
        tasks = {task: {"instruction": text, "gen_path": f"{number}.wav"} for task, text in asked.items()}
        lines.append({"id": f"zh_{number}", "text": "你好"} | tasks)
    return write_rows(folder / "items.jsonl", lines)


def test_systems_are_compared_and_failing_to_speak_gains_nothing(tmp_path):
    honest = benchmark_of(tmp_path / "honest", [260] * 10 + [170] * 10)
    evasive = benchmark_of(tmp_path / "evasive", [260] * 10 + [None] * 10)
    said = command("evaluate", honest, evasive, "--out", tmp_path / "out", *NO_MODELS, code=3)
    first, second = (summary_of(tmp_path / "out" / name) for name in ("honest", "evasive"))
    assert (first["accuracy"], second["accuracy"], second["missing"]) == (0.5, 1, 30) and first["coverage"] == 2 / 3
    assert second["accuracy_strict"] <= first["accuracy_strict"] == 0.5 and "Paired difference from honest" in said
    table = {
        (r["system"], r["metric"]): r for r in csv.DictReader((tmp_path / "out/comparison.csv").read_text().split())
    }
    assert float(table["evasive", "accuracy"]["difference_low"]) > 0
    last = rows_of(tmp_path / "out/honest/official.jsonl")[-1]
    assert [last[task]["gemini_score"] for task in ("APS", "DSD", "RP")] == [False, False, None]
    assert (tmp_path / "out/honest" / last["APS"]["gen_path"]).exists()
    runs = evaluate_systems([f"seeds={honest}", f"seeds={evasive}"], tmp_path / "runs", ONLY_JUDGED).compared[0]
    assert (runs.runs, runs.figure.value) == (2, 0.75) and runs.run_deviation == pytest.approx(0.5 / 2**0.5)


def test_the_llm_judge_with_either_prompt(tmp_path, monkeypatch):
    file = benchmark_of(tmp_path / "system", [260, 170])

    def script(call):
        text, audio = call.json["messages"][-1]["content"]
        samples, rate = soundfile.read(io.BytesIO(base64.b64decode(audio["input_audio"]["data"])))
        is_high, key = (
            bool(np.allclose(samples, vowel(260), atol=0.01)),
            "一致性" if "官方" in text["text"] else "follows",
        )
        return completion(
            "I cannot say."
            if "海盗" in text["text"]
            else f"```json\n{json.dumps({key: is_high}, ensure_ascii=False)}\n```"
        )

    monkeypatch.setenv("INSTRUCT_STAB_JUDGE_KEY", "secret-key")
    (tmp_path / "prompt.txt").write_text(f"官方 {{}} {OFFICIAL_MARKER}", "utf-8")
    with serve(script) as served:
        words = ["evaluate", file, *NO_MODELS, "--judge", "ears", "--judge-url", served.url]
        assert "12 calls to make" in command(*words, "--judge-repeats", 2, "--estimate", "--out", tmp_path / "ours")
        assert "no verdict in JSON" in command(*words, "--judge-repeats", 2, "--out", tmp_path / "ours", code=3)
        command(*words, "--out", tmp_path / "ours_again", code=3)
        assert len(served.calls) == 12 + 2  # only the failures are asked again
        command(*words, "--judge-prompt", tmp_path / "prompt.txt", "--out", tmp_path / "official", code=3)
    ours, official = summary_of(tmp_path / "ours"), summary_of(tmp_path / "official")
    assert ours["accuracy"] == official["accuracy"] == 0.5 and ours["accuracy_strict"] == pytest.approx(1 / 3)
    assert (ours["judge"], ours["judge_stability"], ours["faults"]) == ("ears", 1, {"failed call": 2})
    said = command("evaluate", tmp_path / "ours", tmp_path / "official", "--out", tmp_path / "both")
    assert "different judges or prompts" in said and "different judges" in (tmp_path / "both/report.html").read_text()
    assert not any(b"secret-key" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_intervals_cover_the_truth_when_an_items_tasks_agree():
    random, row, covered = np.random.default_rng(0), Scored("", "", "en", "", "", "", "", "", "pass", ""), 0
    for _ in range(100):
        outcomes = random.choice(["pass", "fail"], 60, p=[0.6, 0.4])
        run = [replace(row, id=str(n), task=task, outcome=o) for n, o in enumerate(outcomes) for task in "abc"]
        found = estimate([run], "accuracy")
        covered += found.low <= 0.6 <= found.high
    assert 88 <= covered < 100
