"""A simulation: filtering against a server that answers from the labels, wrongly one time in ten.

A wrong answer is as confident as a right one and independent of the others. A real LLM's errors are neither.
"""

import json
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import pandas as pd
from openai import OpenAI

from benchmarks.labelled import claims_of
from benchmarks.scripted_server import Answer, Call, completion, serve
from instruct_stab.drift.verdicts import Claim
from instruct_stab.filtering import Filter, Strategy
from instruct_stab.llm.model import open_model
from instruct_stab.verifier.llm import LlmVerifier, read_verdict

AUTHORS = "authors' scheme"
STRATEGIES: tuple[Strategy, ...] = ("threshold", "voting", "scoring", "cascade")


def _noisy_oracle(rows: pd.DataFrame, seed: int, noise: float = 0.1) -> Callable[[Call], Answer]:
    truths = {json.dumps([row.attributes, row.instruction], sort_keys=True): row.truth for row in rows.itertuples()}
    asked = Counter[str]()

    def answer(call: Call) -> Answer:
        question = json.loads(call.last_message)
        key = json.dumps([question["labels"], question["candidate"]], sort_keys=True)
        asked[key] += 1
        random, drift = Random(f"{seed} {asked[key]} {key}"), truths[key]
        if random.random() < noise:
            drift = "entity" if drift == "none" else "none"
        score = random.randint(8, 10) if drift == "none" else random.randint(0, 2)
        return completion(json.dumps({"reason": "Simulated.", "drift": drift, "score": score}))

    return answer


def _authors_scheme(claims: list[Claim], verifier: LlmVerifier, url: str) -> list[bool]:
    "One call at a time, and three votes for every candidate."

    def vote(claim: Claim) -> bool:
        reply = client.post("/chat/completions", body={"messages": verifier.request(claim).chat()}, cast_to=str)
        return bool(read_verdict(json.loads(reply)["choices"][0]["message"]["content"]).keep)

    with OpenAI(base_url=url, api_key="none") as client:
        return [sum(vote(claim) for _ in range(3)) >= 2 for claim in claims]


def simulate(rows: pd.DataFrame, seeds: int, latency_seconds: float) -> pd.DataFrame:
    """Each scheme with each noise seed. Only the first seed has the latency, and so a time.

    A time of the cascade includes loading the embedded verifier and running it.
    """
    claims, faithful, results = claims_of(rows), rows.truth == "none", []
    for seed in range(seeds):
        for scheme in (None, *STRATEGIES):
            latency = latency_seconds * (seed == 0)
            with serve(_noisy_oracle(rows, seed), latency) as server, TemporaryDirectory() as cache:
                start, verifier = time.perf_counter(), LlmVerifier(open_model("oracle", server.url, cache=Path(cache)))
                screen = Filter(verifier, scheme) if scheme else None
                kept = pd.Series(
                    [v.keep for v in screen(claims)] if screen else _authors_scheme(claims, verifier, server.url)
                )
                seconds, calls = time.perf_counter() - start, len(server.calls)
                if screen and seed == 0:
                    screen(claims)
                results.append(
                    {"scheme": scheme or AUTHORS, "seed": seed, "rows": len(rows), "calls": calls}
                    | {"retention": kept.mean(), "residual_drift": 1 - faithful[kept].mean()}
                    | ({"latency_seconds": latency, "seconds": seconds} if seed == 0 else {})
                    | ({"rerun_calls": len(server.calls) - calls} if screen and seed == 0 else {})
                )
    return pd.DataFrame(results)
