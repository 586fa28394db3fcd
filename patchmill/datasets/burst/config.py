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
    """The bursts, and the camera. A switch is false, true, or a table of its stage's arguments.

    Examples
    --------
    >>> Config(data_dir="photos", white_balance={"kelvin": (4000, 8000)}).side
    648
    """

    batch_size: Count = 4
    """The number of bursts in a batch."""
    fold: Natural | None = None
    """The fold of cross-validation, counted from 0. By default there is none, and all photos
    train."""
    linearise: bool | None = None
    """Whether files are sRGB, and so are decoded to linear light. By default 8-bit ones are."""
    demosaicked_input: bool = True
    """Whether files are grey or colour pictures. Otherwise each is a GRBG mosaic."""

    burst_length: Count = 8
    """The number of frames in a burst."""
    patch_size: Annotated[int, Field(ge=2, le=2**13, multiple_of=2), BeforeValidator(_side)] = 128
    """The side of a frame in pixels, which is even."""
    down_sample: Count = 4
    """The factor by which photos are shrunk."""
    down_sample_method: Literal["nearest", "area"] = "nearest"
    """Whether shrinking keeps the first pixel of each square, or the mean of its area."""
    big_jitter: Natural = 16
    """How far a frame that moves far may lie from the first, in output pixels. About 1.5 in
    `burst_length` do."""
    small_jitter: Natural = 2
    """How far the other frames may lie from the first, in output pixels."""
    cropping: Literal["random", "center"] = "random"
    """Where in its photo a burst is cut."""
    bayer_crop_phase: Literal[0, 1, 2, 3] | None = None
    """Where in the Bayer pattern the output starts, counted by rows. By default anywhere."""
    blind: bool = False
    """Leave out `noise_map`."""
    append_noise_map: bool = False
    """Make the noise map a last frame of `data` too."""
    noise_levels: tuple[NonNegative, NonNegative] | None = None
    """The read and the shot noise of the camera that took real bursts, as `read_noise` and
    `shot_noise` measure them. With them, real bursts have a `noise_map`."""
    real_bursts: bool | None = None
    """Whether `test_data_dir` holds real bursts, and not clean photos. By default it does if it
    holds only folders of frames, or pictures that all show one scene."""

    use_log_uniform: bool = True
    """Whether noise levels and filter widths are log-uniform within their ranges."""
    use_motion_blur: Switch = False
    """The switch of `CameraShakeTransform`, which needs a `length`."""
    use_chromatic_aberration: Switch = False
    """The switch of `ChromaticAberrationTransform`."""
    exposure: Span = (0, 0)
    """The range of the exposure, in stops."""
    shot_noise: NonNegativeSpan = (0.02, 0.2)
    """The range of k, where the shot noise on linear light x has the deviation k·√x."""
    read_noise: NonNegativeSpan = (0.002, 0.1)
    """The range of the read noise's standard deviation, as a share of white."""
    quantize: Switch = True
    """The switch of `QuantiseTransform`, by default to 14 bits."""
    repair_hotdead_pixel: Switch = False
    """The switch of `RepairPixelsTransform`."""
    demosaick: Switch = True
    """The switch of `DemosaicTransform`, and with it of the mosaic."""
    demosaick_use_median: bool = False
    """Refine the demosaicked colours by medians."""
    demosaick_n_iter: Natural = 0
    """The number of those refinements."""
    white_balance: Switch = False
    """The switch of `WhiteBalanceTransform`."""
    pre_tone_map: Switch = False
    """The switch of a `ToneMapTransform` before the denoisers."""
    use_autolevel: Switch = False
    """The switch of `AutoLevelTransform`."""
    use_wavelet: Switch = False
    """The switch of `WaveletDenoiseTransform`."""
    wavelet_filter_chrom: bool = True
    """Whether the wavelets denoise the colours as well as the brightness."""
    wavelet_threshold: NonNegative | tuple[NonNegative, ...] | None = None
    """A threshold for the wavelets' details, or one for each level, in place of the estimated
    one."""
    wavelet_last: bool = False
    """Put the wavelets after the other denoisers."""
    use_median_denoise: Switch = True
    """The switch of `MedianDenoiseTransform`."""
    median_before_bilateral: bool = True
    """Whether the median comes before the bilateral filter."""
    denoise: Switch = True
    """The switch of `BilateralDenoiseTransform`."""
    denoise_color_only: bool = False
    """Have the bilateral filter leave the brightness alone."""
    denoise_guide_transform: Guide = 0.5
    """How the bilateral filter and the wavelets see the brightness: to a power, or by its "log"."""
    log_blackpts: BlackPoint = 0.004
    """The linear light below which the "log" guide sees black."""
    post_tone_map: Switch = False
    """The switch of a `ToneMapTransform` after the denoisers."""
    second_post_tone_map: Switch = False
    """The switch of another after that."""
    use_tone_curve3zones: Switch = False
    """The switch of `ToneZonesTransform`."""
    use_unsharp_mask: Switch = True
    """The switch of `UnsharpMaskTransform`."""
    saturation: NonNegativeSpan | None = None
    """The range of the factor of `SaturationTransform`, if there is to be one."""
    jpeg_compression: Switch = True
    """The switch of `JpegTransform`. Without it, and with `quantize`, values go to 8 bits here."""
    exposure_correction: bool = False
    """Undo the exposure in `data`, and do not give it to `target`."""

    use_cache: bool = False
    """Freeze one burst of each photo in `cache_dir`."""
    cache_dir: Path | None = None
    """The folder for frozen bursts."""
    dataset_name: str = "bursts"
    """The name under which they lie there."""

    not_in_identity: ClassVar[set[str]] = SplitConfig.not_in_identity | {
        "cache_dir",
        "dataset_name",
        "noise_levels",
        "real_bursts",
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
        optics = on("use_motion_blur", t.CameraShakeTransform, **logs)
        optics += on("use_chromatic_aberration", t.ChromaticAberrationTransform)
        refinements = self.demosaick_n_iter if self.demosaick_use_median else 0
        demosaic = on("demosaick", t.DemosaicTransform, refinements=refinements)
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
