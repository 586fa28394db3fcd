"""The `dataset.json` of a Decathlon, nnU-Net or nnDetection task."""

import os
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from patchmill.readers.layouts.pairing import CaseFiles
from patchmill.utils.errors import InputError
from patchmill.utils.files import read_json

MAX_BYTES = 2**26

_FOLDERS = [("imagesTr", "labelsTr"), ("images", "labels"), ("images", "masks")]

Label = Annotated[int, Field(ge=0, lt=2**31)]


class _Listing(BaseModel):
    images: Annotated[list[str], Field(min_length=1)]
    label: str | None = None


class _Description(BaseModel):
    labels: dict[str, Label | list[Label] | str] = {}
    channel_names: dict[int, str] = Field(
        default={}, validation_alias=AliasChoices("channel_names", "modality", "modalities")
    )
    dataset: dict[str, _Listing] = {}


class Task(NamedTuple):
    """Where a source's files lie, and what its `dataset.json`, if it has one, says of them."""

    images: Path
    labels: Path | None
    class_names: dict[int, str]
    regions: dict[str, list[int]]
    """Named unions of classes, which may overlap."""
    ignore_label: int | None
    channel_names: list[str]
    cases: list[CaseFiles]
    """Those that the description lists itself, in place of folders."""

    def declarations(self) -> dict[str, Any]:
        """What a store should remember of the description."""
        declared = {"regions": self.regions, "channel_names": self.channel_names}
        return {name: value for name, value in declared.items() if value}


def find_task(images: Path, labels: Path | None) -> Task:
    """Look for a task at or above `images`. Other sources come back as they are."""
    folders = [images]
    if images.name in ("imagesTr", "imagesTs"):
        folders += images.absolute().parents[:2]
    elif images.name == "raw_splitted":
        folders.append(images.absolute().parent)
    path = next((f / "dataset.json" for f in folders if (f / "dataset.json").is_file()), None)
    description = _read_description(path) if path else _Description()
    cases = _listed_cases(description, images) if path == images / "dataset.json" else []

    for root in (images, images / "raw_splitted"):
        for image_folder, mask_folder in _FOLDERS:
            has_masks = (root / mask_folder).is_dir()
            if (root / image_folder).is_dir() and (has_masks or image_folder == "imagesTr"):
                images = root / image_folder
                labels = labels or (root / mask_folder if has_masks else None)
                break

    groups = _label_groups(description, path)
    ignored = groups.pop("ignore", [None])
    if len(ignored) != 1 or any(ignored[0] in members for members in groups.values()):
        raise InputError(f'"ignore" in {path} must be one label that no class has')
    if ignored == [0]:
        raise InputError(f'"ignore" in {path} is 0, the background: give it the highest label')
    has_regions = any(len(members) > 1 for members in groups.values())
    regions = {name: members for name, members in groups.items() if has_regions and any(members)}
    channels = [name for _, name in sorted(description.channel_names.items())]
    return Task(images, labels, _class_names(groups), regions, ignored[0], channels, cases)


def _read_description(path: Path) -> _Description:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES // 2**20} MB")
    try:
        return _Description.model_validate(read_json(path))
    except ValidationError as error:
        first = error.errors()[0]
        where = " / ".join(map(str, first["loc"][:2])) or "its content"
        raise InputError(f"{path} describes no task: correct {where} ({first['msg']})") from None


def _listed_cases(description: _Description, root: Path) -> list[CaseFiles]:
    def located(name: str) -> Path:
        # As nnU-Net does.
        return root / os.path.expandvars(name.replace("\0", ""))

    return [
        CaseFiles(
            name,
            {f"{number:04}": located(image) for number, image in enumerate(files.images)},
            {"": located(files.label)} if files.label else {},
        )
        for name, files in description.dataset.items()
    ]


def _label_groups(description: _Description, path: Path | None) -> dict[str, list[int]]:
    """The labels that each name stands for."""
    groups: dict[str, list[int]] = {}
    for key, value in description.labels.items():
        # nnU-Net maps names to labels, or to lists for regions. The others map labels to names.
        if isinstance(value, list):
            groups[key] = sorted({*value})
        elif _is_label(key) and isinstance(value, str):
            groups.setdefault(value, []).append(int(key))
        elif _is_label(str(value)):
            groups[key] = [int(value)]
        else:
            raise InputError(f"{path}: the label of {key!r} must be a whole number, not {value!r}")
    return groups


def _is_label(text: str) -> bool:
    return text.isdecimal() and len(text) < 10


def _class_names(groups: dict[str, list[int]]) -> dict[int, str]:
    """Name each label, 0 included, after the smallest region that holds it."""
    names: dict[int, str] = {}
    for region, members in sorted(groups.items(), key=lambda group: len(group[1])):
        own = [label for label in members if label not in names]
        for label in own:
            if len(members) == 1:
                names[label] = region
            else:
                names[label] = f"rest of {region}" if len(own) == 1 else f"{region} {label}"
    return dict(sorted(names.items()))
