"""Look inside the camera."""

import numpy as np
from matplotlib.figure import Figure

from patchmill.datasets.burst.loaders import BatchGenerator
from patchmill.plots import view_frames
from patchmill.transforms import Compose
from patchmill.transforms.base import step_name
from patchmill.utils.colours import to_srgb
from patchmill.utils.machine import Shard
from patchmill.utils.seeds import Seed
from patchmill.utils.types import Batch


def view_example(generator: BatchGenerator, stages: bool = False) -> Figure:
    """Each burst of the first batch beside its target, or the first burst after each stage."""
    steps = generator.cf.pipeline(True).transforms
    if stages:
        partial = (
            _first_batch(generator, Compose(steps[:count])) for count in range(len(steps) + 1)
        )
        names = ["clean", *(step_name(step).removesuffix("Transform") for step in steps)]
        rows = [(name, batch["data"][0, :, :4]) for name, batch in zip(names, partial, strict=True)]
    else:
        batch = _first_batch(generator, Compose(steps))
        frames = np.concatenate([batch["target"][:, :, None], batch["data"]], axis=2)
        rows = [(f"target | {pid}", burst) for pid, burst in zip(batch["pid"], frames, strict=True)]
    return view_frames([(name, to_srgb(frames)) for name, frames in rows])


def explain(generator: BatchGenerator) -> str:
    """The stages as resolved, what each drew for the first burst, and how long it took."""
    pipeline = Compose(generator.cf.pipeline(True).transforms, record=True)
    # The first run loads kernels.
    _, draft = (generator.make(0, Shard(), Seed.of(generator.seed), pipeline) for _ in range(2))
    steps = zip(pipeline.transforms, draft.batch["record"].steps, strict=True)
    return "\n".join(
        f"{1000 * draft.stopwatch.seconds[drawn.step]:8.1f} ms  {step!r}: {drawn.parameters[0]}"
        for step, drawn in steps
    )


def _first_batch(generator: BatchGenerator, pipeline: Compose) -> Batch:
    return generator.make(0, Shard(), Seed.of(generator.seed), pipeline).batch
