"""Let errors and notices name a call's arguments, in place of the files that stand for them."""

import logging
import os
import re
from functools import partial
from pathlib import Path
from typing import Self

from ccbm.errors import CcbmError

_FILE = r"(?P<name>\w+\.\w+)(?:, line (?P<line>\d+))?"


class Aliases(logging.Filter):
    """While it is entered, each file that was added goes by its alias. A table's lines become rows, from 0."""

    def __init__(self) -> None:
        super().__init__()
        self._by_folder: dict[Path, dict[str, str]] = {}
        self._loggers: list[logging.Logger] = []

    def add(self, path: Path, alias: str) -> None:
        if not self._loggers:  # A filter on their parent would not see their records.
            names = [name for name in list(logging.root.manager.loggerDict) if name.startswith("ccbm.")]
            self._loggers = list(map(logging.getLogger, names))
            for logger in self._loggers:
                logger.addFilter(self)
        self._by_folder.setdefault(path.parent, {}).setdefault(path.name, alias)

    def filter(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = self._reword(record.getMessage()), ()
        return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        for logger in self._loggers:
            logger.removeFilter(self)
        if isinstance(error, CcbmError):
            error.args = (self._reword(str(error)),)

    def _reword(self, message: str) -> str:
        for folder, aliases in self._by_folder.items():
            message = re.sub(re.escape(f"{folder}{os.sep}") + _FILE, partial(_name_file, aliases), message)
        return message


def _name_file(aliases: dict[str, str], match: re.Match[str]) -> str:
    if match["name"] not in aliases:
        return match[0]
    first_line = 2 if match["name"].endswith(".csv") else 1
    return aliases[match["name"]] + (f", row {int(match['line']) - first_line}" if match["line"] else "")
