import resource
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from benchmarks.kills import survives_kills
from instruct_stab.app.recipe import run_recipe
from instruct_stab.audio.stored import read_set
from instruct_stab.corpus.manifest import read_corpus
from instruct_stab.corpus.records import InputError
from instruct_stab.perturb import perturb_corpus
from tests.helpers import PROGRAM, command, contents, corpus_of, kill_when


@pytest.fixture
def manifest(tmp_path):
    return corpus_of(tmp_path / "corpus", [{"emotion": ("sad", "happy")[n % 2]} for n in range(40)])


@pytest.mark.parametrize("words", [("run", "--out", "out"), ("annotate", "--out", "out/m.csv", "--cache", "cache")])
def test_random_kills(tmp_path, manifest, words):
    assert survives_kills([*words, manifest], tmp_path, kills=4) == []


@pytest.mark.parametrize("most_bytes", [20_000, 70_000])  # a clip fails, or only the list of rows
def test_writes_that_fail(tmp_path, manifest, most_bytes):
    command("perturb", manifest, "--out", tmp_path / "whole")
    failed = subprocess.run(
        [PROGRAM, "perturb", manifest, "--out", tmp_path / "out"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes)),
    )
    assert failed.returncode == 1 and "run the command again" in failed.stderr and "Traceback" not in failed.stderr
    assert "did not finish" in command(
        "export", tmp_path / "out", "--format", "lhotse", "--out", tmp_path / "x", code=1
    )
    command("perturb", manifest, "--out", tmp_path / "out")
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


def test_a_set_that_cannot_fit_is_refused_early(tmp_path, manifest, monkeypatch, caplog):
    with caplog.at_level("INFO"):
        perturb_corpus(manifest, tmp_path / "whole")
    size = sum(map(len, contents(tmp_path / "whole").values()))
    assert float(caplog.records[0].args[0].split()[0]) * 1e6 == pytest.approx(size, rel=0.1)
    nearly_full = shutil.disk_usage(tmp_path)._replace(free=3e6)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: nearly_full)
    with pytest.raises(InputError, match="3.0 MB is free. Add --lazy"):
        run_recipe(manifest, tmp_path / "set")
    assert not (tmp_path / "set").exists() and perturb_corpus(manifest, tmp_path / "whole").reused == 40
    assert run_recipe(manifest, tmp_path / "set", lazy=True).summary.rows["train"]


def test_a_damaged_cache(tmp_path, manifest):
    words = "annotate", manifest, "--cache", tmp_path, "--out"
    command(*words, tmp_path / "whole.csv")
    with closing(sqlite3.connect(tmp_path / "measures.sqlite", isolation_level=None)) as database:
        (first, _), (second, _), (third, old), *_ = database.execute("SELECT * FROM measures").fetchall()
        database.execute("UPDATE measures SET reply = replace(reply, 'db\":-', 'db\":') WHERE key = ?", (first,))
        database.execute("UPDATE measures SET reply = substr(reply, 1, 20) WHERE key = ?", (second,))
        # As the first releases stored it, without a check.
        database.execute("UPDATE measures SET reply = ? WHERE key = ?", (old := old.split(b"\n")[0], third))
        command(*words, tmp_path / "again.csv")
        assert database.execute("SELECT reply FROM measures WHERE key = ?", (third,)).fetchone() == (old,)
    assert (tmp_path / "again.csv").read_bytes() == (tmp_path / "whole.csv").read_bytes()
    (tmp_path / "measures.sqlite").write_bytes(b"damaged" * 1000)
    assert "measures.sqlite cannot be used" in command(*words, tmp_path / "again.csv", code=1)


def test_two_runs_on_one_folder(tmp_path, manifest):
    command("run", manifest, "--out", tmp_path / "whole")
    both = [
        subprocess.Popen([PROGRAM, "run", manifest, "--out", tmp_path / "out"], stderr=subprocess.PIPE) for _ in "ab"
    ]
    ends = [(process.communicate()[1], process.returncode) for process in both]
    assert all(code == 0 or b"Another command" in said for said, code in ends)
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


def test_a_file_that_goes_missing_costs_no_finished_audio(tmp_path, manifest):
    corpus = read_corpus(manifest)
    perturb_corpus(corpus, tmp_path / "out")
    before = contents(tmp_path / "out")
    corpus.clips[3].audio.unlink()
    with pytest.raises(InputError, match="went missing"):
        perturb_corpus(corpus, tmp_path / "out")
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize("lazy", [(), ("--lazy",)])
def test_a_moved_run_resumes_and_exports(tmp_path, lazy):
    manifest = corpus_of(tmp_path / "first", [{"emotion": "sad"}] * 60)
    kill_when(
        lambda: len(list(tmp_path.glob("first/set/audio/*"))) > 5,
        "run",
        manifest,
        "--out",
        tmp_path / "first/set",
        *lazy,
    )
    second = (tmp_path / "first").rename(tmp_path / "second")
    assert "Reused" in command("run", second / "manifest.csv", "--out", second / "set", *lazy)
    third = second.rename(tmp_path / "third")
    assert all(len(row.samples()[0]) > 16000 for row in read_set(third / "set")["train"])


def test_a_lazy_set_moves_without_its_recordings(tmp_path, manifest):
    run_recipe(manifest, tmp_path / "set", lazy=True)
    (tmp_path / "elsewhere").mkdir()
    assert len(read_set((tmp_path / "set").rename(tmp_path / "elsewhere/set"))["train"][0].samples()[0]) == 24000
