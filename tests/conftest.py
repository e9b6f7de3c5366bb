import os
import shutil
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


@pytest.fixture
def page():
    "A tab of headless Chromium, in which any script error or request to the network fails the test."
    from playwright.sync_api import sync_playwright

    faults = []
    with sync_playwright() as playwright:
        program = shutil.which("chromium") or shutil.which("google-chrome")
        if not (program or Path(playwright.chromium.executable_path).exists()):
            assert not os.environ.get("CI"), "CI must test the pages"
            pytest.skip("install Chromium, or run `playwright install chromium`")
        tab = playwright.chromium.launch(executable_path=program).new_context(offline=True).new_page()
        tab.on("pageerror", faults.append)
        tab.on("dialog", faults.append)
        tab.on("request", lambda request: request.url.startswith("http") and faults.append(request.url))
        yield tab
    assert not faults
