"""Find the cases in a folder, and pair images with masks. No file format is known here."""

from patchmill.readers.layouts.pairing import CaseFiles, Layout, pair_files
from patchmill.readers.layouts.patterns import FileTypes, split_pattern, walk
from patchmill.readers.layouts.search import find_layout

__all__ = [
    "CaseFiles",
    "FileTypes",
    "Layout",
    "find_layout",
    "pair_files",
    "split_pattern",
    "walk",
]
