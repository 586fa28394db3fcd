"""Picture and stack files, with their masks or targets, as cases."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from patchmill.readers.case import Case
from patchmill.readers.folders import refuse, try_all
from patchmill.readers.stacks import File, StackReader
from patchmill.readers.table_masks import Points, Runs
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.types import Shape
from patchmill.utils.volume import Volume

Partnering = Callable[[Volume], Mapping[str, Volume]]
"""Checks a mask or a target, and gives the volumes that it stands for under their keys."""


class Entry(NamedTuple):
    """An image file, its mask or target, and what its cases are called and share."""

    name: str
    image: File
    partner: File | Points | Runs | None = None
    group: str = ""
    attributes: Mapping[str, Any] = {}

    def __str__(self) -> str:
        return str(self.image)


def read_cases(
    entries: Iterable[Entry],
    reader: StackReader,
    problems: list[str],
    partnering: Partnering = lambda partner: {"target": partner},
    partner_scale: Shape | None = None,
    settle: Callable[[list[Case], list[str]], list[Case]] = lambda cases, problems: cases,
) -> list[Case]:
    """Each time point of each file, and in 2D each slice. One error names all unfit files.

    A partner has `partner_scale` times as many voxels as its image, or else the same shape.
    `settle` decides what takes all cases to decide, and may add to the problems. Cases have a
    spacing only if all of them do.
    """
    read = functools.partial(_read_entry, reader, partnering, partner_scale)
    cases = [case for found in try_all(read, entries, problems) for case in found]
    cases = settle(cases, problems)
    refuse(problems)
    return cases if all(case.spacing for case in cases) else without_spacing(cases)


def without_spacing(cases: list[Case]) -> list[Case]:
    """For data sets that resize their cases, which would make a spacing false."""
    return [dataclasses.replace(case, spacing=None) if case.spacing else case for case in cases]


def with_equal_channels(cases: list[Case], as_colour: bool = False) -> list[Case]:
    """Repeat grey images' channel if others have colours, and refuse any other mixture."""
    counts = Counter(case.volumes["data"].channel_count for case in cases)
    is_mixed = counts.keys() == {1, 3}
    if len(counts) > 1 and not is_mixed:
        usual = counts.most_common(1)[0][0]
        odd = [case.id for case in cases if case.volumes["data"].channel_count != usual]
        raise InputError(
            f"most images have {usual} channels, but not {shortlist(odd)}. If the difference is "
            "transparency, set drop_alpha"
        )
    if as_colour:
        return [_coloured(case, ("data", "target")) for case in cases]
    return [_coloured(case, ("data",)) for case in cases] if is_mixed else cases


def _coloured(case: Case, keys: tuple[str, ...]) -> Case:
    volumes = dict(case.volumes)
    for key, volume in case.volumes.items():
        if key in keys and volume.channel_count == 1:
            volumes[key] = volume.select([0, 0, 0])
    return dataclasses.replace(case, volumes=volumes)


def _read_entry(
    reader: StackReader, partnering: Partnering, scale: Shape | None, entry: Entry
) -> list[Case]:
    images = reader.samples(entry.image)
    others: list[Mapping[str, Volume]] = [{}] * len(images)
    if entry.partner is not None:
        try:
            shapes = [image.volume.shape for image in images.values()]
            if isinstance(entry.partner, File):
                samples = reader.samples(entry.partner, next(iter(images.values())).file_axes)
                partners = [sample.volume for sample in samples.values()]
            else:
                partners = [entry.partner.mask(shapes[0])]
            _check_fit(shapes, partners, scale)
            others = [partnering(partner) for partner in partners]
        except (OSError, SyntaxError, ValueError) as error:
            raise InputError(f"its partner {entry.partner} is unfit: {error}") from None
    return [
        Case(
            entry.name + place,
            {"data": image.volume, **volumes},
            reader.axes,
            group=entry.group or entry.name,
            spacing=image.spacing,
            attributes=entry.attributes,
            source=entry.image.path,
            source_axes=image.file_axes.resolved,
        )
        for (place, image), volumes in zip(images.items(), others, strict=True)
    ]


def _check_fit(shapes: list[Shape], partners: list[Volume], scale: Shape | None) -> None:
    expected = [tuple(np.multiply(shape, scale or 1).tolist()) for shape in shapes]
    found = [partner.shape for partner in partners]
    if found != expected:
        pairs = list(zip(found, expected, strict=False))
        own, wanted = next((pair for pair in pairs if pair[0] != pair[1]), pairs[0])
        raise InputError(
            f"it holds {len(found)} of {own}, where the image asks for {len(expected)} of {wanted}"
        )
