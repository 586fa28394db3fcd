"""What new scans must share with the training data, kept where it outlasts those."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from patchmill.utils.errors import InputError
from patchmill.utils.files import read_versioned, write_json
from patchmill.utils.store import layout
from patchmill.utils.store.plan import PreparationPlan
from patchmill.utils.store.reader import read_manifest

PLAN_FILE = "plan.json"
PLAN_VERSION = 1

_READING = ("mask_kind", "channels", "classes", "ignore_label", "channel_names")


class Preprocessed(BaseModel):
    """How a store was prepared."""

    model_config = ConfigDict(defer_build=True)

    kind: str
    plan: PreparationPlan
    class_names: dict[int, str]
    regions: dict[str, list[int]]
    medians: dict[str, list[Any]]
    """`median_shape` and `median_spacing`, from which the default patch follows."""
    reading: dict[str, Any]
    """The options by which files became channels and classes."""

    @classmethod
    def of(cls, manifest: dict[str, Any]) -> "Preprocessed | None":
        """From a store's manifest. Generated and imported stores have no plan."""
        settings = manifest["settings"]
        plan = PreparationPlan.of(settings)
        if plan is None:
            return None
        return cls(
            kind=manifest["kind"],
            plan=plan,
            class_names=manifest["class_names"],
            regions=settings.get("regions", {}),
            medians=medians_of(manifest),
            reading={name: settings[name] for name in _READING if settings.get(name)},
        )

    def save(self, folder: Path) -> None:
        """Write `plan.json`."""
        write_json(folder / PLAN_FILE, {"version": PLAN_VERSION, **self.model_dump(mode="json")})


def medians_of(manifest: dict[str, Any]) -> dict[str, list[Any]]:
    """A store's median shape and spacing, or those of the store that it was prepared like."""
    own = {name: manifest[name] for name in ("median_shape", "median_spacing")}
    return dict(manifest["settings"].get("like", own))


def read_preprocessing(source: Path) -> Preprocessed:
    """From a store, a pack, a `plan.json`, or the `exp_dir` that holds one."""
    is_store = (source / layout.MANIFEST).exists()
    path = source / PLAN_FILE if source.is_dir() and not is_store else source
    if path.suffix == ".json" and path.is_file():
        saved = read_versioned(path, PLAN_VERSION)
        try:
            return Preprocessed.model_validate(saved)
        except ValidationError:
            raise InputError(f"{path} holds no plan of patchmill's") from None
    found = Preprocessed.of(read_manifest(source))
    if found is None:
        raise InputError(f"{source} was generated or imported, so it has no plan to follow")
    return found
