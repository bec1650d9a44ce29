"""An image tower in onnxruntime. Tracing takes a while, so each is traced once per user."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ccbm.arrays import Floats
from ccbm.conceptbank.encoders import Encoder
from ccbm.contract import ImageInput
from ccbm.data.images import Preprocessing, pixels_or_problem
from ccbm.errors import CcbmError
from ccbm.files import user_cache, write_bytes
from ccbm.seal import is_sealed, sealed
from ccbm.threads import cores


def traced_tower(encoder: Encoder) -> Path:
    """The file, with the preprocessing as its only metadata."""
    path = user_cache() / "towers" / f"{encoder.key}.onnx"
    with suppress(OSError, CcbmError):
        if is_sealed(path):
            return path
    import onnx

    from ccbm.graphs.tower import trace

    towers = encoder.runner.towers
    tower = trace(towers.image, towers.preprocessing.size)
    onnx.helper.set_model_props(tower, {"preprocessing": json.dumps(vars(towers.preprocessing))})
    write_bytes(path, sealed(tower.SerializeToString()))
    return path


class TracedImages:
    """Each core runs one image at a time. No core waits for another, and no result depends on its batch."""

    batch_size, device_name = 4, "cpu"

    def __init__(self, tower: Path) -> None:
        from ccbm.runtime import open_session

        self.lanes = cores()
        self._session = open_session(tower, gpu=False, threads=1)
        self._input = self._session.get_inputs()[0].name
        described = ImageInput.model_validate_json(self._session.get_modelmeta().custom_metadata_map["preprocessing"])
        self._preprocessing = Preprocessing(**described.model_dump())

    def embed_files(self, files: Sequence[bytes]) -> list[Floats | str]:
        return [self._embed(data) for data in files]

    def _embed(self, data: bytes) -> Floats | str:
        pixels = pixels_or_problem(data, self._preprocessing)
        if isinstance(pixels, str):
            return pixels
        vector: Floats = self._session.run(None, {self._input: self._preprocessing.normalise(pixels[None])})[0][0]
        return vector
