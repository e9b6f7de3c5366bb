import json
import subprocess
import sys

import pytest
import soundfile

from instruct_stab.app.recipe import Recipe, run_recipe
from instruct_stab.audio.perturbations import choose_perturbations
from instruct_stab.audio.vowel import vowel
from instruct_stab.perturb import perturb_corpus
from tests.helpers import command, contents, corpus_of, kill_when, rows_of


def test_a_training_set_from_the_sample(speech, tmp_path):
    assert "Label columns: accent, gender, speed." in command("run", speech, "--out", tmp_path)
    train, valid = rows_of(tmp_path / "train.jsonl"), rows_of(tmp_path / "valid.jsonl")
    assert valid and not {row["source_id"] for row in train} & {row["source_id"] for row in valid}
    rows = train + valid
    assert len({row["id"] for row in rows}) == len(rows) == 96
    assert sum(row["axis"] != "none" for row in rows) == 24
    assert {tmp_path / row["audio"] for row in rows} == set(tmp_path.rglob("*.wav"))
    for row in rows:
        assert soundfile.info(tmp_path / row["audio"]).duration == pytest.approx(row["seconds"], abs=1e-3)
        assert row["format_version"] == 1 and row["instruction"]


def test_the_same_seed_gives_the_same_bytes_with_any_jobs(speech, tmp_path):
    for name, options in {"one": ["--jobs", 1], "three": ["--jobs", 3], "other": ["--seed", 1]}.items():
        command("run", speech, "--out", tmp_path / name, *options)
    assert contents(tmp_path / "one") == contents(tmp_path / "three")
    assert rows_of(tmp_path / "one/train.jsonl") != rows_of(tmp_path / "other/train.jsonl")


def test_settings_decide_the_mix_and_language(tmp_path):
    manifest = corpus_of(tmp_path, [{"emotion": "angry", "speaker": n % 4} for n in range(12)])
    recipe = Recipe(instructions_per_clip=2, perturbed_share=0.6, split_by="speaker", language="zh")
    summary = run_recipe(manifest, tmp_path / "out", recipe).summary
    assert (summary.label_sets, summary.perturbed_rows, summary.rows) == (1, 36, {"train": 45, "valid": 15})
    assert len({row["speaker"] for row in rows_of(tmp_path / "out/valid.jsonl")}) == 1
    assert not any(row["instruction"].isascii() for row in rows_of(tmp_path / "out/train.jsonl"))


@pytest.mark.parametrize("name", ["run", "perturb"])
def test_bad_rows_are_listed_and_the_rest_finished(tmp_path, name):
    broken = ["absent.wav", "empty.wav", "noise.wav", "cut.wav", "cut.flac", "silent.wav"]
    manifest = corpus_of(tmp_path, [{}, *({"audio": file} for file in broken), {"id": "clip0"}, {}])
    (tmp_path / "empty.wav").touch()
    (tmp_path / "noise.wav").write_text("not audio")
    soundfile.write(tmp_path / "silent.wav", 0 * vowel(100), 16000)
    for file in (tmp_path / "cut.wav", tmp_path / "cut.flac"):
        soundfile.write(file, vowel(100, 3), 16000)
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    assert "manifest.csv, row 3 (id clip1)" in command(name, manifest, "--out", tmp_path / "out", code=3)
    kinds = ["missing audio", "empty audio", *["corrupt audio"] * 3, "silent audio", "duplicate id"]
    assert [(r["row"], r["kind"]) for r in rows_of(tmp_path / "out/rejected.jsonl")] == list(enumerate(kinds, 3))
    assert {folder.name for folder in (tmp_path / "out/audio").iterdir()} == {"clip0", "clip8"}


def test_users_text_stays_text(tmp_path):
    ids = ["../x", "../../y", str(tmp_path / "z"), "A", "a", "甲 乙"]
    manifest = corpus_of(tmp_path / "in", [{"id": name, "emotion": "<script>{x}</script>"} for name in ids])
    before = contents(tmp_path)
    run_recipe(manifest, tmp_path / "deep/out", Recipe(valid_share=0))
    assert {name for name in contents(tmp_path) if not name.startswith("deep/out/")} == set(before)
    assert {row["source_id"] for row in rows_of(tmp_path / "deep/out/train.jsonl")} == set(ids)
    page = (tmp_path / "deep/out/report.html").read_text("utf-8")
    assert "<script>{x}" not in page and "&lt;script&gt;{x}" in page


def test_a_killed_run_resumes_without_redoing_finished_clips(tmp_path):
    manifest, out = corpus_of(tmp_path, [{"seconds": 4}] * 40), tmp_path / "out"
    kill_when(lambda: (out / "audio/clip5").exists(), "perturb", manifest, "--out", out, "--jobs", 1)
    assert not (out / "variants.jsonl").exists()
    finished = {path: path.stat().st_mtime_ns for path in out.glob("audio/clip[0-5]/*")}
    command("perturb", manifest, "--out", out)
    command("perturb", manifest, "--out", tmp_path / "whole")
    assert finished == {path: path.stat().st_mtime_ns for path in finished}
    assert contents(out) == contents(tmp_path / "whole")


def test_a_changed_clip_setting_or_output_is_redone(tmp_path):
    manifest, out = corpus_of(tmp_path, [{}] * 3), tmp_path / "out"
    assert [perturb_corpus(manifest, out).reused for _ in range(2)] == [0, 3]
    soundfile.write(tmp_path / "0.wav", vowel(200, 1.5), 16000)
    (out / "audio/clip1/clip1_pitch+1.wav").write_bytes(b"RIFF")
    assert perturb_corpus(manifest, out).reused == 1
    fewer = choose_perturbations(pitch=[2], speed=[], volume=[])
    assert perturb_corpus(manifest, out, fewer).reused == 0
    perturb_corpus(manifest, tmp_path / "fresh", fewer)
    assert contents(out) == contents(tmp_path / "fresh")


def test_nothing_of_the_users_is_overwritten(tmp_path):
    manifest = corpus_of(tmp_path, [{"emotion": "sad"}])
    (tmp_path / "train.jsonl").write_text("mine")
    before = contents(tmp_path)
    assert "did not write it" in command("run", manifest, "--out", tmp_path, code=1)
    assert "did not write it" in command("rewrite", manifest, "--out", tmp_path / "train.jsonl", code=1)
    assert "is the input" in command("rewrite", manifest, "--out", manifest, code=1)
    assert contents(tmp_path) == before


def test_importing_the_stages_loads_no_model():
    names = ", ".join(f"instruct_stab.{name}" for name in ("audit", "filtering", "app.recipe", "app.cli"))
    script = f"import json, sys, {names}; print(json.dumps(list(sys.modules)))"
    loaded = json.loads(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout)
    assert "instruct_stab.audit" in loaded and not {"torch", "transformers", "openai"} & set(loaded)


def test_a_rerun_keeps_the_users_additions_and_a_failed_one_keeps_the_set(tmp_path):
    manifest, out = corpus_of(tmp_path / "in", [{"emotion": "sad"}] * 2), tmp_path / "out"
    run_recipe(manifest, out)
    for clip in ("clip0", "clip1"):
        (out / f"audio/{clip}/notes.txt").write_text("mine")
    run_recipe(corpus_of(tmp_path / "in", [{"emotion": "sad"}]), out, Recipe(sample_rate=24000))
    assert len(list(out.rglob("notes.txt"))) == 2
    assert {soundfile.info(path).samplerate for path in out.rglob("*.wav")} == {24000}
    before = contents(out)
    command("run", corpus_of(tmp_path / "silent", [{"peak": 0}]), "--out", out, code=1)
    assert contents(out) == before
