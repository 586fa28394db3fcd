"""The one clip that is learnt from."""

from collections.abc import Iterable

from patchmill.datasets.docstrings import with_shared_sections
from patchmill.datasets.video.config import KINDS, Config
from patchmill.loaders import Case, Collection
from patchmill.readers.video import read_clip, stack_axes
from patchmill.utils.types import Array, Batch


@with_shared_sections
class Dataset(Collection):
    """The clip at `cf.data_dir`."""

    cf: Config

    def read(self) -> Iterable[Case]:
        self._clip = read_clip(self.root, self.cf.prefix, self.cf.max_clip_gb)
        volumes, axes = {"data": self._clip}, stack_axes(self.root)
        return [Case(self.root.name, volumes, "tyx", source=self.root, source_axes=axes)]

    @property
    def frames(self) -> Array:
        """The stored RGB values `(3, F, H, W)`, which are read-only and paged in as needed."""
        return self._clip.frames

    def batch_keys(self) -> Batch:
        return {"kind_names": KINDS}
