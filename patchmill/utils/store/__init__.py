"""The store: prepared scans that are read by region. `docs/store.md` describes its format."""

from patchmill.utils.grid import Grid
from patchmill.utils.store.layout import DEFAULT_TRUTH
from patchmill.utils.store.reader import Store
from patchmill.utils.store.scan import Scan, Truth
from patchmill.utils.store.writer import Source, build_store

__all__ = ["DEFAULT_TRUTH", "Grid", "Scan", "Source", "Store", "Truth", "build_store"]
