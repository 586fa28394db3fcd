"""Find a source's cases, by the user's patterns or by the well-known ones."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from patchmill.readers.layouts.pairing import Entry, Layout, pair
from patchmill.readers.layouts.patterns import FileTypes, Pattern, split_pattern
from patchmill.utils.errors import InputError
from patchmill.utils.names import common_part, is_mask_name, is_modality, without_role

# Of the layouts that give most cases a mask, the first is taken.
IMAGE_PATTERNS = (
    "{id}_{channel}",  # nnU-Net, and BraTS in one folder
    "{id}-{channel}",
    "{id}",
    "subset*/{id}",  # LUNA16
    "{id}/{id}_{channel}",  # BraTS
    "{id}/{id}-{channel}",
    "{id}/{channel}",  # KiTS, TotalSegmentator
    "*/{id}",  # ACDC
    "*/{id}/{id}_{channel}",  # BraTS, sorted by grade
)
MASK_PATTERNS = (
    "{id}",
    "{id}/{class}",
    "{id}/segmentations/{class}",  # TotalSegmentator
    "{id}/*/{class}",
    "*/{id}",
    "*/{id}/{class}",
)

_DEEPEST = 3

Names = Mapping[Path, str]


class _Side(NamedTuple):
    """The files that may be images, or masks, and the patterns to try on them."""

    root: Path
    names: Names
    patterns: list[Pattern]
    is_given: bool

    def where(self, fits: Callable[[str], object]) -> "_Side":
        return self._replace(names={path: name for path, name in self.names.items() if fits(name)})

    def without(self, other: "_Side") -> "_Side":
        taken = {*other._places()}
        places = zip(self.names, self._places(), strict=True)
        return self._replace(
            names={path: self.names[path] for path, at in places if at not in taken}
        )

    def _places(self) -> list[Path]:
        root = self.root.resolve()
        return [root / path.relative_to(self.root) for path in self.names]


def find_layout(
    images: Path,
    labels: Path | None,
    types: FileTypes,
    channels: Sequence[str] = (),
    known_ids: Collection[str] = (),
) -> Layout:
    """Find the images and masks of all cases. There may be no case.

    Parameters
    ----------
    images, labels
        Folders, or paths with placeholders such as `data/{id}/{id}_{channel}.nii.gz` and
        `data/{id}/segmentations/{class}.nii.gz`. Among images, masks are told by their names.
    types
        The files to look for.
    channels
        The channels to take, in order, where they are files. All by default.
    known_ids
        Ids from elsewhere, such as a table, which help to tell layouts apart.
    """
    image_side = _side(images, types, IMAGE_PATTERNS, "channel")
    mask_side = _side(
        labels or image_side.root, FileTypes(types.extensions), MASK_PATTERNS, "class"
    )
    listed = {*image_side.names, *mask_side.names}
    root, name = image_side.root, image_side.root.resolve().name
    if all(map(_is_mask, image_side.names.values())) and types.is_image_folder(root):
        image_side = image_side._replace(names={root: name})
    image_side, mask_side = _separate(image_side, mask_side)

    known = {*known_ids}
    layouts = [*_layouts(image_side, mask_side, known)]
    if image_side.root == mask_side.root and _is_one_case(image_side):
        layouts += _layouts(_from_parent(image_side), _from_parent(mask_side), known)
    layout = max(layouts, key=lambda layout: _fit(layout, known), default=Layout([]))
    used = {entry.path for entry in layout.unpaired}
    for case in layout.cases:
        used.update(case.channels.values(), case.masks.values())
    layout.skipped = sorted(listed - used)
    layout.skipped_masks = sorted(mask_side.names.keys() - used)
    layout.choose_channels(channels)
    return layout


def _side(source: Path, types: FileTypes, usual: Sequence[str], part: str) -> _Side:
    root, text = split_pattern(source)
    if text is None:
        patterns = [Pattern(text, part) for text in usual]
        return _Side(root, types.list_below(root, _DEEPEST), patterns, is_given=False)
    # An extension in the pattern says which files are meant, be it a usual one or not.
    if stem := types.stem(text):
        types, text = FileTypes((text[len(stem) :].lower(),)), stem
    elif extension := re.search(r"\.[A-Za-z]+$", text):
        types, text = FileTypes((extension[0].lower(),)), text[: extension.start()]
    pattern = Pattern(text, part)
    names = types.list_below(root, pattern.depth, pattern.depth)
    if not any(map(pattern.match, names.values())):
        example = f", where there is {next(iter(names))}" if names else ""
        raise InputError(f"nothing fits the pattern {source} in {root}{example}")
    return _Side(root, names, [pattern], is_given=True)


def _separate(images: _Side, masks: _Side) -> tuple[_Side, _Side]:
    """Decide for each file that both sides list whether it is an image or a mask."""
    image_root, mask_root = images.root.resolve(), masks.root.resolve()
    if masks.is_given:
        masks = masks.where(masks.patterns[0].match)
        # Of `{id}/ct` and `{id}/{class}`, the pattern that spells more out has the file.
        if images.is_given and images.patterns[0].literal_length > masks.patterns[0].literal_length:
            masks = masks.without(images.where(images.patterns[0].match))
    elif mask_root == image_root:
        # Scans may well be called roi_1 and roi_2.
        has_images = not all(map(_is_mask, images.names.values()))
        masks = masks.where(lambda name: has_images and _is_mask(name))
    elif image_root.is_relative_to(mask_root):
        masks = masks.without(images)
    return images.without(masks), masks


def _is_one_case(images: _Side) -> bool:
    """Whether the root is itself a case's folder, with files such as `ct` and `image`."""
    if images.is_given or not images.names:
        return False
    if images.root in images.names:
        return True
    own = images.root.resolve().name
    parts = [name.removeprefix(own).lstrip("-_") for name in images.names.values()]
    is_plain = all(is_modality(part) or not without_role(part) for part in parts)
    return is_plain and all(path.is_file() for path in images.names)


def _from_parent(side: _Side) -> _Side:
    own = side.root.resolve()
    names = {
        path: name if path == side.root else f"{own.name}/{name}"
        for path, name in side.names.items()
    }
    return side._replace(root=own.parent, names=names)


def _is_mask(name: str) -> bool:
    *folders, file = name.split("/")
    is_in_masks = any(is_mask_name(folder) and not without_role(folder) for folder in folders)
    return is_in_masks or is_mask_name(file)


def _layouts(images: _Side, masks: _Side, known: set[str]) -> Iterator[Layout]:
    """The layouts that the files could have."""
    for image_pattern in images.patterns:
        entries = _image_entries(images, image_pattern)
        if not entries:
            continue
        keys = {common_part(entry.id) for entry in entries}
        for mask_pattern in masks.patterns:
            mask_entries = _mask_entries(masks, mask_pattern, keys)
            layout = pair(entries, mask_entries)
            is_root = entries[0].path == images.root
            layout.patterns = (str(images.root / ("" if is_root else image_pattern.text)),)
            if any(case.masks for case in layout.cases):
                layout.patterns += (str(masks.root / mask_pattern.text),)
            if images.is_given or _is_plausible(layout, image_pattern, images.names, known):
                yield layout


def _image_entries(images: _Side, pattern: Pattern) -> list[Entry]:
    entries = []
    for path, name in images.names.items():
        found = pattern.match(name)
        # A mask that lies among the channels must never become one.
        if found and not (found[1] and is_mask_name(found[1])):
            entries.append(Entry(path, *found))
    return entries


def _mask_entries(masks: _Side, pattern: Pattern, keys: set[str]) -> list[Entry]:
    entries = []
    for path, name in masks.names.items():
        if found := pattern.match(name, keys):
            case_id, part = found
            if not masks.is_given:
                # In the folder `a`, `a_liver_mask` shows a class, and `a_seg` all classes.
                part = without_role(re.sub(rf"^{re.escape(case_id)}([-_ .]|$)", "", part))
                part = "" if part == case_id else part
            entries.append(Entry(path, case_id, part))
    return entries


def _is_plausible(layout: Layout, pattern: Pattern, names: Names, known: set[str]) -> bool:
    """Whether the files bear a well-known pattern out. `case_1` and `case_2` are no channels."""
    if pattern.text.startswith("*/") and layout.problems:
        return False
    if pattern.depth > 1 or "{channel}" not in pattern.text:
        return True
    loose = [name for name in names.values() if "/" not in name]
    if not all(map(pattern.match, loose)):
        return False
    if any(case.masks or case.id in known for case in layout.cases):
        return True
    channels = {name for case in layout.cases for name in case.channels}
    if not all(map(is_modality, channels)):
        return False
    if not any(name.isdecimal() for name in channels):
        return any(len(case.channels) > 1 for case in layout.cases)
    is_one_series = len(layout.cases) == 1 and not layout.cases[0].id[-1].isdecimal()
    return not is_one_series and all("0000" in case.channels for case in layout.cases)


def _fit(layout: Layout, known: set[str]) -> tuple[int, bool, bool]:
    """Prefer cases that are accounted for, then masks that pair, and then masks at all."""
    return (
        sum(bool(case.masks) or case.id in known for case in layout.cases),
        any(case.masks for case in layout.cases),
        bool(layout.unpaired),
    )
