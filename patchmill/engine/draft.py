"""A batch on its way through a pipeline."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from patchmill.engine.cpu.render import render
from patchmill.engine.kernels.copy import copy
from patchmill.engine.kinds import ARRAY_KINDS, kinds_of, require
from patchmill.engine.objects import move_objects
from patchmill.engine.plan import Plan, Resampling
from patchmill.engine.record import Pass, Recorder
from patchmill.utils.types import Array, Batch, Shape
from patchmill.utils.volume import Volume

Allocator = Callable[[Shape, np.dtype], Array]

_PENDING = "not read yet"
_PLAIN = Resampling()


class Draft:
    """A batch whose geometry may still be a plan, and that knows which arrays are its own.

    Reach spatial arrays through the methods. Other values can be read and replaced in `batch`,
    but never changed in place: they may be the caller's.
    """

    def __init__(self, batch: Batch, allocate: Allocator = np.empty) -> None:
        self.batch = dict(batch)
        self.allocate = allocate
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.recorder = Recorder()
        self._kinds: dict[str, str] = {}
        self._sources: dict[str, Sequence[Volume]] = {}
        self._plans: Sequence[Plan] = ()
        self._owned: dict[str, Array] = {}

    def defer(self, sources: dict[str, Sequence[Volume]], plans: Sequence[Plan]) -> None:
        """Add `data`, `seg` or declared arrays as a volume per sample and a plan to read it by."""
        self.batch |= dict.fromkeys(sources, _PENDING)
        self._kinds, self._sources, self._plans = kinds_of(self.batch), sources, plans

    def shapes(self, key: str) -> list[Shape]:
        """The spatial shape of each sample."""
        if key in self._sources:
            return [p.shape for p in _plans_for(key, self._sources, self._plans, self._kinds[key])]
        return [volume.shape for volume in self._volumes(key)]

    def dim(self, key: str) -> int:
        """The number of spatial axes."""
        return len((self._sources.get(key) or self._volumes(key))[0].shape)

    def channel_count(self, key: str) -> int:
        """The number of channels."""
        return (self._sources.get(key) or self._volumes(key))[0].channel_count

    def move(self, kinds: dict[str, str], steps: Sequence[Plan | None]) -> None:
        """Add a geometric step for these keys. A sample whose step is None stays as it is."""
        if all(step is None for step in steps):
            return
        if kinds == self._kinds:
            pairs = zip(self._plans, steps, strict=True)
            fused = [plan if step is None else plan.then(step) for plan, step in pairs]
            if None not in fused:
                self._plans = [plan for plan in fused if plan]
                return
        self.resolve()
        sources = {key: self._volumes(key) for key, kind in kinds.items() if kind in ARRAY_KINDS}
        shapes = [volume.shape for volume in next(iter(sources.values()))]
        self._kinds, self._sources = kinds, dict(sources)
        self._plans = [step or Plan.identity(n) for step, n in zip(steps, shapes, strict=True)]

    def resolve(self) -> Batch:
        """Carry out the pending plans, and return the batch with plain arrays."""
        if self._sources:
            kinds, sources, plans = self._kinds, self._sources, self._plans
            self._kinds, self._sources, self._plans = {}, {}, ()
            if self.recorder.record is not None:
                self.recorder.record.passes.append(
                    Pass(plans, [v.shape for v in next(iter(sources.values()))])
                )
            with self.timing("resampling"):
                for key, volumes in sources.items():
                    own = _plans_for(key, sources, plans, kinds[key])
                    self.put(key, self._render(volumes, own, kinds[key]))
                move_objects(self.batch, kinds, plans)
        return self.batch

    def read(self, key: str) -> Array:
        """An array `(b, c, *spatial)` that must not be changed."""
        return check_array(np.asarray(require(self.resolve(), key)), key)

    def writable(self, key: str, dtype: Any = None) -> Array:
        """A C-contiguous array to change in place. It is copied unless it is the draft's own."""
        array = self.read(key)
        dtype = np.dtype(dtype or array.dtype)
        if not self.owns(key) or array.dtype != dtype:
            own = self.allocate(array.shape, dtype)
            for sample, target in zip(array, own, strict=True):
                copy(sample, target)
            self.put(key, own)
        return self._owned[key]

    def rewrite(self, key: str) -> tuple[Array, Array]:
        """Contiguous float32 arrays to read from and to fill. They are one if the draft owns it."""
        array = self.read(key)
        if self.owns(key) or array.dtype != np.float32 or not array.flags.c_contiguous:
            return (array := self.writable(key, np.float32)), array
        self.put(key, self.allocate(array.shape, array.dtype))
        return array, self.batch[key]

    def owns(self, key: str) -> bool:
        """Whether the value may be changed in place."""
        return self.batch[key] is self._owned.get(key)

    def put(self, key: str, array: Array) -> None:
        """Store a C-contiguous array that nothing outside the pipeline refers to."""
        self.batch[key] = self._owned[key] = array

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        """Add the time spent, less that of stages within, to `seconds`."""
        started, counted = time.perf_counter(), sum(self.seconds.values())
        yield
        inner = sum(self.seconds.values()) - counted
        self.seconds[stage] += time.perf_counter() - started - inner

    @contextmanager
    def describing_errors(self, position: int) -> Iterator[None]:
        """Name the batch and its patients in any error."""
        try:
            yield
        except Exception as error:
            pids = np.atleast_1d(self.batch.get("pid", [])).astype(str)
            patients = f" of patients {', '.join(dict.fromkeys(pids.flat))}" if pids.size else ""
            error.add_note(f"while making batch {position}{patients}")
            if isinstance(error, StopIteration):
                # It would pass for the end of an epoch, and as a cause contextlib would revive it.
                raise RuntimeError(f"a step raised StopIteration in batch {position}")  # noqa: B904
            raise

    def _volumes(self, key: str) -> list[Volume]:
        samples = require(self.batch, key)
        if isinstance(samples, list | tuple):
            return [Volume(check_array(np.asarray(sample)[None], key)[0]) for sample in samples]
        return [Volume(sample) for sample in check_array(np.asarray(samples), key)]

    def _render(self, volumes: Sequence[Volume], plans: Sequence[Plan], kind: str) -> Array:
        shapes = {
            (volume.channel_count, *plan.shape) for volume, plan in zip(volumes, plans, strict=True)
        }
        if len(shapes) > 1:
            raise ValueError(
                f"the samples of a batch come out in different shapes, {sorted(shapes)}: crop or "
                "resize them to one, and exchange only axes of equal length"
            )
        settings = {plan.resampling or _PLAIN for plan in plans}
        dtype = _output_dtype(np.result_type(*{v.dtype for v in volumes}), kind, settings)
        out = self.allocate((len(plans), *shapes.pop()), dtype)
        for volume, plan, target in zip(volumes, plans, out, strict=True):
            render(volume, plan, (plan.resampling or _PLAIN).of(kind), target)
        return out


def check_array(array: Array, key: str) -> Array:
    """Return the array if it can be a batch of images or labels."""
    if array.ndim not in (4, 5) or array.size == 0:
        raise ValueError(
            f"{key!r} has shape {array.shape}, but needs (batch, channel, and 2 or 3 spatial "
            "axes), none of them empty"
        )
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{key!r} has dtype {array.dtype}, but needs real numbers")
    return array


def _plans_for(
    key: str, sources: Mapping[str, Sequence[Volume]], plans: Sequence[Plan], kind: str
) -> Sequence[Plan]:
    """A continuous target or a weight may be finer than the first key by whole factors."""
    first, volumes = next(iter(sources)), sources[key]
    if key == first:
        return plans
    if len(volumes) != len(plans):
        raise ValueError(f"{key!r} has {len(volumes)} samples, but {first!r} has {len(plans)}")
    own = list(plans)
    for sample, (volume, model) in enumerate(zip(volumes, sources[first], strict=True)):
        if volume.shape != model.shape:
            steps = [divmod(a, b) for a, b in zip(volume.shape, model.shape, strict=False)]
            is_finer = len(volume.shape) == len(model.shape) and not any(rest for _, rest in steps)
            if kind not in ("continuous", "weight") or not is_finer:
                raise ValueError(
                    f"{key!r} has spatial shape {volume.shape}, but {first!r} has {model.shape}"
                )
            own[sample] = plans[sample].at_resolution([factor for factor, _ in steps])
    return own


def _output_dtype(dtype: np.dtype, kind: str, settings: set[Resampling]) -> np.dtype:
    for resampling in settings:
        fill = resampling.of(kind).fill
        if kind in ("image", "continuous") and resampling.as_float:
            return np.dtype(np.float32)
        if fill and dtype.kind != "f":
            dtype = _widened(dtype, fill)
    return dtype


def _widened(dtype: np.dtype, fill: float) -> np.dtype:
    """An integer type for both the values and the fill, so that −1 never becomes 255."""
    if not float(fill).is_integer():
        return np.dtype(np.float32)
    if dtype.kind != "b" and np.iinfo(dtype).min <= fill <= np.iinfo(dtype).max:
        return dtype
    wider = np.promote_types(dtype, np.min_scalar_type(int(fill)))
    return wider if wider.kind != "f" else np.dtype(np.int64)
