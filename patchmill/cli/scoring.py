"""The commands that score predictions."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from patchmill.cli.options import Config, Data, StoreDataset, given


def evaluate(
    dataset: StoreDataset,
    data: Data,
    predictions: Annotated[
        Path, Option(help="Columns: pid, class, score, y1, x1, y2, x2, z1, z2. Or LUNA16's.")
    ],
    out: Annotated[Path, Option(help="The folder for metrics, tables and plots.")],
    config: Config = None,
    fold: Annotated[int | None, Option(help="Score this fold's test part, not all scans.")] = None,
    match: Annotated[
        Literal["iou", "distance"] | None,
        Option(help="By default iou, and distance for LUNA16's tables."),
    ] = None,
    iou: Annotated[float, Option(help="The least overlap of a hit.")] = 0.1,
    ious: Annotated[
        list[float] | None,
        Option(metavar="IOU", help="An overlap to average mAP over. Repeatable."),
    ] = None,
    threshold: Annotated[float, Option(help="The score from which hits are counted.")] = 0.5,
    max_marks: Annotated[
        int | None, Option(help="The marks a scan that count by distance. By default LUNA16's 100.")
    ] = None,
    annotations: Annotated[
        Path | None, Option(help="LUNA16's annotations.csv, in place of the store's objects.")
    ] = None,
    excluded: Annotated[Path | None, Option(help="LUNA16's annotations_excluded.csv.")] = None,
    series: Annotated[
        Path | None, Option(help="The scans to score, one a line, as in seriesuids.csv.")
    ] = None,
) -> None:
    """Score predicted boxes, given in the store's voxels, or a submission to LUNA16."""
    from patchmill import commands

    options = given(match=match, iou=iou, ious=ious, threshold=threshold, max_marks=max_marks)
    tables = {"annotations": annotations, "excluded": excluded, "series": series}
    commands.evaluate(dataset, data, config, predictions, out, fold, options, **tables)


def score(
    truth: Annotated[Path, Option(help="The folder of ground-truth masks.")],
    predictions: Annotated[Path, Option(help="The folder of predicted masks, named alike.")],
    out: Annotated[Path, Option(help="The folder for metrics and tables.")],
    tolerance: Annotated[
        float | None,
        Option(
            metavar="MM",
            help="The distance within which surfaces agree: 1, or two voxels if under 0.05 mm.",
        ),
    ] = None,
    instances: Annotated[bool, Option(help="Values are objects' ids, not classes.")] = False,
    ignore: Annotated[
        int | None, Option(help="A ground-truth value that counts neither way.")
    ] = None,
    partial: Annotated[bool, Option(help="Leave out masks that have no prediction.")] = False,
) -> None:
    """Score masks from any tool: Dice, HD95 and normalised surface distance."""
    from patchmill import commands

    options = given(tolerance=tolerance, instances=instances, ignore=ignore, partial=partial)
    commands.score(truth, predictions, out, options)
