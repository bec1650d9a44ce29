"""The ONNX file's names and metadata: all that passes from training to serving."""

import json
from typing import Any, Literal

from pydantic import BaseModel

ONNX_FORMAT_VERSION = 1
NETWORK_KIND = "network"  # The metadata's `kind` in the file of a whole network. A concept model has none.
IMAGE_INPUT = "image"
EMBEDDING_INPUT = "embedding"


class ImageInput(BaseModel):
    """What the graph does to an image before its backbone sees it."""

    size: int
    mode: Literal["squash", "crop"]
    interpolation: Literal["bicubic", "bilinear"]
    mean: tuple[float, ...]
    std: tuple[float, ...]


class HeadTable(BaseModel):
    """Class c's logit is `biases[c] + sum(weights[c] * (scores - concept_means)[concept_ids[c]])`.

    `present` and `absent` are each concept's mean score in the classes that own it, and in the others.
    """

    concept_ids: list[list[int]]
    weights: list[list[float]]
    biases: list[float]
    concept_means: list[float]
    present: list[float]
    absent: list[float]
    temperature: float


class Provenance(BaseModel):
    """`backbone` made the features, and is the `encoder` unless a separate one was chosen."""

    ccbm_version: str
    task: int
    strategy: str
    encoder: str
    backbone: str
    revisions: dict[str, str]
    concept_sources: list[str]
    edits: list[str]
    model_digest: str


class Metadata(BaseModel):
    """Each field is one metadata entry, as JSON. A head-only file has no `preprocessing`."""

    format_version: int = ONNX_FORMAT_VERSION
    classes: list[str]
    concepts: list[str]
    class_concepts: dict[str, dict[str, float]]
    head: HeadTable
    preprocessing: ImageInput | None
    provenance: Provenance

    def entries(self) -> dict[str, str]:
        values: dict[str, Any] = self.model_dump(mode="json")
        return {name: json.dumps(value) for name, value in values.items()}
