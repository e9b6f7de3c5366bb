"""A real scheduler and worker processes on loopback."""

import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.helpers import PROGRAM, command, contents, corpus_of

DASK = Path(sys.executable).with_name("dask")


@pytest.fixture
def cluster(tmp_path_factory):
    "The scheduler's file, and two workers that run in another folder than the commands."
    from distributed import Client

    folder = tmp_path_factory.mktemp("cluster")
    shared = [
        "--scheduler-file",
        folder / "scheduler.json",
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    ]
    with ExitStack() as stack:

        def start(*words):
            process = stack.enter_context(
                subprocess.Popen([DASK, *words, *shared], cwd=folder, stderr=subprocess.DEVNULL)
            )
            stack.callback(process.kill)
            return process

        start("scheduler", "--port", "0")
        workers = [start("worker", "--no-nanny", "--nthreads", "1", "--memory-limit", "0") for _ in range(2)]
        with Client(scheduler_file=folder / "scheduler.json", set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            yield client, workers


def tasks_done(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_a_worker_dies_midway(tmp_path, cluster):
    client, workers = cluster
    corpus_of(tmp_path, [{"emotion": "sad", "seconds": 1, "peak": 0.5 * (n != 7)} for n in range(90)])
    command("perturb", "manifest.csv", "--out", "here", cwd=tmp_path, code=3)
    words = [PROGRAM, "perturb", "manifest.csv", "--out", "there", "--scheduler", client.scheduler.address]
    with subprocess.Popen(words, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        while (finished := len(list(tmp_path.glob("there/audio/clip*[0-9]")))) < 10:
            assert process.poll() is None
            time.sleep(0.005)
        workers[0].kill()
        assert b"silent" in process.communicate(timeout=300)[1] and process.returncode == 3 and finished < 80
    assert contents(tmp_path / "there") == contents(tmp_path / "here") and tasks_done(client) > 10


def test_the_other_commands_give_the_same_output(tmp_path, cluster, speech):
    client, _ = cluster
    clips = sorted(speech.parent.glob("audio/john-*"))
    (tmp_path / "items.csv").write_text(
        "text,instruction,audio\n" + "".join(f"Hello.,Slowly.,{p}\n" for p in clips[:2])
    )
    (tmp_path / "voice.csv").write_text("speaker,audio\n" + "".join(f"john,{path}\n" for path in clips[:5]))
    (tmp_path / "sentences.txt").write_text("The lamp is on the table.\n")
    tiny = ["--recogniser", "openai/whisper-tiny"]
    for words in (
        ["annotate", speech, "--out", "{}/annotated/m.csv", "--cache", "{}.cache"],
        ["evaluate", "items.csv", "--out", "{}/scores", "--cache", "{}.cache", *tiny],
        [
            "label-prompts",
            "voice.csv",
            "--model",
            "embedded",
            "--out",
            "{}/outcomes",
            "--seeds",
            1,
            "--windows",
            "paper",
            "--sentences",
            "sentences.txt",
            *tiny,
        ],
    ):
        before = tasks_done(client)
        command(*(str(word).format("here") for word in words), cwd=tmp_path)
        command(*(str(word).format("there") for word in words), "--scheduler", client.scheduler.address, cwd=tmp_path)
        assert tasks_done(client) > before
    here, there = (
        {n: c for n, c in contents(tmp_path / side).items() if ".sqlite" not in n} for side in ("here", "there")
    )
    assert here == there


def test_a_missing_scheduler_file(tmp_path):
    said = command(
        "perturb", corpus_of(tmp_path, [{}]), "--out", tmp_path / "o", "--scheduler", tmp_path / "s.json", code=1
    )
    assert "Start the scheduler" in said
