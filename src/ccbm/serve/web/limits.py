"""What the server takes on, and how it says no."""

from dataclasses import dataclass, fields

from ccbm.errors import CcbmError


class Refusal(Exception):
    """An error that answers a request with `status`, and with the message as its `error`."""

    def __init__(self, status: int, message: str, **details: object) -> None:
        super().__init__(message)
        self.status, self.details = status, details


@dataclass(frozen=True)
class Limits:
    """The server's limits. `max_queue` counts the images that have come whole and are not yet answered."""

    max_body_mb: float
    max_pixels: int
    max_images: int
    max_queue: int

    def __post_init__(self) -> None:
        for field in fields(self):
            if not 0 < (value := getattr(self, field.name)) < float("inf"):
                raise CcbmError(f"--{field.name.replace('_', '-')} must be above 0, not {value}.")

    @property
    def images_per_request(self) -> int:
        """The most images in a request. One that the queue could never hold must not be told to try again."""
        return min(self.max_images, self.max_queue)

    @property
    def transfer_bytes(self) -> int:
        """The most memory for requests that are still coming and answers that are not yet read."""
        return int(16 * max(self.max_body_mb, 2) * 1e6)

    def too_many_images(self) -> Refusal:
        flag = "--max-images" if self.max_images <= self.max_queue else "--max-queue"
        return Refusal(413, f"A request may hold {self.images_per_request} images at most ({flag}).")


class Ticket:
    """One request's places in the queue. Only the event loop's thread touches them."""

    def __init__(self, queue: "Queue") -> None:
        self._queue, self._places = queue, 0

    def hold(self, places: int) -> None:
        self._queue.check_room(places - self._places)
        self._queue.length += places - self._places
        self._places = places


@dataclass
class Queue:
    capacity: int
    length: int = 0

    def check_room(self, places: int) -> None:
        if self.length + places > self.capacity:
            raise Refusal(503, f"The queue is full: it holds {self.capacity} images (--max-queue). Try again soon.")
