"""The settings that all data sets share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field, model_validator

from patchmill.transforms import Compose, Transform
from patchmill.transforms.compose import Step
from patchmill.utils.config import Settings
from patchmill.utils.machine import usable_cpus
from patchmill.utils.settings import Count, Natural

Switch = bool | dict[str, Any]
"""Off, on, or on with these arguments."""


class LoaderConfig(Settings):
    """Where the data are, and how batches are made. `docs/configuration.md` lists all settings."""

    data_dir: Path
    dim: Literal[2, 3] = 3
    batch_size: Count = 8
    do_aug: bool = True
    seed: Natural = 0
    n_workers: Natural = Field(default_factory=usable_cpus)

    not_in_identity: ClassVar[set[str]] = {"data_dir", "n_workers"}
    """The settings that may change between saving and resuming a stream."""

    def pipeline(self, augment: bool) -> Compose:
        """The steps that follow the data set's `BatchGenerator`, for training or for validation."""
        return Compose([])

    def identity(self) -> dict[str, Any]:
        """The settings that decide the batches, without defaults: later releases may add some."""
        return self.model_dump(exclude=self.not_in_identity, exclude_defaults=True)

    @model_validator(mode="before")
    @classmethod
    def _infer_dim(cls, values: dict[str, Any]) -> dict[str, Any]:
        size = values.get("patch_size")
        is_known = size is not None and hasattr(size, "__len__") and len(size) in (2, 3)
        return {"dim": len(values["patch_size"])} | values if is_known else values


def switched_on(cf: LoaderConfig, name: str, build: Callable[..., Transform]) -> list[Step]:
    """The step that a `Switch` stands for, or none. Its faults are reported under its name."""
    switch = getattr(cf, name)
    try:
        return [] if switch is False else [build(**({} if switch is True else switch))]
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name}={switch}: {str(error).rpartition('() ')[2]}") from None
