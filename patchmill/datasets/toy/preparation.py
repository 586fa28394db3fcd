"""Generate the toy data."""

import functools
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field
from scipy import ndimage

from patchmill.datasets.toy.config import EXACT, NOISY, TEST_FOLDER
from patchmill.utils.config import Settings
from patchmill.utils.errors import InputError
from patchmill.utils.seeds import Seed
from patchmill.utils.settings import Count, Natural, NonNegative, Probability
from patchmill.utils.store.reader import Store
from patchmill.utils.store.scan import Scan, Truth
from patchmill.utils.store.writer import Source, build_store
from patchmill.utils.types import Array

CLASS_NAMES = {1: "cylinder", 2: "block", 3: "ellipsoid", 4: "diamond"}

_RADII = (6, 40)
_EMPTY_EVERY = 10
_PLACES_TRIED = 32
_GAP = 4

_Side = Annotated[int, Field(ge=24, le=2048)]


class Options(Settings):
    """How the toy scans look."""

    shape: tuple[_Side, _Side, Annotated[Count, Field(le=512)]] = (320, 320, 8)
    """In voxels along (y, x, z)."""
    max_objects: Count = 4
    """In one scan."""
    class_weights: tuple[NonNegative, NonNegative, NonNegative, NonNegative] = (1, 1, 1, 1)
    """How often each class occurs, relative to the others."""
    noise: NonNegative = 0.1
    """The standard deviation of Gaussian noise. Objects have brightness 1."""
    ambiguity: Probability = 0
    """The share of objects whose edge is blurred, and whose labelled radius is off."""
    seed: Natural = 0
    """Decides all scans."""


class _Body(NamedTuple):
    kind: int
    centre: tuple[int, int]
    slices: range
    radius: float
    labelled_radius: float


def prepare(
    out: str | Path,
    n_train: int = 100,
    n_test: int = 20,
    n_workers: int | None = None,
    **options: Any,
) -> Store:
    """Generate a store of toy shapes, and a test store in its folder `test`.

    Parameters
    ----------
    out
        The store to write.
    n_train, n_test
        The numbers of scans in the two stores.
    n_workers
        How many scans are generated at once. By default one for each CPU, up to 8.
    options
        `shape` (y, x, z), `max_objects` in a scan, the four `class_weights`, the standard deviation
        of the `noise`, the share of blurred and mislabelled objects as `ambiguity`, and the `seed`.

    Examples
    --------
    >>> len(prepare("store", n_train=3, n_test=0, shape=(32, 32, 4)).scans)
    3
    """
    settings = Options(**options)
    if not sum(settings.class_weights):
        raise InputError("class_weights are all 0")

    def build(folder: Path, name: str, count: int, stream: int) -> Store:
        seed = Seed(settings.seed, (stream,))
        sources = [
            Source(f"{name}_{n:04}", functools.partial(_generate, settings, seed.child(n), n))
            for n in range(count)
        ]
        return build_store(
            folder,
            sources,
            kind="toy",
            class_names=CLASS_NAMES,
            settings=settings.model_dump(),
            n_workers=n_workers,
        )

    store = build(Path(out), "train", n_train, 0)
    if n_test:
        build(Path(out, TEST_FOLDER), "test", n_test, 1)
    return store


def _generate(options: Options, seed: Seed, number: int) -> Scan:
    rng, shape = seed.rng(), options.shape
    is_empty = number % _EMPTY_EVERY == _EMPTY_EVERY - 1
    bodies = [] if is_empty else _place_bodies(rng, options)
    image = options.noise * rng.standard_normal(shape, np.float32)
    labels = {name: np.zeros(shape, np.int32) for name in (NOISY, EXACT)}
    for label, body in enumerate(bodies, start=1):
        mask = _rasterise(body, body.radius, shape)
        labels[EXACT][mask] = label
        if body.labelled_radius == body.radius:
            image[mask] += 1
            labels[NOISY][mask] = label
        else:
            image += ndimage.gaussian_filter(mask.astype(np.float32), body.radius / 6, axes=(0, 1))
            labels[NOISY][_rasterise(body, body.labelled_radius, shape)] = label
    noisy = [{"class": body.kind, "radius": body.labelled_radius} for body in bodies]
    exact = [{"class": body.kind, "radius": body.radius} for body in bodies]
    truths = {NOISY: Truth(labels[NOISY], noisy), EXACT: Truth(labels[EXACT], exact)}
    return Scan(image[None], truths)


def _place_bodies(rng: np.random.Generator, options: Options) -> list[_Body]:
    """Objects that lie inside the scan and apart. One that finds no room is left out."""
    *plane, depth = options.shape
    chances = np.divide(options.class_weights, sum(options.class_weights))
    bodies: list[_Body] = []
    for _ in range(rng.integers(1, options.max_objects, endpoint=True)):
        radius = round(rng.uniform(_RADII[0], min(_RADII[1], min(plane) / 4)), 1)
        is_ambiguous = rng.random() < options.ambiguity
        labelled = max(1, radius * abs(rng.normal(1, 1 / 6))) if is_ambiguous else radius
        kind = int(rng.choice(list(CLASS_NAMES), p=chances))
        height = int(rng.integers(min(depth, 3), min(depth, 24), endpoint=True))
        bottom = int(rng.integers(depth - height, endpoint=True))
        edge = int(radius) + 1
        for y, x in rng.integers(edge, np.subtract(plane, edge), (_PLACES_TRIED, 2)).tolist():
            body = _Body(kind, (y, x), range(bottom, bottom + height), radius, labelled)
            if all(_are_apart(body, other) for other in bodies):
                bodies.append(body)
                break
    return bodies


def _are_apart(*pair: _Body) -> bool:
    distance = np.abs(np.subtract(pair[0].centre, pair[1].centre)).max()
    return bool(distance > _GAP + sum(max(body.radius, body.labelled_radius) for body in pair))


def _rasterise(body: _Body, radius: float, shape: tuple[int, ...]) -> Array:
    y, x, z = np.ogrid[: shape[0], : shape[1], body.slices.start : body.slices.stop]
    y, x = abs(y - body.centre[0]) / radius, abs(x - body.centre[1]) / radius
    z = (z - z.mean()) / (len(body.slices) / 2 + 0.5)
    mask = np.zeros(shape, bool)
    match CLASS_NAMES[body.kind]:
        case "cylinder":
            inside = y**2 + x**2 <= 1
        case "block":
            inside = np.maximum(y, x) <= 1
        case "ellipsoid":
            inside = (y / 0.55) ** 2 + x**2 + z**2 <= 1
        case _:
            inside = y + x <= 1
    mask[..., body.slices] = inside
    return mask
