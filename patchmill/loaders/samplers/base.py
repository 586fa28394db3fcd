"""What a sampler is, and what it picks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from patchmill.engine.anchor import Anchor
from patchmill.engine.plan import Plan
from patchmill.loaders.base import Ticket
from patchmill.readers.case import Case
from patchmill.utils.machine import Shard


@dataclass(slots=True)
class Pick:
    """A case, and the plan that reads a patch of it.

    Parameters
    ----------
    case
        The case to read from.
    plan
        Where the patch lies: usually a `Plan.crop`, in the case's voxels.
    slice_index
        For a 2D patch of a volume, the slice that the plan reads.
    anchor
        A voxel that the patch keeps in view, through the geometry that follows.

    Examples
    --------
    >>> import numpy as np
    >>> from patchmill.engine import Volume
    >>> case = Case("a", {"data": Volume(np.ones((1, 40, 40)))}, "yx")
    >>> Pick(case, Plan.crop((5, 7), (16, 16))).plan.shape
    (16, 16)
    """

    case: Case
    plan: Plan
    slice_index: int | None = None
    anchor: Anchor | None = None


class Sampler(ABC):
    """Chooses each batch's patches from its ticket alone. A subclass implements `picks`.

    Examples
    --------
    >>> import numpy as np
    >>> from patchmill.engine import Volume
    >>> from patchmill.utils.seeds import Seed
    >>> case = Case("a", {"data": Volume(np.ones((1, 40, 40)))}, "yx")
    >>> class Diagonal(Sampler):
    ...     def picks(self, ticket):
    ...         return [Pick(case, Plan.crop([ticket.number] * 2, (8, 8)))]
    >>> Diagonal().picks(Ticket(3, Seed(0)))[0].plan.footprint()
    [(3.0, 10.0), (3.0, 10.0)]
    """

    length: int | None = None
    """The number of batches in a pass over all ranks, or None if there is no end."""
    repeatable = False
    """Whether all passes are alike and complete, as for validation."""

    @abstractmethod
    def picks(self, ticket: Ticket) -> Sequence[Pick]:
        """The patches of one batch."""

    def identity(self) -> Any:
        """What decides the picks besides the cases and settings, so that resuming can check it.

        By default that is the class, and those attributes that are numbers, text or tuples.
        """
        plain = {k: v for k, v in vars(self).items() if isinstance(v, int | float | str | tuple)}
        return [type(self).__name__, plain]

    def pass_length(self, shard: Shard) -> int | None:
        """The number of batches that one rank gets in a pass."""
        return None if self.length is None else shard.share(self.length, self.repeatable)
