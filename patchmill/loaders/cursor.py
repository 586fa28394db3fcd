"""Where a stream of batches stands, and where its passes end."""

from typing import NamedTuple


class Place(NamedTuple):
    """A position, and whether the end of a pass is still to be reported there."""

    position: int
    is_at_end: bool


class Cursor:
    """Counts batches across passes of `length`, which is None for a stream without passes."""

    def __init__(self, length: int | None = None) -> None:
        self.length, self.position = length, 0
        self._is_at_end = self._is_resumed = False
        self._origin = 0

    def advance(self) -> None:
        """Count a batch."""
        self.position += 1
        self._is_at_end = self.is_between_passes()
        self._is_resumed = False

    def is_between_passes(self) -> bool:
        """Whether the next batch is the first of a pass of known length."""
        return bool(self.length and self.position == self.next_start())

    def next_start(self) -> int:
        """The first position from here on at which a pass begins."""
        rest = (self._origin - self.position) % self.length if self.length else 0
        return self.position + rest

    def count_passes_from(self, origin: int) -> None:
        """Let a pass have begun at an earlier position."""
        self._origin = origin
        self._is_at_end = self.is_between_passes()

    def take_end(self) -> bool:
        """Whether a pass has just ended. Each end is reported once."""
        is_at_end, self._is_at_end = self._is_at_end, False
        return is_at_end or self.length == 0

    def start_pass(self) -> None:
        """Skip what is left of a pass that was broken off, unless it has just been resumed."""
        self._is_at_end = False
        if not self._is_resumed:
            self.position = self.next_start()

    def resize(self, length: int | None) -> None:
        """Change the length of passes, and stay in the same one."""
        if self.length and length and length != self.length:
            passes, offset = divmod(self.position, self.length)
            self.position = passes * length + min(offset, length)
        self.length = length

    def resume(self, position: int) -> None:
        """Go on from a saved position, in the middle of its pass."""
        self.position = position
        self._is_at_end = False
        self._is_resumed = True
        self._origin = 0

    @property
    def place(self) -> Place:
        """Where the stream stands. Setting it moves the stream there."""
        return Place(self.position, self._is_at_end)

    @place.setter
    def place(self, place: Place) -> None:
        self.position, self._is_at_end = place
