"""An image tower in onnxruntime. Tracing takes a while, so each is traced once per user."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ccbm.core.arrays import Floats
from ccbm.core.files import user_cache, write_bytes
from ccbm.core.threads import core_count
from ccbm.data.images import pixels_or_problem
from ccbm.data.preprocessing import Preprocessing
from ccbm.embedding.encoders import Encoder
from ccbm.errors import CcbmError
from ccbm.onnx_io.checksum import append_checksum, has_checksum


def traced_tower(encoder: Encoder) -> Path:
    """The file, with the preprocessing as its only metadata."""
    path = user_cache() / "towers" / f"{encoder.key}.onnx"
    with suppress(OSError, CcbmError):
        if has_checksum(path):
            return path
    import onnx

    from ccbm.onnx_io.trace import trace

    towers = encoder.runner.towers
    tower = trace(towers.image, towers.preprocessing.size)
    onnx.helper.set_model_props(tower, {"preprocessing": towers.preprocessing.model_dump_json()})
    write_bytes(path, append_checksum(tower.SerializeToString()))
    return path


class OnnxRunner:
    """Each core runs one image at a time. No core waits for another, and no result depends on its batch."""

    batch_size, device_name = 4, "cpu"

    def __init__(self, tower: Path) -> None:
        from ccbm.onnx_io.session import open_session

        self.lanes = core_count()
        self._session = open_session(tower, gpu=False, threads=1)
        self._input = self._session.get_inputs()[0].name
        metadata = self._session.get_modelmeta().custom_metadata_map
        self._preprocessing = Preprocessing.model_validate_json(metadata["preprocessing"])

    def embed_files(self, files: Sequence[bytes]) -> list[Floats | str]:
        return [self._embed(data) for data in files]

    def _embed(self, data: bytes) -> Floats | str:
        pixels = pixels_or_problem(data, self._preprocessing)
        if isinstance(pixels, str):
            return pixels
        vector: Floats = self._session.run(None, {self._input: self._preprocessing.normalise(pixels[None])})[0][0]
        return vector
