"""The settings of the burst data set, and the camera that they describe."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from patchmill import transforms as t
from patchmill.loaders.config import SplitConfig, Switch, switched_on
from patchmill.transforms.camera.base import NonNegativeSpan, Span
from patchmill.transforms.camera.denoising import BlackPoint, Guide
from patchmill.transforms.compose import Step
from patchmill.utils.config import refuse_any
from patchmill.utils.settings import Count, Natural, NonNegative
from patchmill.utils.types import Batch, Shape


def _side(size: Any) -> Any:
    if not isinstance(size, list | tuple):
        return size
    if len(size) != 2 or size[0] != size[1]:
        raise ValueError("frames are square, so give one side or two equal ones")
    return size[0]


def _reference_as_target(**batch: Any) -> Batch:
    """After an augmentation, the target is again what the first frame shows."""
    return batch | {"target": batch["data"][:, :, 0].copy()}


class Config(SplitConfig):
    """`docs/burst.md` explains each setting. A switch may be a table of its stage's arguments."""

    batch_size: Count = 4
    fold: Natural | None = None
    linearise: bool | None = None
    demosaicked_input: bool = True

    burst_length: Count = 8
    patch_size: Annotated[int, Field(ge=2, le=2**13, multiple_of=2), BeforeValidator(_side)] = 128
    down_sample: Count = 4
    down_sample_method: Literal["nearest", "area"] = "nearest"
    big_jitter: Natural = 16
    small_jitter: Natural = 2
    cropping: Literal["random", "center"] = "random"
    bayer_crop_phase: Literal[0, 1, 2, 3] | None = None
    blind: bool = False
    append_noise_map: bool = False

    use_log_uniform: bool = True
    use_motion_blur: Switch = False
    use_chromatic_aberration: Switch = False
    exposure: Span = (0, 0)
    shot_noise: NonNegativeSpan = (0.02, 0.2)
    read_noise: NonNegativeSpan = (0.002, 0.1)
    quantize: Switch = True
    repair_hotdead_pixel: Switch = False
    demosaick: Switch = True
    demosaick_use_median: bool = False
    demosaick_n_iter: Natural = 0
    white_balance: Switch = False
    pre_tone_map: Switch = False
    use_autolevel: Switch = False
    use_wavelet: Switch = False
    wavelet_filter_chrom: bool = True
    wavelet_threshold: NonNegative | tuple[NonNegative, ...] | None = None
    wavelet_last: bool = False
    use_median_denoise: Switch = True
    median_before_bilateral: bool = True
    denoise: Switch = True
    denoise_color_only: bool = False
    denoise_guide_transform: Guide = 0.5
    log_blackpts: BlackPoint = 0.004
    post_tone_map: Switch = False
    second_post_tone_map: Switch = False
    use_tone_curve3zones: Switch = False
    use_unsharp_mask: Switch = True
    saturation: NonNegativeSpan | None = None
    jpeg_compression: Switch = True
    exposure_correction: bool = False

    use_cache: bool = False
    cache_dir: Path | None = None
    dataset_name: str = "bursts"

    not_in_identity: ClassVar[set[str]] = SplitConfig.not_in_identity | {
        "cache_dir",
        "dataset_name",
    }

    @property
    def side(self) -> int:
        """The side of the square that a burst is cut from."""
        return (self.patch_size + 2 * self.big_jitter + 2) * self.down_sample

    def augmented_sizes(self) -> tuple[Shape, ...]:
        return ((self.burst_length, self.patch_size + 2, self.patch_size + 2),)

    def pipeline(self, augment: bool) -> t.Compose:
        """The camera and the targets, which are the task itself, behind any `augmentation`."""
        steps = self.augmentation_steps(augment)
        if steps:
            steps.append(_reference_as_target)
        targets = t.BurstTargetsTransform(
            self.exposure_correction, self.blind, self.append_noise_map, self.bayer_crop_phase
        )
        return t.Compose([*steps, *self.stages(), targets])

    def stages(self) -> list[Step]:
        """The switched-on stages of the camera, in order."""

        def on(name: str, build: Callable[..., t.Transform], **fixed: Any) -> list[Step]:
            return switched_on(self, name, partial(build, **fixed))

        logs = {"use_log_uniform": self.use_log_uniform}
        guide = {"guide": self.denoise_guide_transform, "black_point": self.log_blackpts}
        optics = on("use_motion_blur", t.CameraShakeTransform, **logs) + on(
            "use_chromatic_aberration", t.ChromaticAberrationTransform
        )
        demosaic = on(
            "demosaick",
            t.DemosaicTransform,
            refinements=self.demosaick_n_iter * self.demosaick_use_median,
        )
        wavelet = on(
            "use_wavelet",
            t.WaveletDenoiseTransform,
            filter_chroma=self.wavelet_filter_chrom,
            threshold=self.wavelet_threshold,
            **guide,
        )
        median = on("use_median_denoise", t.MedianDenoiseTransform)
        bilateral = on(
            "denoise",
            t.BilateralDenoiseTransform,
            color_only=self.denoise_color_only,
            **guide,
            **logs,
        )
        smoothing = median + bilateral if self.median_before_bilateral else bilateral + median
        quantise = on("quantize", t.QuantiseTransform)
        steps: list[Step] = optics if self.demosaicked_input else []
        steps.append(t.ExposureTransform(self.exposure))
        if demosaic and self.demosaicked_input:
            steps.append(t.MosaicTransform())
        steps.append(t.SensorNoiseTransform(self.shot_noise, self.read_noise, self.use_log_uniform))
        steps += quantise
        steps += on("repair_hotdead_pixel", t.RepairPixelsTransform)
        steps += demosaic
        steps += on("white_balance", t.WhiteBalanceTransform)
        steps += on("pre_tone_map", t.ToneMapTransform)
        steps += on("use_autolevel", t.AutoLevelTransform)
        steps += smoothing + wavelet if self.wavelet_last else wavelet + smoothing
        steps += on("post_tone_map", t.ToneMapTransform)
        steps += on("second_post_tone_map", t.ToneMapTransform)
        steps += on("use_tone_curve3zones", t.ToneZonesTransform)
        steps += on("use_unsharp_mask", t.UnsharpMaskTransform)
        if self.saturation:
            steps.append(t.SaturationTransform(self.saturation))
        if jpeg := on("jpeg_compression", t.JpegTransform):
            steps += jpeg
        elif quantise:
            steps.append(t.QuantiseTransform(8))
        return steps

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        refuse_any(
            {
                "small_jitter must not exceed big_jitter": self.small_jitter > self.big_jitter,
                "demosaicked_input=False needs demosaick": (
                    self.demosaick is False and not self.demosaicked_input
                ),
                "append_noise_map contradicts blind": self.blind and self.append_noise_map,
                "augmentation suits neither use_cache nor demosaicked_input=False": (
                    self.augmentation is not None and (self.use_cache or not self.demosaicked_input)
                ),
                "use_cache needs a cache_dir": self.use_cache and self.cache_dir is None,
            }
        )
        self.stages()
        return self
