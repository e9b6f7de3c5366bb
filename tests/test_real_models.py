"""A real small chat model, in this process and behind a real OpenAI-compatible server."""

import socket
import subprocess
import time

import pytest
import torch

from instruct_stab.llm.chat import Request
from instruct_stab.llm.local import LocalModel
from tests.helpers import PROGRAM, command, corpus_of, rows_of

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_batched_cached_decoding_equals_the_librarys(monkeypatch):
    monkeypatch.setattr("instruct_stab.llm.local.has_bfloat16", lambda: False)
    local, questions = (
        LocalModel(MODEL),
        ["What is the capital of France?", "Say hi.", "What is two plus two, in one word?"],
    )
    requests = [Request((("system", "Answer briefly."), ("user", text)), temperature=0) for text in questions]
    replies, (tokenizer, model) = dict(local.answer(requests, lambda _: True)), local._loaded
    for index, request in enumerate(requests):
        inputs = tokenizer.apply_chat_template(request.chat(), add_generation_prompt=True, return_tensors="pt")
        with torch.no_grad():
            tokens = model.generate(**inputs, do_sample=False, max_new_tokens=100)[0, inputs["input_ids"].shape[1] :]
        assert replies[index].text == tokenizer.decode(tokens, skip_special_tokens=True).strip()


@pytest.fixture(scope="module")
def real_server():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = [
        PROGRAM.with_name("transformers"),
        "serve",
        MODEL,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--device",
        "cpu",
    ]
    with subprocess.Popen([*words, "--default-seed", "0"]) as server:
        try:
            for _ in range(3000):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                assert server.poll() is None
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def test_from_a_manifest_to_a_training_set_through_a_real_server(real_server, tmp_path):
    manifest = corpus_of(tmp_path, [{"accent": "Scottish"}] * 2)
    words = ["run", manifest, "--out", tmp_path / "set", "--generator", MODEL, "--generator-url", real_server]
    words += ["--per-seed", 4, "--regenerations", 2, "--max-tokens", 120, "--concurrency", 1]
    first = command(*words, code=(0, 3))
    style = [row for row in rows_of(tmp_path / "set/train.jsonl") if row["axis"] == "none"]
    assert any("scot" in row["instruction"].lower() for row in style)
    assert ", 0 cached replies" in first and " 0 tokens in" not in first
    assert ", 0 cached replies" not in command(*words, code=(0, 3))
