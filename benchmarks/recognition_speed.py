"""Our recogniser beside a transformers pipeline that takes one clip at a time, both loaded beforehand."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from instruct_stab.audio.files import read_audio
from instruct_stab.corpus.records import Clip
from instruct_stab.llm.weights import has_bfloat16, quiet_transformers
from instruct_stab.scoring.recognition import Recogniser
from instruct_stab.scoring.transcripts import count_errors


def time_recognition(clips: Sequence[Clip], model: str) -> pd.DataFrame:
    "A row for each tool and clip, with its errors and the tool's seconds for all clips."
    from transformers import pipeline

    peer, recogniser = pipeline("automatic-speech-recognition", model), Recogniser(model)

    halved = pipeline("automatic-speech-recognition", model, dtype="bfloat16") if has_bfloat16() else None

    def one_at_a_time(clips: Sequence[Clip], cache: Path, peer: Any = peer) -> list[str]:
        with quiet_transformers():
            return [
                peer(read_audio(c.audio, 16000), generate_kwargs={"language": c.language, "num_beams": 1})["text"]
                for c in clips
            ]

    def ours(clips: Sequence[Clip], cache: Path) -> list[str]:
        return [
            heard.text for heard in recogniser.transcribe([c.audio for c in clips], [c.language for c in clips], cache)
        ]

    tools: dict[str, Callable[[Sequence[Clip], Path], list[str]]] = {
        "pipeline": one_at_a_time,
        "ours": ours,
        "ours again": ours,
    }
    tools |= {"pipeline in bfloat16": partial(one_at_a_time, peer=halved)} if halved else {}
    rows = []
    with TemporaryDirectory() as scratch:
        for tool, transcribe in tools.items():
            transcribe(clips[:1], Path(scratch, "warm-up"))
            start, texts = time.perf_counter(), transcribe(clips, Path(scratch))
            timed = {"model": model, "tool": tool, "seconds": time.perf_counter() - start}
            for clip, text in zip(clips, texts, strict=True):
                errors = count_errors(clip.text, text, clip.language)
                counts = {"errors": errors.character_errors, "characters": errors.characters}
                rows.append(timed | {"clip": clip.id, "audio_seconds": clip.seconds} | counts)
    return pd.DataFrame(rows)
