import shutil

import numpy as np
import pytest
import soundfile
from lhotse import CutSet
from torch.utils.data import DataLoader

from instruct_stab.app.export import export_set
from instruct_stab.app.recipe import run_recipe
from instruct_stab.audio.dataset import SpeechDataset
from instruct_stab.audio.files import AudioError
from instruct_stab.perturb import perturb_corpus
from tests.helpers import command, contents, corpus_of


def test_the_dataset_gives_the_samples_that_would_have_been_written(speech, tmp_path):
    perturb_corpus(speech, tmp_path / "written")
    command("perturb", speech, "--out", tmp_path / "lazy", "--lazy")
    assert not list((tmp_path / "lazy").rglob("*.wav"))
    assert (tmp_path / "lazy/variants.jsonl").read_bytes() == (tmp_path / "written/variants.jsonl").read_bytes()
    loaded = list(DataLoader(SpeechDataset(tmp_path / "lazy"), batch_size=None, num_workers=2, shuffle=True))
    assert len(loaded) == 24 * 18
    for example, samples, rate in loaded:
        written, written_rate = soundfile.read(tmp_path / "written" / example.audio, dtype="float32")
        assert rate == written_rate and np.array_equal(samples, written)


@pytest.fixture
def sets(tmp_path):
    manifest = corpus_of(tmp_path / "project", [{"emotion": "sad"}] * 4)
    run_recipe(manifest, tmp_path / "written")
    run_recipe(manifest, tmp_path / "project/lazy", lazy=True)
    shutil.move(tmp_path / "project", tmp_path / "moved")
    return tmp_path / "written", tmp_path / "moved/lazy"


def test_exports_render_a_lazy_set(sets, tmp_path):
    for format in ("parler", "cosyvoice2"):
        exported = []
        for folder in sets:
            export_set(folder, format, tmp_path / format)
            exported.append(contents(tmp_path / format))
        assert exported[0] == exported[1]
    for _ in range(2):
        export_set(sets[1], "lhotse", tmp_path / "lhotse")
    cuts = CutSet.from_file(tmp_path / "lhotse/cuts_train.jsonl.gz")
    assert [cut.load_audio().shape[1] for cut in cuts] == [len(row.samples) for row in SpeechDataset(sets[0])]


def test_a_changed_source_is_never_taken_for_the_old_one(sets, tmp_path):
    dataset = SpeechDataset(sets[1])
    soundfile.write(dataset.rows[0].path, dataset[0].samples.numpy(), 16000)
    with pytest.raises(AudioError, match="has changed"):
        dataset[0]
    assert {reject.kind for reject in export_set(sets[1], "parler", tmp_path / "out").rejects} == {"changed audio"}
