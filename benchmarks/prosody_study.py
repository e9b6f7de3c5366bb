"""The corpus of the embedded backbone's studies, and how well a model's speech meets absolute and graded requests."""

import json
from dataclasses import replace
from itertools import cycle, product
from pathlib import Path
from random import Random

import numpy as np
import pandas as pd

from benchmarks.corpora import real_corpus
from benchmarks.praat_prosody import praat_values
from instruct_stab.app.experiment import Experiment
from instruct_stab.audio.files import AudioError, encode_wav, read_audio
from instruct_stab.audio.levels import NAMES, change, standard_levels
from instruct_stab.audio.perturbations import PAPER_PERTURBATIONS, REFERENCE
from instruct_stab.corpus.cache import cache_key
from instruct_stab.corpus.manifest import read_corpus
from instruct_stab.corpus.sample import sample_corpus
from instruct_stab.corpus.store import write_csv
from instruct_stab.drift.prosody import ProsodyPrompts
from instruct_stab.drift.wording import instruction_language
from instruct_stab.scoring.asked import asked_levels
from instruct_stab.scoring.recognition import Recogniser
from instruct_stab.scoring.transcripts import count_errors
from instruct_stab.training.prosody_tokens import VOICES, Prosody
from instruct_stab.tts.items import OUR_BENCHMARK, Item, Items, read_items
from instruct_stab.tts.piper import PIPER_RATE, PIPER_VOICES, load_voice, render
from instruct_stab.verifier.labels import stated_levels

_FINDINGS = Path(__file__).parents[1] / "data/drift/libritts_p_findings.csv"
_SYNTHETIC_CLIPS = 288


def _synthetic_rows(folder: Path) -> list[dict[str, object]]:
    "The sample's sentences, with a prosody drawn for each from about the range of read speech."
    texts, random = [clip.text for clip in read_corpus(sample_corpus(folder.parent / "sample")).clips], Random(0)
    folder.mkdir(exist_ok=True)
    rows: list[dict[str, object]] = []
    for number, (text, voice) in zip(range(_SYNTHETIC_CLIPS), cycle(product(texts, VOICES))):
        pitch_hz = VOICES[voice][0] * 2 ** (random.gauss(0, 2.5) / 12)
        prosody = Prosody(voice, pitch_hz, random.lognormvariate(1.53, 0.17), random.gauss(-24, 3.3))
        (audio := folder / f"{number}.wav").write_bytes(encode_wav(render(text, prosody), PIPER_RATE))
        rows.append({"audio": audio, "text": text, "gender": voice})
    return rows


def study_manifest(root: Path, work: Path, corpora: str) -> str:
    "LibriSpeech and VCTK with only their gender labels, or without `corpora` a synthesised corpus."
    manifest = work / ("real_speech.csv" if corpora else "synthetic_speech.csv")
    if corpora:
        clips = [clip for name in ("librispeech", "vctk") for clip in real_corpus(name, root / corpora, work).clips]
        genders = [stated_levels(clip.attributes)["gender"] for clip in clips]
        rows = [{"id": c.id, "audio": c.audio, "text": c.text, "speaker": c.speaker} for c in clips]
        write_csv(manifest, [row | {"gender": gender} for row, gender in zip(rows, genders, strict=True)])
    elif not manifest.exists():
        write_csv(manifest, _synthetic_rows(work / "synthetic_speech"))
    return str(manifest)


def level_requests(libritts_p: Path, most: int, cache: Path | None) -> Items:
    """The odd ids of LibriTTS-P on our benchmark's sentences, or without that file our benchmark's own descriptions.

    A prompt that is labelled as stating all its labels is held to them, and any other to what the verifier reads.
    """
    ours = read_items(OUR_BENCHMARK)
    described = [replace(item, task="") for item in ours.items if item.task == "DSD"]
    if not libritts_p.exists():
        return replace(ours, items=described[:most])
    rows = [row for row in map(json.loads, libritts_p.read_bytes().splitlines()) if int(row["id"][-4:]) % 2]
    rows, findings = Random(0).sample(rows, min(most, len(rows))), pd.read_csv(_FINDINGS, index_col="id").finding
    items = []
    for row, read, spoken in zip(rows, asked_levels([row["instruction"] for row in rows], cache), cycle(described)):
        stated = stated_levels(row["labels"]) if findings[row["id"]] == "complete" else read
        items.append(Item(row["id"], spoken.text, row["instruction"], "en", attributes=stated))
    return Items(libritts_p, items, [])


def _values(item: Item) -> dict[str, float] | None:
    "Praat's measures, or None for audio that is missing or silent."
    try:
        read_audio(item.audio or Path(), 16000)
    except AudioError:
        return None
    return praat_values(item.audio or Path(), item.text)


def measure_levels(spoken: list[Item]) -> pd.DataFrame:
    "A row for each level that a prompt states, with Praat's measure and the level that this lies in."
    levels, rows = standard_levels(), []
    for item in spoken:
        values, asked = _values(item) or dict.fromkeys(NAMES, np.nan), item.attributes
        gender = asked.get("gender") or levels.likelier_gender(values["pitch"])
        for axis in (axis for axis in NAMES if axis in asked):
            found = "none" if np.isnan(values[axis]) else levels.level(axis, gender, values[axis])
            if axis == "pitch" and levels.likelier_gender(values[axis]) != gender and found == asked[axis]:
                found = "the other voice"  # any woman's voice is high for a man
            named = {"id": item.id, "axis": axis, "gender": gender, "asked": asked[axis]}
            rows.append(named | {"value": round(values[axis], 2), "found": found})
    return pd.DataFrame(rows)


def words_beside_piper(spoken: list[Item], recogniser: Recogniser, work: Path) -> pd.DataFrame:
    "Word errors in each clip, and in the same sentence and voice from Piper at its own settings."
    (folder := work / "speech/piper").mkdir(parents=True, exist_ok=True)
    pairs, texts = [], list(dict.fromkeys(item.text for item in spoken))
    for item in spoken:
        if not (item.audio and (values := _values(item))):
            continue
        voice = standard_levels().likelier_gender(values["pitch"])
        if not (plain := folder / f"{voice}-{cache_key(item.text)[:12]}.wav").exists():
            chunks = load_voice(PIPER_VOICES[voice]).synthesize(item.text)
            plain.write_bytes(encode_wav(np.concatenate([chunk.audio_float_array for chunk in chunks]), PIPER_RATE))
        pairs += [(item, "ours", item.audio), (item, "Piper", plain)]
    heard = recogniser.transcribe([path for *_, path in pairs], ["en"] * len(pairs), work / "cache")
    rows = []
    for (item, system, _), found in zip(pairs, heard, strict=True):
        errors, named = count_errors(item.text, found.text, "en"), {"id": item.id, "sentence": texts.index(item.text)}
        rows.append(named | {"system": system, "errors": errors.word_errors, "words": errors.words})
    return pd.DataFrame(rows).assign(recogniser=recogniser.name)


def graded_requests(experiment: Experiment, model: Path, wordings: int) -> tuple[pd.DataFrame, list[Item]]:
    "How far each graded request moves its axis from a plain one, in `wordings` training prompts; and the clips."
    prompts, random, items = ProsodyPrompts(PAPER_PERTURBATIONS), Random(1), []
    texts = list({item.text: item for item in experiment.items.items}.values())
    voices = cycle(VOICES if experiment.is_embedded else [experiment.path(voice) for voice in experiment.voices])
    for number, spoken, voice in zip(range(wordings), cycle(texts), voices):
        for asked in (REFERENCE, *PAPER_PERTURBATIONS):
            instruction = prompts.choose(asked, instruction_language(spoken.language), random)
            items.append(Item(f"{number}_{asked.name}", spoken.text, instruction, spoken.language, voice=voice))
    items = experiment.speech(model, replace(experiment.items, items=items), "graded").items
    values = {item.id: _values(item) for item in items}
    rows = []
    for number, asked in product(range(wordings), PAPER_PERTURBATIONS):
        if (plain := values.get(f"{number}_reference")) and (found := values.get(f"{number}_{asked.name}")):
            moved = change(asked.axis, found[asked.axis], plain[asked.axis])
            measured = {"pitch": 12 * moved / np.log(2), "speed": np.exp(moved)}.get(asked.axis, moved)
            rows.append({"wording": number, "axis": asked.axis, "amount": asked.amount, "measured": round(measured, 3)})
    return pd.DataFrame(rows), items
