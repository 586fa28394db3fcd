"""Whole bursts: simulated from clean photos, or as a camera took them.

Their frames are folded into the channels, so that they are tiled like pictures.
"""

import functools
import logging
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from patchmill.datasets.burst.config import Config
from patchmill.datasets.burst.dataset import Dataset, is_srgb, linear_light
from patchmill.datasets.burst.frames import clean_targets, cut_frames, sample_jitters
from patchmill.datasets.burst.scenes import show_one_scene
from patchmill.loaders import Case, Collection
from patchmill.loaders.units import ImageUnits
from patchmill.readers.folders import list_files, load_all
from patchmill.readers.pictures import PICTURES
from patchmill.readers.stacks import read_picture
from patchmill.transforms import DemosaicTransform
from patchmill.utils.colours import to_srgb
from patchmill.utils.errors import InputError
from patchmill.utils.files import digest, visible_files
from patchmill.utils.names import natural_order
from patchmill.utils.normalisation import Scaling, full_scale
from patchmill.utils.regions import Region
from patchmill.utils.seeds import Seed
from patchmill.utils.types import Array, Batch, Shape
from patchmill.utils.volume import Converted, Volume

COLOURS = 3

# One is being read, one is with the network, and one is being scored.
_BURSTS_KEPT = 3


@dataclass(frozen=True)
class _SrgbUnits(ImageUnits):
    def stored(self, values: Array) -> Array:
        return super().stored(to_srgb(values))


class WholeBursts(Collection):
    """Bursts whose arrays are made when they are read. Only the last few are kept."""

    cf: Config

    def __init__(self, cf: Config, root: Path) -> None:
        self._recent: dict[str, Batch] = {}
        self._dtypes: dict[str, np.dtype] = {}
        super().__init__(cf, root)

    @abstractmethod
    def make(self, pid: str) -> Batch:
        """The arrays `(channels, y, x)` of a burst."""

    def arrays(self, pid: str) -> Batch:
        """What `make` gives, without making it again for each tile."""
        arrays = self._recent.get(pid)
        if arrays is None:
            arrays = self.make(pid)
            self._recent = dict([*self._recent.items(), (pid, arrays)][-_BURSTS_KEPT:])
        return arrays

    def units(self, pid: str) -> ImageUnits:
        """How linear light is stored in a file like those of a burst."""
        dtype = self._dtypes[pid]
        kind = _SrgbUnits if is_srgb(self.cf.linearise, dtype) else ImageUnits
        saved = dtype if dtype.kind in "iu" else np.dtype(np.float32)
        return kind(saved, Scaling(0.0, full_scale(dtype)))

    def batch_keys(self) -> Batch:
        return {"colour_space": "linear"}


class _Lazy(Volume):
    """One of a burst's arrays."""

    def __init__(self, bursts: WholeBursts, pid: str, key: str, shape: Shape, dtype: Any) -> None:
        self._bursts, self._pid, self._key = bursts, pid, key
        self.channel_count, self.shape, self.dtype = shape[0], shape[1:], np.dtype(dtype)

    def read(self, region: Region) -> Array:
        return np.asarray(self._bursts.arrays(self._pid)[self._key][:, *region])


class SimulatedBursts(WholeBursts):
    """One repeatable burst of all of each photo. Shaken frames show its reflection at the edges."""

    def __init__(self, cf: Config, photos: Dataset) -> None:
        self._photos = photos
        super().__init__(cf, photos.root)

    def read(self) -> Iterable[Case]:
        cf = self.cf
        frames = cf.burst_length + 1 if cf.append_noise_map else cf.burst_length
        channels = {"data": COLOURS * frames, "target": COLOURS}
        if not cf.blind:
            channels["noise_map"] = COLOURS
        for photo in map(self._photos.raw, self._photos):
            self._dtypes[photo.id] = photo.volumes["data"].dtype
            size = [side // cf.down_sample for side in photo.shape]
            volumes = {
                key: _Lazy(self, photo.id, key, (count, *size), np.float32)
                for key, count in channels.items()
            }
            yield Case(photo.id, volumes, "yx", photo.group, source=photo.source)

    def make(self, pid: str) -> Batch:
        cf = self.cf
        height, width = self.shape_of(pid)
        seed = Seed(int(digest([cf.seed, pid]), 16))
        # The camera needs even sides, and takes two pixels off the far end of each.
        sides = [side + side % 2 + 2 for side in (height, width)]
        margin = 2 * (cf.big_jitter // 2 + 2) * cf.down_sample
        photo = self._photos.raw(pid)["data"]
        padded = np.pad(photo, [(0, 0), (margin, margin), (margin, margin)], "reflect")
        channels = COLOURS if cf.demosaicked_input else 1
        clean = np.empty((1, channels, cf.burst_length, *sides), np.float32)
        cut_frames(cf, Volume(padded), sample_jitters(cf, seed.rng()) + margin, clean[0])
        batch: Batch = {"data": clean, "target": clean_targets(cf, clean), "axes": "tyx"}
        batch = cf.replace(bayer_crop_phase=0).pipeline(False).run(batch, seed)
        arrays = {
            key: batch[key].reshape(-1, *batch[key].shape[-2:])[:, :height, :width]
            for key in self.raw(pid).volumes
        }
        # The target is scored as a file would hold it.
        stored = self.units(pid).stored(arrays["target"])
        linearise = is_srgb(cf.linearise, self._dtypes[pid])
        return arrays | {"target": linear_light(linearise, stored)}

    def fingerprint(self) -> str:
        return self._photos.fingerprint()


class RealBursts(WholeBursts):
    """Bursts as a camera took them, to be denoised.

    Parameters
    ----------
    cf
        The settings that the network was trained with.
    root
        The frames of one burst, or a folder of them for each. In natural order, the first frame is
        the reference.

    Examples
    --------
    >>> import tempfile
    >>> from PIL import Image
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     Path(folder, "night").mkdir()
    ...     for name in ("1.png", "2.png"):
    ...         Image.new("RGB", (6, 4)).save(Path(folder, "night", name))
    ...     bursts = RealBursts(Config(data_dir=folder, burst_length=2), Path(folder))
    >>> bursts.pids, bursts.shape_of("night")
    (['night'], (4, 6))
    """

    def read(self) -> Iterable[Case]:
        if self.cf.append_noise_map and self.cf.noise_levels is None:
            raise InputError("append_noise_map needs the noise_levels of the real bursts' camera")
        self._folders: dict[str, Path] = {}
        return load_all(self._case, _burst_folders(self.root), [])

    def make(self, pid: str) -> Batch:
        frames = np.stack([*map(read_picture, self._paths(self._folders[pid]))], axis=1)
        if not self.cf.demosaicked_input:
            light = linear_light(self.cf.linearise, frames)
            frames = DemosaicTransform().run({"data": light[None]}, 0)["data"][0]
        frames = np.broadcast_to(frames, (COLOURS, *frames.shape[1:]))
        return {"frames": frames.reshape(-1, *frames.shape[2:])}

    def _paths(self, folder: Path) -> list[Path]:
        return _pictures_in(folder)[: self.cf.burst_length]

    def _case(self, folder: Path) -> Case:
        # The folder may be given as ".".
        cf, pid = self.cf, folder.absolute().name
        self._folders[pid] = folder
        first = self._checked_reference(folder)
        self._dtypes[pid] = first.dtype
        shape = (COLOURS * cf.burst_length, *first.shape[1:])
        if cf.demosaicked_input:
            stored = _Lazy(self, pid, "frames", shape, first.dtype)
            convert = functools.partial(linear_light, cf.linearise)
            light: Volume = Converted(stored, convert, np.float32)
        else:
            light = _Lazy(self, pid, "frames", shape, np.float32)
        volumes = {"data": light}
        if cf.append_noise_map:
            channels = light.channel_count + COLOURS
            volumes["data"] = Converted(light, self._with_noise_map, np.float32, channels)
        if cf.noise_levels is not None and not cf.blind:
            volumes["noise_map"] = Converted(light, self._noise_map, np.float32, COLOURS)
        return Case(pid, volumes, "yx", source=self._paths(folder)[0])

    def _checked_reference(self, folder: Path) -> Array:
        count, wanted = len(_pictures_in(folder)), self.cf.burst_length
        if count < wanted:
            raise InputError(
                f"it has {count} frames, but the network takes burst_length={wanted}. If they are "
                "clean photos, set real_bursts=False"
            )
        if count > wanted:
            message = "%s has %d frames, of which the first burst_length=%d are used"
            logging.getLogger("patchmill").warning(message, folder, count, wanted)
        reference, *others = self._paths(folder)
        first = read_picture(reference)
        allowed, needs = [1, COLOURS], "must be a grey or colour picture"
        if not self.cf.demosaicked_input:
            allowed, needs = [1], "demosaicked_input=False expects a mosaic"
        if len(first) not in allowed:
            raise InputError(f"{reference.name} has {len(first)} channels, but {needs}")
        for path in others:
            frame = read_picture(path)
            if (frame.shape, frame.dtype) != (first.shape, first.dtype):
                raise InputError(
                    f"{path.name} is {frame.dtype} of shape {frame.shape}, but {reference.name} "
                    f"{first.dtype} of {first.shape}: save all frames alike"
                )
        return first

    def _noise_map(self, light: Array) -> Array:
        assert self.cf.noise_levels is not None
        read, shot = self.cf.noise_levels
        return np.asarray(np.sqrt(read**2 + shot**2 * unfolded(light)[:, 0].clip(0)))

    def _with_noise_map(self, light: Array) -> Array:
        frames = np.concatenate([unfolded(light), self._noise_map(light)[:, None]], axis=1)
        return frames.reshape(-1, *light.shape[1:])


def unfolded(channels: Array) -> Array:
    """`(..., 3, frames, y, x)` of an array whose frames are folded into its channels."""
    return channels.reshape(*channels.shape[:-3], COLOURS, -1, *channels.shape[-2:])


def holds_real_bursts(cf: Config, root: Path) -> bool:
    """Whether a folder is one of real bursts, or else one of clean photos."""
    if cf.real_bursts is not None:
        return cf.real_bursts
    if pictures := _pictures_in(root):
        return show_one_scene(pictures)
    return bool(_burst_folders(root))


def _burst_folders(root: Path) -> list[Path]:
    if _pictures_in(root):
        return [root]
    return [path for path in visible_files(root) if path.is_dir() and _pictures_in(path)]


def _pictures_in(folder: Path) -> list[Path]:
    return sorted(list_files(folder, PICTURES), key=lambda path: natural_order(path.name))
