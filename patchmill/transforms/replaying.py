"""Use a batch's record on other arrays."""

from collections.abc import Iterable

from patchmill.engine.draft import Draft
from patchmill.engine.kinds import kinds_of
from patchmill.engine.record import Pass, Record
from patchmill.transforms.base import Transform, run_step
from patchmill.utils.types import Batch


def replay(pipeline: Transform, record: Record, batch: Batch) -> Batch:
    """Run a pipeline on another batch, with the random parameters of a record.

    Parameters
    ----------
    pipeline
        The pipeline that made the record.
    record
        The `record` of a batch from `Compose(..., record=True)`.
    batch
        A batch of the same shape as the recorded one had.

    Examples
    --------
    >>> import numpy as np
    >>> from patchmill.transforms import Compose, GaussianNoiseTransform
    >>> pipeline = Compose([GaussianNoiseTransform()], record=True)
    >>> first = pipeline(data=np.zeros((1, 1, 4, 4)))
    >>> second = replay(pipeline, first["record"], {"data": np.ones((1, 1, 4, 4))})
    >>> np.allclose(second["data"], first["data"] + 1)
    True
    """
    draft = Draft(batch)
    draft.recorder.replayed = iter(record.steps)
    run_step(pipeline, draft, record.seed)
    if left := next(draft.recorder.replayed, None):
        raise ValueError(f"the record goes on with {left.step}: it is of another pipeline")
    return draft.resolve()


def warp(record: Record, batch: Batch) -> Batch:
    """Apply a record's geometry to another batch, and none of its intensity changes.

    Parameters
    ----------
    record
        The `record` of a batch from `Compose(..., record=True)`.
    batch
        A batch with `data` of the shape that the pipeline read. Behind a generator, that is the
        shape of whole scans.

    Examples
    --------
    >>> import numpy as np
    >>> from patchmill.transforms import Compose, GaussianNoiseTransform, MirrorTransform
    >>> steps = [MirrorTransform((1,), p_per_axis=1), GaussianNoiseTransform()]
    >>> record = Compose(steps, record=True)(data=np.zeros((1, 1, 1, 3)))["record"]
    >>> warp(record, {"data": np.array([[[[1.0, 2.0, 3.0]]]])})["data"].ravel().tolist()
    [3.0, 2.0, 1.0]
    """
    return _move(batch, record.passes)


def invert(record: Record, batch: Batch) -> Batch:
    """Take predictions back through a record's geometry. What the patch did not show becomes 0.

    Parameters
    ----------
    record
        The `record` of a batch from `Compose(..., record=True)`, without elastic deformation.
        Behind a generator the results have the size of whole scans; if those differ, invert each
        `record[sample]`.
    batch
        Predictions of the shape that the pipeline gave: dense ones under `data`, and labels under
        `seg`.

    Examples
    --------
    >>> import numpy as np
    >>> from patchmill.transforms import CenterCropTransform, Compose
    >>> patch = Compose([CenterCropTransform((1, 2))], record=True)(data=np.ones((1, 1, 1, 4)))
    >>> invert(patch["record"], {"data": 5 * patch["data"]})["data"].ravel().tolist()
    [0.0, 5.0, 5.0, 0.0]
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
