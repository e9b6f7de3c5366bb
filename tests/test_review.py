import json

import numpy as np
import pandas as pd
import pytest
from openpyxl import load_workbook

from instruct_stab.audit import audit_rows
from instruct_stab.drift.claims_file import read_claims
from instruct_stab.drift.verdicts import Verdict
from instruct_stab.people.review import draw_review
from instruct_stab.people.reviewed import score_review
from tests.helpers import command, write_rows


@pytest.fixture
def audited(tmp_path):
    "Most rows score high, and the lower a row's score, the likelier it drifts."
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"score": (10 * random.beta(1, 0.2, 4000)).round(2), "instruction": [f"=SUM({n}) <b>" for n in range(4000)]}
    )
    rows = rows.assign(keep=rows.score > 5, drifts=random.random(4000) > rows.score / 10.1)
    write_rows(
        tmp_path / "audited.jsonl", [r | {"attributes": {"emotion": "sad"}} for r in rows.to_dict("records")] * 2
    )
    return rows.set_index("instruction")


def test_a_workbook_there_and_back(tmp_path, audited):
    words = "review-sample", tmp_path / "audited.jsonl", "--out", (path := tmp_path / "review.xlsx")
    assert "800 of 4,000" in command(*words)
    assert "Fill in" in command("review-labels", path, code=1)
    header, *rows = (book := load_workbook(path))["Review"].rows
    assert [cell.value for cell in header] == ["id", "labels", "instruction", "drift", "note"]
    assert {row[2].data_type for row in rows} == {"s"}
    assert abs(np.corrcoef(range(800), [audited.score[row[2].value] for row in rows])[0, 1]) < 0.1
    for row in rows[:700]:
        row[3].value = " Entity" if audited.drifts[row[2].value] else "NONE"
    rows[700][3].value = "maybe"
    book.save(path)
    assert "may hold or serve people's labels" in command(*words, code=1)
    said = command("review-labels", path, "--target", 0.06, "--out", tmp_path / "r.json", code=3)
    found = json.loads((tmp_path / "r.json").read_bytes())
    assert "row 702" in said and f"--threshold {found['threshold']:g}" in said and found["labelled"] == 700
    assert audited.drifts[audited.score > found["threshold"]].mean() < 0.06 < audited.drifts[audited.keep].mean()


def test_intervals_cover_the_truth_despite_the_strata(tmp_path, audited):
    truth = {
        "drift": audited.drifts.mean(),
        "residual_drift": audited.drifts[audited.keep].mean(),
        "agreement": (audited.keep != audited.drifts).mean(),
    }
    found = []
    for seed in range(30):
        draw_review(tmp_path / "audited.jsonl", path := tmp_path / f"{seed}.csv", 300, seed)
        sheet = pd.read_csv(path)
        sheet.assign(drift=audited.drifts[sheet.instruction.str[1:]].to_numpy()).to_csv(path, sep=";")
        found.append(score_review([path]))
    for name, true in truth.items():
        estimates = np.array([getattr(one, name) for one in found])
        assert (
            abs(estimates[:, 0].mean() - true) < 0.01
            and ((estimates[:, 1] < true) & (true < estimates[:, 2])).mean() >= 0.85
        )


def test_an_earlier_verdict_in_a_csv_stays_out_of_the_sheet(tmp_path):
    (tmp_path / "in.csv").write_text("emotion,words,drift\nsad,Sound sad.,role\nsad,- Be happy.,entity\n")
    audit_rows(
        read_claims(tmp_path / "in.csv", columns={"instruction": "words"}),
        tmp_path / "a.jsonl",
        lambda claims: [Verdict(True, "none", 9, "")] * 2,
    )
    draw_review(tmp_path / "a.jsonl", tmp_path / "r.csv")
    sheet = pd.read_csv(tmp_path / "r.csv")
    assert set(sheet.labels) == {"emotion: sad"} and set(sheet.instruction) == {"Sound sad.", "'- Be happy."}
