"""Flags that several commands share, as the library's objects."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import ccbm
from ccbm.cli.console import Console
from ccbm.errors import CcbmError


def project_folder(options: Namespace, default: str = ".") -> Path:
    return Path(getattr(options, "folder", None) or getattr(options, "project", default))


def open_project(options: Namespace, console: Console) -> "ccbm.Project":
    return ccbm.Project(project_folder(options), on_progress=console.progress)


def language_model(options: Namespace) -> "ccbm.LanguageModel | None":
    given: dict[str, Any] = {
        name: getattr(options, name)
        for name in ("base_url", "domain", "prompts", "concurrency", "timeout")
        if getattr(options, name) is not None
    }
    if options.llm is None:
        if flags := [*given, *(["any_features"] if options.any_features else [])]:
            raise CcbmError(f"--{flags[0].replace('_', '-')} is for a language model. Name one with --llm MODEL.")
        return None
    if "prompts" in given:
        given["prompts"] = tuple(name.strip() for name in options.prompts.split(","))
    return ccbm.LanguageModel(options.llm, visual_only=not options.any_features, **given)


def network_flags(options: Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("network", "pretrained", "image_size", "epochs")}
