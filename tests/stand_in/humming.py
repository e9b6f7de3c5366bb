"""What the stand-ins for cloning systems share. Their parameters are those of the releases that the worker names."""

import json
import os
from pathlib import Path

from instruct_stab.audio.vowel import vowel


def hum(text, voice, transcript=""):
    assert Path(voice).is_file()
    with Path(os.environ["STAND_IN_LOG"]).open("a") as file:
        print(json.dumps(transcript + text), file=file)
    return vowel(150, 1.2, 24000)
