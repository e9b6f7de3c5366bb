import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from tests.helpers import command


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "nbs").mkdir()
    (tmp_path / "settings.ini").write_text("[quick]\nsize = 3\n[typo]\nsise = 3\n")
    cells = [
        new_markdown_cell("# A study"),
        new_code_cell('size = 1\nnames = ["a"]', metadata={"tags": ["parameters"]}),
        new_code_cell("# Why\nresult = 12 // size\nopen('result', 'w').write(f'{result} {names}')"),
    ]
    kernel = {"name": "the-authors-own", "display_name": "Mine", "language": "python"}
    nbformat.write(new_notebook(cells=cells, metadata={"kernelspec": kernel}), tmp_path / "nbs/01_study.ipynb")
    return tmp_path


def test_parameters_take_effect(checkout):
    assert "100%" in command("reproduce", "1", "-p", "names=b, c", cwd=checkout / "nbs")
    assert (checkout / "result").read_text() == "4 ['b', 'c']"
    assert (checkout / "runs/quick/notebooks/01_study.ipynb").exists()


def test_the_failing_cell_is_named(checkout):
    said = command("reproduce", "-p", "size=0", cwd=checkout, code=1)
    assert "01_study.ipynb failed in cell 3, which begins `result = 12 // size`: ZeroDivisionError" in said


@pytest.mark.parametrize("words", [("-p", "sise=2"), ("--profile", "typo")])
def test_an_unknown_parameter_is_an_error(checkout, words):
    assert "`sise`" in command("reproduce", *words, cwd=checkout, code=1)
    assert not (checkout / "runs").exists()


def test_a_missing_tag_is_an_error(checkout):
    notebook = checkout / "nbs/01_study.ipynb"
    notebook.write_text(notebook.read_text().replace('"parameters"', '"other"'))
    assert "0 cells tagged `parameters`" in command("reproduce", cwd=checkout, code=1)
