"""Pair images with masks by the ids in their names."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.names import (
    common_part,
    is_mask_name,
    is_modality,
    natural_order,
    without_image_suffix,
)

_CELLPOSE_OUTPUT = re.compile(r"(.+?)_(flows|dP|cp_output|outlines|outlines_cp|cp_outlines)")
_TRACKING_MASK = re.compile(r"man_(seg|track)\d+")


class Entry(NamedTuple):
    """A file, the id of its case, and the channel or class that it holds if its name tells."""

    path: Path
    id: str
    part: str = ""


class CaseFiles(NamedTuple):
    """The files of one case."""

    id: str
    channels: dict[str, Path]
    """By name. The name is empty where one file holds them all."""
    masks: dict[str, Path]
    """By the class that each shows. The name is empty where one file holds them all."""


@dataclass
class Layout:
    """The cases of a source, and what is wrong with it."""

    cases: list[CaseFiles]
    problems: dict[str, str] = field(default_factory=dict)
    """By id."""
    unpaired: list[Entry] = field(default_factory=list)
    """Masks without an image."""
    skipped: list[Path] = field(default_factory=list)
    """Files of the right type that fit no pattern."""
    skipped_masks: list[Path] = field(default_factory=list)
    """Those of them that look like masks."""
    patterns: tuple[str, ...] = ()
    """Of the images, and of the masks if there are any."""

    def choose_channels(self, wanted: Sequence[str]) -> None:
        """Put the channels of all cases in one order, and report those that are missing."""
        spellings = defaultdict(list)
        for case in self.cases:
            for name in filter(None, case.channels):
                spellings[name.casefold()].append(name)
        if not spellings:
            return
        is_single = all(len(case.channels) == 1 for case in self.cases)
        if is_single and not wanted and not any(map(is_modality, spellings)):
            # One file a case may be called anything.
            for case in self.cases:
                case.channels[""] = case.channels.popitem()[1]
            return
        if unknown := [name for name in wanted if name.casefold() not in spellings]:
            raise InputError(
                f"there is no channel {shortlist(unknown)}, only {shortlist(spellings)}"
            )
        chosen = [name.casefold() for name in wanted] or sorted(spellings, key=natural_order)
        for case in self.cases:
            files = {name.casefold(): path for name, path in case.channels.items()}
            if missing := [name for name in chosen if name not in files]:
                self.problems.setdefault(
                    case.id,
                    f"the file of channel {shortlist(missing)} is missing: add it, or choose the "
                    "channels that all cases have with --channel",
                )
            self.skipped += [path for name, path in files.items() if name not in chosen]
            case.channels.clear()
            case.channels.update(
                {spellings[name][0]: files[name] for name in chosen if name in files}
            )


def pair(images: Iterable[Entry], masks: Iterable[Entry]) -> Layout:
    """Group files into cases. Equal ids pair first, and then ids with one `common_part`."""
    problems: dict[str, str] = {}
    channels_of = _by_id(images, problems)
    masks_of = _by_id(masks, problems)
    similar = defaultdict(list)
    for name in masks_of.keys() - channels_of.keys():
        similar[common_part(name)].append(name)

    cases, owners = [], defaultdict(list)
    for name, channels in channels_of.items():
        matches = [name] if name in masks_of else sorted(similar.get(common_part(name), []))
        case_id = without_image_suffix(name) if matches and name not in masks_of else name
        if len(matches) > 1:
            rivals = [path for match in matches for path in masks_of[match].values()]
            problems[case_id] = f"{shortlist(rivals)} all look like its mask: keep one"
        for match in matches:
            owners[match].append(name)
        cases.append(CaseFiles(case_id, channels, masks_of[matches[0]] if matches else {}))

    unpaired = []
    for name, files in masks_of.items():
        if not owners[name]:
            unpaired += [Entry(path, name, part) for part, path in files.items()]
        elif len(owners[name]) > 1:
            problems[name] = (
                f"{shortlist(files.values())} fits {shortlist(owners[name])}: rename them"
            )
    return Layout(cases, problems, unpaired)


def pair_files(
    images: list[Path], masks: list[Path], problems: list[str], skips_bare: bool = False
) -> dict[Path, Path]:
    """Each image's mask or target. Where both lie in one folder, the masks' names must say so.

    What does not pair up is added to `problems`, but with `skips_bare` no image without a mask.
    """
    if images == masks:
        masks = [path for path in masks if is_mask_name(_stem(path))]
        images = _without_cellpose_output(sorted({*images} - {*masks}))
    # Cellpose keeps its working state in `_seg.npy`, beside the mask that it exports.
    exported = {common_part(_stem(path)) for path in masks if not path.name.endswith("_seg.npy")}
    masks = [
        path
        for path in masks
        if not (path.name.endswith("_seg.npy") and common_part(_stem(path)) in exported)
    ]
    mask_entries = [Entry(path, _stem(path)) for path in masks]
    layout = pair([Entry(path, _stem(path)) for path in images], mask_entries)
    if not any(case.masks for case in layout.cases):
        # nnU-Net numbers even a single channel.
        entries = [Entry(path, _stem(path).removesuffix("_0000")) for path in images]
        layout = pair(entries, mask_entries)

    problems += layout.problems.values()
    problems += [f"{entry.path} has no image" for entry in layout.unpaired]
    bare = [case.channels[""] for case in layout.cases if not case.masks]
    # The Cell Tracking Challenge annotates only some frames of a movie.
    is_tracking = all(_TRACKING_MASK.fullmatch(entry.id) for entry in mask_entries)
    if bare and masks and (skips_bare or is_tracking):
        logging.getLogger("patchmill").warning("%d images have no mask and are left out", len(bare))
    else:
        problems += [f"{path} has no mask or target" for path in bare]
    return {case.channels[""]: case.masks[""] for case in layout.cases if case.masks}


def _by_id(entries: Iterable[Entry], problems: dict[str, str]) -> Mapping[str, dict[str, Path]]:
    found: dict[str, dict[str, Path]] = defaultdict(dict)
    for path, name, part in entries:
        other = found[name].setdefault(part, path)
        if other != path:
            problems[name] = f"{other} and {path} have the same name: keep one"
    return {
        name: {part: files[part] for part in sorted(files, key=natural_order)}
        for name, files in found.items()
    }


def _stem(path: Path) -> str:
    return re.sub(r"(?i)\.ome$", "", path.stem)


def _without_cellpose_output(images: list[Path]) -> list[Path]:
    stems = {_stem(path) for path in images}
    outputs = {path: _CELLPOSE_OUTPUT.fullmatch(_stem(path)) for path in images}
    return [path for path, output in outputs.items() if not (output and output[1] in stems)]
