"""The real speech of the `full` profile: the clips in `data/clips`, from manifest folders or the public releases."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from instruct_stab.corpus.manifest import Corpus, read_corpus
from instruct_stab.corpus.records import InputError
from instruct_stab.corpus.store import write_csv

Row = dict[str, object]
_CLIP_IDS = Path(__file__).parents[1] / "data/clips"
_EMODB_EMOTIONS = {
    "W": "angry",
    "F": "happy",
    "T": "sad",
    "N": "neutral",
    "A": "fearful",
    "E": "disgusted",
    "L": "bored",
}
_EMODB_MEN = ("03", "10", "11", "12", "15")


def _librispeech(folder: Path, clip: str) -> Row:
    speaker, chapter, _ = clip.split("-")
    recordings = folder / "test-clean" / speaker / chapter
    texts = dict(
        line.split(" ", 1) for line in (recordings / f"{speaker}-{chapter}.trans.txt").read_text().splitlines()
    )
    people = [line.split("|") for line in (folder / "SPEAKERS.TXT").read_text("utf-8").splitlines()]
    gender = next(person[1].strip() for person in people if person[0].strip() == speaker)
    return {
        "audio": recordings / f"{clip}.flac",
        "text": texts[clip],
        "speaker": speaker,
        "language": "en",
        "gender": gender,
    }


def _vctk(folder: Path, clip: str) -> Row:
    speaker = clip.split("_")[0]
    people = [line.split() for line in (folder / "speaker-info.txt").read_text().splitlines()]
    age, gender, accent = next(person[1:4] for person in people if person[:1] == [speaker])
    text = (folder / "txt" / speaker / f"{clip.rsplit('_', 1)[0]}.txt").read_text().strip()
    audio = folder / "wav48_silence_trimmed" / speaker / f"{clip}.flac"
    return {
        "audio": audio,
        "text": text,
        "speaker": speaker,
        "language": "en",
        "age": age,
        "gender": gender,
        "accent": accent,
    }


def _emodb(folder: Path, clip: str) -> Row:
    # The release names each sentence by a code, and no study needs its words.
    labels = {"emotion": _EMODB_EMOTIONS[clip[5]], "gender": "male" if clip[:2] in _EMODB_MEN else "female"}
    return {
        "audio": folder / f"wav/{clip}.wav",
        "text": clip[2:5],
        "speaker": f"emodb-{clip[:2]}",
        "language": "de",
    } | labels


_RELEASES: dict[str, Callable[[Path, str], Row]] = {"librispeech": _librispeech, "vctk": _vctk, "emodb": _emodb}


def real_corpus(name: str, folder: Path, work: Path) -> Corpus:
    "The listed clips of the corpus in `folder / name`. A manifest made from a public release goes under `work`."
    ids, manifest = (_CLIP_IDS / f"{name}.txt").read_text().split(), folder / name / "manifest.csv"
    if not manifest.exists():
        rows = [{"id": clip} | _RELEASES[name](manifest.parent.resolve(), clip) for clip in ids]
        manifest = write_csv(work / f"corpora/{name}.csv", rows)
    corpus = read_corpus(manifest)
    clips = {clip.id: clip for clip in corpus.clips}
    if absent := [clip for clip in ids if clip not in clips]:
        raise InputError(f"{folder / name} lacks {len(absent)} usable clips, such as {absent[0]}. Unpack it again.")
    return replace(corpus, clips=[clips[clip] for clip in ids])
