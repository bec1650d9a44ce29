"""Try to get photos back out of arrays, such as those of an exported file. `hiding.py` and the tests use it.

A recovery here is given more than anyone has: the true mean of the photo's class, the covariance of other photos,
and the choice of the best candidate at its best scale. Photos are embeddings of unit length.
"""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import onnx
from safetensors.numpy import load_file

from ccbm import Project
from ccbm.core.arrays import Floats

MEAN_OF_FIVE = 0.8  # Its squared distance from one of the five, over that photo's from the class's true mean.
SINGULAR_VECTORS = 4
RIDGES = (0.15, 1.0)  # As the model's own covariances have.


def read_arrays(path: Path) -> list[Floats]:
    """Every constant of an ONNX file, and every list of numbers in its metadata, in a fixed order."""
    model = onnx.load(path)
    tensors = [*model.graph.initializer, *(field.t for node in model.graph.node for field in node.attribute)]
    arrays = [onnx.numpy_helper.to_array(tensor) for tensor in tensors if tensor.data_type]
    for entry in model.metadata_props:
        if entry.value.startswith(("{", "[")):
            arrays += _lists_in(json.loads(entry.value))
    return arrays


def read_project(project: Project) -> list[list[Floats]]:
    """Each learned task's arrays: those in its files, and its statistics as they are loaded."""
    tasks = []
    for task in project._history().learned:
        memory = task.load_checkpoint().memory
        arrays = [memory.means * memory.counts[:, None], *memory.directions, memory.residual, memory.scatter]
        files = sorted((project.path / "tasks" / str(task.number)).glob("*.safetensors"))
        tasks.append(arrays + [array for file in files for array in load_file(file).values()])
    return tasks


def _lists_in(value: object) -> list[Floats]:
    if isinstance(value, list) and value and all(isinstance(item, float) for item in value):
        return [np.array(value)]
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    return [array for part in parts for array in _lists_in(part)]


def matrices_in(arrays: Sequence[Floats], width: int) -> list[Floats]:
    """The arrays as rows of `width` numbers. Two that can be multiplied into such rows also give their product."""
    arrays = [np.asarray(array, np.float64) for array in arrays if array.dtype.kind == "f" and array.size]
    matrices = []
    for array in arrays:
        if array.ndim and array.shape[-1] == width:
            matrices.append(array.reshape(-1, width))
        elif array.ndim == 2 and len(array) == width:
            matrices.append(array.T)
    narrow = [array for array in arrays if array.ndim == 2 and width not in array.shape and np.abs(array).max() < 1e9]
    sides = [side for array in narrow for side in (array, array.T)]
    return matrices + [side @ matrix for side in sides for matrix in matrices if side.shape[1] == len(matrix)]


def candidates_in(arrays: Sequence[Floats], width: int) -> Floats:
    """The rows and main directions of every matrix, as they are and with any square matrix undone."""
    matrices = matrices_in(arrays, width)
    squares = [matrix for matrix in matrices if len(matrix) == width]
    rows = np.vstack([np.empty((0, width)), *(matrix for matrix in matrices if len(matrix) != width)])
    undone = [rows @ np.linalg.pinv(square) for square in squares]
    return np.vstack([rows, *undone, *(_end_directions(matrix) for matrix in matrices)])


def _end_directions(matrix: Floats) -> Floats:
    """A scatter shows a photo in its strongest directions, and a whitening in its weakest."""
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    sides = [right, left.T] if len(matrix) == matrix.shape[1] else [right]
    return np.vstack([end for side in sides for end in (side[:SINGULAR_VECTORS], side[-SINGULAR_VECTORS:])])


def candidates_between(first: Sequence[Floats], second: Sequence[Floats], width: int) -> Floats:
    """What differs between two lists of arrays: row by row, at any scale, and in the main directions of a matrix."""
    found = [np.empty((0, width))]
    for before in matrices_in(first, width):
        for after in matrices_in(second, width):
            if len(before) == len(after) == width:
                found += [_end_directions(gap) for gap in _square_differences(before, after)]
            elif width not in (len(before), len(after)):
                found.append(_row_differences(before, after))
    return np.vstack(found)


def _square_differences(before: Floats, after: Floats) -> tuple[Floats, Floats]:
    covariances = [np.linalg.pinv(matrix @ matrix.T, hermitian=True) for matrix in (before, after)]
    return after - before, covariances[1] - covariances[0]


def _row_differences(before: Floats, after: Floats) -> Floats:
    """Rows keep their places, and a matrix may have grown. One whose rows are unlike the other's is another thing."""
    count = min(len(before), len(after))
    before, after = before[:count], after[:count]
    products = (before * after).sum(axis=1, keepdims=True)
    if np.abs(products).sum() <= 0.3 * np.linalg.norm(before) * np.linalg.norm(after):
        return before[:0]
    rescaled = after - before * products / np.maximum(np.square(before).sum(axis=1, keepdims=True), 1e-30)
    return np.vstack([part for gap in (after - before, rescaled) for part in (gap, _end_directions(gap))])


def distances(
    candidates: Floats, photos: Floats, means: Floats, covariance: Floats | None = None, known: Iterable[Floats] = ()
) -> Floats:
    """How far the best candidate stays from each photo, where a mean of five of its class is at 1.

    `means` are those of the photos' classes. Any amounts of that mean and of the `known` vectors may be added to a
    candidate. With a `covariance`, a candidate may be a classifier's row, which that turns back into a difference.
    """
    if covariance is not None:
        floor = np.trace(covariance) / len(covariance)
        turned = candidates @ covariance
        candidates = np.vstack([candidates, *(turned + ridge * floor * candidates for ridge in RIDGES)])
    lengths = np.linalg.norm(candidates, axis=1, keepdims=True)
    candidates = (candidates / np.maximum(lengths, 1e-30))[lengths[:, 0] > 0]
    found = []
    for photo, mean in zip(photos, np.broadcast_to(means, photos.shape), strict=True):
        offset = (photo - mean).astype(np.float64)
        basis = _span(np.vstack([mean, *known]))
        left = offset - offset @ basis.T @ basis
        sizes = 1 - np.square(candidates @ basis.T).sum(axis=1)
        gains = np.square(candidates @ left) / np.maximum(sizes, 1e-10)
        found.append((left @ left - gains.max(initial=0)) / (MEAN_OF_FIVE * offset @ offset))
    return np.array(found)


def recover(
    arrays: Sequence[Floats],
    photos: Floats,
    means: Floats,
    covariance: Floats | None = None,
    known: Iterable[Floats] = (),
) -> Floats:
    """The `distances` of the photos from one list of arrays. Its first lone vector, such as a centre, is known."""
    width = photos.shape[1]
    centre = [array for array in arrays if array.shape == (width,)][:1]
    return distances(candidates_in(arrays, width), photos, means, covariance, [*known, *centre])


def recover_by_comparing(
    first: Sequence[Floats],
    second: Sequence[Floats],
    photos: Floats,
    means: Floats,
    covariance: Floats | None = None,
    known: Iterable[Floats] = (),
) -> Floats:
    """The `distances` of the photos from what differs between two lists of arrays."""
    return distances(candidates_between(first, second, photos.shape[1]), photos, means, covariance, known)


def _span(matrix: Floats) -> Floats:
    """An orthonormal basis. Of a square matrix, it is that of the directions which stand out from an even floor."""
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    if len(matrix) != matrix.shape[1]:
        return right[values > 1e-5 * values[0]]
    is_near = np.abs(values[:, None] - values) <= 1e-4 * values[:, None] + 1e-7 * values[0]
    return left.T[~is_near[is_near.sum(axis=1).argmax()]]


def shares_in_spans(arrays: Sequence[Floats], offsets: Floats) -> Floats:
    """How much of each of N offsets lies in the span of each matrix, and of all together, as rows of N shares."""
    width = offsets.shape[1]
    spans = [_span(matrix) for matrix in matrices_in(arrays, width) if matrix.any()]
    spans = [span for span in spans if 0 < len(span) < width]
    spans.append(_span(np.vstack([*spans, np.zeros(width)])))
    sizes = np.square(offsets).sum(axis=1)
    return np.array([np.square(offsets @ span.T).sum(axis=1) / sizes for span in spans if len(span) < width])
