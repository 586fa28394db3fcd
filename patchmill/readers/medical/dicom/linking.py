"""Find the SEG and RTSTRUCT files of each scan."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from patchmill.readers.layouts import CaseFiles, split_pattern
from patchmill.readers.medical.dicom.annotations import Annotation, read_annotation
from patchmill.readers.medical.dicom.headers import dicom_files, is_annotation, read_header
from patchmill.utils.errors import InputError
from patchmill.utils.names import common_part


def link_annotations(
    cases: list[CaseFiles], images: Path, labels: Path | None, problems: dict[str, str]
) -> tuple[dict[str, list[Path]], list[Path]]:
    """The annotations of each case that has no mask yet, and those that are about no case.

    They are looked for in `labels`, or else among the images. One that lies in a scan's folder or
    bears its name can only be that scan's. Others go by the series that they refer to.
    """
    if all(case.masks for case in cases) or (labels and not labels.is_dir()):
        return {}, []
    root = labels or split_pattern(images)[0]
    root, depth = (root.parent, 1) if root.is_file() else (root, None)
    by_name = {common_part(case.id): case for case in cases}
    by_folder = {path: case for case in cases for path in case.channels.values()}
    index = _Index()
    linked, unlinked = defaultdict(list), []
    for path in dicom_files(root, depth):
        # A file that is too damaged to tell goes on, and is reported below.
        with suppress(InputError):
            if not is_annotation(path):
                continue
        names = [*path.relative_to(root).parts[:-1], path.stem]
        homes = [by_folder.get(folder) for folder in path.parents]
        homes += [by_name.get(common_part(name)) for name in names]
        home = next(filter(None, homes), None)
        try:
            annotation = read_annotation(path)
        except InputError as error:
            problems.setdefault(home.id if home else path.name, str(error))
            continue
        owners = index.owners(annotation, [home] if home else cases)
        if home and not owners and index.may_be_about(annotation, home):
            owners = [home]
        for case in owners:
            if not case.masks:
                linked[case.id].append(path)
        if not owners:
            unlinked.append(path)
    return dict(linked), unlinked


class _Ids(NamedTuple):
    series: set[str]
    frames_of_reference: set[str]
    patients: set[str]


class _Index:
    """The ids in the DICOM images of cases, read when they are first needed."""

    def __init__(self) -> None:
        self._ids: dict[str, _Ids] = {}

    def owners(self, annotation: Annotation, cases: list[CaseFiles]) -> list[CaseFiles]:
        """The cases with the annotated series, or else the only one in its frame of reference."""
        if direct := [case for case in cases if annotation.series & self._of(case).series]:
            return direct
        in_frame = [
            case
            for case in cases
            if annotation.frames_of_reference & self._of(case).frames_of_reference
        ]
        return in_frame if len(in_frame) == 1 else []

    def may_be_about(self, annotation: Annotation, case: CaseFiles) -> bool:
        """Whether a case has no ids to contradict an annotation, as after conversion to NIfTI."""
        series, frames_of_reference, patients = self._of(case)
        if not series:
            return True
        if annotation.series or (frames_of_reference and annotation.frames_of_reference):
            return False
        return annotation.patient in patients

    def _of(self, case: CaseFiles) -> _Ids:
        if case.id not in self._ids:
            headers = []
            for source in case.channels.values():
                for path in dicom_files(source):
                    with suppress(InputError):
                        headers.append(read_header(path))
            images = [header for header in headers if header.kind == "image"]
            self._ids[case.id] = _Ids(
                {header.series for header in images},
                {header.frame_of_reference for header in images} - {""},
                {header.patient for header in images},
            )
        return self._ids[case.id]
