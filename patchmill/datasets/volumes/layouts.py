"""Find the scans in a folder, and pair them with their masks."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from patchmill.readers.medical.dicom import dicom_files
from patchmill.readers.medical.reading import EXTENSIONS, stem
from patchmill.utils.errors import InputError, some
from patchmill.utils.files import read_json, visible_files
from patchmill.utils.names import common_part, is_mask_name, without_image_suffix

_CHANNEL = re.compile(r"(.+)_(\d{4})")


class Case(NamedTuple):
    """The files of one scan."""

    pid: str
    channels: list[Path]
    """Image files, or one folder of DICOM files."""
    mask: Path | None = None
    instances: Path | None = None
    """nnDetection's JSON file with the class of each instance."""

    def files(self) -> list[Path]:
        """All files that the scan is made from, the voxels behind detached headers included."""
        found = []
        for path in filter(None, [*self.channels, self.mask, self.instances]):
            detached = [path.with_suffix(suffix) for suffix in (".raw", ".zraw", ".raw.gz")]
            found += dicom_files(path) if path.is_dir() else [path, *detached]
        return found


class Layout(NamedTuple):
    """The scans of a source, the names of its classes, and what is wrong with it."""

    cases: list[Case]
    class_names: dict[int, str]
    problems: dict[str, str]


def find_cases(images: Path, labels: Path | None) -> Layout:
    """Read a folder of images, or the root of a Decathlon, nnU-Net or nnDetection task."""
    for task in (images, images / "raw_splitted"):
        if (task / "imagesTr").is_dir():
            images, labels = task / "imagesTr", labels or task / "labelsTr"
    description = _description(images)
    problems: dict[str, str] = {}
    is_shared = labels is not None and labels.resolve() == images.resolve()
    scans = _by_name(images, problems, with_dicom=True)
    masks = _by_name(labels, problems) if labels else {}
    if is_shared:
        masks = {name: path for name, path in masks.items() if is_mask_name(name)}
        scans = {name: path for name, path in scans.items() if name not in masks}
    if not scans:
        raise InputError(
            f"{images} holds no {', '.join(EXTENSIONS)} files or folders of DICOM files"
        )

    by_key = defaultdict(list)
    for name in masks:
        by_key[common_part(name)].append(name)
    declares_channels = "channel_names" in description or "modalities" in description
    cases = []
    for name, channels in _group_channels(scans, set(by_key), declares_channels, problems).items():
        matches = [name] if name in masks else by_key.get(common_part(name), [])
        if len(matches) > 1:
            problems[name] = f"{some(matches)} all look like its mask: keep one"
        mask = masks[matches[0]] if matches else None
        pid = name if name in masks or not matches else without_image_suffix(name)
        sidecar = mask and mask.with_name(f"{matches[0]}.json")
        has_instances = sidecar and sidecar.exists() and "instances" in read_json(sidecar)
        cases.append(Case(pid, channels, mask, sidecar if has_instances else None))

    owners = defaultdict(list)
    for case in cases:
        owners[case.mask].append(case.pid)
    for name, path in masks.items():
        if len(owners[path]) != 1 and common_part(name) not in map(common_part, problems):
            fault = f"fits {some(owners[path])}" if owners[path] else f"has no image in {images}"
            problems[name] = f"the mask {path} {fault}: rename or remove it"
    return Layout(cases, _class_names(description, any(c.instances for c in cases)), problems)


def _by_name(folder: Path, problems: dict[str, str], with_dicom: bool = False) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in visible_files(folder):
        name = (
            (path.name if with_dicom and dicom_files(path) else None)
            if path.is_dir()
            else stem(path)
        )
        if name in found:
            problems[name] = f"{found[name]} and {path.name} have the same name: keep one"
        elif name:
            found[name] = path
    if with_dicom and not found and dicom_files(folder, "*"):
        return {folder.resolve().name: folder}
    return found


def _group_channels(
    scans: dict[str, Path], mask_keys: set[str], declared: bool, problems: dict[str, str]
) -> dict[str, list[Path]]:
    """`a_0000` and `a_0001` are channels if the task says so or `a` has a mask; else two scans."""
    parts = [match for name in scans if (match := _CHANNEL.fullmatch(name))]
    if len(parts) < len(scans) or not (
        declared or any(common_part(p[1]) in mask_keys for p in parts)
    ):
        return {name: [path] for name, path in scans.items()}
    groups = defaultdict(list)
    for part in parts:
        groups[part[1]].append(scans[part[0]])
    suffixes = {part[2] for part in parts}
    for name in groups:
        if missing := [suffix for suffix in suffixes if f"{name}_{suffix}" not in scans]:
            problems[name] = f"the file of channel {some(missing)} is missing"
    return groups


def _description(images: Path) -> dict[str, Any]:
    """The `dataset.json` of the task that a folder of images belongs to."""
    folders = images.absolute().parents[:2] if images.name in ("imagesTr", "imagesTs") else []
    for path in (folder / "dataset.json" for folder in [images, *folders]):
        if path.is_file():
            description = read_json(path)
            if not isinstance(description, dict) or not isinstance(
                description.get("labels", {}), dict
            ):
                raise InputError(f'{path} must hold an object whose "labels" is an object too')
            return description
    return {}


def _class_names(description: dict[str, Any], counts_from_zero: bool) -> dict[int, str]:
    names = {}
    for key, value in description.get("labels", {}).items():
        # nnU-Net maps names to labels, or to lists for regions. The others map labels to names.
        name, label = (value, key) if key.isdigit() and isinstance(value, str) else (key, value)
        if str(label).isdigit() and int(label) + counts_from_zero > 0:
            names[int(label) + counts_from_zero] = name
    return names
