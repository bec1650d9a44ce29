"""The audit log: one JSON line a decision."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ccbm.serve.reasoning import Overrides, Prediction
from ccbm.serve.web.versions import Version


def make_entry(
    version: Version, image_sha256: str, prediction: Prediction, overrides: Overrides | None
) -> dict[str, Any]:
    provenance = {
        "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "image_sha256": image_sha256,
        "model_sha256": version.head.sha256,
        "backbone_sha256": version.entry.sha256,
        "task": version.task,
    }
    return provenance | prediction.to_dict() | ({"overrides": overrides} if overrides else {})


def append_entries(path: Path, entries: list[dict[str, Any]]) -> None:
    """Append all the entries or none. The file is opened each time, so it may be rotated by renaming it."""
    data = "".join(f"{json.dumps(entry)}\n" for entry in entries).encode()
    with path.open("a+b", buffering=0) as file:
        end = file.seek(0, os.SEEK_END)
        if end and data:
            file.seek(end - 1)
            data = data if file.read(1) == b"\n" else b"\n" + data  # A kill may have cut the last line short.
        try:
            while data:
                data = data[file.write(data) :]
        except OSError:
            file.truncate(end)
            raise
