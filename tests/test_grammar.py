import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from instruct_stab.audio.perturbations import PAPER_PERTURBATIONS
from instruct_stab.drift.grammar import Grammar
from instruct_stab.drift.prosody import ProsodyPrompts
from instruct_stab.drift.seeds import Seed
from instruct_stab.rewrite import rewrite_seeds
from tests.helpers import command, corpus_of, rows_of

GRAMMAR = Grammar()
own_words = st.text("abcxyz好坏{}%<>", min_size=2, max_size=9)
known = {name: st.sampled_from(list(slot.values)) for name, slot in GRAMMAR.lexicon.slots.items() if slot.values}
label_sets = st.fixed_dictionaries(
    {}, optional={name: values | own_words for name, values in known.items()} | {"room": own_words}
)


@given(label_sets.filter(bool), st.sampled_from(["en", "zh"]))
def test_every_label_set_gets_distinct_instructions_that_name_it(attributes, language):
    result = rewrite_seeds([Seed(attributes, language)])
    texts = [candidate.instruction for candidate in result.candidates]
    assert not result.dropped and len(set(texts)) == len(texts) >= 20


@pytest.mark.parametrize(
    ("attributes", "language", "wanted"),
    [
        ({"emotion": "angry"}, "zh", "生气|愤怒"),
        ({"emotion": "生气"}, "en", "angry|irate"),
        ({"age": "23", "gender": "F"}, "en", r"(23-year-old|twenty-something) female"),
        ({"age": "23"}, "zh", "23岁|二十多岁"),
        ({"accent": "NorthernIrish"}, "en", "Northern Irish accent"),
        ({"accent": "Ulster"}, "en", r"(?<!\ba )Ulster accent"),
    ],
)
def test_values_are_translated_and_worded(attributes, language, wanted):
    texts = GRAMMAR.instructions(attributes, language).values()
    assert len(texts) == 24 and all(re.search(wanted, text, re.IGNORECASE) for text in texts)


def test_prompts_carry_direction_and_size():
    prompts = ProsodyPrompts(PAPER_PERTURBATIONS).prompts
    for language in ("en", "zh"):
        wordings = {}
        for change in PAPER_PERTURBATIONS:
            assert len(prompts[change.name, language]) > 50
            for prompt in prompts[change.name, language]:
                assert wordings.setdefault(prompt, change.wording) == change.wording
    assert all(re.search("slightly|a little|a bit|a touch", prompt) for prompt in prompts["pitch+1", "en"])
    assert all("慢" in prompt for prompt in prompts["speed0.8", "zh"])


def test_a_user_replaces_the_wording(tmp_path):
    manifest = corpus_of(tmp_path, [{"emotion": "sad"}, {"emotion": "SAD"}, {"emotion": "sad", "text": "你好"}])
    command("grammar", "--out", tmp_path / "words")
    patterns = tmp_path / "words/patterns.toml"
    patterns.write_text(
        '[plea]\ndescription = "a plea"\nen = ["oh, for {nouns}!"]\nzh = ["求{nouns}"]\n', encoding="utf-8"
    )
    words = ("rewrite", manifest, "--out", tmp_path / "out.jsonl", "--grammar", tmp_path / "words")
    assert "2 label sets" in command(*words)
    assert {(row["pattern"], row["language"]) for row in rows_of(tmp_path / "out.jsonl")} == {
        ("plea", "en"),
        ("plea", "zh"),
    }
    patterns.write_text(patterns.read_text("utf-8").replace("for {nouns}", "well"), encoding="utf-8")
    assert "would drop the labels" in command(*words, code=1)
