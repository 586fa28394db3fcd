"""The whole clip in tiles."""

from fractions import Fraction

import numpy as np

from patchmill.datasets.docstrings import with_shared_sections
from patchmill.datasets.video.config import Config
from patchmill.datasets.video.dataset import Dataset
from patchmill.loaders import Case, TiledIterator
from patchmill.loaders.units import ImageUnits
from patchmill.readers.pictures import PICTURES
from patchmill.readers.stacks import STACKS
from patchmill.utils.errors import InputError, import_extra
from patchmill.utils.normalisation import Scaling, full_scale
from patchmill.utils.regions import Region
from patchmill.utils.types import Array
from patchmill.utils.volume import Volume


@with_shared_sections
class PatientBatchIterator(TiledIterator):
    """The clip at its own frame rate, in tiles of `cf.tile_size`. Stream it with `in_chunks`.

    `validate` lowers the frame rate as training does, and takes the clip itself as the target.
    """

    cf: Config
    dataset: Dataset

    def __init__(self, cf: Config, dataset: Dataset) -> None:
        super().__init__(cf, dataset, tile_size=cf.tile_size)

    def scored(self) -> "PatientBatchIterator":
        case = self.dataset.raw(self.pids[0])
        if "target" in case.volumes:
            return self
        return PatientBatchIterator(self.cf, self.dataset.with_cases([self._with_target(case)]))

    def image_units(self, pid: str) -> ImageUnits:
        dtype = self.dataset.frames.dtype
        return ImageUnits(dtype, Scaling(0.0, full_scale(dtype)))

    def frame_rate(self, pid: str) -> Fraction | None:
        path = self.dataset.root
        if path.is_dir() or path.suffix.lower() in PICTURES + STACKS:
            return None
        av = import_extra("av", "video")
        with path.open("rb") as file, av.open(file, options={"protocol_whitelist": "file"}) as clip:
            stream = clip.streams.video[0]
            rate = Fraction(stream.average_rate or stream.guessed_rate)
        return rate / self.cf.upsample_scale if "target" in self.case(pid).volumes else rate

    def _with_target(self, case: Case) -> Case:
        clip, factor = case.volumes["data"], self.cf.upsample_scale
        count = clip.shape[0] // factor
        if not count:
            raise InputError(f"{case.source} has fewer frames than upsample_scale={factor}")
        data = _LowerRate(clip, count, factor, self.cf.hr_lr_relation == 0)
        target = Volume(self.dataset.frames[:, : count * factor], clip.rescaling)
        return case.with_volumes(data=data, target=target)


class _LowerRate(Volume):
    """The mean, or else the first, of each group of a clip's frames."""

    def __init__(self, clip: Volume, count: int, factor: int, averages: bool) -> None:
        self._clip, self._factor, self._taken = clip, factor, factor if averages else 1
        self.channel_count, self.dtype = clip.channel_count, np.dtype(np.float32)
        self.shape = (count, *clip.shape[1:])

    def read(self, region: Region) -> Array:
        groups, *plane = region
        frames = slice(groups.start * self._factor, groups.stop * self._factor)
        values = self._clip.to_array((frames, *plane))
        grouped = values.reshape(len(values), -1, self._factor, *values.shape[2:])
        return np.asarray(grouped[:, :, : self._taken].mean(axis=2))
