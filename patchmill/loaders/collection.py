"""The cases of a data set."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from patchmill.engine.plan import Resampling, Sampling
from patchmill.loaders.config import LoaderConfig
from patchmill.readers.case import Case
from patchmill.readers.folders import load_all
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.files import digest
from patchmill.utils.label_scheme import LabelScheme
from patchmill.utils.normalisation import Normalisation, Rule, Scaling
from patchmill.utils.types import Batch, Shape

Scalings = dict[str, Scaling]
"""The scaling of each normalised volume, by its key."""

_NORMALISED = {"data": "normalisation", "target": "target_normalisation"}
# What a target lost to clipping, no network could learn to give back.
_UNCLIPPED = Normalisation((Rule("none"),))


class Collection(Mapping[str, Case]):
    """The cases of a data set by their ids, normalised as its settings say.

    A subclass implements `read`. Splits, sampling, fingerprints and validation come from here.

    Parameters
    ----------
    cf
        The data set's settings.
    root
        Where to read, if not from `cf.data_dir`.
    labelled
        Whether every case must have its mask or target. Cases to test on need not.

    Attributes
    ----------
    pids
        The ids of the cases, in order.

    Examples
    --------
    >>> import numpy as np
    >>> from patchmill.engine import Volume
    >>> class Ramps(Collection):
    ...     def read(self):
    ...         for name in "ab":
    ...             yield Case(name, {"data": Volume(np.arange(6).reshape(1, 2, 3))}, "yx")
    >>> ramps = Ramps(LoaderConfig(data_dir="."))
    >>> ramps.subset(["b"]).pids, ramps["a"].shape
    (['b'], (2, 3))
    """

    padding: ClassVar[Resampling | None] = Resampling(
        Sampling(0, "mirror"), Sampling(0, "mirror"), as_float=True
    )
    """What patches show beyond a case: its reflection, or with None zeros."""
    keeps_cases: ClassVar[bool] = True
    """Whether cases may stay open."""
    class_names: Mapping[int, str] = {}
    orientation: str | None = None
    """For scans, the side of the body toward which each axis runs, such as "PLS"."""
    training_dtypes: Mapping[str, str] = {}
    """For new cases, the type of each volume that the training's cases had, by its key."""
    target_channels: int | None = None
    """For new cases, the number of channels that the training's targets had."""

    def __init__(self, cf: LoaderConfig, root: Path | None = None, labelled: bool = True) -> None:
        self.cf, self.root, self.labelled = cf, root or cf.data_dir, labelled
        self._own_scalings: dict[str, Scalings] = {}
        self._kept: dict[str, Case] = {}
        self._cases: dict[str, Case] = {}
        self.pids = self._find_pids()

    def read(self) -> Iterable[Case]:
        """The cases at `root`, as their files have them."""
        raise NotImplementedError(f"{type(self).__name__} must implement read")

    def raw(self, pid: str) -> Case:
        """A case before normalisation."""
        return self._cases[pid]

    def finish(self, case: Case) -> Case:
        """Amend a case after normalisation."""
        return case

    def __getitem__(self, pid: str) -> Case:
        if pid in self._kept:
            return self._kept[pid]
        if pid not in self:
            raise KeyError(f"there is no case {pid!r}, only {shortlist(self.pids)}")
        case = self.finish(self._normalised(self.raw(pid)))
        if self.keeps_cases:
            self._kept[pid] = case
        return case

    def __contains__(self, pid: object) -> bool:
        return pid in self.positions

    def __iter__(self) -> Iterator[str]:
        return iter(self.pids)

    def __len__(self) -> int:
        return len(self.pids)

    # Mapping's own comparison would open every case.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @functools.cached_property
    def positions(self) -> dict[str, int]:
        """Each id's place in `pids`."""
        return {pid: position for position, pid in enumerate(self.pids)}

    @functools.cached_property
    def statistics(self) -> Scalings:
        """The pooled scalings. They are of these cases, unless a split has set the training's."""
        return self.measure()

    def measure(self) -> Scalings:
        """The scalings of these cases, pooled."""
        return self._fit([self.raw(pid) for pid in self.pids])

    def scalings_of(self, pid: str) -> Scalings:
        """How a case's `data` and `target` are normalised. Empty if they are not."""
        if self.cf.normalisation_rule() is None:
            return {}
        if self.cf.pools_statistics():
            return self.statistics
        if pid not in self._own_scalings:
            self._own_scalings[pid] = self._fit_alone(self.raw(pid))
        return self._own_scalings[pid]

    def shape_of(self, pid: str) -> Shape:
        """The spatial shape of a case."""
        return self.raw(pid).shape

    def axes_of(self, pid: str) -> str:
        """The spatial axes of a case."""
        return self.raw(pid).axes

    def groups(self) -> dict[str, str]:
        """The person or the movie that each case is of."""
        return {pid: self.raw(pid).group for pid in self.pids}

    def strata(self, groups: Mapping[str, str]) -> dict[str, Any]:
        """A rank for each group. Splits spread groups of like rank evenly over their parts."""
        return {groups[pid]: self.raw(pid).attributes.get("label", 0) for pid in self.pids}

    def names_of(self, pid: str) -> set[str]:
        """What users' files may call a case."""
        source = self._cases[pid].source if pid in self._cases else None
        if source is None:
            return {pid}
        # nnU-Net's names lack the number of the channel.
        return {pid, source.name, source.stem, source.stem.removesuffix("_0000")}

    def alternatives(self) -> list[list[str]]:
        """The cases that show the same thing. An epoch takes one of each list."""
        return [[pid] for pid in self.pids]

    @functools.cached_property
    def labels(self) -> LabelScheme:
        """What the values of the cases' masks mean."""
        return LabelScheme(self.raw(self.pids[0]).mask_kind, self.class_names)

    def batch_keys(self) -> Batch:
        """What every batch says about these data."""
        return self.labels.batch_keys() if self.class_names or self._has_masks else {}

    def fingerprint(self) -> str:
        """A hash of the cases' names and contents, wherever they are stored."""
        return digest(load_all(self._checksums, self.pids, []))

    def subset(self, pids: Iterable[str]) -> Self:
        """The same data set with only these cases, in this order."""
        chosen = self._copy()
        chosen.pids = list(pids)
        if unknown := {pid for pid in chosen.pids if pid not in self}:
            raise InputError(f"{self.root} has no case {shortlist(unknown)}")
        if len(chosen.positions) < len(chosen.pids):
            raise InputError("a subset must list each case once")
        return chosen

    def with_cases(self, cases: Iterable[Case]) -> Self:
        """The same data set with other cases, such as parts of its own."""
        changed = self._copy()
        changed._cases, changed._own_scalings = {case.id: case for case in cases}, {}
        changed.pids = list(changed._cases)
        return changed

    def at(self, root: Path, labelled: bool = True) -> Self:
        """A data set of this kind and with these settings in another place."""
        return type(self)(self.cf, root, labelled)

    def like(self, training: Callable[[], Self]) -> Self:
        """These cases with their classes numbered as in the training data, which open on demand."""
        return self

    def under(self, cf: LoaderConfig) -> Self:
        """The same cases, ready for a loader with these settings, whose workers measure nothing."""
        ready = self._copy()
        ready.cf = cf
        if _measuring(cf) != _measuring(self.cf):
            ready._own_scalings = {}
            vars(ready).pop("statistics", None)
        rule = cf.normalisation_rule()
        if cf.pools_statistics() and ready.pids:
            ready.statistics = vars(ready).get("statistics") or ready.measure()
        elif rule is not None and rule.is_measured:
            load_all(ready.__getitem__, ready.pids, [], "these cases cannot be normalised")
        return ready

    @functools.cached_property
    def _has_masks(self) -> bool:
        return "seg" in self.raw(self.pids[0]).volumes

    def _find_pids(self) -> list[str]:
        for case in self.read():
            case.check()
            if self._cases.setdefault(case.id, case) is not case:
                raise InputError(f"{self.root} holds two cases named {case.id!r}: rename one")
        if not self._cases:
            fault = "holds no images" if self.root.exists() else "does not exist"
            raise InputError(f"{self.root} {fault}")
        return list(self._cases)

    def _copy(self) -> Self:
        """A copy without what was derived from `pids` and `cf`."""
        changed = copy.copy(self)
        changed._kept = {}
        vars(changed).pop("positions", None)
        vars(changed).pop("labels", None)
        return changed

    def _checksums(self, pid: str) -> list[Any]:
        case = self[pid]
        return [pid, case.attributes, {key: v.checksum() for key, v in case.volumes.items()}]

    def _fit(self, cases: list[Case]) -> Scalings:
        rule = self.cf.normalisation_rule()
        assert rule is not None
        keys = [key for key in _NORMALISED if key in cases[0].volumes]
        return {key: rule.fit([case.volumes[key] for case in cases]) for key in keys}

    def _fit_alone(self, case: Case) -> Scalings:
        """A new image has no target to measure, so a target takes its image's statistics."""
        rule, image = self.cf.normalisation_rule(), case.volumes["data"]
        target = case.volumes.get("target")
        if rule is None or not rule.is_measured or target is None:
            return self._fit([case])
        scaling = rule.fit([image])
        alike = scaling.for_type(image.dtype, target.dtype).for_channels(target.channel_count)
        return {"data": scaling, "target": alike}

    def _normalised(self, case: Case) -> Case:
        rule = self.cf.normalisation_rule()
        if rule is None:
            return _as_float(case)
        scalings = self.scalings_of(case.id)
        volumes, attributes = dict(case.volumes), dict(case.attributes)
        for key in [key for key in scalings if key in volumes]:
            own_rule = _UNCLIPPED if key == "target" else rule
            volumes[key] = own_rule.apply(volumes[key], scalings[key])
            attributes[_NORMALISED[key]] = scalings[key].columns(self.cf.dim)
        return dataclasses.replace(case, volumes=volumes, attributes=attributes)


def _measuring(cf: LoaderConfig) -> tuple[Any, ...]:
    """The settings that measured statistics depend on."""
    return cf.normalisation_rule(), getattr(cf, "channels", None)


def _as_float(case: Case) -> Case:
    image = case.volumes["data"]
    if image.dtype == np.float32:
        return case
    return dataclasses.replace(case, volumes={**case.volumes, "data": image.rescaled(1)})
