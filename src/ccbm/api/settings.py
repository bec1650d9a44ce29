"""Settings as keyword arguments."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from ccbm.core.files import read_text, write_bytes
from ccbm.errors import ArgumentError, InvalidField, abbreviate, suggestion
from ccbm.settings import RETIRED_SETTINGS, Settings

_BARE_SECTIONS = ("learning", "concepts")  # Their settings go by their bare names.
_SECTIONS = {name: type(section) for name, section in Settings() if isinstance(section, BaseModel)}
_HOMES = {name: section for section in _BARE_SECTIONS for name in _SECTIONS[section].model_fields}


def apply_settings(settings: Settings, keywords: Mapping[str, Any]) -> Settings:
    """Return `settings` with changes: to `[learning]` and `[concepts]` by name, and to any section by a dict."""
    values = settings.model_dump()
    for keyword, value in keywords.items():
        if keyword in _HOMES:
            section, changes = _HOMES[keyword], {keyword: value}
        elif keyword in _SECTIONS and isinstance(value, Mapping):
            section, changes = keyword, dict(value)
        else:
            raise ArgumentError(_explain_unknown(keyword))
        if unknown := [name for name in changes if name not in values[section]]:
            raise ArgumentError(
                f"[{section}] has no setting {unknown[0]!r}.{suggestion(str(unknown[0]), values[section])}"
            )
        values[section] |= {name: v.item() if isinstance(v, np.generic) else v for name, v in changes.items()}
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        field = InvalidField.of(error)
        raise ArgumentError(f"{field.name.partition('.')[2]}={abbreviate(field.value)}: {field.problem}.") from error


def save_changes(path: Path, before: Settings, after: Settings) -> None:
    """Write the settings that differ into `ccbm.toml`, whose other lines and comments stay."""
    import tomlkit

    document, old = tomlkit.parse(read_text(path)), before.model_dump()
    for section, values in after.model_dump(include=set(_SECTIONS)).items():
        for name in (name for name, value in values.items() if value != old[section][name]):
            if values[name] is None:
                del document.setdefault(section, {})[name]
            else:
                document.setdefault(section, {})[name] = values[name]
    write_bytes(path, tomlkit.dumps(document).encode())


def _explain_unknown(keyword: str) -> str:
    if keyword in RETIRED_SETTINGS:
        return f"The setting {keyword} is gone: a class keeps only the concepts that hold. Leave it out."
    if keyword in ("encoder", "backbone"):
        return f"A project keeps its {keyword}. For another, start a new one: Project.create(path, {keyword}=NAME)"
    if keyword in _SECTIONS:
        example = next(iter(_SECTIONS[keyword].model_fields))
        return f"{keyword} is a section of the settings. Give it a dict, as in {keyword}={{{example!r}: ...}}."
    if homes := [section for section, model in _SECTIONS.items() if keyword in model.model_fields]:
        return f"{keyword} belongs to a section. Give it as {' or '.join(f'{s}={{{keyword!r}: ...}}' for s in homes)}."
    return f"There is no setting {keyword!r}.{suggestion(keyword, [*_HOMES, *_SECTIONS])}"
