"""The images of a folder, with their masks, targets or classes."""

import copy
import functools
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from patchmill.datasets.microscopy.config import WITH_MASKS, Config
from patchmill.datasets.microscopy.layouts import Entry, find_entries
from patchmill.datasets.microscopy.normalisation import (
    Labels,
    Normalisation,
    View,
    measure,
    needs_measuring,
    slabs,
)
from patchmill.datasets.microscopy.stacks import File, Stack, open_stacks
from patchmill.datasets.pictures.files import MEMORY_BUDGET, load_all
from patchmill.utils.errors import InputError, some
from patchmill.utils.files import digest
from patchmill.utils.labels import as_labels
from patchmill.utils.volume import Volume


@dataclass
class Image:
    """One 2D or 3D sample. Time points, and slices in 2D, are samples of their own."""

    entry: Entry
    raw: Stack
    partner: Stack | None
    own_scaling: dict[str, Normalisation]
    is_binary: bool = False


class Dataset:
    """The images in `cf.data_dir`, or in another folder. Every file is checked on opening.

    Attributes
    ----------
    pids
        File names, followed by time point and slice where a file holds several samples.
    shared_scaling
        With `application_mode="dataset"`, the normalisation of `data` and `target`. It is measured
        on these images unless it has been set, as splits do from the training images.
    """

    def __init__(self, cf: Config, root: Path | None = None, needs_truth: bool = True) -> None:
        self.cf, self._room, problems = cf, MEMORY_BUDGET * cf.in_memory, list[str]()
        entries = find_entries(cf, root or cf.data_dir, needs_truth, problems)
        self.images = {
            _name(i): i for found in load_all(self._open, entries, problems) for i in found
        }
        self.pids = list(self.images)
        self.class_names = dict(
            enumerate(sorted({e.label for e in entries if e.label is not None}))
        )
        counts = Counter(image.raw.channel_count for image in self.images.values())
        self._is_colour = cf.convert_to_rgb or counts.keys() == {1, 3}
        if len(counts) > 1 and counts.keys() != {1, 3}:
            usual = counts.most_common(1)[0][0]
            odd = [pid for pid, image in self.images.items() if image.raw.channel_count != usual]
            raise InputError(f"most images have {usual} channels, but not {some(odd)}")

    def __len__(self) -> int:
        return len(self.pids)

    def subset(self, pids: list[str]) -> Self:
        """The same data set with only these images."""
        chosen = copy.copy(self)
        chosen.pids = pids
        return chosen

    @functools.cached_property
    def shared_scaling(self) -> dict[str, Normalisation]:
        if self.cf.application_mode == "image" or not needs_measuring(self.cf):
            return {}
        stacks = [self._normalised_stacks(self.images[pid]) for pid in self.pids]
        return {key: measure(self.cf, [found[key] for found in stacks]) for key in stacks[0]}

    def scaling(self, pid: str) -> dict[str, Normalisation]:
        """How an image's `data` and `target` are normalised."""
        return self.images[pid].own_scaling | self.shared_scaling

    def volumes(self, pid: str, testing: bool = False) -> dict[str, Volume]:
        """`data`, and `seg`, `continuous` or `target` if any. Test targets stay as stored."""
        cf, image, scaling = self.cf, self.images[pid], self.scaling(pid)

        def view(key: str, stack: Stack, colour: bool) -> Volume:
            channels = (
                [0] * 3 if colour and stack.channel_count == 1 else list(range(stack.channel_count))
            )
            if testing and key == "target":
                return View(stack, channels, Normalisation())
            return View(stack, channels, scaling[key], cf.normalisation == "percentile")

        volumes = {"data": view("data", image.raw, self._is_colour)}
        if cf.workflow == "self_supervised" and not testing:
            volumes["target"] = volumes["data"]
        elif image.partner is not None and cf.workflow not in WITH_MASKS:
            volumes["target"] = view("target", image.partner, cf.convert_to_rgb)
        elif image.partner is not None:
            for channel in self._label_channels(image.partner)[:1]:
                volumes["seg"] = Labels(image.partner, channel, image.is_binary)
            if cf.continuous_channels:
                volumes["continuous"] = View(
                    image.partner, list(cf.continuous_channels), Normalisation()
                )
        return volumes

    def files(self) -> list[Path]:
        """The files that these images and their truths lie in."""
        entries = (self.images[pid].entry for pid in self.pids)
        return sorted(
            {file.path for entry in entries for file in (entry.image, entry.partner) if file}
        )

    def identity(self) -> str:
        """A hash of the images' names, shapes and sizes on disk, which survives copying them."""
        sizes = [path.stat().st_size for path in self.files() if path.is_file()]
        return digest(
            [sizes, [(pid, self.images[pid].raw.shape, self.scaling(pid)) for pid in self.pids]]
        )

    def _normalised_stacks(self, image: Image) -> dict[str, Volume]:
        if image.partner is None or self.cf.workflow in WITH_MASKS:
            return {"data": image.raw}
        return {"data": image.raw, "target": image.partner}

    def _label_channels(self, mask: Stack) -> list[int]:
        return [n for n in range(mask.channel_count) if n not in self.cf.continuous_channels]

    def _stacks(self, file: File) -> list[Stack]:
        stacks, size = open_stacks(file, self.cf.dim, self._room)
        self._room -= size
        return stacks

    def _open(self, entry: Entry) -> list[Image]:
        cf, raws = self.cf, self._stacks(entry.image)
        images = [Image(entry, raw, None, {}) for raw in raws]
        if entry.partner is not None:
            try:
                self._add_partners(images, self._stacks(entry.partner))
            except (OSError, SyntaxError, ValueError) as error:
                raise InputError(f"its partner {entry.partner} is unfit: {error}") from None
        for image in images if cf.application_mode == "image" or not needs_measuring(cf) else ():
            image.own_scaling = {
                k: measure(cf, [v]) for k, v in self._normalised_stacks(image).items()
            }
        return images

    def _add_partners(self, images: list[Image], partners: list[Stack]) -> None:
        expected = tuple(np.multiply(images[0].raw.shape, self.cf.random_crop_scale or 1).tolist())
        if (len(partners), partners[0].shape) != (len(images), expected):
            found = f"{len(partners)} of {partners[0].shape}"
            wanted = f"{len(images)} of {expected}"
            raise InputError(f"it holds {found}, where the image asks for {wanted}")
        for image, partner in zip(images, partners, strict=True):
            image.partner = partner
            image.is_binary = self.cf.workflow in WITH_MASKS and self._check_mask(partner)

    def _check_mask(self, mask: Stack) -> bool:
        """Refuse what cannot be labels, and return whether the mask is of 0 and 255."""
        cf, channels, found = self.cf, self._label_channels(mask), set[int]()
        if max(cf.continuous_channels, default=0) >= mask.channel_count:
            raise InputError(
                f"it has {mask.channel_count} channels, too few for continuous_channels"
            )
        if not channels or (
            cf.workflow == "instance" and mask.dtype.kind in "iu" and len(channels) == 1
        ):
            return False
        for slab in slabs(mask):
            if (slab[channels[1:]] != slab[channels[0]]).any():
                raise InputError(
                    "its channels differ: save labels as one, or declare continuous_channels"
                )
            labels = as_labels(slab[channels[0]], "it")
            found |= set(np.unique(labels[labels != 0]).tolist())
        if cf.workflow == "instance":
            return False
        if found in ({255}, {65535}) and cf.n_classes <= max(found):
            return True
        if max(found, default=0) >= cf.n_classes:
            raise InputError(
                f"it holds the label {max(found)}, but n_classes={cf.n_classes}. "
                "Raise that, or set workflow='instance'"
            )
        return False


def _name(image: Image) -> str:
    name, group = image.entry.image.path.name, image.entry.group
    places = "".join(f" {axis.lower()}={index}" for axis, index in image.raw.fixed.items())
    return (group if group.endswith(name) else f"{group}/{name}") + places
