"""Sort a scan's DICOM files into series and echoes, and choose among them."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from patchmill.readers.medical.dicom.headers import Frame, Header, read_header
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.files import matches_any
from patchmill.utils.names import natural_order

_LOCALISER = re.compile(r"locali[sz]er|scout|survey|topogram", re.IGNORECASE)


class Series(NamedTuple):
    """The frames of a series, or of one of its echoes or time points."""

    header: Header
    """Of one of its files."""
    frames: list[Frame]
    variant: str = ""

    @property
    def name(self) -> str:
        """What to call it as a channel."""
        return f"{self.header.description or self.header.modality} {self.variant}".strip()

    @property
    def is_volume(self) -> bool:
        """False for localisers, screenshots, rotating projections and doses."""
        header = self.header
        if _LOCALISER.search(" ".join([header.description, *header.image_type])):
            return False
        positions = {frame.position for frame in self.frames} - {None}
        orientations = _orientations(self.frames)
        return len(positions) > 1 and len({*orientations}) < 3 and header.modality != "RTDOSE"

    def is_called(self, pattern: str) -> bool:
        """Whether a description, modality, number, id, folder or echo fits a shell pattern."""
        header = self.header
        names = [self.name, self.variant, header.description, header.modality]
        names += [header.series_number, header.series, header.path.parent.name]
        return any(matches_any(name.casefold(), pattern.casefold()) for name in names if name)

    def __str__(self) -> str:
        header = self.header
        label = header.series_number or header.series
        return f"{label} ({header.modality} {self.name!r}, {len(self.frames)} slices)"


def read_headers(files: Iterable[Path]) -> list[Header]:
    """The headers of all files. One error names those that are damaged."""
    headers, problems = [], []
    for path in files:
        try:
            headers.append(read_header(path))
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError(shortlist(problems))
    return headers


def find_series(headers: Iterable[Header]) -> list[Series]:
    """The series of images, each split into its echoes or time points."""
    members = defaultdict(list)
    for header in headers:
        if header.kind == "image":
            # Some scanners file the picture that shows the slices' places with the slices.
            members[header.series, "LOCALIZER" in header.image_type].append(header)
    found = []
    for files in members.values():
        # A file that was copied twice counts once.
        unique = {_identity(frame): frame for header in files for frame in header.frames}
        for frames in _without_reference_picture([*unique.values()]):
            header = next(header for header in files if header.path == frames[0].path)
            found += [Series(header, part, name) for name, part in _variants(frames).items()]
    return sorted(found, key=lambda series: natural_order(series.header.series_number))


def choose_series(
    found: list[Series], wanted: Sequence[str], annotated: Collection[str], folder: Path
) -> list[Series]:
    """The series that are `wanted`, or else the one with annotations, or else the only volume."""
    if not found:
        raise InputError(f"{folder} holds DICOM files, but no images")
    volumes = [series for series in found if series.is_volume] or found
    if len(patients := {series.header.patient for series in volumes}) > 1:
        raise InputError(
            f"{folder} holds the patients {shortlist(patients)}: give each a folder of its own, "
            "or, if each file is a scan, the pattern --images 'scans/{id}.dcm'"
        )
    choices = []
    for pattern in wanted:
        fitting = [series for series in volumes if series.is_called(pattern)]
        choices.append(fitting or [series for series in found if series.is_called(pattern)])
        if not choices[-1]:
            raise InputError(
                f"no series in {folder} is called {pattern!r}. It has {shortlist(found)}"
            )
    chosen = []
    for choice in choices or [volumes]:
        choice = [series for series in choice if series.header.series in annotated] or choice
        if (count := len({series.header.series for series in choice})) > 1:
            raise InputError(
                f"{folder} holds {count} series that could be meant: {shortlist(choice)}. Name "
                "each channel's description, modality, number or folder with --channel. If they "
                "are separate scans, give a pattern such as --images 'scans/*/{id}'"
            )
        chosen += choice
    if mosaics := [series for series in chosen if "MOSAIC" in series.header.image_type]:
        raise InputError(f"series {mosaics[0]} tiles its slices as a mosaic: convert with dcm2niix")
    return chosen


def _identity(frame: Frame) -> tuple[object, ...]:
    """Anonymisers may give all slices one id, so that alone does not do."""
    return frame.instance or frame.path, frame.index_in_file, frame.position, frame.variants


def _orientations(frames: list[Frame]) -> list[tuple[float, ...]]:
    return [tuple(round(cosine, 1) for cosine in frame.orientation) for frame in frames]


def _without_reference_picture(frames: list[Frame]) -> list[list[Frame]]:
    """Set apart a single frame that lies across all others, as reformatted series begin with."""
    orientations = _orientations(frames)
    counts = Counter(orientations).most_common()
    if len(counts) != 2 or counts[0][1] < 2 or counts[1][1] > 1:
        return [frames]
    usual, odd = (np.cross(cosines[:3], cosines[3:]) for cosines, _ in counts)
    if abs(usual @ odd) > 0.9:
        return [frames]
    index = orientations.index(counts[1][0])
    return [frames[:index] + frames[index + 1 :], [frames[index]]]


def _variants(frames: list[Frame]) -> dict[str, list[Frame]]:
    """Where most positions have several frames, split by the attributes that tell them apart."""
    at_position = defaultdict(list)
    for frame in frames:
        at_position[tuple(round(mm, 2) for mm in frame.position or ())].append(frame)
    repeats = [group for group in at_position.values() if len(group) > 1]
    if len(repeats) <= len(at_position) / 2 or () in at_position:
        return {"": frames}
    most = max(map(len, repeats))
    for place in range(len(frames[0].variants)):
        parts = defaultdict(list)
        for frame in frames:
            parts[frame.variants[place]].append(frame)
        tells_apart = all(len({f.variants[place] for f in group}) > 1 for group in repeats)
        if tells_apart and len(parts) <= most:
            return {
                f"{name} {inner}".strip(): part
                for name in sorted(parts, key=natural_order)
                for inner, part in _variants(parts[name]).items()
            }
    return {"": frames}
