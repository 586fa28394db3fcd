"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

StoreDataset = Annotated[
    Literal["toy", "volumes", "lidc"], Argument(metavar="DATASET", help="toy, volumes or lidc.")
]
Data = Annotated[Path, Option(help="The store.")]
Config = Annotated[Path | None, Option(help="A TOML file of settings.")]
Labels = Annotated[
    Path | None,
    Option(help="Masks, if not among the images: a folder, or a pattern with {id} and {class}."),
]
Channels = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="A channel or DICOM series to take, in order. Repeatable."),
]
Classes = Annotated[
    list[str] | None,
    Option("--class", metavar="NAME[=PATTERN]", help="A class to take, in order. Repeatable."),
]


def given(**options: Any) -> dict[str, Any]:
    """The options that were set, so that the others keep the library's defaults."""
    return {name: value for name, value in options.items() if value is not None}
