from dataclasses import dataclass, field

import pytest
from hypothesis import given
from hypothesis import strategies as st

from instruct_stab.drift.verdicts import Claim, Verdict, no_verdict
from instruct_stab.filtering import Filter


@dataclass
class Scores:
    "A verifier whose votes are these scores; None is a failed call."

    scores: list
    asked: list = field(default_factory=list)
    name = "scores"

    def verify(self, claims, vote=0):
        self.asked += [vote] * len(claims)
        score = self.scores[vote]
        verdict = (
            no_verdict("failed")
            if score is None
            else Verdict(score > 5, "none" if score > 5 else "role", score, "Why.")
        )
        return [verdict] * len(claims)


CLAIMS = [Claim({"emotion": "sad"}, "Sound sad.")]


@pytest.mark.parametrize(
    ("strategy", "scores", "keep", "calls"),
    [
        ("none", [0, 0, 0], True, 0),
        ("threshold", [5, 9, 9], False, 1),
        ("threshold", [6, 0, 0], True, 1),
        ("threshold", [None, 9, 9], None, 1),
        ("voting", [9, 9, 0], True, 2),
        ("voting", [9, 0, 0], False, 3),
        ("voting", [None, 9, 9], True, 3),
        ("voting", [9, None, 0], None, 3),
        ("scoring", [9, 0, 0], True, 1),
        ("scoring", [1, 9, 9], False, 1),
        ("scoring", [6, 7, 0], True, 2),
        ("scoring", [None, 9, 9], True, 3),
        ("scoring", [6, 2, 2], False, 3),
    ],
)
def test_each_strategy_decides_with_the_fewest_calls(strategy, scores, keep, calls):
    (verdict,) = Filter(verifier := Scores(scores), strategy)(CLAIMS)
    assert (verdict.keep, len(verifier.asked)) == (keep, calls)


@pytest.mark.parametrize(
    ("embedded", "scores", "keep", "calls"),
    [
        (10, [0] * 3, True, 0),
        (0, [9] * 3, False, 0),
        (6, [9, 0, 0], True, 1),
        (6, [0, 0, 9], False, 2),
        (None, [9] * 3, True, 2),
    ],
)
def test_the_cascade_asks_only_about_unclear_cases(embedded, scores, keep, calls):
    (verdict,) = Filter(verifier := Scores(scores), "cascade", embedded=Scores([embedded]))(CLAIMS)
    assert (verdict.keep, len(verifier.asked)) == (keep, calls)


@given(
    st.sampled_from([1, 3, 5, 7]).flatmap(lambda n: st.lists(st.integers(0, 10), min_size=n, max_size=n)),
    st.integers(0, 9),
)
def test_stopping_early_never_changes_the_majority(scores, threshold):
    (verdict,) = Filter(Scores(scores), "voting", threshold, len(scores))(CLAIMS)
    assert verdict.keep == (2 * sum(score > threshold for score in scores) > len(scores)) == (verdict.score > threshold)
