"""The names and the versions of a store's files."""

import hashlib
import re
from pathlib import Path

FORMAT_VERSION = 2

MANIFEST, LOCK = "store.json", ".patchmill.lock"
SCAN_TABLE, OBJECT_TABLE = "scans.csv", "objects.csv"
TABLE_FILES = (SCAN_TABLE, OBJECT_TABLE, MANIFEST)

MEASUREMENTS = ".measurements"
"""A folder with what planning has found in each source, so that it need not read them again."""

SCAN_FOLDERS = "scans"
IMAGE, LABELS, ANCHORS, ROWS = "image.bin", "labels.bin", "anchors.npy", "rows.json"
RECORD = "scan.json"
FORMAT_1_ARRAYS = ("image.npy", "labels.npy", ANCHORS)
SCAN_FILES = {1: (*FORMAT_1_ARRAYS, RECORD), 2: (IMAGE, LABELS, ANCHORS, ROWS, RECORD)}
"""A scan's files in each format. The record comes last, so that it stands for a whole scan."""
VERIFIED = ".verified"
"""Beside a staged scan's files: how they looked when their checksums were last found right."""

DEFAULT_TRUTH = "default"
SHAPE_COLUMNS = ["size_y", "size_x", "size_z"]
SPACING_COLUMNS = ["spacing_y", "spacing_x", "spacing_z"]


def table_checksum(root: Path) -> str:
    """What ties the manifest to the tables that were written with it."""
    tables = (root / SCAN_TABLE).read_bytes() + (root / OBJECT_TABLE).read_bytes()
    return hashlib.sha256(tables).hexdigest()[:16]


def is_scan_folder(name: str) -> bool:
    """Whether a store could have given this name to a scan's folder."""
    return re.fullmatch("[0-9a-f]{16}", name) is not None


def is_scan_file(name: str) -> bool:
    """Whether a store could have given this name to a file of a scan, whole or half written."""
    name = re.sub(r"^\.[0-9a-f]{32}\.", "", name)
    return name == VERIFIED or any(name in names for names in SCAN_FILES.values())
