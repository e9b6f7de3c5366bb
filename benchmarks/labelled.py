"""The model-labelled rows in `data/drift`, and verdicts on rows as a table."""

import json
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from instruct_stab.drift.verdicts import Claim, Screen

FOLDER = Path(__file__).parents[1] / "data/drift"


def read_rows(path: Path) -> pd.DataFrame:
    return pd.DataFrame(map(json.loads, path.read_bytes().splitlines()))


def labelled(name: str, most_rows: int | None = None) -> pd.DataFrame:
    "One file's rows with their label as `truth`, evenly thinned to `most_rows`."
    rows = read_rows(FOLDER / f"{name}.jsonl").rename(columns={"drift": "truth"})
    return (
        rows
        if not most_rows or most_rows >= len(rows)
        else rows.sample(most_rows, random_state=0).reset_index(drop=True)
    )


def claims_of(rows: pd.DataFrame) -> list[Claim]:
    return [Claim(*pair) for pair in zip(rows.attributes, rows.instruction, strict=True)]


def judged(rows: pd.DataFrame, screen: Screen) -> pd.DataFrame:
    "The rows that got a verdict, with it and without their text."
    verdicts = pd.DataFrame(map(asdict, screen(claims_of(rows))), index=rows.index)
    if failed := verdicts.keep.isna().sum():
        print(f"{failed} of {len(rows)} rows are left out, unjudged: {verdicts.reason[verdicts.keep.isna()].iloc[0]}")
    return rows.drop(columns=["attributes", "instruction"]).join(verdicts).dropna(subset="keep").astype({"keep": bool})
