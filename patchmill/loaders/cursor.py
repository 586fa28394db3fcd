"""Where a stream of batches stands, and where its passes end."""


class Cursor:
    """Counts batches across passes of `length`, which is None for a stream without passes."""

    def __init__(self, length: int | None = None) -> None:
        self.length, self.position = length, 0
        self._is_at_end = self._is_resumed = False

    def advance(self) -> None:
        """Count a batch."""
        self.position += 1
        self._is_at_end = self.length is not None and self.position % self.length == 0
        self._is_resumed = False

    def take_end(self) -> bool:
        """Whether a pass has just ended. Each end is reported once."""
        is_at_end, self._is_at_end = self._is_at_end, False
        return is_at_end or self.length == 0

    def start_pass(self) -> None:
        """Skip what is left of a pass that was broken off, unless it has just been resumed."""
        self._is_at_end = False
        if self.length and not self._is_resumed:
            self.position += -self.position % self.length

    def resume(self, position: int) -> None:
        """Go on from a saved position, in the middle of its pass."""
        self.position, self._is_at_end, self._is_resumed = position, False, True
