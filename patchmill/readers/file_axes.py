"""The order of a file's axes, and what it means for the mask beside it."""

from typing import NamedTuple

_CHANNELS = "CS"


class FileAxes(NamedTuple):
    """The axes of an array on disk."""

    named: str
    """As the file says, with "?" for those that it leaves open."""
    given: str | None
    """As the user says."""
    resolved: str
    """As they are read, in small letters."""

    def of_partner(self, own: str) -> str | None:
        """The axes of a mask or a target whose file says `own`, or None if that stands.

        It follows its image where it leaves axes open, or says the same as the image's file.

        >>> image = FileAxes("???", "XYC", "xyc")
        >>> image.of_partner("??"), image.of_partner("???"), image.of_partner("YX")
        ('XY', 'XYC', None)
        """
        if self.given is None:
            order = _without_channels(self.named)
            return order if own == "?" * len(order) and "?" not in order else None
        if own == self.named:
            return self.given
        is_open, own_order = "?" in own, _without_channels(own)
        if is_open and own_order == own and len(own) == len(self.given):
            return self.given
        order = _without_channels(self.given)
        follows = is_open or own_order == _without_channels(self.named)
        if not follows or len(own_order) != len(order):
            return None
        letters = iter(order)
        return "".join(axis if axis in _CHANNELS else next(letters) for axis in own)


def _without_channels(axes: str) -> str:
    return "".join(axis for axis in axes if axis not in _CHANNELS)
