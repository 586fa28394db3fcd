"""Write a command's results over its earlier ones, and never over anything else."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.files import atomic, file_checksum, read_json, write_json

LEDGER = ".patchmill-outputs.json"
"""The checksum of each file that commands have written to a folder."""


@contextmanager
def results_in(out: Path) -> Iterator[Path]:
    """Yield a scratch folder, and move its files to `out` unless one would replace a user's."""
    with tempfile.TemporaryDirectory() as scratch:
        yield Path(scratch)
        names = [path.name for path in Path(scratch).iterdir()]
        ledger = read_json(out / LEDGER) if (out / LEDGER).exists() else {}
        taken = [name for name in names if (out / name).exists()]
        if others := [name for name in taken if file_checksum(out / name) != ledger.get(name)]:
            raise InputError(
                f"{out} already holds {shortlist(others)}, not as patchmill wrote it: "
                "choose another --out, or move that away"
            )
        for name in names:
            with atomic(out / name) as partial:
                shutil.copyfile(Path(scratch, name), partial)
                ledger[name] = file_checksum(partial)
            write_json(out / LEDGER, ledger)
