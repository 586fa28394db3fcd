"""The images of a folder, with their masks, targets or classes."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Self

from patchmill.datasets.docstrings import with_shared_sections
from patchmill.datasets.microscopy.config import WITH_MASKS, Config
from patchmill.datasets.microscopy.layouts import find_entries
from patchmill.loaders import Case, Collection
from patchmill.readers.folders import try_all
from patchmill.readers.masks import (
    class_values,
    coded,
    instance_mask,
    values_in,
    with_empty_slices_ignored,
)
from patchmill.readers.picture_cases import read_cases, with_equal_channels, without_spacing
from patchmill.readers.stacks import MEMORY_BUDGET, StackReader
from patchmill.readers.table_masks import Balls, HeatMaps
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.volume import Volume


@with_shared_sections
class Dataset(Collection):
    """The images in `cf.data_dir`, or in another folder. Every file is checked on opening.

    An id is a file's name, followed by time point and slice where it holds several samples.
    """

    cf: Config

    def read(self) -> Iterable[Case]:
        cf, problems = self.cf, list[str]()
        entries, classes = find_entries(cf, self.root, self.labelled, problems)
        if cf.workflow == "instance":
            self.class_names = {1: "object"}
        elif cf.workflow in WITH_MASKS:
            self.class_names = {label: f"class {label}" for label in range(1, cf.n_classes)}
        else:
            self.class_names = dict(enumerate(classes))
        reader = StackReader(cf.dim, MEMORY_BUDGET if cf.in_memory else 0)
        scale = cf.random_crop_scale
        cases = read_cases(entries, reader, problems, self._partner, scale, self._with_classes)
        if cf.has_one_patch_per_case:
            cases = without_spacing(cases)
        elif cf.resolution:
            spacing = tuple(micrometres / 1000 for micrometres in cf.resolution)
            cases = [dataclasses.replace(case, spacing=spacing) for case in cases]
        if cf.ignore_unlabelled and "seg" in cases[0].volumes:
            cases = _labelled_parts(cases)
        return map(self._for_workflow, with_equal_channels(cases, cf.convert_to_rgb))

    def alternatives(self) -> list[list[str]]:
        """The raw images of one sample, at each time point and slice."""
        found = defaultdict(list)
        for case in map(self.raw, self.pids):
            place = case.id.rpartition(case.source.name if case.source else case.id)[2]
            found[case.group, place].append(case.id)
        return list(found.values())

    def like(self, training: Callable[[], Self]) -> Self:
        if self.cf.workflow != "classification":
            return self
        names, self.class_names = self.class_names, training().class_names
        numbers = {name: number for number, name in self.class_names.items()}
        if unknown := {*names.values()} - numbers.keys():
            raise InputError(f"the training data have no class {shortlist(unknown)}")
        for case in list(self._cases.values()) if names else ():
            label = numbers[names[case.attributes["label"]]]
            self._cases[case.id] = dataclasses.replace(case, attributes={"label": label})
        return self

    def _with_classes(self, cases: list[Case], problems: list[str]) -> list[Case]:
        """The values of semantic masks mean the same in all of them."""
        cf, found = self.cf, dict[str, set[int]]()
        if cf.workflow == "instance" or not any("seg" in case.volumes for case in cases):
            return cases
        masks = {f"the mask of {case.id}": case for case in cases}

        def measure(name: str) -> None:
            found[name] = values_in(masks[name].volumes["seg"])

        def convert(name: str) -> Case:
            case = masks[name]
            return case.with_volumes(seg=meaning.apply(case.volumes["seg"], found[name]))

        try_all(measure, masks, problems)
        meaning = class_values([*found.values()], cf.n_classes, cf.mask_values, cf.ignore_value)
        return try_all(convert, [name for name in masks if name in found], problems)

    def _for_workflow(self, case: Case) -> Case:
        if self.cf.workflow == "instance":
            return dataclasses.replace(case, mask_kind="instance")
        if self.cf.workflow == "self_supervised":
            return case.with_volumes(target=case.volumes["data"])
        if isinstance(balls := case.volumes.get("points"), Balls):
            heat_maps = HeatMaps(balls, self.cf.n_classes - 1, self.cf.heat_map_sigma, case.spacing)
            return case.with_volumes(points=None, heat_maps=heat_maps)
        return case

    def _partner(self, partner: Volume) -> dict[str, Volume]:
        """`target`, or `seg` and perhaps `continuous`, or the `points` of heat maps."""
        cf, count = self.cf, partner.channel_count
        if cf.workflow not in WITH_MASKS:
            return {"target": partner}
        if isinstance(partner, Balls):
            return {"seg": partner, "points": partner}
        if max(cf.continuous_channels, default=0) >= count:
            raise InputError(f"it has {count} channels, too few for continuous_channels")
        volumes = {}
        if channels := [n for n in range(count) if n not in cf.continuous_channels]:
            mask = partner.select(channels)
            is_instances = cf.workflow == "instance"
            volumes["seg"] = instance_mask(mask, cf.ignore_value) if is_instances else coded(mask)
        if cf.continuous_channels:
            volumes["continuous"] = partner.select(cf.continuous_channels).rescaled(1)
        return volumes


def _labelled_parts(cases: list[Case]) -> list[Case]:
    masks = ((case, with_empty_slices_ignored(case.volumes["seg"])) for case in cases)
    labelled = [case.with_volumes(seg=mask) for case, mask in masks if mask is not None]
    if not labelled:
        raise InputError("ignore_unlabelled leaves no image, since all masks are empty")
    return labelled
