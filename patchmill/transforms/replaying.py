"""Use a batch's record on other arrays."""

from collections.abc import Iterable

from patchmill.engine.draft import Draft
from patchmill.engine.kinds import kinds_of
from patchmill.engine.record import Pass, Record
from patchmill.transforms.base import Transform, run_step
from patchmill.utils.types import Batch


def replay(pipeline: Transform, record: Record, batch: Batch) -> Batch:
    """Run a pipeline on another batch of the same shape, with the parameters of the record."""
    draft = Draft(batch)
    draft.recorder.replayed = iter(record.steps)
    run_step(pipeline, draft, record.seed)
    if left := next(draft.recorder.replayed, None):
        raise ValueError(f"the record goes on with {left.step}: it is of another pipeline")
    return draft.resolve()


def warp(record: Record, batch: Batch) -> Batch:
    """Give a batch the recorded geometry alone. Behind a generator, that starts at whole scans."""
    return _move(batch, record.passes)


def invert(record: Record, batch: Batch) -> Batch:
    """Take predictions back through the recorded geometry, which must not be elastic.

    Put dense ones under `data` or `seg`. What the patch did not show comes out as zeros. Behind a
    generator the results have the size of whole scans; if those differ, invert `record[sample]`.
    """
    passes = []
    for plans, shapes in reversed(record.passes):
        inverses = [plan.inverse(shape) for plan, shape in zip(plans, shapes, strict=True)]
        passes.append(Pass(inverses, [plan.shape for plan in plans]))
    return _move(batch, passes)


def _move(batch: Batch, passes: Iterable[Pass]) -> Batch:
    draft = Draft(batch)
    for plans, shapes in passes:
        if (found := draft.shapes("data")) != list(shapes):
            raise ValueError(f"'data' has the shapes {found}, but the record is of {list(shapes)}")
        draft.move(kinds_of(draft.batch), plans)
        draft.resolve()
    return draft.batch
