"""The command line. Imports wait until a command runs, so that help appears at once."""

import sys
import warnings
from typing import Annotated

import typer

from patchmill import __version__
from patchmill.cli import nnunet, preparing, scoring, viewing
from patchmill.utils.errors import InputError, MissingExtraError

app = typer.Typer(
    help="Sample and augment patches for detection and segmentation.",
    add_completion=False,
    pretty_exceptions_enable=False,
    no_args_is_help=True,
    rich_markup_mode=None,
)
app.command()(viewing.demo)
app.command()(viewing.inspect)
app.command()(preparing.pack)
app.command()(preparing.unpack)
app.command()(viewing.preview)
app.command()(viewing.stats)
app.command()(scoring.evaluate)
app.command()(scoring.score)
app.add_typer(preparing.app, name="prepare")
app.add_typer(nnunet.app, name="nnunet")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"patchmill {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run a command. What users can put right is reported without a traceback."""
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        app()
    except (InputError, MissingExtraError, OSError) as error:
        sys.exit(f"error: {error}")
