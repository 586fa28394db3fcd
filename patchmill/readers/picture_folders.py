"""A folder of pictures, with their masks in another folder or in a table of run lengths."""

from pathlib import Path

from patchmill.readers.folders import list_files
from patchmill.readers.layouts import pair_files
from patchmill.readers.picture_cases import Entry
from patchmill.readers.pictures import PICTURES
from patchmill.readers.stacks import File
from patchmill.readers.table_masks import pair_runs


def picture_entries(images: Path, masks: Path | None, problems: list[str]) -> list[Entry]:
    """Each picture with its semantic mask. Files without a partner are added to `problems`."""
    paths = list_files(images, PICTURES)
    if masks is None:
        return [Entry(path.name, File(path)) for path in paths]
    if masks.is_file():
        runs = pair_runs(paths, masks, False, problems)
        return [Entry(path.name, File(path), runs[path]) for path in runs]
    pairs = pair_files(paths, list_files(masks, PICTURES), problems)
    return [Entry(path.name, File(path), File(pairs[path], as_labels=True)) for path in pairs]
