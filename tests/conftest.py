import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

# Kernels check their bounds in the tests. numba's cache cannot tell the two builds apart, so this one has its own.
os.environ["NUMBA_BOUNDSCHECK"] = "1"
os.environ["NUMBA_CACHE_DIR"] = str(Path(__file__).parents[1] / "runs/tests/numba")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    "No test sees the user's keys, servers or cached replies."
    for name in [name for name in os.environ if name.endswith("_KEY") or name.startswith("OPENAI_")]:
        monkeypatch.delenv(name)
    with tempfile.TemporaryDirectory() as cache:
        monkeypatch.setenv("INSTRUCT_STAB_CACHE", cache)
        yield


@pytest.fixture(scope="session")
def speech(tmp_path_factory):
    "The manifest of the sample corpus."
    from instruct_stab.corpus.sample import sample_corpus

    return sample_corpus(tmp_path_factory.mktemp("sample"))


@pytest.fixture(scope="session")
def cosyvoice(tmp_path_factory):
    "A tiny CosyVoice 2 with random weights."
    from benchmarks.random_cosyvoice import random_cosyvoice

    return random_cosyvoice(tmp_path_factory.mktemp("cosyvoice"))
