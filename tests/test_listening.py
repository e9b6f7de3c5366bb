import json

import numpy as np
import pandas as pd
import pytest
import soundfile

from instruct_stab.app.listening import make_listening_test, merge_ratings
from instruct_stab.audio.vowel import vowel
from instruct_stab.corpus.records import InputError
from instruct_stab.people.ratings import crossed_mean
from tests.helpers import command, write_rows

INSTRUCTIONS = ["</script><script>alert(1)</script>", "=1+1", "请用四川话说。", "Say it in a high voice."]
SECONDS = {"alpha": 0.2, "bravo": 0.3}  # by which a test can tell the systems apart


@pytest.fixture
def systems(tmp_path):
    for (name, seconds), hz in zip(SECONDS.items(), (110, 270), strict=True):
        soundfile.write(tmp_path / f"{name}.wav", vowel(hz, seconds), 16000)
        rows = [
            {"text": "Ah.", "instruction": i, "audio": f"{name}.wav", "attributes": {"pitch": "high"}}
            for i in INSTRUCTIONS
        ]
        write_rows(tmp_path / f"{name}.jsonl", rows)
    return [tmp_path / f"{name}.jsonl" for name in SECONDS]


def start(page, folder, listener):
    page.goto((folder / "test.html").as_uri())
    if page.is_visible("#leave"):
        with page.expect_navigation():
            page.click("#leave")
    page.fill("[name=listener]", listener)
    page.click("text=Start")


def listen(page):
    "Play each clip to its end, and say which systems they are."
    assert page.is_disabled("#next")
    systems = []
    for player in page.locator("audio").all():
        seconds = player.evaluate("(audio) => audio.play().then(() => audio.duration)")
        page.wait_for_function("(audio) => audio.ended", arg=player.element_handle())
        systems.append("alpha" if seconds < 0.25 else "bravo")
    return systems


def answer(page, **values):
    for name, value in values.items():
        page.check(f"[name={name}][value='{value}']")
    page.click("#next")


def save(page, folder):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(folder / download.value.suggested_filename)


def test_ratings_from_the_page_to_the_means(page, systems, tmp_path):
    command("evaluate", *systems, "--out", tmp_path / "scores", "--recogniser", "none", "--no-quality")
    command("listening-test", *(tmp_path / "scores" / name for name in SECONDS), "--out", test := tmp_path / "test")
    assert not any(word in (test / "test.html").read_text() for word in (*SECONDS, "row1"))
    orders = {}
    for listener in ("one", "=two"):
        start(page, test, listener)
        for number in range(8):
            if number == 3:
                page.reload()
            assert page.inner_text("#place") == f"{number + 1} of 8"
            (system,) = listen(page)
            orders.setdefault(listener, []).append((system, page.inner_text("#instruction")))
            is_high = system == "bravo"
            answer(page, naturalness=3 + (listener == "one"), controllability=1 + 4 * is_high, follows=int(is_high))
        assert page.is_visible("#done")
        save(page, tmp_path / "returned")
    assert orders["one"] != orders["=two"] and set(orders["one"]) == {(s, i) for s in SECONDS for i in INSTRUCTIONS}
    (tmp_path / "returned/other.json").write_text('{"test": "x", "listener": "y", "saved": "", "answers": {}}')
    assert "another test" in command(
        "merge-ratings", test, tmp_path / "returned", "--out", tmp_path / "results", code=3
    )
    means = pd.read_csv(tmp_path / "results/means.csv").set_index(["question", "system"])
    assert means.value.tolist() == [3.5, 3.5, 1, 5, 0, 1] and means.low.iloc[0] == 3
    follows = json.loads((tmp_path / "results/summary.json").read_bytes())["agreements"][2]
    assert (follows["alpha"], follows["with_model"][0], follows["kappa"]) == (1, 1, 1)
    assert "\n=" not in (tmp_path / "results/ratings.csv").read_text()
    page.goto((tmp_path / "results/report.html").as_uri())
    assert "+4.00 (+4.00 to +4.00)" in page.inner_text("body")


def test_a_preference_counts_on_whichever_side_it_was_heard(page, systems, tmp_path):
    make_listening_test(systems, tmp_path / "test", "pairs")
    sides = set()
    for listener in ("one", "two"):
        start(page, tmp_path / "test", listener)
        for _ in INSTRUCTIONS:
            sides.add(side := 1 if listen(page) == ["alpha", "bravo"] else -1)
            answer(page, clarity=2 * side, naturalness=-side)
        page.click("#review")
        assert page.is_checked(f"[name=clarity][value='{2 * side}']")
        save(page, tmp_path / "returned")
    files = [*(tmp_path / "returned").iterdir()] * 2  # a file that is sent twice counts once
    means = merge_ratings(tmp_path / "test", files, tmp_path / "results").means
    assert sides == {1, -1} and [(m.system, m.ratings, m.mean.value) for m in means] == [
        ("bravo", 8, 2),
        ("bravo", 8, -1),
    ]


def test_a_key_is_never_replaced(systems, tmp_path):
    assert make_listening_test(systems, tmp_path / "test", items=2) == make_listening_test(
        systems, tmp_path / "test", items=2
    )
    with pytest.raises(InputError, match="need its key"):
        make_listening_test(systems, tmp_path / "test", items=3)


def test_intervals_cover_the_true_mean():
    random, covered = np.random.default_rng(0), []
    for _ in range(60):
        values = random.normal(0, 0.5, (12, 1)) + random.normal(0, 0.5, 20) + random.normal(0, 0.7, (12, 20))
        found = crossed_mean(
            pd.DataFrame(values).stack().rename_axis(["listener", "item"]).reset_index(name="value"), 500
        )
        covered.append(found.low < 0 < found.high)
    assert np.mean(covered) >= 0.88
