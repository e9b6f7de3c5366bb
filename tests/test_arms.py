import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

from benchmarks.scripted_server import Answer, completion, serve
from tests.helpers import STAND_IN, command, corpus_of, rows_of, write_rows

ROOT = Path(__file__).parents[1]
WORDS = "春夏秋冬东南西北金木水火土日月星"


def llms(calls_so_far):
    "A generator of which every third rewrite is a performed line, a verifier that knows it, and a judge."

    def script(call):
        if call.path.endswith("/models"):
            listed = [
                {"id": name}
                for name in ("deepseek-v4-pro", "deepseek-flash", "gpt-4o", "models/gemini-3.1-pro-preview")
            ]
            return Answer({"data": listed}) if call.key != "wrong" else Answer({"error": "invalid api key"}, 401)
        if call.json["model"].startswith("gemini"):
            return completion(json.dumps({"follows": len(call.body) % 2 == 0}))
        if call.json["model"] == "gpt-4o":
            drifts = "哈哈" in call.last_message
            return completion(json.dumps({"drift": "execution" if drifts else "none", "score": 1 if drifts else 9}))
        number = next(calls_so_far)
        return completion(
            ("哈哈" if number % 3 == 0 else "请读") + WORDS[number % 16] * 5 + WORDS[number // 16 % 16] * 5
        )

    return script


@pytest.fixture
def paper(cosyvoice, tmp_path):
    "A checkout with the `paper` profile's inputs in miniature, and the words that point the profile at them."
    for name in ("nbs", "benchmarks", "data"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "settings.ini", tmp_path)
    labels = [
        {"口音": accent, "情绪": "开心", "text": "今天天气真不错。", "seconds": 1.2}
        for accent in ("四川话", "东北话") * 3
    ]
    corpus_of(tmp_path / "corpora", labels)
    shutil.copy(tmp_path / "corpora/0.wav", tmp_path / "corpora/voice.wav")
    tasks = {"APS": "音高: 音调很高\n语速: 语速很慢\n音量: 声音很大", "DSD": "小声地说。", "RP": "像个海盗。"}
    write_rows(tmp_path / "zh.jsonl", [{"id": f"zh_{n}", "text": "你好。"} | tasks for n in range(2)])
    with serve(llms(iter(range(10**6)))) as served:
        settings = dict.fromkeys(("generator_url", "verifier_url", "judge_url"), served.url)
        settings |= dict.fromkeys(("generator_price", "verifier_price", "judge_price"), "2,10")
        settings |= dict.fromkeys(("recogniser", "timed_recogniser"), "openai/whisper-tiny")
        settings |= dict.fromkeys(("level_prompts", "graded_wordings", "judged_clips", "timed_clips"), 2)
        settings |= {"base": cosyvoice, "python": sys.executable, "checkout": STAND_IN, "benchmark": "zh.jsonl"}
        yield (
            served,
            ["--profile", "paper", *(word for pair in settings.items() for word in ("-p", "{}={}".format(*pair)))],
        )


def test_the_dry_run_names_every_fault_and_pays_for_nothing(paper, tmp_path, monkeypatch):
    served, words = paper
    said = command("reproduce", "--dry-run", *words, cwd=tmp_path)
    assert "deepseek-v4-pro: up to 96 calls" in said and said.count("about $") == 6 and "B needed" in said
    monkeypatch.setenv("INSTRUCT_STAB_JUDGE_KEY", "wrong")
    said = command("reproduce", "--dry-run", *words, "-p", "verifier=gpt-9", "-p", "checkout=nbs", cwd=tmp_path, code=1)
    assert [line.split(":")[0] for line in said.splitlines() if "FAULT" in line] == [
        "Verifier",
        "Judge",
        "Base",
        "Notebooks 01 to 03",
    ]
    assert {call.path for call in served.calls} == {"/v1/models"}


def test_the_paper_profile_runs_every_arm(paper, tmp_path):
    served, words = paper
    command("reproduce", "05", "06", *words, cwd=tmp_path)
    work = tmp_path / "runs/paper"
    sets = {folder.name: pd.DataFrame(rows_of(folder / "train.jsonl")) for folder in (work / "sets").iterdir()}
    has_drift = {arm for arm, rows in sets.items() if rows.instruction.str.contains("哈哈").any()}
    assert has_drift == {"naive", "no_filtering", "size_matched"}
    assert {arm for arm, rows in sets.items() if (rows.axis == "none").all()} == {"naive", "no_perturbation"}
    assert (sets["drift_75"].instruction != sets["full"].instruction).mean() > 0.3
    kept = {arm: json.loads((work / "sets" / arm / "summary.json").read_bytes())["instructions"] for arm in sets}
    assert kept["size_matched"] == kept["full"] == 32 < kept["no_filtering"]
    assert sum(call.json["model"] == "deepseek-v4-pro" for call in served.calls) == 96  # shared, and never regenerated
    training = json.loads((work / "models/full/training.json").read_bytes())["training"]
    assert [training[name] for name in ("learning_rate", "batch_size", "warmup_steps")] == [2e-5, 16, 500]
    arms = pd.read_csv(work / "results/06_arms.csv")
    assert set(arms.system) == {"untuned", *sets} and set(arms.judge) == {"gemini-3.1-pro-preview"}
    drawn = {path.name for path in (work / "figures").glob("*.png")}
    assert drawn == {path.name for path in (ROOT / "figures").glob("0[56]_*.png")} - {"06_demos.png"}
