"""Read one scan's channels and labels from its files."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from patchmill.engine.regrid import resample_labels
from patchmill.readers.medical.dicom.annotations import rasterise_annotation
from patchmill.readers.medical.dicom.headers import dicom_files, is_dicom
from patchmill.readers.medical.dicom.series import choose_series, find_series, read_headers
from patchmill.readers.medical.dicom.stacks import MAX_GAP, read_stack, stack_frames
from patchmill.readers.medical.files import data_files, read_channels
from patchmill.readers.medical.grids import align_channel, are_alike
from patchmill.readers.medical.images import Image, Placement
from patchmill.readers.medical.structures import (
    Classes,
    MaskFile,
    Structure,
    merge_structures,
    read_label_map,
    read_structures,
)
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.names import class_key, is_modality
from patchmill.utils.types import Array


class ScanFiles(NamedTuple):
    """The files of one scan."""

    pid: str
    channels: dict[str, Path]
    """Image files, or folders of DICOM files. The name is empty where one holds all channels."""
    masks: list[MaskFile]
    instances: Path | None = None
    """nnDetection's JSON file with the class of each instance."""
    is_guessed: bool = False
    """Whether no pattern or task vouches that the channels are images."""
    patient: str | None = None
    """The folder that it shares with the person's other scans, if there is one."""

    def files(self) -> list[Path]:
        """All files that the scan is made from, the voxels behind detached headers included."""
        found: list[Path] = []
        for path in [*self.channels.values(), *(mask.path for mask in self.masks)]:
            found += dicom_files(path) if path.is_dir() else [path, *data_files(path)]
        return [*found, self.instances] if self.instances else found

    def roles(self) -> list[object]:
        """What the files stand for, wherever they lie."""
        return [[*self.channels], [mask.structures for mask in self.masks]]


class ScanReader:
    """Reads a scan's channels at once, and its labels when they are asked for.

    `channels` chooses among the DICOM series of a folder, or the channels of one file.
    """

    def __init__(
        self, files: ScanFiles, channels: Sequence[str] = (), max_gap: float = MAX_GAP
    ) -> None:
        self.files, self._max_gap = files, max_gap
        self.notes: list[str] = []
        self._annotated = {
            series for mask in files.masks if mask.annotation for series in mask.annotation.series
        }
        self.covered = Counter[tuple[int, int]]()
        self.skipped: dict[Path, str] = {}
        self._placements: dict[str, Placement] = {}
        images = []
        for name, path in files.channels.items():
            read = self._read_dicom if path.is_dir() or is_dicom(path) else self._read_file
            parts = read(path, () if name else channels)
            if name and len(parts) == 1:
                parts = [parts[0]._replace(name="")]
            images += [part._replace(name=f"{name} {part.name}".strip()) for part in parts]
        if files.is_guessed and len(files.channels) > 1:
            _refuse_masks_among(images)
        self.channels = [images[0], *(align_channel(image, images[0]) for image in images[1:])]
        self.placement = images[0].placement

    def label_map(self, classes: Classes, as_instances: bool = False) -> Array:
        """The labels (z, y, x) on the first channel's grid.

        Named structures get their class, or `as_instances` their own numbers.
        """
        masks = self.files.masks
        if masks[0].structures is None:
            return read_label_map(masks[0].path, self.placement, self.notes)
        wanted = [(mask, [*filter(classes.holds, mask.structures or [])]) for mask in masks]
        keys = [(mask.path, structure) for mask, found in wanted for structure in found]
        structures = [structure for _, structure in keys]
        if as_instances:
            numbers = _instance_numbers(structures)
            names = {n: structure.name for n, structure in zip(numbers, structures, strict=True)}
        else:
            numbers = [classes.by_structure[class_key(structure.name)] for structure in structures]
            names = classes.names
            if absent := {*classes.by_structure.values()} - {*numbers}:
                self.notes.append(f"its masks have no {shortlist([names[n] for n in absent])}")
        label_of = dict(zip(keys, numbers, strict=True))
        labelled = (
            (label_of[mask.path, structure], values)
            for mask, found in wanted
            if found
            for structure, values in self._rasterise(mask, found)
        )
        merged, self.covered = merge_structures(labelled, self.placement, names, self.notes)
        self.notes[:] = dict.fromkeys(self.notes)
        return merged

    def _rasterise(
        self, mask: MaskFile, structures: list[Structure]
    ) -> Iterator[tuple[Structure, Array]]:
        if mask.annotation is None:
            yield from read_structures(mask.path, structures, self.placement, self.notes)
            return
        own = sorted(mask.annotation.series & self._placements.keys())
        drawn_on = self._placements[own[0]] if own else self.placement
        by_number = {structure.value or 0: structure for structure in structures}
        for number, values in rasterise_annotation(mask.path, by_number, drawn_on, self.notes):
            if not are_alike(drawn_on.grid, self.placement.grid):
                values = resample_labels(values, drawn_on.grid, self.placement.grid)
            yield by_number[number], values

    def _read_file(self, path: Path, wanted: Sequence[str]) -> list[Image]:
        images = read_channels(path)
        by_name = {str(n): image._replace(name=str(n)) for n, image in enumerate(images)}
        wanted = [name.lstrip("0") or "0" for name in wanted]
        if unknown := [name for name in wanted if name not in by_name]:
            raise InputError(
                f"{path} has no channel {shortlist(unknown)}, only {shortlist(by_name)}"
            )
        return [by_name[name] for name in wanted or by_name]

    def _read_dicom(self, source: Path, wanted: Sequence[str]) -> list[Image]:
        headers = read_headers(dicom_files(source))
        masks = {mask.path for mask in self.files.masks}
        for header in headers:
            if header.kind != "image" and header.path not in masks:
                self.skipped[header.path] = f"it is {header.modality or 'no image'}, and not needed"
        found = find_series(headers)
        chosen = choose_series(found, wanted, self._annotated, source)
        images = []
        for series in chosen:
            stack = stack_frames(series.frames, self._max_gap)
            self.notes += stack.notes
            self._placements.setdefault(series.header.series, stack.placement)
            for image in read_stack(stack):
                images.append(image._replace(name=series.name, modality=series.header.modality))
        others = [series for series in found if series not in chosen]
        for series in others:
            uid = series.header.series
            if uid in self._annotated and uid not in self._placements and series.is_volume:
                self._placements[uid] = stack_frames(series.frames, self._max_gap).placement
        if others and not wanted:
            self.notes.append(f"passed over series {shortlist(others)}")
        return images


def _instance_numbers(structures: list[Structure]) -> list[int]:
    """Their own numbers if each has a different one, and else 1, 2 and so on."""
    numbers = [structure.value or 0 for structure in structures]
    if len({*numbers} - {0}) == len(numbers):
        return numbers
    return list(range(1, len(numbers) + 1))


def _refuse_masks_among(images: list[Image]) -> None:
    """A mask that was taken for a channel would give the answer away."""
    for image in images:
        if not is_modality(image.name):
            top = image.values.max()
            if all(np.isin(plane, (0, top)).all() for plane in image.values):
                raise InputError(
                    f"its channel {image.name} holds two values at most, like a mask. Say which "
                    "files are which with patterns for --images and --labels"
                )
