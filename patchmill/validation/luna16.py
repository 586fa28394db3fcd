"""LUNA16's tables, which give places in world millimetres."""

from pathlib import Path

import numpy as np
import pandas as pd

from patchmill.loaders import DetectionDataset
from patchmill.readers.tables import read_user_table, to_numbers
from patchmill.utils.boxes import BOX_COLUMNS, from_corners
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.store.reader import Store
from patchmill.utils.types import Array
from patchmill.validation.tables import CENTRE_COLUMNS

WORLD_COLUMNS = ["coord_x", "coord_y", "coord_z"]
ALIASES = {"seriesuid": "pid", "coordx": "coord_x", "coordy": "coord_y", "coordz": "coord_z"}

_UNKNOWN_DIAMETER = 10.0


def scan_names(dataset: DetectionDataset) -> dict[str, str]:
    """The id of each scan, by that id and by its DICOM series, as LUNA16 names LIDC's scans."""
    scans = dataset.store.scans.loc[dataset.pids]
    series = scans["series"].dropna().astype(str) if "series" in scans else {}
    return {uid: pid for pid, uid in series.items()} | {pid: pid for pid in dataset.pids}


def listed_scans(path: str | Path, dataset: DetectionDataset) -> DetectionDataset:
    """The scans that a file such as `seriesuids.csv` lists, one a line."""
    lines = Path(path).read_text(encoding="utf-8-sig", errors="replace").splitlines()
    listed = {line.strip() for line in lines} - {"", "seriesuid", "pid"}
    in_store = dataset.store.scans.filter(["series"]).reset_index().astype(str)
    if unknown := listed - {*in_store.to_numpy().ravel()}:
        raise InputError(f"{path} lists {shortlist(unknown, 3)}, which {dataset.root} lacks")
    chosen = {pid for name, pid in scan_names(dataset).items() if name in listed}
    return dataset.subset(pid for pid in dataset.pids if pid in chosen)


def read_findings(path: str | Path, dataset: DetectionDataset) -> pd.DataFrame:
    """Read `annotations.csv` or `annotations_excluded.csv`, as far as it is about these scans.

    A finding whose diameter is empty or negative is 10 mm wide.

    Parameters
    ----------
    path
        A table with `seriesuid`, `coordX`, `coordY`, `coordZ` and `diameter_mm`, in millimetres.
    dataset
        The scans, which the table names by their ids or their DICOM series.

    Examples
    --------
    >>> from patchmill.datasets import volumes
    >>> import tempfile
    >>> from patchmill.utils.grid import Grid
    >>> from patchmill.utils.store import Scan, Source, Truth, build_store
    >>> mask, grid = np.zeros((8, 8, 8), np.uint8), Grid((8, 8, 8), spacing=(2, 2, 2))
    >>> source = Source("a", lambda: Scan(mask[None], {"default": Truth(mask, [])}, grid))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     store = build_store(Path(folder, "store"), [source], kind="volumes", n_workers=0)
    ...     dataset = volumes.Dataset(volumes.Config(data_dir=store.root))
    ...     _ = Path(folder, "excluded.csv").write_text("seriesuid,coordX,coordY,coordZ\\na,2,4,6")
    ...     read_findings(Path(folder, "excluded.csv"), dataset)["diameter_mm"].tolist()
    [10.0]
    """
    text = read_user_table(Path(path), "pid", ALIASES)
    if not {*WORLD_COLUMNS} <= {*text.columns}:
        raise InputError(f"{path} needs the columns seriesuid, coordX, coordY and coordZ")
    if "diameter_mm" not in text:
        text["diameter_mm"] = ""
    table = to_numbers(text, [*WORLD_COLUMNS, "diameter_mm"], Path(path))
    is_unknown = (text["diameter_mm"] == "") | (table["diameter_mm"] < 0)
    table["diameter_mm"] = table["diameter_mm"].mask(is_unknown, _UNKNOWN_DIAMETER)
    for column in table:
        if (is_unfit := ~np.isfinite(table[column])).any():
            raise InputError(f"{path}, row {is_unfit.idxmax()}: {column} is not a number")
    table.insert(0, "pid", text["pid"].map(scan_names(dataset)))
    if len(table) and table["pid"].isna().all():
        raise InputError(f"{path} is about none of the scans, such as {shortlist(dataset.pids, 2)}")
    table = table.dropna(subset="pid").reset_index(drop=True)
    return with_boxes(table.assign(**{"class": 1}), dataset.store)


def with_centres(objects: pd.DataFrame, store: Store) -> pd.DataFrame:
    """Add the places that a table gives in world millimetres in the store's voxels."""
    return objects.assign(**dict(zip(CENTRE_COLUMNS, _centres(objects, store).T, strict=True)))


def with_boxes(marks: pd.DataFrame, store: Store) -> pd.DataFrame:
    """Add a box of one voxel around each place that a table gives in world millimetres."""
    centres = _centres(marks, store)
    boxes = from_corners(centres - 0.5, centres + 0.5)
    return marks.assign(**dict(zip(BOX_COLUMNS, boxes.T, strict=True)))


def _centres(table: pd.DataFrame, store: Store) -> Array:
    world, centres = table[WORLD_COLUMNS].to_numpy(float), np.empty((len(table), 3))
    for pid, rows in table.groupby("pid").indices.items():
        # A voxel's centre lies half a voxel from the edges that boxes count.
        centres[rows] = store.open(pid).grid.to_voxels(world[rows]) + 0.5
    return centres
