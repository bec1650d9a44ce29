"""Sort a command's words into flags and positional arguments, by rules that typer's parser lacks.

- A flag whose metavar ends in `...` takes every value that follows it, and a repeat replaces them.
- A negative number is a value, and so is text that has a space in it.
- A flag is never another flag's value, so `--project --json` is a mistake and not a folder.
"""

import re
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from typer.core import TyperOption

_NEGATIVE_NUMBER = re.compile(r"-\d+|-\d*\.\d+")


@dataclass
class SortedWords:
    """A command's words by their part. `open_flag` is the flag that would take one more word as its value."""

    flags: dict[str, list[str]] = field(default_factory=dict)
    positionals: list[str] = field(default_factory=list)
    unknown_flags: list[str] = field(default_factory=list)
    mistakes: list[str] = field(default_factory=list)
    open_flag: TyperOption | None = None

    def spell_for_typer(self) -> list[str]:
        """Spell the words with one value to a flag, and with the positional arguments behind `--`."""
        flags = [word for words in self.flags.values() for word in words]
        return [*flags, *self.unknown_flags, "--", *self.positionals]


class WordSorter:
    """Sorts words by the `options` of one command."""

    def __init__(self, options: Iterable[TyperOption]) -> None:
        self._options = {flag: option for option in options for flag in option.opts}

    def sort(self, words: Sequence[str], *, interspersed: bool) -> SortedWords:
        """Sort `words`. Unless flags may be `interspersed`, they end at the first positional word, a subcommand."""
        result = SortedWords()
        rest = deque(words)
        while rest and (interspersed or not self._is_value(rest[0])):
            word = rest.popleft()
            result.open_flag = None
            if word == "--":
                break
            flag, attached = self._split(word)
            if self._is_value(word):
                result.positionals.append(word)
            elif flag not in self._options:
                result.unknown_flags.append(word)
            elif self._options[flag].is_flag:
                result.flags[self._options[flag].name] = [flag]
                if attached is not None:
                    result.mistakes.append(f"{flag} does not take a value.")
            else:
                self._take_values(flag, attached, rest, result)
        result.positionals += rest
        return result

    def _take_values(self, flag: str, attached: str | None, rest: deque[str], result: SortedWords) -> None:
        option = self._options[flag]
        takes_several = (option.metavar or "").endswith("...")
        values = []
        if attached is not None:
            values.append(attached)
        else:
            while rest and self._is_value(rest[0]) and (takes_several or not values):
                values.append(rest.popleft())
            if takes_several or not values:
                result.open_flag = option
        if not values:
            result.mistakes.append(f"{flag} needs a value.")
        if takes_several or option.name not in result.flags:
            result.flags[option.name] = []
        for value in values:
            result.flags[option.name] += [flag, value]

    def _split(self, word: str) -> tuple[str, str | None]:
        """Split `--flag=value`, `-o=value` or `-ovalue` into the flag and the value, if there is one."""
        flag, equals, value = word.partition("=")
        if flag not in self._options and word[:2] in self._options:
            return word[:2], word[2:]
        return flag, value if equals else None

    def _is_value(self, word: str) -> bool:
        if word == "-" or not word.startswith("-"):
            return True
        flag, _ = self._split(word)
        if flag in self._options:
            return False
        return " " in word or bool(_NEGATIVE_NUMBER.fullmatch(word))
