import base64
import re
import shutil
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from matplotlib import font_manager

from benchmarks.scripted_server import completion, serve
from instruct_stab.report.theme import set_theme
from tests.helpers import command, contents, corpus_of

ROOT = Path(__file__).parents[1]
HOSTILE = "=1+1 <script>alert(1)</script>"


@pytest.fixture(scope="module")
def redrawn(tmp_path_factory):
    "A checkout without figures or corpora, after `make figures`. One instruction is made hostile first."
    folder = tmp_path_factory.mktemp("checkout")
    for name in ("nbs", "benchmarks", "data"):
        shutil.copytree(ROOT / name, folder / name)
    shutil.copy(ROOT / "settings.ini", folder)
    with (folder / "data/results/01_verdicts.csv").open("a") as file:
        file.write(f"{{}},{HOSTILE},{HOSTILE},role\n")
    assert "redrawing" in command(
        "reproduce", "--profile", "full", "-p", "judge_url=https://me:secret@host/v1", cwd=folder
    )
    return folder


def test_every_figure_comes_from_a_notebook_byte_for_byte(redrawn):
    drawn, committed = contents(redrawn / "figures"), contents(ROOT / "figures")
    assert drawn.keys() == committed.keys() and [name for name in drawn if drawn[name] != committed[name]] == []


def search(page, words):
    page.fill("[type=search]", words)
    return page.locator(".searchable tbody tr:visible").all_inner_texts()


def durations(page):
    page.eval_on_selector_all("audio", "(all) => all.forEach((audio) => { audio.preload = 'auto'; audio.load(); })")
    page.wait_for_function("[...document.querySelectorAll('audio')].every((audio) => audio.readyState)")
    return page.eval_on_selector_all("audio", "(all) => all.map((audio) => audio.duration)")


def test_the_studies_report_stands_alone(redrawn, page, tmp_path):
    report = Path(shutil.copy(redrawn / "runs/full/report.html", tmp_path))
    page.goto(report.as_uri())
    assert report.stat().st_size < 25e6 and "me:secret" not in report.read_text()
    parts = "['.finding', '.note', 'a'].map((part) => !!image.parentElement.querySelector(part))"
    shown = page.eval_on_selector_all("img", f"(all) => all.map((image) => [image.id, image.naturalWidth, ...{parts}])")
    assert {name for name, *_ in shown} == {path.stem for path in ROOT.glob("figures/*.png")}
    assert [figure for figure in shown if not all(figure)] == []
    assert len(durations(page)) == 12 and all(seconds > 1 for seconds in durations(page))
    assert len(search(page, "")) == 15 and all("whisper" in row.lower() for row in search(page, "WHISPER"))
    assert [row.count(HOSTILE) for row in search(page, "alert")] == [2]
    page.select_option("select", "kept")
    assert search(page, "alert") == []
    table = base64.b64decode(page.get_attribute("[download='01_verdicts.csv']", "href").split(",")[1]).decode()
    assert f",'{HOSTILE},'{HOSTILE}," in table


def test_notebooks_as_html_and_tables_as_latex(redrawn, page):
    for notebook in ROOT.glob("nbs/0*.ipynb"):
        page.goto((html := redrawn / f"runs/full/notebooks/{notebook.stem}.html").as_uri())
        assert page.locator("img").count() == len(list(ROOT.glob(f"figures/{notebook.name[:2]}_*.png")))
        assert "me:secret" not in html.read_text()
        tables = [path.read_text() for path in redrawn.glob(f"runs/full/latex/{notebook.name[:2]}_*.tex")]
        assert tables and not any(re.search(r"(?<!\\)[%_]", table) for table in tables)


def test_the_report_of_a_run(page, tmp_path):
    manifest = corpus_of(tmp_path, [{"emotion": "sad", "id": HOSTILE}, {"emotion": "happy"}])
    replies = iter(["Please sound sad.", "Read it happily.", HOSTILE] * 99)
    with serve(lambda call: completion(next(replies))) as served:
        command(
            "run",
            manifest,
            "--out",
            tmp_path / "set",
            "--generator",
            "m",
            "--generator-url",
            served.url,
            "--per-seed",
            6,
            "--valid-share",
            0,
            code=(0, 3),
        )
    page.goto((tmp_path / "set/report.html").as_uri())
    assert durations(page) and all(seconds > 1 for seconds in durations(page))
    assert search(page, "alert") and all(HOSTILE in row for row in search(page, "alert"))
    assert "kept" in "".join(search(page, "emotion: sad please"))


def test_chinese_is_drawn():
    if not any("CJK" in name for name in font_manager.get_font_names()):
        pytest.skip("install Noto Sans CJK")
    set_theme()
    figure = plt.figure()
    figure.suptitle("四川话，开心")
    with warnings.catch_warnings(record=True, action="always") as missing:
        figure.canvas.draw()
    assert not missing
