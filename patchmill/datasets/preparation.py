"""Prepare a store in two passes: measure the scans and plan, then resample and normalise."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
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
from patchmill.utils.store.scan import Scan
from patchmill.utils.store.writer import Source, build_store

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
) -> Store:
    """Bring a store up to date, by the model's plan or else by one from the scans themselves.

    `declarations` go into the manifest's settings, and may hold `channel_names` and `regions`.
    """
    saved = settings.model_dump(mode="json") | dict(declarations or {})
    if model is not None:
        plan = model.plan
        saved |= {"regions": model.regions, "like": model.medians}
    else:
        names = list(saved.get("channel_names", ()))
        all_as_ct = "ct" in settings.listed_choices()
        survey = functools.partial(_measure, names, all_as_ct)
        surveys = [source.through(survey, names, all_as_ct) for source in sources]
        found, problems = measure_sources(out, surveys, problems, n_workers)
        scans = {pid: Measurement.model_validate(values) for pid, values in found.items()}
        sources = [source for source in sources if source.pid in scans]
        _check_channels(scans)
        plan = make_plan(list(scans.values()), names, settings)
        saved["regions"] = saved.get("regions") or _nested(scans, class_names)
    return build_store(
        out,
        [source.through(functools.partial(_assemble, plan, sparse)) for source in sources],
        kind=kind,
        class_names=class_names,
        settings=saved | {"plan": plan.model_dump(mode="json")},
        problems=problems,
        n_workers=n_workers,
    )


def _measure(names: list[str], all_as_ct: bool, scan: RawScan) -> dict[str, Any]:
    return measure(scan, names, all_as_ct).model_dump()


def _assemble(plan: PreparationPlan, sparse: bool, scan: RawScan) -> Scan:
    return assemble(scan, plan, sparse)


def _check_channels(scans: Mapping[str, Measurement]) -> None:
    examples = {len(scans[pid].channels): pid for pid in sorted(scans, reverse=True)}
    if len(examples) > 1:
        counts = ", ".join(f"{pid} has {count}" for count, pid in sorted(examples.items()))
        raise InputError(f"all scans need the same number of channels, but {counts}")


def _nested(scans: Mapping[str, Measurement], names: Mapping[int, str]) -> dict[str, list[int]]:
    """If some structures lie within others, a region for each class: outer ones first."""
    covered = Counter[tuple[int, int]]()
    for scan in scans.values():
        covered.update({(inner, outer): count for inner, outer, count in scan.covered})
    within = defaultdict(list)
    for (inner, outer), count in covered.items():
        is_nested = inner != outer and 0 < _NESTED_SHARE * covered[inner, inner] <= count
        if is_nested and {inner, outer} <= names.keys():
            within[outer].append(inner)
    if not within:
        return {}
    regions = {}
    for label, name in names.items():
        members = [label]
        for member in members:
            members += [inner for inner in within[member] if inner not in members]
        regions[name] = sorted(members)
    return dict(sorted(regions.items(), key=lambda region: -len(region[1])))
