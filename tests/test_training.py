import json
import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import Qwen2ForCausalLM, WhisperFeatureExtractor

from benchmarks.random_cosyvoice import random_cosyvoice
from instruct_stab.app.recipe import Recipe, run_recipe
from instruct_stab.audio.vowel import vowel
from instruct_stab.corpus.records import InputError
from instruct_stab.finetune import check_perturbations, train_model
from instruct_stab.training.backbone import open_backbone
from instruct_stab.training.batches import TokenRow, passes
from instruct_stab.training.cosyvoice2 import CosyVoice2, log_mel
from instruct_stab.training.settings import Training
from tests.helpers import PROGRAM, command, corpus_of, kill_when, rows_of, write_rows


@pytest.fixture(scope="module")
def training_set(tmp_path_factory):
    folder = tmp_path_factory.mktemp("set")
    rows = [{"emotion": ("sad", "happy")[number % 2], "seconds": 1 + number / 4} for number in range(5)]
    run_recipe(corpus_of(folder, rows), folder / "set", Recipe(valid_share=0.2), lazy=True)
    return folder / "set"


def weights(folder):
    return torch.load(folder / "llm.pt", weights_only=True)


def test_changing_the_instruction_changes_the_loss(cosyvoice):
    backbone, speech = open_backbone(cosyvoice), list(range(100, 160))
    model = backbone.load()
    sad, happy = (TokenRow(backbone.prompt(f"Please do sound {how}.", "Hello."), speech) for how in ("sad", "fab"))
    assert abs(model([sad]) - model([happy])) > 1e-4
    # In the streaming layout, the first speech would see only the instruction's first five tokens.
    assert (model.logits([sad])[0] - model.logits([happy])[0]).abs().max() > 1e-4


def test_packed_rows_have_the_logits_of_the_librarys_own_model(cosyvoice):
    stored, qwen = weights(cosyvoice), Qwen2ForCausalLM.from_pretrained(cosyvoice / "CosyVoice-BlankEN")
    rows, expected = [TokenRow([5, 6, 7], [6560, 0, 3]), TokenRow([9] * 20, list(range(40)))], []
    for text, speech, _ in rows:
        start, task = stored["llm_embedding.weight"].split(1)
        parts = start, qwen.model.embed_tokens(torch.tensor(text)), task, stored["speech_embedding.weight"][speech]
        states = qwen.model(inputs_embeds=torch.cat(parts)[None]).last_hidden_state[0, 1 + len(text) :]
        expected.append(states @ stored["llm_decoder.weight"].T + stored["llm_decoder.bias"])
    assert torch.allclose(open_backbone(cosyvoice).load().logits(rows), torch.cat(expected), atol=1e-5)


def test_cached_decoding_equals_uncached(cosyvoice):
    model, seen = open_backbone(cosyvoice).load(), []

    def choose(logits, before):
        seen.append(logits)
        return int(logits[:6561].argmax()) // (len(before) + 1)

    tokens = model.generate([3, 1, 4, 1, 5], choose, 30)
    assert torch.allclose(torch.stack(seen), model.logits([TokenRow([3, 1, 4, 1, 5], tokens)])[:30], atol=1e-5)


@given(st.lists(st.integers(1, 90), min_size=1, max_size=20), st.integers(10, 200), st.integers(1, 4))
def test_every_row_is_in_one_pass_that_fits(lengths, most, processes):
    batch = [TokenRow([index], [0] * length) for index, length in enumerate(lengths)]
    packs = [pack for process in range(processes) for pack in passes(batch, most, process, processes)]
    assert sorted(row for pack in packs for row in pack) == batch
    assert all(len(pack) == 1 or sum(row.length for row in pack) <= most for pack in packs)


@pytest.mark.parametrize("lora_rank", [0, 4])
def test_a_trained_folder_has_the_released_layout(cosyvoice, training_set, tmp_path, lora_rank):
    training = Training(0.01, 8, steps=20, lora_rank=lora_rank)
    summary = train_model(training_set, tmp_path, cosyvoice, training).summary
    before, after = weights(cosyvoice), weights(tmp_path)
    assert {name: (w.shape, w.dtype) for name, w in after.items()} == {n: (w.shape, w.dtype) for n, w in before.items()}
    assert {path.name for path in cosyvoice.iterdir()} <= {path.name for path in tmp_path.iterdir()}
    assert torch.equal(after["llm.model.lm_head.weight"], after["llm.model.model.embed_tokens.weight"])
    changed = {name.split(".")[-2] for name in before if not torch.equal(before[name], after[name])}
    assert "q_proj" in changed and ("embed_tokens" in changed) == (not lora_rank)
    events = EventAccumulator(str(tmp_path / "logs")).Reload()
    assert len(events.Scalars("loss/train")) == 20 and summary.valid_loss < events.Scalars("loss/valid")[0].value - 1


def test_a_killed_run_resumes_to_the_same_weights(cosyvoice, training_set, tmp_path):
    words = ["train", training_set, "--base", cosyvoice, "--steps", 60, "--batch-size", 5, "--save-every", 7, "--out"]
    command(*words, tmp_path / "unbroken")
    kill_when((tmp_path / "killed/checkpoint.pt").exists, *words, tmp_path / "killed")
    with pytest.raises(InputError, match="did not finish"):
        open_backbone(tmp_path / "killed")
    with pytest.raises(InputError, match="unfinished run from other rows or settings"):
        train_model(training_set, tmp_path / "killed", cosyvoice, Training(steps=61))
    assert "Resuming after step" in command(*words, tmp_path / "killed")
    unbroken, resumed = weights(tmp_path / "unbroken"), weights(tmp_path / "killed")
    assert all(torch.equal(unbroken[name], resumed[name]) for name in unbroken)
    assert (tmp_path / "killed/losses.csv").read_text() == (tmp_path / "unbroken/losses.csv").read_text()


def test_two_processes_and_small_passes_train_like_one(cosyvoice, training_set, tmp_path):
    rows = len(rows_of(training_set / "train.jsonl"))  # so an epoch's last batch leaves one process without a row
    train_model(training_set, tmp_path / "one", cosyvoice, Training(1e-3, rows - 1, steps=6, precision="fp32"))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = [PROGRAM.with_name("accelerate"), "launch", "--multi_gpu", "--num_processes", 2, "--no_python"]
    words = ["train", training_set, "--base", cosyvoice, "--out", tmp_path / "two", "--pack-tokens", 300, "--steps", 6]
    words += ["--batch-size", rows - 1, "--learning-rate", 1e-3, "--precision", "fp32"]
    done = subprocess.run(
        list(map(str, [*launch, "--main_process_port", port, PROGRAM, *words])),
        env=os.environ
        | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0 and done.stdout.count("Wrote the model") == 1, done.stderr
    start, one, two = weights(cosyvoice), weights(tmp_path / "one"), weights(tmp_path / "two")
    moved, apart = (sum((other[name] - one[name]).abs().sum() for name in one) for other in (start, two))
    assert apart < moved / 1000
    losses = [np.loadtxt(tmp_path / run / "losses.csv", delimiter=",", skiprows=1, usecols=2) for run in ("one", "two")]
    assert np.allclose(*losses, atol=1e-4)


def test_speech_is_tokenised_once_and_a_model_is_not_lost(cosyvoice, training_set, tmp_path, monkeypatch):
    train_model(training_set, tmp_path, cosyvoice, Training(steps=1))
    monkeypatch.setattr(CosyVoice2, "speech_tokens", None)
    assert train_model(training_set, tmp_path, cosyvoice, Training(steps=1, pack_tokens=64)).reused
    with pytest.raises(InputError, match="--overwrite"):
        train_model(training_set, tmp_path, cosyvoice, Training(steps=2))
    assert train_model(training_set, tmp_path, cosyvoice, Training(steps=2), overwrite=True).summary.training.steps == 2
    for base in (tmp_path, cosyvoice):
        with pytest.raises(InputError, match="Choose another --out"):
            train_model(training_set, base, base, overwrite=True)


def test_the_mel_is_whispers_and_long_clips_lose_no_token(cosyvoice):
    sound = np.concatenate([vowel(100 + 7 * number, 2) for number in range(28)])
    theirs = WhisperFeatureExtractor(128)(sound[: 30 * 16000], sampling_rate=16000).input_features[0]
    assert np.allclose(log_mel(sound[: 30 * 16000]), theirs, atol=1e-3)
    backbone = open_backbone(cosyvoice)
    whole, end = (backbone.speech_tokens(part, 16000, None) for part in (sound, sound[26 * 16000 :]))
    assert len(whole) == 56 * 25 and whole[-600:] == end[-600:]


def test_the_preflight_finds_a_tokenizer_that_is_deaf_to_volume(cosyvoice, speech, tmp_path):
    run_recipe(speech, tmp_path / "set", Recipe(perturbed_share=0.8), lazy=True)
    deaf = random_cosyvoice(tmp_path / "deaf", hears_gain=False)
    lines = command("train", tmp_path / "set", "--base", deaf, "--out", tmp_path / "out", "--preflight").splitlines()
    assert len(lines) == 17 and all(("cannot teach" in line) == line.startswith("volume") for line in lines)
    assert not (tmp_path / "out").exists()
    assert not any("cannot teach" in str(found) for found in check_perturbations(tmp_path / "set", cosyvoice))


class _RunsCode:
    def __reduce__(self):
        return print, ("code from the model ran",)


def test_faults_show_before_training_starts(cosyvoice, training_set, tmp_path, monkeypatch, capsys):
    out, broken = tmp_path / "out", shutil.copytree(cosyvoice, tmp_path / "broken")
    assert "no model folder" in command("train", training_set, "--out", out, "--base", tmp_path / "typo", code=1)
    torch.save({"llm_decoder.weight": _RunsCode()}, broken / "llm.pt")
    with pytest.raises(InputError, match="no file of plain weights"):
        train_model(training_set, out, broken)
    assert "ran" not in capsys.readouterr().out
    (broken / "speech_tokenizer_v2.onnx").unlink()
    with pytest.raises(InputError, match="has no speech_tokenizer_v2.onnx"):
        train_model(training_set, out, broken)
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(InputError, match=r'pip install "instruct_stab\[train\]"'):
        train_model(training_set, out, cosyvoice)
    assert not out.exists()


def test_a_long_row_stops_the_run_and_a_lost_clip_is_listed(cosyvoice, training_set, tmp_path):
    folder = shutil.copytree(training_set.parent, tmp_path / "copy") / "set"
    rows = rows_of(folder / "train.jsonl")
    write_rows(folder / "train.jsonl", [rows[0], rows[1] | {"text": "word " * 400}, *rows[2:]])
    with pytest.raises(InputError, match=r"--skip-long-rows.\n  train.jsonl, row 2 .* text tokens"):
        train_model(folder, tmp_path / "out", cosyvoice)
    # As 0.2.0 stored them, so that the clip is not found again where it was copied from.
    sources = rows_of(folder / "sources.jsonl")
    write_rows(folder / "sources.jsonl", [{k: v for k, v in row.items() if k != "last_seen"} for row in sources])
    (folder.parent / f"{rows[-1]['source_id'].removeprefix('clip')}.wav").unlink()
    command("train", folder, "--out", tmp_path / "out", "--base", cosyvoice, "--steps", 1, "--skip-long-rows", code=3)
    assert {row["kind"] for row in rows_of(tmp_path / "out/rejected.jsonl")} == {"too long", "missing audio"}
    assert json.loads((tmp_path / "out/training.json").read_text())["rows"]["train"] == len(rows) - 5
