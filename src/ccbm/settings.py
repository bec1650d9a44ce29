"""A project's settings, as `ccbm.toml` holds them."""

import tomllib
from pathlib import Path

import tomli_w
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ccbm.errors import CcbmError, suggestion
from ccbm.files import read_text, write_bytes

FORMAT_VERSION = 1
DEFAULT_ENCODER = "google/siglip-base-patch16-224"


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class ConceptSettings(_Section):
    """The filters' cut-offs. `docs/concepts.md` explains their scales."""

    sentence_model: str = "sentence-transformers/all-mpnet-base-v2"
    max_length: int = Field(default=30, ge=1)
    class_similarity: float = Field(default=0.65, gt=0, le=1)
    duplicate_similarity: float = Field(default=0.85, gt=0, le=1)
    activation_quantile: float = Field(default=0.25, ge=0, le=1)
    min_projection: float = Field(default=0.45, ge=-1, le=1)
    min_per_class: int = Field(default=5, ge=1)
    picks_per_class: int = Field(default=6, ge=1)


class LearningSettings(_Section):
    strategy: str = "anchored"
    concepts_per_class: int = Field(default=10, ge=1)
    seed: int = Field(default=0, ge=0)


class Settings(_Section):
    format_version: int = FORMAT_VERSION
    encoder: str = DEFAULT_ENCODER
    backbone: str | None = None
    concepts: ConceptSettings = ConceptSettings()
    learning: LearningSettings = LearningSettings()


def write_settings(path: Path, settings: Settings) -> None:
    write_bytes(path, tomli_w.dumps(settings.model_dump(exclude_none=True)).encode())


def read_settings(path: Path) -> Settings:
    try:
        values = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise CcbmError(f"{path} is not valid TOML: {error}.") from error
    version = values.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise CcbmError(f"{path} has format {version}; this ccbm reads up to {FORMAT_VERSION}. Upgrade ccbm.")
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        name = ".".join(map(str, fault["loc"]))
        if fault["type"] == "extra_forbidden":
            raise CcbmError(f"{path}: unknown setting {name!r}.{suggestion(name, _names())}") from error
        raise CcbmError(f"{path}: {name} = {fault['input']!r}. {fault['msg']}.") from error


def _names() -> list[str]:
    names = []
    for name, value in Settings().model_dump().items():
        names += [f"{name}.{inner}" for inner in value] if isinstance(value, dict) else [name]
    return names
