"""Rows a second of the embedded verifier, loaded and as a whole command."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pandas as pd

from benchmarks.labelled import claims_of, labelled
from benchmarks.perturb_speed import PROGRAM, measure
from instruct_stab.corpus.store import write_jsonl
from instruct_stab.drift.verdicts import Claim
from instruct_stab.verifier.embedded import EmbeddedVerifier


def _seconds_loaded(claims: list[Claim]) -> float:
    (verifier := EmbeddedVerifier()).verify(claims[:1])
    start = time.perf_counter()
    verifier.verify(claims)
    return time.perf_counter() - start


def time_verifier(most_rows: int) -> pd.DataFrame:
    runs = []
    for names in (["development"], ["development", "development_rewrites", "test", "rewrites"]):
        claims = [claim for name in names for claim in claims_of(labelled(name, most_rows))]
        runs.append(("Python, once loaded", len(claims), _seconds_loaded(claims)))
        with patch("instruct_stab.llm.weights.has_bfloat16", lambda: False):
            runs.append(("Python, once loaded, without bfloat16", len(claims), _seconds_loaded(claims)))
        with TemporaryDirectory() as scratch:
            write_jsonl(file := Path(scratch) / "rows.jsonl", claims)
            whole = measure([PROGRAM, "audit", file, "--out", Path(scratch) / "out.jsonl"])
            runs.append(("the whole `audit` command", len(claims), whole["wall_seconds"]))
    return pd.DataFrame(runs, columns=["interface", "rows", "seconds"])
