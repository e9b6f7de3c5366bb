import base64
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

from benchmarks.scripted_server import Answer, serve
from instruct_stab.app.speak import open_speaker, speak_items
from instruct_stab.audio.files import encode_wav
from instruct_stab.audio.vowel import vowel
from instruct_stab.corpus.records import InputError
from tests.helpers import STAND_IN, command, kill_when, rows_of, write_rows

WAV = encode_wav(vowel(200, 0.5, 24000), 24000)


@pytest.fixture
def voice(tmp_path):
    (tmp_path / "voice.wav").write_bytes(WAV)
    return tmp_path / "voice.wav"


def items_of(folder, *texts):
    rows = [{"id": f"i{number}", "text": text, "instruction": "请用四川话说。"} for number, text in enumerate(texts)]
    return write_rows(folder / "items.jsonl", rows)


@pytest.mark.parametrize("is_old", ["", "yes"])
def test_cosyvoice_gets_the_training_prompt_with_one_terminator(cosyvoice, voice, tmp_path, monkeypatch, is_old):
    monkeypatch.setenv("STAND_IN_OLD", is_old)
    monkeypatch.setenv("STAND_IN_LOG", str(tmp_path / "log"))
    speak_items(items_of(tmp_path, "你好"), open_speaker(cosyvoice, checkout=STAND_IN), tmp_path / "out", voice)
    assert rows_of(tmp_path / "log") == ["请用四川话说。<|endofprompt|>你好"]
    assert soundfile.info(tmp_path / "out/i0.wav").duration == pytest.approx(1.2)


def test_a_worker_that_dies_or_hangs_costs_one_item(cosyvoice, voice, tmp_path):
    speaker = open_speaker(cosyvoice, checkout=STAND_IN, timeout_seconds=3)
    result = speak_items(
        items_of(tmp_path, "crash", "hang", "a<|endofprompt|>", "好", "cut"), speaker, tmp_path / "out", voice
    )
    assert [path.name for path in (tmp_path / "out").glob("*.wav")] == ["i3.wav"]
    for reject, cause in zip(
        result.rejects, ("died", "no answer within 3 s", "endofprompt", "MemoryError"), strict=True
    ):
        assert cause in reject.reason


def test_a_wrong_environment_is_named(cosyvoice, voice, tmp_path, monkeypatch):
    words = ["speak", items_of(tmp_path, "好"), "--model", cosyvoice, "--out", tmp_path / "out"]
    assert "--checkout" in command(*words, "--voice", voice, cwd=tmp_path, code=1)
    assert "give --voice" in command(*words, "--checkout", STAND_IN, code=1)
    monkeypatch.setenv("STAND_IN_TRANSFORMERS", "4.53.1")
    assert "garbles" in command(*words, "--voice", voice, cwd=STAND_IN, code=1)


def test_a_server_is_paid_once_for_each_item_across_a_kill(voice, tmp_path, monkeypatch):
    monkeypatch.setenv("INSTRUCT_STAB_TTS_KEY", "secret-key")
    with serve(lambda call: Answer(WAV), 0.05) as served:
        words = ["speak", items_of(tmp_path, *map(str, range(40))), "--model", "tts", "--tts-url", served.url]
        words += ["--voice", voice, "--jobs", 2, "--out", tmp_path / "out"]
        kill_when((tmp_path / "out/i9.wav").exists, *words)
        command(*words)
        assert 40 <= len(served.calls) <= 42 and len(list((tmp_path / "out").glob("*.wav"))) == 40
        (tmp_path / "out/i3.wav").write_bytes(WAV[:2000])
        assert "Spoke 1 items and reused 39" in command(*words)
    call = served.calls[0]
    assert (call.path, call.key, call.json["instructions"]) == ("/v1/audio/speech", "secret-key", "请用四川话说。")
    assert soundfile.info(io.BytesIO(base64.b64decode(call.json["ref_audio"].split(",")[1]))).duration == 0.5


def test_a_failed_call_leaves_no_audio_behind(tmp_path):
    answers = {
        "cut": Answer(WAV, headers={"x-audio-truncated": "true"}),
        "page": Answer(b"<html>"),
        "no": Answer({}, 400),
    }
    answers |= {"empty": Answer(WAV[:44]), "broke": Answer({"error": {"code": "insufficient_quota"}}, 402)}
    with serve(lambda call: answers.get(call.json["input"], Answer(WAV))) as served:

        def speak(*texts):
            return speak_items(
                items_of(tmp_path, *texts), open_speaker("tts", url=served.url), tmp_path / "out", "alloy"
            )

        speak(*"abcde")
        assert len(speak("a", "cut", "page", "no", "empty").rejects) == 4 and served.calls[0].json["voice"] == "alloy"
        assert [path.name for path in (tmp_path / "out").glob("*.wav")] == ["i0.wav"]
        assert speak(*"abcde").reused == 5  # what was paid for was only set aside
        with pytest.raises(InputError, match="Add credit"):
            speak("a", "broke")
        (tmp_path / "out/i5.wav").write_bytes(b"the user's own")
        with pytest.raises(InputError, match="did not write it"):
            speak(*"abcdef")


def test_the_benchmarks_parquet_becomes_its_official_jsonl(tmp_path):
    row = {
        "id": "zh_0",
        "text": "你好",
        "APS": "音高: 高\n语速: 快",
        "DSD": "开心",
        "RP": "像海盗",
        "reference_audio": b"x",
    }
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "zh.parquet")
    with serve(lambda call: Answer(WAV)) as served:
        speak_items(tmp_path / "zh.parquet", open_speaker("tts", url=served.url), tmp_path / "out")
    line = json.loads((tmp_path / "out/speech.jsonl").read_bytes())
    for task in ("APS", "DSD", "RP"):
        assert line[task] == {"instruction": row[task], "gen_path": f"zh_0_{task}.wav"}
        assert (tmp_path / "out" / line[task]["gen_path"]).exists()
