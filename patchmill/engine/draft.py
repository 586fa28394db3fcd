"""A batch on its way through a pipeline."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import DTypeLike

from patchmill.engine.anchor import Anchor, Anchors, AnchorTracker
from patchmill.engine.copies import note_copies
from patchmill.engine.directions import move_directions
from patchmill.engine.kinds import ARRAY_KINDS, COPIES, kinds_of, require
from patchmill.engine.objects import move_objects, move_scales
from patchmill.engine.pending import PendingGeometry
from patchmill.engine.plan import Plan
from patchmill.engine.plans import Plans
from patchmill.engine.record import Recorder
from patchmill.engine.stack import Stack, copy_batch, shapes_of
from patchmill.engine.stopwatch import Stopwatch
from patchmill.utils.types import Array, Batch, Shape
from patchmill.utils.volume import Volume

Allocator = Callable[[Shape, np.dtype], Array]

_PENDING = "not read yet"


class Draft:
    """A batch in the making, which reads and copies its arrays only when they are needed.

    Reach spatial arrays through the methods. Other values can be read and replaced in `batch`,
    but never changed in place: they may be the caller's.

    Parameters
    ----------
    batch
        What the batch holds so far. Neither the dict nor its arrays are ever changed.
    allocate
        Makes an empty array of a shape and a dtype. In a worker, that is shared memory.

    Attributes
    ----------
    recorder
        Records or replays the parameters of steps.
    stopwatch
        The time that each step took.
    notes_copies
        Whether a later step must tell objects from their reflections beyond the border.

    Examples
    --------
    A crop and a flip, carried out together:

    >>> scan = Volume(np.arange(12).reshape(1, 3, 4))
    >>> draft = Draft({})
    >>> draft.defer({"data": [scan]}, [Plan.crop((1, 1), (2, 3))])
    >>> draft.move({"data": "image"}, [Plan.reorient((2, 3), (0, 1), flips=[1])])
    >>> draft.read("data").tolist()
    [[[[7, 6, 5], [11, 10, 9]]]]
    """

    def __init__(self, batch: Batch, allocate: Allocator = np.empty) -> None:
        self.batch = dict(batch)
        self.allocate = allocate
        self.recorder = Recorder()
        self.stopwatch = Stopwatch()
        self.notes_copies = False
        self._pending: PendingGeometry | None = None
        self._anchors: AnchorTracker | None = None
        self._owned: dict[str, Array] = {}

    def defer(
        self,
        sources: Mapping[str, Sequence[Volume]],
        plans: Sequence[Plan],
        anchors: Sequence[Anchor | None] | Anchors = (),
    ) -> None:
        """Add arrays without reading them, so that the geometry that follows sees whole volumes.

        Parameters
        ----------
        sources
            A volume per sample for `data`, and perhaps for `seg` and keys in the batch's `kinds`.
        plans
            For each sample, what to read: usually a `Plan.crop`.
        anchors
            For each sample, a voxel to keep in view, or None. Its plan is shifted to show that
            voxel, now and after each geometric step that follows.
        """
        if isinstance(anchors, Anchors):
            gathered: Anchors | None = anchors
        elif (gathered := Anchors.of(anchors)) and len(anchors) != len(plans):
            raise ValueError(f"there are {len(anchors)} anchors for {len(plans)} plans")
        self.resolve()
        self.batch |= dict.fromkeys(sources, _PENDING)
        plans = Plans.of(plans)
        self._anchors = AnchorTracker(gathered, plans) if gathered else None
        self._pending = PendingGeometry(kinds_of(self.batch), sources, plans, self._anchors)

    def move(self, kinds: Mapping[str, str], steps: Sequence[Plan | None]) -> None:
        """Add a geometric step, fused with those before it where that is possible.

        Parameters
        ----------
        kinds
            The keys that move and the kind of each, such as `{"data": "image", "seg": "label"}`.
            The steps are on the grid of the first.
        steps
            A plan for each sample. None leaves a sample as it is.
        """
        if not isinstance(steps, Plans):
            moving = {sample: step for sample, step in enumerate(steps) if step is not None}
            if not moving:
                return
            shapes = self.shapes(next(iter(kinds)))
            steps = Plans.of([*moving.values()]).scattered([*moving], shapes)
        if self._pending and self._pending.kinds == kinds and self._pending.fuse(steps):
            return
        if COPIES in self.resolve() and "seg" in kinds:
            kinds = {**kinds, COPIES: "label"}
        sources = {key: self._volumes(key) for key, kind in kinds.items() if kind in ARRAY_KINDS}
        anchors = self._anchors and self._anchors_for(sources)
        if anchors:
            anchors.follow(steps, steps)
        self._pending = PendingGeometry(kinds, sources, steps, anchors)

    def resolve(self) -> Batch:
        """Carry out the pending geometry, and return the batch with plain arrays."""
        pending, self._pending = self._pending, None
        if pending is not None:
            pending.show_anchors()
            self.recorder.note_pass(pending)
            with self.stopwatch.timing("resampling"):
                pending.prefetch()
                for key, array in pending.render(self.allocate).items():
                    self.put(key, array)
                move_objects(self.batch, pending.kinds, pending.plans)
                move_scales(self.batch, pending)
                move_directions(self.batch, pending)
                if self.notes_copies:
                    note_copies(self.batch, pending)
            for action in pending.waiting:
                action()
        return self.batch

    def after_geometry(self, action: Callable[[], None]) -> None:
        """Call a function once the pending geometry is carried out, so that fusion can go on."""
        if self._pending is None:
            action()
        else:
            self._pending.waiting.append(action)

    def shapes(self, key: str) -> list[Shape]:
        """The spatial shape of each sample, after all geometry so far."""
        if self._pending and key in self._pending.sources:
            return self._pending.plans_for(key).shapes()
        array = self.batch.get(key)
        if isinstance(array, np.ndarray):
            return [_check_array(array, key).shape[2:]] * len(array)
        return shapes_of(self._volumes(key))

    def dim(self, key: str) -> int:
        """The number of spatial axes."""
        if isinstance(array := self.batch.get(key), np.ndarray):
            return _check_array(array, key).ndim - 2
        return len(self._volumes(key)[0].shape)

    def channel_count(self, key: str) -> int:
        """The number of channels."""
        if isinstance(array := self.batch.get(key), np.ndarray):
            return int(_check_array(array, key).shape[1])
        return self._volumes(key)[0].channel_count

    def read(self, key: str) -> Array:
        """An array `(b, c, *spatial)` that must not be changed."""
        return _check_array(np.asarray(require(self.resolve(), key)), key)

    def writable(self, key: str, dtype: DTypeLike | None = None) -> Array:
        """A C-contiguous array to change in place, in `dtype` if that is given.

        It is copied unless it is the draft's own.
        """
        array = self.read(key)
        dtype = array.dtype if dtype is None else np.dtype(dtype)
        if not self.owns(key) or array.dtype != dtype:
            own = self.allocate(array.shape, dtype)
            copy_batch(array, own)
            self.put(key, own)
        return self._owned[key]

    def rewrite(self, key: str) -> tuple[Array, Array]:
        """Contiguous float32 arrays to read from and to fill. They are one if the draft owns it."""
        array = self.read(key)
        if self.owns(key) or array.dtype != np.float32 or not array.flags.c_contiguous:
            array = self.writable(key, np.float32)
            return array, array
        self.put(key, self.allocate(array.shape, array.dtype))
        return array, self.batch[key]

    def owns(self, key: str) -> bool:
        """Whether the value may be changed in place."""
        return self.batch[key] is self._owned.get(key)

    def put(self, key: str, array: Array) -> None:
        """Store a C-contiguous array that nothing outside the pipeline refers to."""
        self.batch[key] = self._owned[key] = array

    def _anchors_for(self, sources: Mapping[str, Sequence[Volume]]) -> AnchorTracker | None:
        """The anchors, if a further pass moves the image and the mask that they lie in."""
        if self._anchors is None or "data" not in sources:
            return None
        if "seg" in self.batch and "seg" not in sources:
            return None
        if not self._anchors.start_pass(shapes_of(sources["data"])):
            self._anchors = None
        return self._anchors

    def _volumes(self, key: str) -> Sequence[Volume]:
        """The samples of a key, before any pending geometry."""
        if self._pending and key in self._pending.sources:
            return self._pending.sources[key]
        samples = require(self.batch, key)
        if isinstance(samples, list | tuple):
            return [Volume(_check_array(np.asarray(sample)[None], key)[0]) for sample in samples]
        return Stack(_check_array(np.asarray(samples), key))


def _check_array(array: Array, key: str) -> Array:
    """Return the array if it can be a batch of images or labels."""
    if array.ndim not in (4, 5) or array.size == 0:
        raise ValueError(
            f"{key!r} has shape {array.shape}, but needs (batch, channel, and 2 or 3 spatial "
            "axes), none of them empty"
        )
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{key!r} has dtype {array.dtype}, but needs real numbers")
    return array
