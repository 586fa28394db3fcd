"""The settings that data sets share. Each has one name and one meaning in all of them."""

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    model_validator,
)

from patchmill.engine.draft import Draft
from patchmill.transforms import Compose, Transform, load_pipeline
from patchmill.transforms.compose import Step
from patchmill.utils.config import Settings, refuse_any
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.machine import usable_cpus
from patchmill.utils.normalisation import Normalisation
from patchmill.utils.seeds import Seed
from patchmill.utils.settings import Count, Natural
from patchmill.utils.types import Shape

Switch = bool | dict[str, Any]
"""Off, on, or on with these arguments."""
Cap = Count | Literal["all"]


def _load_steps(value: Any) -> Any:
    if isinstance(value, str | Path):
        return load_pipeline(value)
    if isinstance(value, list | tuple):
        return Compose(list(value))
    if value is not None and not callable(value):
        raise ValueError("give a Compose, a transform or the path of a pipeline file")
    if inspect.isclass(value) or (inspect.isfunction(value) and not _takes_a_batch(value)):
        raise ValueError(f"it takes no batch: call it, as in {value.__name__}(...)")
    return value


def _takes_a_batch(function: Callable[..., Any]) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


def _check_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"it is no regular expression ({error})") from None
    return pattern


def _one_per_cpu() -> int:
    """By default one for each CPU that this process may use."""
    return usable_cpus()


def _first_fold(values: dict[str, Any]) -> int | None:
    return None if values["val_data_dir"] or values["val_fraction"] else 0


@dataclass(repr=False)
class SizeCheck(Transform):
    """Refuse a user's augmentation that would have training and validation differ in size."""

    sizes: tuple[Shape, ...]

    def process(self, draft: Draft, seed: Seed) -> None:
        found = tuple(draft.shapes("data")[0])
        if self.sizes and found not in self.sizes:
            raise InputError(
                f"augmentation gives samples of size {found}, but the settings ask for "
                f"{self.sizes[0]}: give its steps that size, or change patch_size"
            )


class LoaderConfig(Settings):
    """Where the data are, and how batches are made."""

    data_dir: Path
    """The store, folder or file that holds the data."""
    dim: Literal[2, 3] = 3
    """The number of spatial axes of a patch, which is the length of `patch_size` if that is given.
    From 3D scans, 2 takes slices."""
    batch_size: Count = 8
    """The number of samples in a batch."""
    do_aug: bool = True
    """Whether training batches are augmented."""
    augmentation: Annotated[Any, BeforeValidator(_load_steps)] = None
    """A `Compose`, a transform or a pipeline file in place of the data set's own augmentation."""
    seed: Natural = 0
    """Decides folds, sampling and augmentation."""
    n_workers: Natural = Field(default_factory=_one_per_cpu)
    """The number of worker processes. With 0, the caller makes the batches."""
    pin_memory: bool = False
    """Deliver tensors in pinned memory."""

    not_in_identity: ClassVar[set[str]] = {"data_dir", "n_workers", "pin_memory", "augmentation"}
    """The settings that may change between saving and resuming, or are checked otherwise."""

    @classmethod
    def augmentation_settings(cls) -> set[str]:
        """The settings that only `own_augmentation` reads."""
        return set()

    def own_augmentation(self) -> list[Step]:
        """The data set's augmentation, which the setting `augmentation` replaces."""
        return []

    def augmentation_steps(self, augment: bool) -> list[Step]:
        """The user's augmentation, or else the data set's own."""
        if not augment:
            return []
        if self.augmentation is None:
            return self.own_augmentation()
        return [self.augmentation, SizeCheck(self.augmented_sizes())]

    def augmented_sizes(self) -> tuple[Shape, ...]:
        """The spatial shapes that `augmentation` may give. Without any, it may give all."""
        return ()

    def pipeline(self, augment: bool) -> Compose:
        """The steps that follow the data set's `BatchGenerator`, for training or for validation."""
        return Compose(self.augmentation_steps(augment))

    def normalisation_rule(self) -> Normalisation | None:
        """How images are normalised, unless they stay as their reader gives them."""
        return None

    def pools_statistics(self) -> bool:
        """Whether all cases are normalised by statistics of the training cases."""
        return False

    def identity(self) -> dict[str, Any]:
        """The settings that decide the batches, without defaults: later releases may add some."""
        return self.model_dump(exclude=self.not_in_identity, exclude_defaults=True)

    @classmethod
    def in_own_words(cls, values: dict[str, Any]) -> dict[str, Any]:
        """A `patch_size` also says what `dim` is."""
        values = super().in_own_words(values)
        size = values.get("patch_size")
        if size is not None and hasattr(size, "__len__") and len(size) in (2, 3):
            return {"dim": len(size)} | values
        return values

    @model_validator(mode="after")
    def _check_augmentation(self) -> Self:
        changed = self.model_dump(include=self.augmentation_settings(), exclude_defaults=True)
        replaced = changed.keys() & self.model_fields_set
        if self.augmentation is not None and replaced:
            raise ValueError(f"augmentation replaces {shortlist(replaced)}: leave one of them out")
        return self


class SplitConfig(LoaderConfig):
    """How cases are divided into training, validation and testing."""

    n_cv_splits: Annotated[int, Field(ge=2)] = 5
    """The number of parts in cross-validation. Given without `fold`, it takes fold 0."""
    val_data_dir: Path | None = None
    """Other data to validate on, in place of a fold."""
    val_fraction: Annotated[float, Field(ge=0, lt=1)] = 0
    """The share of the groups that validates if there is no fold."""
    fold: Natural | None = Field(default_factory=_first_fold)
    """The fold of cross-validation, counted from 0. By default the first, unless `val_data_dir`
    or `val_fraction` is given."""
    test_part: bool = False
    """Hold out one part for testing, and validate on the part before it."""
    held_out_test_set: bool = False
    """Test on `test_data_dir`, so that the fold's test part trains too."""
    test_data_dir: Path | None = None
    """Other data to test on. They need no labels."""
    exp_dir: Path | None = None
    """The folder that keeps the folds and the preprocessing, where testing finds them."""
    splits_file: Path | None = None
    """Folds to use: a `splits.json` of patchmill's, or nnU-Net's `splits_final.json`."""
    group_pattern: Annotated[str, AfterValidator(_check_pattern)] | None = None
    """A regular expression that finds a case's person or movie in its id. No split divides one."""
    group_table: Path | None = None
    """A CSV or Excel file that gives each case's person or movie."""

    val_mode: Literal["val_sampling", "val_patient"] = "val_sampling"
    """The validation stream whose length `n_val` gives."""
    num_val_batches: Cap = "all"
    """The most batches in a pass of `val_sampling`."""
    max_val_patients: Cap = "all"
    """The most cases in `val_patient`."""
    max_test_patients: Cap = "all"
    """The most cases in `test`."""

    # What a split decides shows in the fingerprint of the cases.
    not_in_identity: ClassVar[set[str]] = LoaderConfig.not_in_identity | {
        *("n_cv_splits", "val_data_dir", "val_fraction", "test_part", "held_out_test_set"),
        *("test_data_dir", "exp_dir", "splits_file", "group_pattern", "group_table"),
        *("val_mode", "num_val_batches", "max_val_patients", "max_test_patients"),
    }

    @property
    def tests_elsewhere(self) -> bool:
        """Whether testing has data of its own, so that a fold's test part can train too."""
        return self.held_out_test_set or self.test_data_dir is not None

    @property
    def asks_for_test_part(self) -> bool:
        """Whether the user has set `test_part`, and not just left it at true."""
        return self.test_part and "test_part" in self.model_fields_set

    @model_validator(mode="before")
    @classmethod
    def _take_first_fold(cls, values: dict[str, Any]) -> dict[str, Any]:
        validates_otherwise = values.get("val_data_dir") or values.get("val_fraction")
        asks_for_folds = "n_cv_splits" in values and not validates_otherwise
        return {"fold": 0} | values if asks_for_folds or values.get("splits_file") else values

    @model_validator(mode="after")
    def _check_splits(self) -> Self:
        makes_parts = self.fold is not None and self.splits_file is None
        spares_two_parts = self.test_part and not self.tests_elsewhere
        refuse_any(
            {
                f"fold={self.fold} must be under n_cv_splits={self.n_cv_splits}": (
                    makes_parts and (self.fold or 0) >= self.n_cv_splits
                ),
                "give fold or val_data_dir, not both": self.fold is not None and self.val_data_dir,
                "test_part needs a fold": self.asks_for_test_part and self.fold is None,
                "splits_file needs a fold": self.splits_file and self.fold is None,
                "n_cv_splits=2 leaves nothing to train on, unless test_part is false": (
                    self.fold is not None and self.n_cv_splits == 2 and spares_two_parts
                ),
                "give group_pattern or group_table, not both": (
                    self.group_pattern and self.group_table
                ),
            }
        )
        return self


def check_length(cf: LoaderConfig, *names: str) -> None:
    """Refuse a setting that has entries, but not one for each spatial axis."""
    for name in names:
        value = getattr(cf, name)
        if isinstance(value, Sequence) and len(value) != cf.dim:
            raise ValueError(f"{name}={value} needs {cf.dim} entries for dim={cf.dim}")


def switched_on(cf: LoaderConfig, name: str, build: Callable[..., Transform]) -> list[Step]:
    """The step that a `Switch` stands for, or none. Its faults are reported under its name."""
    switch = getattr(cf, name)
    if switch is False:
        return []
    try:
        return [build() if switch is True else build(**switch)]
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name}={switch}: {str(error).rpartition('() ')[2]}") from None
