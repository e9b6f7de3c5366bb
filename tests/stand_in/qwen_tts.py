from humming import hum


class Qwen3TTSModel:
    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path, **kwargs):
        assert pretrained_model_name_or_path.endswith("-Base")
        return cls()

    def generate_voice_clone(self, text, language=None, ref_audio=None, ref_text=None, x_vector_only_mode=False):
        assert language == "English"
        return [hum(text, ref_audio, ref_text)], 24000
