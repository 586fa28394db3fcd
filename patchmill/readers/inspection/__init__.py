"""Say what a file or folder holds, as the readers see it. Nothing is written."""

from collections.abc import Sequence
from pathlib import Path

from patchmill.readers.inspection.pictures import inspect_pictures
from patchmill.readers.inspection.report import Report
from patchmill.readers.inspection.scans import inspect_scans
from patchmill.readers.layouts import split_pattern
from patchmill.readers.medical.survey import NoScansError, survey_scans
from patchmill.utils.errors import InputError
from patchmill.utils.store.layout import MANIFEST

__all__ = ["Report", "inspect"]


def inspect(
    path: Path,
    labels: Path | None = None,
    channels: Sequence[str] = (),
    classes: Sequence[str] = (),
    limit: int | None = None,
) -> Report:
    """Read scans, or else pictures, stacks and clips: all of them, or the first `limit`."""
    for source in filter(None, (path, labels)):
        if not (root := split_pattern(source)[0]).exists():
            raise InputError(f"{root} does not exist")
    if (path / MANIFEST).is_file():
        raise InputError(f"{path} is a prepared store: describe it with patchmill stats")
    try:
        survey = survey_scans(path, labels, channels, classes)
    except NoScansError as error:
        report = None if split_pattern(path)[1] else inspect_pictures(path, labels, limit)
        if report is None:
            raise InputError(f"{error}. It holds no pictures, stacks or clips either") from None
        return report
    return inspect_scans(survey, limit)
