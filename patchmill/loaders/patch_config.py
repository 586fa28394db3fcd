"""The settings of patches, and of the normalisation of their images."""

from numbers import Integral, Real
from typing import Annotated, Any, Literal, Self

from pydantic import Field, FiniteFloat, field_validator, model_validator

from patchmill.loaders.config import SplitConfig, check_length
from patchmill.utils.config import refuse_any
from patchmill.utils.normalisation import Method, Normalisation, Rule, Scaling
from patchmill.utils.settings import Natural, Ordered, Positive, Range, Size
from patchmill.utils.types import Shape

RuleName = Method | Literal["custom"]
NormalisationName = RuleName | Annotated[tuple[RuleName | Range, ...], Field(min_length=1)]
"""One rule for all channels, or for each channel a rule or a window."""
_Percent = Annotated[float, Field(ge=0, le=100)]


class PatchConfig(SplitConfig):
    """The settings of data sets whose samples are patches of normalised images."""

    patch_size: Size
    """The size of a patch in voxels along each spatial axis, or one side for all `dim` axes."""
    min_overlap: Natural = 30
    """The least overlap of tiles, in voxels. At most half a patch is used."""

    normalisation: NormalisationName | None = None
    """The rule by which images are normalised, or a list with a rule or a window for each channel.
    None leaves them as they are stored."""
    application_mode: Literal["image", "dataset"] = "image"
    """Whether statistics are each case's own, or those of the fold's training cases."""
    mean: FiniteFloat | tuple[FiniteFloat, ...] | None = None
    """What `zscore` subtracts in place of the measured mean: one value, or one per channel."""
    std: Positive | tuple[Positive, ...] | None = None
    """What `zscore` divides by in place of the measured standard deviation, given as `mean` is."""
    window: Range | None = None
    """The two values that the rule `window` maps to 0 and 1."""
    percentiles: Annotated[tuple[_Percent, _Percent], Ordered] | None = None
    """The two percentiles that the rule `percentile` maps to 0 and 1."""

    def augmented_sizes(self) -> tuple[Shape, ...]:
        return (self.patch_size,)

    def normalisation_rule(self) -> Normalisation | None:
        if self.normalisation is None:
            return None
        entries = self._normalisation_entries()
        means, deviations = _as_tuple(self.mean), _as_tuple(self.std)
        count = max(map(len, (entries, means, deviations)))
        each = (values * (count // len(values)) for values in (entries, means, deviations))
        return Normalisation(tuple(map(self._rule, *each)))

    def pools_statistics(self) -> bool:
        rule = self.normalisation_rule()
        return rule is not None and rule.is_measured and self.application_mode == "dataset"

    def _normalisation_entries(self) -> tuple[Any, ...]:
        entries = _as_tuple(self.normalisation)
        return tuple("zscore" if entry == "custom" else entry for entry in entries)

    def _rule(self, entry: Method | Range, mean: float | None, std: float | None) -> Rule:
        if not isinstance(entry, str):
            return Rule("window", entry)
        if entry == "zscore" and mean is not None and std is not None:
            return Rule(entry, given=Scaling(mean, std))
        return Rule(entry, {"window": self.window, "percentile": self.percentiles}.get(entry))

    @model_validator(mode="before")
    @classmethod
    def _repeat_side(cls, values: dict[str, Any]) -> dict[str, Any]:
        side, dim = values.get("patch_size"), values.get("dim", cls.model_fields["dim"].default)
        if isinstance(side, Integral) and dim in (2, 3):
            return values | {"patch_size": (side,) * dim}
        return values

    @field_validator("normalisation", mode="before")
    @classmethod
    def _take_lone_window(cls, value: Any) -> Any:
        is_pair = isinstance(value, list | tuple) and len(value) == 2
        return [value] if is_pair and all(isinstance(end, Real) for end in value) else value

    @model_validator(mode="after")
    def _check_patches(self) -> Self:
        check_length(self, "patch_size")
        entries = self._normalisation_entries()
        lengths = {len(entries), len(_as_tuple(self.mean)), len(_as_tuple(self.std))}
        refuse_any(
            {
                "normalisation='percentile' and percentiles go together": (
                    ("percentile" in entries) != bool(self.percentiles)
                ),
                "normalisation='window' and window go together": (
                    ("window" in entries) != bool(self.window)
                ),
                "mean and std go together, with normalisation='zscore'": (
                    (self.mean is None) != (self.std is None)
                    or (self.std and "zscore" not in entries)
                ),
                "normalisation, mean and std each need one entry, or one for each channel": (
                    0 in lengths or len(lengths - {1}) > 1
                ),
            }
        )
        return self


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)
