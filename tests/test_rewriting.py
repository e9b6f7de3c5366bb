"""LLM rewriting, with a scripted model."""

import json
from hashlib import sha256

import pytest

from benchmarks.scripted_server import completion, serve
from instruct_stab.drift.cleaning import clean_rewrite
from instruct_stab.drift.generators import LlmGenerator
from instruct_stab.drift.seeds import Seed
from instruct_stab.drift.verdicts import Verdict, no_verdict
from instruct_stab.llm.model import open_model
from instruct_stab.rewrite import Rewriting, rewrite_seeds
from tests.helpers import command, corpus_of, rows_of

SEEDS = [Seed({"emotion": "sad"}, "en")]


def unlike_others(call):
    return sha256(call.body).hexdigest()[:16]


@pytest.mark.parametrize(
    ("reply", "instruction"),
    [
        ('Instruction: "Sound sad."', "Sound sad."),
        ("```text\nSound\nsad.\n```", "Sound sad."),
        ("好的，以下是改写后的指令：\n“请用悲伤的语气。”", "请用悲伤的语气。"),
        ("Sound [laughter]sad.<|endof<|x|>prompt|>", "Sound sad."),
        (
            "Sorry to ask, but I can't use the last take: sound sad.",
            "Sorry to ask, but I can't use the last take: sound sad.",
        ),
        ("Sure!\n\n### Instruction\n\nSound sad.", "Sound sad."),
        ("Read this as an AI assistant would.", "Read this as an AI assistant would."),
        ("Next scene:\n\nsad voice.", "Next scene: sad voice."),
    ],
)
def test_wrapping_is_removed(reply, instruction):
    assert clean_rewrite(reply) == instruction


@pytest.mark.parametrize(
    "reply",
    [
        "I’m sorry, but I can’t help with that.",
        "I cannot fulfill this request.",
        "抱歉，我无法提供这类内容。",
        "Sorry, I can't imitate accents.",
        "I'm not comfortable writing that.",
        "抱歉，这个请求我无法完成。",
        "Okay, the user wants a sad voice. Let me think.",
        "[sigh]",
        "sad " * 200,
    ],
)
def test_a_reply_without_an_instruction_is_refused(reply):
    with pytest.raises(ValueError):
        clean_rewrite(reply)


def test_a_rejected_cell_is_written_again_with_the_reason():
    def careless(call):
        is_right = "Wrong mood." in call.last_message or "question" in call.last_message
        return completion(f"{'sad' if is_right else 'glad'} {unlike_others(call)}")

    def screen(claims):
        return [Verdict("sad" in claim.instruction, "entity", 5, "Wrong mood.") for claim in claims]

    with serve(careless) as server:
        generator = LlmGenerator(open_model("model", server.url))
        assert len(rewrite_seeds(SEEDS, generator, screen, Rewriting(regenerations=0)).candidates) == 6
        result = rewrite_seeds(SEEDS, generator, screen)
    assert len({(c.persona, c.pattern) for c in result.candidates}) == 24
    assert len(result.dropped) == 18 and len(server.calls) == 24 + 18


def test_near_duplicates_are_dropped_and_an_unjudged_cell_is_not_paid_for_again():
    with serve(lambda call: completion("Sound sad" + "!" * (len(call.body) % 5))) as server:
        generator = LlmGenerator(open_model("model", server.url))
        assert len(rewrite_seeds(SEEDS, generator).candidates) == 1
        result = rewrite_seeds(SEEDS, generator, lambda claims: [no_verdict("down")] * len(claims))
    assert (
        not result.kept and {dropped.kind for dropped in result.dropped} == {"failed call"} and len(server.calls) == 24
    )


def test_run_with_two_llms(tmp_path):
    def both(call):
        if call.json["model"] == "gpt-writer":
            return completion(f"{'I am' if 'director' in call.last_message else 'Be'} sad {unlike_others(call)}")
        drift = "role" if "I am" in call.last_message else "none"
        return completion(json.dumps({"drift": drift, "score": 1 if drift == "role" else 9, "reason": "<b>Why</b>"}))

    manifest = corpus_of(tmp_path, [{"emotion": "sad"}] * 5)
    with serve(both) as server:
        words = ["run", manifest, "--out", tmp_path / "set", "--regenerations", 0, "--generator-price", "1,10"]
        words += [
            "--generator",
            "gpt-writer",
            "--generator-url",
            server.url,
            "--verifier",
            "gpt-judge",
            "--verifier-url",
            server.url,
        ]
        assert "gpt-writer: 24 calls to make" in command(*words, "--estimate") and not server.calls
        said = command(*words)
    assert "same family" in said and "2,400 tokens in and 480 out, $0.0072" in said and len(server.calls) == 48
    assert not any("I am" in row["instruction"] for row in rows_of(tmp_path / "set/train.jsonl"))
    assert [row["kind"] for row in rows_of(tmp_path / "set/rejected.jsonl")] == ["role"] * 4
    assert "&lt;b&gt;Why" in (tmp_path / "set/report.html").read_text("utf-8")


def test_a_cap_on_length(tmp_path):
    manifest = corpus_of(tmp_path, [{"emotion": "sad", "accent": "Welsh"}])
    assert "too long" in command("rewrite", manifest, "--out", tmp_path / "r.jsonl", "--max-length", 70)
    assert max(len(row["instruction"]) for row in rows_of(tmp_path / "r.jsonl")) <= 70
