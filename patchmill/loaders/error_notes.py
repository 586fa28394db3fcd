"""Say in an error which batch it came from."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from patchmill.engine.draft import Draft


@contextmanager
def describing_errors(draft: Draft, position: int) -> Iterator[None]:
    """Name the batch and its patients in any error."""
    try:
        yield
    except Exception as error:
        pids = np.atleast_1d(draft.batch.get("pid", [])).astype(str)
        patients = f" of patients {', '.join(dict.fromkeys(pids.flat))}" if pids.size else ""
        error.add_note(f"while making batch {position}{patients}")
        if isinstance(error, StopIteration):
            # It would pass for the end of an epoch, and as a cause contextlib would revive it.
            raise RuntimeError(f"a step raised StopIteration in batch {position}")  # noqa: B904
        raise
