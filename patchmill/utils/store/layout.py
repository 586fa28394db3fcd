"""The names and the version of a store's files."""

import hashlib
from pathlib import Path

FORMAT_VERSION = 1

MANIFEST, LOCK = "store.json", ".patchmill.lock"
SCAN_TABLE, OBJECT_TABLE = "scans.csv", "objects.csv"
SCAN_FOLDERS = "scans"
IMAGE, LABELS, ANCHORS, RECORD = "image.npy", "labels.npy", "anchors.npy", "scan.json"

DEFAULT_TRUTH = "default"
SHAPE_COLUMNS = ["size_y", "size_x", "size_z"]
SPACING_COLUMNS = ["spacing_y", "spacing_x", "spacing_z"]


def table_checksum(root: Path) -> str:
    """What ties the manifest to the tables that were written with it."""
    tables = (root / SCAN_TABLE).read_bytes() + (root / OBJECT_TABLE).read_bytes()
    return hashlib.sha256(tables).hexdigest()[:16]
