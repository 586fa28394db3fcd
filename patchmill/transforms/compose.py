"""Pipelines of transforms."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from patchmill.transforms.base import Transform, run_step
from patchmill.transforms.draft import Draft
from patchmill.utils.seeds import Seed
from patchmill.utils.types import Batch


@dataclass
class Compose(Transform):
    """Run transforms in order. Neighbouring geometric ones touch the voxels only once.

    A step can also be one of batchgenerators' transforms or any function `f(**batch) -> batch`.
    Those see plain arrays, and global random generators that are seeded for them.
    """

    transforms: list[Callable[..., Batch]]

    def process(self, draft: Draft, seed: Seed) -> None:
        for index, step in enumerate(self.transforms):
            run_step(step, draft, seed.child(index))


def leaves(step: Any) -> Iterator[Any]:
    """The steps of a pipeline, with nested pipelines unfolded."""
    if isinstance(step, Compose):
        for inner in step.transforms:
            yield from leaves(inner)
    elif step is not None:
        yield step
