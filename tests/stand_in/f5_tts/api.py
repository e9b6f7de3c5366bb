from humming import hum


class F5TTS:
    def __init__(self, model="F5TTS_v1_Base", ckpt_file="", vocab_file=""):
        assert model.startswith("F5TTS")

    def infer(self, ref_file, ref_text, gen_text, show_info=print, seed=None):
        show_info("{noise on the worker's output}")
        assert seed is not None
        return hum(gen_text, ref_file, ref_text), 24000, None
