"""The review, with its page."""

import time
import webbrowser
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

from ccbm.workflow.review.session import ReviewSession


class Review(ReviewSession):
    """Confirm and correct labels, name new classes, answer questions and ban reasons; then learn it all as one task.

    Each decision is on disk when its method returns, and stays pending until `learn`.

    >>> review = project.labels.review("inbox")
    >>> for photo in review.reported():
    ...     review.confirm(photo)
    >>> review.learn()
    """

    def serving(self, port: int = 0) -> AbstractContextManager[str]:
        """Serve the page on 127.0.0.1 for the length of a `with` block, which gets its address."""
        from ccbm.review.desk import Desk
        from ccbm.review.server import serving  # Brings in the web server.

        return serving(Desk(self, self._state), port)

    def serve(self, port: int = 0, *, on_ready: Callable[[str], object] = webbrowser.open) -> None:
        """Serve the page on 127.0.0.1 until an interrupt. `on_ready` gets its address, and by default opens it."""
        with self.serving(port) as url, suppress(KeyboardInterrupt):
            on_ready(url)
            while True:
                time.sleep(3600)
