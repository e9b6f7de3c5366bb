import soundfile


def load_wav(path, rate):
    return soundfile.read(path)[0]
