"""Write an ONNX file only once onnxruntime has shown that it answers as the trained model does."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from PIL import Image

from ccbm import __version__
from ccbm.arrays import Floats, Pixels
from ccbm.errors import CcbmError
from ccbm.files import write_bytes

# In the units of scores (standard deviations) and logits. Resizing rounds a few pixels the other way.
_TOLERANCE = 0.05


def check_model_path(path: Path) -> None:
    if path.suffix.lower() != ".onnx":  # Which also keeps a slip from overwriting some other file.
        raise CcbmError(f"The model's file name must end in .onnx, unlike {path}.")


def probe_images(size: int) -> list[Pixels]:
    """Batches of one and two coloured blurs, wide and tall, that the graph must shrink and enlarge."""
    generator = np.random.default_rng(0)

    def blur(width: int, height: int) -> Pixels:
        coarse = Image.fromarray(generator.integers(256, size=(6, 6, 3), dtype=np.uint8))
        return np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))

    return [np.stack([blur(2 * size + 5, size + 31)]), np.stack([blur(size // 2, size - 3) for _ in range(2)])]


@contextmanager
def checked_file(
    graph: onnx.ModelProto, metadata: dict[str, str], path: Path
) -> Iterator[Callable[[NDArray[Any]], dict[str, Any]]]:
    """Yield a function that runs the graph on a batch. If the block raises, what is at `path` stays."""
    graph.producer_name, graph.producer_version = "ccbm", __version__
    onnx.helper.set_model_props(graph, metadata)
    content = graph.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    names, source = [output.name for output in session.get_outputs()], session.get_inputs()[0].name
    yield lambda batch: dict(zip(names, session.run(None, {source: batch}), strict=True))
    write_bytes(path, content)


def check_close(name: str, exported: Floats, trained: Floats) -> None:
    gap = float((np.abs(exported - trained) / (1 + np.abs(trained) / 10)).max())
    if not gap <= _TOLERANCE:
        raise CcbmError(
            f"The exported model's {name} differ from the trained model's by {gap:.3g}, so no file was written."
        )
