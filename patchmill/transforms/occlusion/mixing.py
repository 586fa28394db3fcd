"""Transforms that combine the samples of a batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from patchmill.engine.draft import Draft
from patchmill.transforms.base import RandomTransform
from patchmill.transforms.occlusion.regions import editable_kinds, random_box, scaled
from patchmill.utils.regions import Region
from patchmill.utils.seeds import below, uniform
from patchmill.utils.settings import Positive, Probability, ShareRange


class Paste(NamedTuple):
    """Which box of which sample goes where."""

    partner: int
    source: Region
    box: Region


@dataclass(repr=False)
class CutMixTransform(RandomTransform[Paste]):
    """Paste a box from anywhere in another sample of the batch, with its labels (CutMix).

    All declared arrays follow. A batch with boxes or points is refused: take those from the mask
    afterwards.

    Parameters
    ----------
    size
        The range of the box's sides, as one fraction of all the sample's sides.
    instances
        Whether labels are ids of objects. Pasted ones are then raised above the sample's own.

    Examples
    --------
    >>> seg = np.stack([np.zeros((1, 8, 8), int), np.ones((1, 8, 8), int)])
    >>> mixed = CutMixTransform((0.5, 0.5))(data=10.0 * seg, seg=seg)
    >>> int(mixed["seg"][0].sum()), float(mixed["data"][0].sum())
    (16, 160.0)
    """

    size: ShareRange = (0.2, 0.4)
    instances: bool = False
    p_per_sample: Probability = 1
    data_key: str = "data"
    label_key: str | None = "seg"

    def draw_batch(self, draft: Draft, rng: np.random.Generator) -> Sequence[Paste | None]:
        shapes = draft.shapes(self.data_key)
        drawn: list[Paste | None] = []
        if len(shapes) < 2:
            raise ValueError("CutMixTransform needs a batch of two samples or more")
        for sample, shape in enumerate(shapes):
            partner = (sample + 1 + below(rng, len(shapes) - 1)) % len(shapes)
            size = uniform(rng, self.size)
            boxes = (random_box(rng, shape, [size * side for side in shape]) for _ in range(2))
            drawn.append(Paste(partner, *boxes) if rng.random() < self.p_per_sample else None)
        return drawn

    def apply(self, draft: Draft, drawn: Sequence[Paste | None]) -> None:
        shape = draft.read(self.data_key).shape[2:]
        pastes = {sample: paste for sample, paste in enumerate(drawn) if paste}
        for key, kind in editable_kinds(draft, self.data_key, self.label_key).items():
            renumbers = self.instances and kind == "label"
            dtype = np.dtype(np.float32) if kind == "image" else draft.read(key).dtype
            array = draft.writable(key, np.promote_types(dtype, np.int32) if renumbers else dtype)
            pieces = [
                array[paste.partner][:, *scaled(paste.source, shape, array)].copy()
                for paste in pastes.values()
            ]
            for (sample, paste), piece in zip(pastes.items(), pieces, strict=True):
                if renumbers:
                    piece[piece > 0] += max(array[sample].max(), 0)
                array[sample][:, *scaled(paste.box, shape, array)] = piece


@dataclass(repr=False)
class MixupTransform(RandomTransform[float]):
    """Halve the batch: each pair of neighbours becomes λ · first + (1 − λ) · second (mixup).

    Labels are blended too, and become floats, so they must be binary or one-hot. A last sample
    without a neighbour stays as it is.

    Parameters
    ----------
    alpha
        λ is sampled from Beta(alpha, alpha). Small values keep it near 0 or 1.
    per_sample_keys
        Keys with an entry for each sample, of which a pair keeps the first's, as of `spacing`.

    Examples
    --------
    >>> seg = np.stack([np.zeros((1, 2, 2), int), np.ones((1, 2, 2), int)])
    >>> mixed = MixupTransform()(data=10.0 * seg, seg=seg, pid=["a", "b"])
    >>> mixed["pid"], np.allclose(mixed["data"], 10 * mixed["seg"])
    (['a'], True)
    """

    alpha: Positive = 0.2
    per_sample_keys: tuple[str, ...] = ("pid",)
    data_key: str = "data"
    label_key: str | None = "seg"

    def draw_batch(self, draft: Draft, rng: np.random.Generator) -> Sequence[float | None]:
        pairs = len(draft.shapes(self.data_key)) // 2
        return [rng.beta(self.alpha, self.alpha) for _ in range(pairs)]

    def apply(self, draft: Draft, drawn: Sequence[float | None]) -> None:
        for key in editable_kinds(draft, self.data_key, self.label_key):
            array = draft.read(key)
            mixed = draft.allocate(array[::2].shape, np.dtype(np.float32))
            mixed[...] = array[::2]
            for first, second, share in zip(mixed, array[1::2], drawn, strict=False):
                if share is not None:
                    first += np.float32(1 - share) * (second.astype(np.float32) - first)
            draft.put(key, mixed)
        keys = set(self.per_sample_keys)
        if np.ndim(draft.batch.get("spacing", ())) == 2:
            keys.add("spacing")
        for key in keys & draft.batch.keys():
            draft.batch[key] = draft.batch[key][::2]
