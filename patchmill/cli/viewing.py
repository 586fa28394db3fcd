"""The commands that show files, batches and statistics."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from patchmill.cli.options import Channels, Classes, Config, Data, Labels, StoreDataset, given

_DEMO_FOLDER = Path("patchmill-demo")

AnyDataset = Annotated[
    Literal["toy", "volumes", "lidc", "microscopy", "salt", "video", "burst"],
    Argument(metavar="DATASET", help="toy, volumes, lidc, microscopy, salt, video or burst."),
]


def demo(
    out: Annotated[Path, Option(help="The folder for the data and the picture.")] = _DEMO_FOLDER,
    batches: Annotated[int, Option(min=1, help="Batches to time.")] = 500,
) -> None:
    """Generate toy data, augment it in workers, and plot a batch."""
    from patchmill import commands

    commands.demo(out, batches)


def inspect(
    path: Annotated[
        Path, Argument(help="Scans, pictures, stacks or clips: a file, a folder or a pattern.")
    ],
    labels: Labels = None,
    channel: Channels = None,
    class_: Classes = None,
    limit: Annotated[int | None, Option(min=1, help="Read only this many cases.")] = None,
) -> None:
    """Say what your files hold, and what pairs with what. Writes nothing."""
    from patchmill.readers import inspection

    print(inspection.inspect(path, labels, channel or (), class_ or (), limit))


def preview(
    dataset: AnyDataset,
    data: Annotated[Path, Option(help="The store, folder or video file.")],
    out: Annotated[Path, Option(help="The picture to write.")],
    config: Config = None,
    stages: Annotated[bool, Option(help="For burst: also show each stage's result.")] = False,
    sample: Annotated[
        list[int] | None,
        Option(metavar="N", help="A sample of the batch to show, from 0. Repeatable."),
    ] = None,
    slice_: Annotated[
        list[int] | None,
        Option("--slice", metavar="N", help="A slice of each to show, from 0. Repeatable."),
    ] = None,
    axis: Annotated[
        Literal["x", "y", "z", "t"] | None, Option(help="The axis to slice along.")
    ] = None,
    window: Annotated[
        tuple[float, float] | None,
        Option(metavar="LOW HIGH", help="Black and white, in the batch's normalised values."),
    ] = None,
    boxes: Annotated[
        bool | None, Option("--boxes/--no-boxes", help="By default not on semantic masks.")
    ] = None,
) -> None:
    """Plot an augmented batch."""
    from patchmill import commands

    options = given(samples=sample, slices=slice_, axis=axis, window=window, boxes=boxes)
    commands.preview(dataset, data, config, out, stages, options)


def stats(
    dataset: StoreDataset,
    data: Data,
    out: Annotated[Path, Option(help="The folder for tables and plots.")],
    config: Config = None,
    batches: Annotated[int, Option(min=1, help="Batches to measure class shares on.")] = 100,
) -> None:
    """Count and measure the objects, and compare expected with achieved class shares."""
    from patchmill import commands

    commands.stats(dataset, data, config, out, batches)
