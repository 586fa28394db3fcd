"""How the scans of a store were resampled and normalised, which new scans must share."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict

from patchmill.utils.choices import Interpolation, Method, Plane

ORIENTATIONS: dict[Plane, str] = {"axial": "PLS", "coronal": "ILP", "sagittal": "IPL"}
"""For slices in each plane, the sides of the body toward which y, x and z run."""

_METHODS = {
    "zscore": "z-scored per scan",
    "cropped": "z-scored per scan, within the box around its non-zero voxels",
    "nonzero": "z-scored per scan within its non-zero region, and 0 outside",
    "robust": "percentiles 1 and 99.8 of each scan mapped to 0 and 1",
    "window": "mapped to 0 to 1",
    "none": "not normalised",
}


class _Saved(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class ChannelPlan(_Saved):
    """How one channel is normalised. Its `window`, if it has one, clips it."""

    name: str = ""
    modality: str = ""
    method: Method
    window: tuple[float, float] | None = None
    mean: float = 0
    std: float = 1
    """With `mean`, what the method "ct" takes for all scans."""

    def describe(self) -> str:
        """What happens to the channel's values."""
        steps = _METHODS.get(self.method, f"less {self.mean:.4g} and divided by {self.std:.4g}")
        if self.window is None:
            return steps
        return f"clipped to {self.window[0]:g} to {self.window[1]:g}, {steps}"


class PreparationPlan(_Saved):
    """All that `prepare` has chosen or been told about voxels and values."""

    spacing: tuple[float, float, float] | None
    """Millimetres along the store's (y, x, z). None where each scan keeps its own."""
    slices: Plane = "axial"
    interpolation: Interpolation = "linear"
    crop: bool = False
    channels: tuple[ChannelPlan, ...]
    any_channels: bool = False
    """Whether the one entry of `channels` stands for any number, as in a store of format 1."""

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "PreparationPlan | None":
        """The plan in a manifest's settings. Generated and imported stores have none."""
        if "plan" in settings:
            return cls.model_validate(settings["plan"])
        # Format 1 kept only the settings.
        if not {"spacing", "window", "normalisation"} <= settings.keys():
            return None
        channel = ChannelPlan(method=settings["normalisation"], window=settings["window"])
        return cls(spacing=settings["spacing"], channels=(channel,), any_channels=True)

    @property
    def orientation(self) -> str:
        """The sides of the body toward which y, x and z run."""
        return ORIENTATIONS[self.slices]

    def for_channels(self, count: int) -> "PreparationPlan":
        """The plan with an entry for each channel."""
        if not self.any_channels:
            return self
        return self.model_copy(update={"channels": self.channels * count, "any_channels": False})

    def differences(self, other: "PreparationPlan") -> list[str]:
        """What this plan does otherwise, such that a network trained under `other` would suffer."""
        count = max(len(self.channels), len(other.channels))
        ours = self.for_channels(count)._choices()
        theirs = other.for_channels(count)._choices()
        if ours.keys() != theirs.keys():
            return [f"channels: {len(self.channels)}, not {len(other.channels)}"]
        unequal = [what for what in ours if ours[what] != theirs[what]]
        return [f"{what}: {ours[what]}; in training, {theirs[what]}" for what in unequal]

    def __str__(self) -> str:
        lines = []
        channels = {f"channel {n}": channel for n, channel in enumerate(self.channels)}
        for what, choice in self._choices().items():
            if channel := channels.get(what):
                about = ", ".join(dict.fromkeys(filter(None, (channel.name, channel.modality))))
                what += f" ({about})" if about else ""
            lines.append(f"{what}: {choice}")
        return "\n".join(lines)

    def _choices(self) -> dict[str, str]:
        spacing = "each scan's own"
        if self.spacing is not None:
            spacing = " × ".join(f"{step:.4g}" for step in self.spacing) + " mm along y, x and z"
        margins = ", with empty margins cropped" if self.crop else ""
        choices = {"spacing": spacing, "slices": self.slices}
        choices["resampling"] = self.interpolation + margins
        return choices | {f"channel {n}": own.describe() for n, own in enumerate(self.channels)}
