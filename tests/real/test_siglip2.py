"""SigLIP 2 as the encoder, from photos to an exported file. Its tokenizer, unlike SigLIP's, heeds letter case."""

import pytest

from ccbm import Predictor, Project
from tests.support.commands import cc_json
from tests.support.photos import copy_some

pytestmark = [pytest.mark.real, pytest.mark.slow]
ENCODER = "google/siglip2-base-patch16-224"
COLOURS = {"Aubergine": "purple", "Banana": "yellow", "Carrots": "orange", "Granny-Smith": "green"}


@pytest.fixture(scope="module")
def project(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("siglip2")
    copy_some(shared / "grocery" / "photos", folder / "photos", COLOURS)
    concepts = shared / "grocery" / "concepts.json"
    cc_json("run", folder / "photos", "--from", concepts, "--encoder", ENCODER, "--increment", 2, "--project", folder)
    return Project(folder)


def test_its_file_labels_photos_and_gives_their_colours_as_reasons_with_places(project):
    model = Predictor(project.path / "model.onnx")
    assert project.encoder == ENCODER
    assert project.evaluate().last_accuracy == 100
    for name, colour in COLOURS.items():
        answer = model.predict(min(project.path.glob(f"photos/test/{name}/*")), top=3, where=True)
        assert answer.label == name
        assert any(colour in reason.name for reason in answer.concepts)
        assert all(reason.where for reason in answer.concepts)


def test_its_words_alone_name_the_photos(project):
    assert project.audit().baselines["zero_shot"].accuracy == 100


def test_letter_case_does_not_change_a_phrase(project):
    lower, upper = project._embedders.texts(["bright yellow peel", "Bright Yellow Peel"])
    assert lower == pytest.approx(upper)
