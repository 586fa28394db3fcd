"""Read the readers' XML."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from patchmill.datasets.lidc.config import READERS
from patchmill.utils.errors import InputError
from patchmill.utils.files import digest
from patchmill.utils.types import Array

CHARACTERISTICS = (
    *("malignancy", "subtlety", "internalStructure", "calcification", "sphericity"),
    *("margin", "lobulation", "spiculation", "texture"),
)

# Real files have a few hundred kilobytes.
MAX_BYTES = 2**25


class Outline(NamedTuple):
    """A closed line on one slice."""

    instance: str
    z: float
    points: Array
    """(n, 2) of y and x."""
    includes: bool


class Mark(NamedTuple):
    """One reader's outlines and ratings of a nodule."""

    reader: int
    name: str
    outlines: list[Outline]
    ratings: dict[str, int]

    @property
    def is_small(self) -> bool:
        """Whether the nodule is under 3 mm, and so is marked by one point."""
        return all(len(outline.points) <= 1 for outline in self.outlines)


def series_of(path: Path) -> str | None:
    """The id of the CT series that an XML file is about, or None if it is about something else."""
    with _naming_errors(path), path.open("rb") as file:
        for event, element in ElementTree.iterparse(file, ("start", "end"), forbid_dtd=True):
            tag = element.tag.rpartition("}")[2]
            if event == "end" and tag == "SeriesInstanceUid":
                return str(element.text).strip()
            if tag in ("IdriReadMessage", "readingSession"):
                break
    return None


def read_marks(path: Path) -> tuple[list[Mark], int]:
    """The marks of nodules, and the number of readers."""
    with _naming_errors(path):
        sessions = ElementTree.parse(path, forbid_dtd=True).findall("{*}readingSession")
        if not 1 <= len(sessions) <= len(READERS):
            raise ValueError(f"it has {len(sessions)} readers, not 1 to {len(READERS)}")
        marks = [
            _mark(reader, nodule)
            for reader, session in enumerate(sessions)
            for nodule in session.findall("{*}unblindedReadNodule")
        ]
    return marks, len(sessions)


def marks_digest(path: Path) -> str:
    """What two files share if they differ only in dates, layout and the like."""
    marks, readers = read_marks(path)
    outlines = [[(o.z, o.includes, o.points.tolist()) for o in mark.outlines] for mark in marks]
    return digest([readers, [(mark.reader, mark.ratings) for mark in marks], outlines])


def _mark(reader: int, nodule: Element) -> Mark:
    outlines = [_outline(roi) for roi in nodule.findall("{*}roi")]
    ratings = {
        name: int(_text(nodule, f"characteristics/{{*}}{name}") or 0) for name in CHARACTERISTICS
    }
    if not 0 <= ratings["malignancy"] <= 5:
        raise ValueError(f"a malignancy of {ratings['malignancy']} is not on the scale of 1 to 5")
    given = {name: rating for name, rating in ratings.items() if rating}
    return Mark(reader, _text(nodule, "noduleID"), outlines, given)


def _outline(roi: Element) -> Outline:
    edges = roi.findall("{*}edgeMap")
    points = [(int(_text(edge, "yCoord")), int(_text(edge, "xCoord"))) for edge in edges]
    return Outline(
        instance=_text(roi, "imageSOP_UID"),
        z=float(_text(roi, "imageZposition") or "nan"),
        points=np.array(points, np.int64).reshape(-1, 2),
        includes=_text(roi, "inclusion").upper() != "FALSE",
    )


def _text(element: Element, tag: str) -> str:
    return element.findtext("{*}" + tag, "").strip()


@contextmanager
def _naming_errors(path: Path) -> Iterator[None]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES // 2**20} MB for annotations")
    try:
        yield
    except DefusedXmlException:
        raise InputError(
            f"{path} declares a DTD or entities, which LIDC's files never do"
        ) from None
    except (ElementTree.ParseError, LookupError, ValueError, OverflowError) as error:
        raise InputError(f"{path} is damaged ({error}): download it again") from None
