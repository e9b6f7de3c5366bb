"""The package as pip installs it, used from another folder. Its dependencies are this environment's."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import corpus_of, rows_of

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_alone(tmp_path, source):
    def run(*words, cwd=tmp_path, **environment):
        done = subprocess.run(
            list(map(str, words)), cwd=cwd, env=os.environ | environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    copy, site, pip = tmp_path / "copy", tmp_path / "site", (sys.executable, "-m", "pip", "-q")
    shutil.copytree(ROOT / "instruct_stab", copy / "instruct_stab", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", copy, "--wheel-dir", tmp_path)
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "Copy"],
    ):
        run("git", *words, cwd=copy)
    run(
        *pip,
        "install",
        "--no-deps",
        "--target",
        site,
        *(tmp_path.glob("*.whl") if source == "wheel" else [f"git+{copy.as_uri()}"]),
    )
    data = {path.relative_to(copy) for path in copy.glob("instruct_stab/data/**/*.*")}
    assert len(data) > 10 and data == {path.relative_to(site) for path in site.glob("instruct_stab/data/**/*.*")}
    assert str(site) in run(sys.executable, "-c", "import instruct_stab; print(instruct_stab)", PYTHONPATH=str(site))
    manifest = corpus_of(tmp_path / "corpus", [{"emotion": "sad"}, {"emotion": "开心", "text": "你好"}])
    verifier = ["--verifier", "embedded"] * (source == "wheel")
    run(
        site / "bin/instruct-stab", "run", manifest, "--out", "set", "--valid-share", 0, *verifier, PYTHONPATH=str(site)
    )
    assert len(rows_of(tmp_path / "set/train.jsonl")) == 8
