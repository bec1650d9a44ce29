"""One line of text on standard error, which a terminal redraws and a log repeats."""

import sys
from typing import Never

from tqdm import tqdm


class StatusLine:
    """The line is a tqdm bar, so that notices and other libraries' bars are written around it."""

    def __init__(self, in_place: bool) -> None:
        self.in_place = in_place
        self._bar: tqdm[Never] | None = None

    @property
    def is_visible(self) -> bool:
        return self._bar is not None

    def write(self, text: str, share: float | None = None) -> None:
        """Show `text`. Where it is redrawn in place, a bar that is filled to `share` follows it."""
        if not self.in_place:
            sys.stderr.write(f"{text}\n")
            sys.stderr.flush()
            return
        form = "{desc}" if share is None else "{desc} {bar}"
        if self._bar is None:
            self._bar = tqdm(desc=text, total=1, initial=share or 0, bar_format=form, leave=False, dynamic_ncols=True)
        else:
            self._bar.n, self._bar.bar_format = share or 0, form
            self._bar.set_description_str(text)

    def clear(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
