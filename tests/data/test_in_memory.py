import datasets
import numpy as np
import pandas as pd
import pytest
import torch

from ccbm import CcbmError
from ccbm.data.images import decode
from ccbm.data.in_memory import as_image_file, read_rows, read_splits
from tests.support.arrays import embeddings, images
from tests.support.photos import encoded

X, Y = embeddings(["sun", "fern"], count=2)
PHOTOS, _ = images(["sun", "fern"], count=2)
LABELS = ["sun", "sun", "fern", "fern"]


def hugging_face(labels=(0, 0, 1, 1)):
    features = {"mask": datasets.Image(), "img": datasets.Image(), "kind": datasets.ClassLabel(names=["sun", "fern"])}
    return datasets.Dataset.from_dict(
        {"mask": PHOTOS[::-1], "img": PHOTOS, "kind": labels}, datasets.Features(features)
    )


class TorchvisionLike:
    classes = ("sun", "fern")

    def __getitem__(self, index):
        return PHOTOS[index], index // 2


@pytest.mark.parametrize(
    "data",
    [
        (X, Y),
        (X.astype(float).tolist(), LABELS),
        (list(X), pd.Series(LABELS, index=[9, 3, 1, 0], dtype="category")),
        (torch.tensor(X, requires_grad=True), Y[:, None]),
        (pd.DataFrame(X), pd.DataFrame({"species": LABELS})),
        pd.DataFrame(X).assign(id=range(4), Label=LABELS),
        pd.DataFrame({"embedding": list(X), "class": LABELS, "path": "gone.jpg"}),
        datasets.Dataset.from_dict({"embedding": X, "label": LABELS}),
    ],
    ids=lambda data: type(data).__name__,
)
def test_every_form_of_embeddings_gives_the_same_rows(data):
    rows = read_rows(data)
    assert (rows.embeddings.tobytes(), rows.labels) == (X.tobytes(), LABELS)


@pytest.mark.parametrize(
    "make",
    [
        lambda: (PHOTOS, LABELS),
        lambda: (np.stack(PHOTOS), Y),
        lambda: ([np.asarray(photo.convert("RGBA")) for photo in PHOTOS], iter(LABELS)),
        lambda: list(zip(map(encoded, PHOTOS), LABELS, strict=True)),
        lambda: pd.DataFrame({"image": PHOTOS, "label": LABELS, "width": 1.5, "height": 2.5}),
        hugging_face,
        lambda: hugging_face().select([3, 2, 1, 0]).select([3, 2, 1, 0]).with_format("torch"),
        TorchvisionLike,
    ],
)
def test_every_form_of_images_gives_the_same_pixels(make):
    rows = read_rows(make())
    assert [decode(as_image_file(image)).tobytes() for image in rows.images] == [p.tobytes() for p in PHOTOS]
    assert rows.labels == LABELS


def test_test_rows_are_never_training_rows():
    frame = pd.DataFrame(X).assign(label=LABELS)
    for data in (frame.assign(split=["Train", "val", "Train", "val"]), frame.assign(is_valid=[False, True] * 2)):
        assert [list(rows.positions) for rows in read_splits(data, "data", {})] == [[0, 2], [1, 3]]
        assert len(read_rows(data)) == 4
    parts = {"train": hugging_face().select([0, 2]), "validation": hugging_face().select([1])}
    training, test = read_splits(datasets.DatasetDict(parts | {"test": hugging_face([-1] * 4)}), "data", {})
    assert (training.labels, test.labels) == (["sun", "fern"], ["sun"])


def test_numbers_are_names_and_gaps_are_no_labels():
    assert read_rows((X, [1.0, float("nan"), np.int64(-2), None])).labels == ["1", None, "-2", None]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, r"the pair \(X, y\)\. It is None"),
        ({"sun": PHOTOS}, "It is the dict"),
        ((X, Y[:3]), r"X has 4 rows and y has the shape \(3,\)"),
        ((X, np.eye(4)), "Give one label a row"),
        ((X, [0.5] * 4), "A label in data is the float 0.5"),
        (([[1, 2], [3]], ["a", "b"]), "as many in each row"),
        ((X * [[1], [np.nan], [1], [1]], Y), "Row 1 of data is all zeros or holds NaN"),
        ([], "is empty"),
        (pd.DataFrame({"scan": PHOTOS, "label": LABELS}), "no column 'image', 'path' or 'embedding', only scan"),
    ],
)
def test_a_wrong_form_is_named(data, message):
    with pytest.raises(CcbmError, match=message):
        read_rows(data)
