"""Artefacts of MR imaging, which arise where k-space is filled.

Images are taken as real, and the real part of the result is kept, so normalised values keep their
sign. Each artefact is computed along the axes that it concerns, never by a whole Fourier transform.
"""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
import scipy
from pydantic import Field

from patchmill.engine.cpu.render import render
from patchmill.engine.draft import Draft
from patchmill.engine.kernels.pointwise import statistics
from patchmill.engine.plan import Plan, Resampling, Sampling
from patchmill.transforms.base import as_tuples, check_within, spacings_of
from patchmill.transforms.intensity.base import ChannelTransform, Value
from patchmill.transforms.spatial.warps import in_voxels, rotations
from patchmill.transforms.transposition import SLICES_FIRST
from patchmill.utils.seeds import below, between, uniform
from patchmill.utils.settings import (
    Axes,
    NonNegative,
    NonNegativeRange,
    Ordered,
    Plain,
    Probability,
    ShareRange,
)
from patchmill.utils.types import Array, Shape
from patchmill.utils.volume import Volume

_Period = Annotated[int, Field(ge=2, le=1000)]
_Events = Annotated[int, Field(ge=1, le=100)]
_EventRange = Annotated[tuple[_Events, _Events], Ordered, Plain]


@dataclass(repr=False)
class KSpaceTransform(ChannelTransform[Value]):
    """An artefact along some `axes` of the array. By default they are those within a slice.

    Other Parameters
    ----------------
    per_channel
        Whether each channel gets its own artefact, as sequences that were acquired apart do.
    """

    _: KW_ONLY
    axes: Annotated[Axes, Field(min_length=1)] | None = None
    per_channel: bool = False
    p_per_channel: Probability = 1
    p_per_sample: Probability = 1
    data_key: str = "data"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.axis_order = SLICES_FIRST if self.axes is None else None

    def _axes(self, shape: Shape) -> Shape:
        check_within("axes", self.axes, shape)
        return self.axes or (len(shape) - 2, len(shape) - 1)

    def _random_phase_axis(self, rng: np.random.Generator, shape: Shape) -> int:
        axes = self._axes(shape)
        return axes[below(rng, len(axes))]


class Ghosts(NamedTuple):
    """Along an axis, every `period`-th line of k-space loses the share `intensity`."""

    axis: int
    period: int
    intensity: float


@dataclass(repr=False)
class GhostingTransform(KSpaceTransform[Ghosts]):
    """Add MRI ghosts: faint copies along the phase axis, as from a pulse or breathing.

    Parameters
    ----------
    num_ghosts
        The range of n. Every n-th line of k-space is weakened, so copies lie 1/n of the side apart.
    intensity
        The range of the share that those lines lose. The central line stays, and with it the mean.
    axes
        The spatial axes, one of which is taken for the phase axis. None stands for y and x.

    Examples
    --------
    >>> point = np.zeros((1, 1, 1, 8), np.float32)
    >>> point[..., 1] = 8
    >>> ghosted = GhostingTransform((2, 2), (1, 1), axes=(1,))(data=point)["data"]
    >>> ghosted.round().astype(int).ravel().tolist()
    [1, 5, 1, 1, 1, -3, 1, 1]
    """

    num_ghosts: Annotated[tuple[_Period, _Period], Ordered, Plain] = (4, 10)
    intensity: Annotated[tuple[Probability, Probability], Ordered, Plain] = (0.5, 1)

    def draw_value(self, rng: np.random.Generator, shape: Shape) -> Ghosts:
        axis = self._random_phase_axis(rng, shape)
        return Ghosts(axis, between(rng, self.num_ghosts), uniform(rng, self.intensity))

    def change_channel(self, source: Array, out: Array, value: Ghosts, channel: int) -> None:
        axis, period, intensity = value
        spectrum = scipy.fft.rfft(source, axis=axis)
        np.moveaxis(spectrum, axis, 0)[period::period] *= 1 - intensity
        out[...] = scipy.fft.irfft(spectrum, source.shape[axis], axis, overwrite_x=True)


class Spike(NamedTuple):
    """A wave's whole cycles along each axis, its phase, and its relative amplitude."""

    cycles: Shape
    phase: float
    intensity: float


@dataclass(repr=False)
class SpikeTransform(KSpaceTransform[tuple[Spike, ...]]):
    """Add MRI spikes: stripes over the whole image, from single corrupt points of k-space.

    Parameters
    ----------
    num_spikes
        The range of the number of such points.
    intensity
        The range of the stripes' amplitude, in standard deviations of the channel.
    axes
        The spatial axes along which the stripes vary. None stands for y and x.

    Examples
    --------
    >>> image = np.random.default_rng(0).normal(0, 10, (1, 1, 64, 64))
    >>> striped = SpikeTransform(intensity=(0.5, 0.5)).run({"data": image}, seed=0)["data"]
    >>> round(float(np.abs(striped - image).max()))
    5
    """

    num_spikes: _EventRange = (1, 1)
    intensity: NonNegativeRange = (0.1, 0.5)

    def draw_value(self, rng: np.random.Generator, shape: Shape) -> tuple[Spike, ...]:
        sides = [side if axis in self._axes(shape) else 1 for axis, side in enumerate(shape)]
        points = math.prod(sides)
        if points == 1:
            return ()
        spikes = []
        for _ in range(between(rng, self.num_spikes)):
            # Point 0 is the centre of k-space, which makes no stripes.
            cycles = np.unravel_index(between(rng, (1, points - 1)), sides)
            phase, intensity = uniform(rng, (0, 2 * math.pi)), uniform(rng, self.intensity)
            spikes.append(Spike(tuple(map(int, cycles)), phase, intensity))
        return tuple(spikes)

    def change_channel(
        self, source: Array, out: Array, value: tuple[Spike, ...], channel: int
    ) -> None:
        deviation = statistics(source.ravel())[3]
        out[...] = source
        for cycles, phase, intensity in value:
            wave = np.array(deviation * intensity * np.exp(1j * phase), np.complex64)
            for count, side in zip(cycles, source.shape, strict=True):
                periods = np.arange(side if count else 1) * count / side
                wave = np.multiply.outer(wave, np.exp(2j * np.pi * periods).astype(np.complex64))
            out += wave.real


@dataclass(repr=False)
class GibbsRingingTransform(KSpaceTransform[tuple[float, ...]]):
    """Add Gibbs ringing: ripples beside sharp edges, where k-space was truncated.

    Parameters
    ----------
    kept
        The range of the share of k-space that is kept along each axis. A ripple is 2 / `kept`
        voxels long.
    axes
        The spatial axes along which k-space is truncated. None stands for y and x.

    Examples
    --------
    An edge overshoots by about 9%:

    >>> edge = np.zeros((1, 1, 4, 256), np.float32)
    >>> edge[..., 128:] = 1
    >>> round(float(GibbsRingingTransform((0.1, 0.1))(data=edge)["data"].max()), 2)
    1.09
    """

    kept: ShareRange = (0.3, 0.8)

    def draw_value(self, rng: np.random.Generator, shape: Shape) -> tuple[float, ...]:
        share = uniform(rng, self.kept)
        return tuple(share if axis in self._axes(shape) else 1.0 for axis in range(len(shape)))

    def change_channel(
        self, source: Array, out: Array, value: tuple[float, ...], channel: int
    ) -> None:
        highest = [int(share * side / 2) for share, side in zip(value, source.shape, strict=True)]
        *others, last = [axis for axis, share in enumerate(value) if share < 1] or [0]
        # The other axes then transform only what is kept of this one.
        spectrum = scipy.fft.rfft(source, axis=last).take(range(highest[last] + 1), last)
        for axis in others:
            spectrum = scipy.fft.fft(spectrum, axis=axis, overwrite_x=True)
            lines = np.moveaxis(spectrum, axis, 0)
            lines[highest[axis] + 1 : len(lines) - highest[axis]] = 0
            spectrum = scipy.fft.ifft(spectrum, axis=axis, overwrite_x=True)
        out[...] = scipy.fft.irfft(spectrum, source.shape[last], last)


class Pose(NamedTuple):
    """Where the patient lies, relative to the labels: in radians, and in the spacing's unit."""

    angles: tuple[float, ...]
    shift: tuple[float, ...]


class Motion(NamedTuple):
    """The moments of movement, as shares of the acquisition, and the poses that they lead to."""

    axis: int
    times: tuple[float, ...]
    poses: tuple[Pose, ...]
    spacing: tuple[float, ...]


@dataclass(repr=False)
class MotionArtefactTransform(KSpaceTransform[Motion]):
    """Add MRI motion artefacts: ripples and doubled edges, from a patient who moves.

    The centre of k-space is acquired in the given pose, so labels stay true.

    Parameters
    ----------
    degrees
        The largest rotation about each axis, in degrees.
    translation
        The largest shift along each axis, in the unit of the batch's `spacing`, or else in voxels.
    num_movements
        The range of the number of movements. Each comes at a random moment of the acquisition.
    axes
        The spatial axes, one of which is taken for the phase axis. None stands for y and x.

    Examples
    --------
    >>> square = np.zeros((1, 1, 32, 32), np.float32)
    >>> square[..., 8:24, 8:24] = 1
    >>> moved = MotionArtefactTransform().run({"data": square}, seed=0)["data"]
    >>> np.allclose(moved, square, atol=0.01), round(float(moved.mean()), 2)
    (False, 0.25)
    """

    degrees: NonNegative = 10
    translation: NonNegative = 10
    num_movements: _EventRange = (2, 2)

    def draw_batch(self, draft: Draft, rng: np.random.Generator) -> Sequence[Any]:
        drawn = list(super().draw_batch(draft, rng))
        spacings = spacings_of(draft.batch, len(drawn), draft.dim(self.data_key))
        if spacings is not None:
            for sample, spacing in enumerate(as_tuples(self.transposition.columns(spacings))):
                if motions := drawn[sample]:
                    drawn[sample] = tuple(_with_spacing(motion, spacing) for motion in motions)
        return drawn

    def draw_value(self, rng: np.random.Generator, shape: Shape) -> Motion:
        count, dim = between(rng, self.num_movements), len(shape)
        poses = []
        for _ in range(count):
            angles = math.radians(self.degrees) * rng.uniform(-1, 1, 3 if dim == 3 else 1)
            shift = self.translation * rng.uniform(-1, 1, dim)
            poses.append(Pose(tuple(angles.tolist()), tuple(shift.tolist())))
        times = tuple(sorted(rng.random(count).tolist()))
        return Motion(self._random_phase_axis(rng, shape), times, tuple(poses), (1.0,) * dim)

    def change_channel(self, source: Array, out: Array, value: Motion, channel: int) -> None:
        axis, side = value.axis, source.shape[value.axis]
        # Lines are acquired from the most negative frequency upwards.
        segments = np.searchsorted(value.times, scipy.fft.fftfreq(side) + 0.5)
        moved_segments = sorted(set(range(len(value.poses) + 1)) - {segments[0]})
        frequencies = np.arange(side // 2 + 1)
        spectrum, change = None, np.empty_like(source)
        for segment, pose in zip(moved_segments, value.poses, strict=True):
            # In the real part of the image, a frequency and its negative count half each.
            is_acquired = (segments == segment).astype(np.float32)
            weights = (is_acquired[frequencies] + is_acquired[-frequencies]) / 2
            if weights.any():
                _show_in_pose(source, pose, np.array(value.spacing), change)
                change -= source
                lines = scipy.fft.rfft(change, axis=axis)
                np.moveaxis(lines, axis, -1)[...] *= weights
                if spectrum is not None:
                    lines += spectrum
                spectrum = lines
        if spectrum is None:
            out[...] = source
        else:
            np.add(source, scipy.fft.irfft(spectrum, side, axis), out=out)


def _with_spacing(motion: Motion | None, spacing: tuple[float, ...]) -> Motion | None:
    return None if motion is None else motion._replace(spacing=spacing)


def _show_in_pose(source: Array, pose: Pose, spacing: Array, out: Array) -> None:
    rotation = rotations(np.array([pose.angles]), range(source.ndim), source.ndim)
    centre = (np.array(source.shape) - 1) / 2 - pose.shift / spacing
    plan = Plan.about(centre, in_voxels(rotation, spacing[None])[0], source.shape, Resampling())
    render(Volume(source[None]), plan, Sampling(1, "nearest"), out[None])
