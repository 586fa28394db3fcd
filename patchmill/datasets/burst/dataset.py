"""A folder of clean photos."""

import dataclasses
import functools
import zlib
from collections.abc import Iterable

import numpy as np

from patchmill.datasets.burst.config import Config
from patchmill.datasets.docstrings import with_shared_sections
from patchmill.loaders import Case, Collection
from patchmill.readers.folders import list_files, load_all
from patchmill.readers.picture_cases import Entry, read_cases, without_spacing
from patchmill.readers.pictures import PICTURES
from patchmill.readers.stacks import File, StackReader
from patchmill.utils.colours import LINEAR_BYTES, from_srgb
from patchmill.utils.errors import InputError
from patchmill.utils.normalisation import full_scale
from patchmill.utils.types import Array, Batch
from patchmill.utils.volume import Converted


@with_shared_sections
class Dataset(Collection):
    """The photos in `cf.data_dir`, or in another folder, in linear light.

    Their ids are the file names, ordered by the Adler-32 checksum of their stems.
    """

    cf: Config

    def read(self) -> Iterable[Case]:
        paths = list_files(self.root, PICTURES)
        paths.sort(key=lambda path: (zlib.adler32(path.stem.encode()), path.name))
        cases = read_cases([Entry(path.name, File(path)) for path in paths], StackReader(2), [])
        by_path = {f"{self.root / case.id}": case for case in without_spacing(cases)}
        return load_all(lambda path: self._checked(by_path[path]), by_path, [])

    def finish(self, case: Case) -> Case:
        convert = functools.partial(linear_light, self.cf.linearise)
        light = Converted(self.raw(case.id).volumes["data"], convert, np.float32)
        if self.cf.demosaicked_input and light.channel_count == 1:
            return dataclasses.replace(case, volumes={"data": light.select([0, 0, 0])})
        return dataclasses.replace(case, volumes={"data": light})

    def batch_keys(self) -> Batch:
        return {"colour_space": "linear"}

    def _checked(self, case: Case) -> Case:
        channels, side = case.volumes["data"].channel_count, self.cf.side
        if channels not in (1, 3):
            raise InputError(f"it has {channels} channels, but must be a grey or colour picture")
        if min(case.shape) < side:
            raise InputError(
                f"it has {case.shape[0]} × {case.shape[1]} pixels, but bursts need "
                f"{side} × {side}. Lower down_sample, patch_size or big_jitter"
            )
        if not self.cf.demosaicked_input and channels > 1:
            raise InputError("it has colours, but demosaicked_input=False expects a mosaic")
        return case


def is_srgb(linearise: bool | None, dtype: np.dtype) -> bool:
    """Whether files of a type are sRGB. Unless `linearise` says, only bytes are."""
    return dtype == np.uint8 if linearise is None else linearise


def linear_light(linearise: bool | None, values: Array) -> Array:
    """Stored values as linear light."""
    is_encoded = is_srgb(linearise, values.dtype)
    if is_encoded and values.dtype == np.uint8:
        return np.asarray(LINEAR_BYTES.take(values))
    scaled: Array = np.divide(values, full_scale(values.dtype), dtype=np.float32)
    return from_srgb(scaled) if is_encoded else scaled
