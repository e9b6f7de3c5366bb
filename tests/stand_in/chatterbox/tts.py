import torch
from humming import hum


class ChatterboxTTS:
    sr = 24000

    @classmethod
    def from_pretrained(cls, device):
        return cls()

    def generate(self, text, repetition_penalty=1.2, min_p=0.05, top_p=1.0, audio_prompt_path=None):
        return torch.from_numpy(hum(text, audio_prompt_path))[None]
