"""What a network has been shown, kept in `exp_dir` so that new data are shown alike."""

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from patchmill.loaders.collection import Collection
from patchmill.loaders.config import SplitConfig
from patchmill.loaders.detection.config import DetectionConfig
from patchmill.loaders.patch_config import PatchConfig
from patchmill.readers.case import Case
from patchmill.utils.errors import InputError
from patchmill.utils.files import read_versioned, write_json

PLAN_FILE = "inputs.json"
PLAN_VERSION = 1

Cases = TypeVar("Cases", bound=Collection)

# A network that was trained under one value of these is wrong under another.
_PREPROCESSING = {
    *("normalisation", "application_mode", "mean", "std", "window", "percentiles"),
    *("dim", "workflow", "with_depth", "adjust", "channels"),
}


class FolderPlan(NamedTuple):
    """What new pictures must agree with. Pooled statistics have a file of their own."""

    channels: int
    class_names: dict[int, str]
    dtypes: dict[str, str]
    """That of each of a case's volumes."""
    settings: dict[str, Any]
    target_channels: int | None = None
    pooled_dtypes: Sequence[str] = ()
    """Those of all images, if their statistics are pooled."""

    @classmethod
    def of(cls, training: Collection) -> "FolderPlan":
        """The plan that some training data make."""
        volumes = training.raw(training.pids[0]).volumes
        dtypes = {key: volume.dtype.name for key, volume in volumes.items()}
        names, settings = dict(training.class_names), _preprocessing(training)
        target_channels = volumes["target"].channel_count if "target" in volumes else None
        pooled = training.pids if training.cf.pools_statistics() else []
        pooled_dtypes = sorted({training.raw(pid).volumes["data"].dtype.name for pid in pooled})
        channels = volumes["data"].channel_count
        return cls(channels, names, dtypes, settings, target_channels, pooled_dtypes)


def save_plan(training: Collection) -> None:
    """Note how the training data are delivered, if there is an `exp_dir`."""
    cf = training.cf
    if isinstance(cf, PatchConfig) and cf.exp_dir is not None:
        plan = FolderPlan.of(training)._asdict()
        write_json(cf.exp_dir / PLAN_FILE, {"version": PLAN_VERSION, **plan})


def check_settings(cases: Collection) -> None:
    """Refuse settings that deliver other inputs than those of the training in `exp_dir`."""
    if isinstance(cases.cf, PatchConfig):
        _saved_plan(cases)


def like_training(cases: Cases, training: Callable[[], Cases]) -> Cases:
    """New cases with the training's channels and classes. With a saved plan, that stays closed."""
    plan = _saved_plan(cases) if _has_plan(cases) else None
    if plan is None and _has_plan(cases) and cases.root != cases.cf.data_dir:
        # Without a plan, only classes and pooled statistics cannot do without the training data.
        with suppress(InputError):
            plan = FolderPlan.of(training())
    if plan is None:
        return cases.like(training)
    stand_in = cases.subset([])
    stand_in.class_names = plan.class_names
    cases = cases.like(lambda: stand_in)
    cases = cases.with_cases(_with_channels(cases.raw(pid), plan.channels) for pid in cases)
    for pid in cases if plan.pooled_dtypes else ():
        _check_dtype(cases.raw(pid), plan.pooled_dtypes)
    cases.training_dtypes, cases.target_channels = plan.dtypes, plan.target_channels
    return cases


def _has_plan(cases: Collection) -> bool:
    """A store carries its own channels and classes."""
    return isinstance(cases.cf, PatchConfig) and not isinstance(cases.cf, DetectionConfig)


def _preprocessing(cases: Collection) -> dict[str, Any]:
    return cases.cf.model_dump(mode="json", include=_PREPROCESSING)


def _saved_plan(cases: Collection) -> FolderPlan | None:
    assert isinstance(cases.cf, SplitConfig)
    if cases.cf.exp_dir is None or not (path := cases.cf.exp_dir / PLAN_FILE).exists():
        return None
    saved: Any = read_versioned(path, PLAN_VERSION)
    match saved:
        case {
            "channels": int(channels),
            "class_names": dict(names),
            "dtypes": dict(dtypes),
            "settings": dict(settings),
        }:
            class_names = {int(label): name for label, name in names.items()}
            target_channels, pooled = saved.get("target_channels"), saved.get("pooled_dtypes", ())
            plan = FolderPlan(channels, class_names, dtypes, settings, target_channels, pooled)
        case _:
            raise InputError(f"{path} holds no plan of patchmill's: use another exp_dir")
    for name, value in _preprocessing(cases).items():
        if (trained := plan.settings.get(name, value)) != value:
            raise InputError(
                f"{path} says that training had {name}={trained!r}, not {value!r}: set that, or "
                "the exp_dir of another training"
            )
    return plan


def _check_dtype(case: Case, trained: Sequence[str]) -> None:
    """Pooled statistics are in the units of the training's files."""
    dtype = case.volumes["data"].dtype
    are_floats = dtype.kind == "f" and any(name.startswith("float") for name in trained)
    if dtype.name not in trained and not are_floats:
        raise InputError(
            f"{case.source or case.id} holds {dtype.name}, but it is normalised by statistics of "
            f"training data in {' and '.join(trained)}: save it in their type and range"
        )


def _with_channels(case: Case, count: int) -> Case:
    """Grey pictures may be saved with one channel, or with three equal ones."""
    image = case.volumes["data"]
    if image.channel_count == count:
        return case
    is_grey = {image.channel_count, count} == {1, 3} and all(
        (values == values[0]).all() for values in map(image.read, image.blocks())
    )
    if not is_grey:
        raise InputError(
            f"{case.source or case.id} has {image.channel_count} channels, but the training data "
            f"had {count}: save it like those"
        )
    fitted = image.select([0] * count)
    volumes = {key: fitted if volume is image else volume for key, volume in case.volumes.items()}
    return dataclasses.replace(case, volumes=volumes)
