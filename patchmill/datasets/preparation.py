"""Prepare a store in two passes: measure the scans and plan, then resample and normalise."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from patchmill.readers.medical.assembly import assemble
from patchmill.readers.medical.measurements import Measurement, measure
from patchmill.readers.medical.planning import Preprocessing, make_plan
from patchmill.readers.medical.raw import RawScan
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.store.measuring import measure_sources
from patchmill.utils.store.plan import PreparationPlan
from patchmill.utils.store.preprocessing import Preprocessed, read_preprocessing
from patchmill.utils.store.reader import Store
from patchmill.utils.store.writer import (
    Source,
    build_store,
    check_channel_counts,
    existing_manifest,
)

# Outlines that were drawn apart never fit exactly.
_NESTED_SHARE = 0.9


class RawSource(NamedTuple):
    """How to read one scan. It is read again when its files or its `inputs` change."""

    pid: str
    read: Callable[[], RawScan]
    files: Sequence[Path]
    inputs: Any = None

    def through(self, convert: Callable[[RawScan], Any], *inputs: Any) -> Source:
        """The source of what a function makes of the scan."""
        return Source(self.pid, lambda: convert(self.read()), self.files, [self.inputs, *inputs])


def open_model(like: str | Path | None, settings: Preprocessing) -> Preprocessed | None:
    """How the data that `like` names were prepared, which no setting may contradict."""
    if like is None:
        return None
    if given := settings.model_fields_set & Preprocessing.model_fields.keys():
        raise InputError(f"--like takes the plan of {like}: leave out {shortlist(given)}")
    return read_preprocessing(Path(like))


def prepare_store(
    out: str | Path,
    sources: Sequence[RawSource],
    settings: Preprocessing,
    model: Preprocessed | None,
    *,
    kind: str,
    class_names: Mapping[int, str],
    problems: Sequence[str],
    n_workers: int | None,
    declarations: Mapping[str, Any] | None = None,
    sparse: bool = False,
    has_structures: bool = False,
) -> Store:
    """Bring a store up to date, by the model's plan or else by one from the scans themselves.

    `declarations` go into the manifest's settings, and may hold `channel_names` and `regions`.
    With `has_structures`, all scans are measured for those that lie within others.
    """
    saved = settings.model_dump(mode="json") | dict(declarations or {})
    if model is not None:
        plan = model.plan
        saved |= {"regions": model.regions, "like": model.medians}
    else:
        names = list(saved.get("channel_names", ()))
        all_as_ct = "ct" in settings.listed_choices()

        def survey(scan: RawScan) -> dict[str, Any]:
            return measure(scan, names, all_as_ct).model_dump()

        surveys = [source.through(survey, names, all_as_ct) for source in sources]
        found: dict[str, Any] = {}
        if settings.is_complete() and not has_structures:
            # One scan tells how many channels there are, unless it is broken.
            with suppress(InputError):
                found, _ = measure_sources(out, surveys[:1], (), n_workers)
        if not found:
            found, problems = measure_sources(out, surveys, problems, n_workers)
            sources = [source for source in sources if source.pid in found]
        scans = {pid: Measurement.model_validate(values) for pid, values in found.items()}
        check_channel_counts({pid: len(scan.channels) for pid, scan in scans.items()})
        plan = make_plan(list(scans.values()), names, settings)
        saved["regions"] = saved.get("regions") or _nested(scans, class_names)
    _warn_of_other_plan(Path(out), plan)
    return build_store(
        out,
        [source.through(lambda scan: assemble(scan, plan, sparse)) for source in sources],
        kind=kind,
        class_names=class_names,
        settings=saved | {"plan": plan.model_dump(mode="json")},
        problems=problems,
        n_workers=n_workers,
    )


def _warn_of_other_plan(out: Path, plan: PreparationPlan) -> None:
    earlier = PreparationPlan.of(existing_manifest(out).get("settings", {}))
    if earlier and (differences := plan.differences(earlier)):
        logging.getLogger("patchmill").warning(
            "%s gets another plan, which no longer suits networks that were trained on it. To "
            "keep the old one, interrupt this and pass --like %s.\n  %s",
            out,
            out,
            "\n  ".join(differences),
        )


def _nested(scans: Mapping[str, Measurement], names: Mapping[int, str]) -> dict[str, list[int]]:
    """If some structures lie within others, a region for each class: outer ones first."""
    covered = Counter[tuple[int, int]]()
    for scan in scans.values():
        covered.update({(inner, outer): count for inner, outer, count in scan.covered})
    within = defaultdict(list)
    for (inner, outer), count in covered.items():
        # A class paired with itself counts its own voxels.
        is_nested = inner != outer and 0 < _NESTED_SHARE * covered[inner, inner] <= count
        if is_nested and {inner, outer} <= names.keys():
            within[outer].append(inner)
    if not within:
        return {}
    regions = {}
    for label, name in names.items():
        members = [label]
        # The list grows meanwhile, and so takes in what lies within the inner ones.
        for member in members:
            members += [inner for inner in within[member] if inner not in members]
        regions[name] = sorted(members)
    return dict(sorted(regions.items(), key=lambda region: -len(region[1])))
