"""The interface of CosyVoice 2, new and old. It hums, and notes what its language model would have been given."""

import json
import os
import random
import threading
import time
from pathlib import Path
from types import SimpleNamespace

from instruct_stab.audio.vowel import vowel


class _New:
    sample_rate = 24000

    def __init__(self, model_dir):
        print("{Loading}", Path(model_dir, "llm.pt").stat().st_size)
        self.frontend = self

    def frontend_instruct2(self, instruct_text):
        return instruct_text

    def _hum(self, text, instruction):
        if log := os.environ.get("STAND_IN_LOG"):
            with Path(log).open("a") as file:
                print(json.dumps(self.frontend_instruct2(instruction) + text), file=file)
        if text == "crash":
            os._exit(1)
        if text == "cut":  # as CosyVoice's decoding thread does when it runs out of memory
            (decoding := threading.Thread(target=lambda: bytes(1 << 62))).start()
            decoding.join()
        time.sleep(600 * (text == "hang"))
        samples = vowel(random.uniform(90, 260), 0.6, self.sample_rate)[None]
        return [{"tts_speech": SimpleNamespace(cpu=lambda: SimpleNamespace(numpy=lambda: samples))}] * 2

    def inference_instruct2(self, tts_text, instruct_text, prompt_wav, zero_shot_spk_id="", stream=False):
        assert Path(prompt_wav).is_file()
        yield from self._hum(tts_text, instruct_text)

    def inference_zero_shot(self, tts_text, prompt_text, prompt_wav, zero_shot_spk_id="", stream=False):
        assert Path(prompt_wav).is_file()
        yield from self._hum(tts_text, prompt_text)


class _Old(_New):
    def frontend_instruct2(self, instruct_text):
        return instruct_text + "<|endofprompt|>"

    def inference_instruct2(self, tts_text, instruct_text, prompt_speech_16k, stream=False):
        assert prompt_speech_16k.ndim
        yield from self._hum(tts_text, instruct_text)


CosyVoice3 = _New
CosyVoice2 = _Old if os.environ.get("STAND_IN_OLD") else _New
