"""The command line. Imports wait until a command runs, so that help appears at once."""

import importlib
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from patchmill.utils.errors import InputError, MissingExtraError

_STYLE: dict[str, Any] = {"no_args_is_help": True, "rich_markup_mode": None}
app = typer.Typer(
    help="Sample and augment patches for detection and segmentation.",
    add_completion=False,
    pretty_exceptions_enable=False,
    **_STYLE,
)
prepare = typer.Typer(help="Convert source files into a store.", **_STYLE)
app.add_typer(prepare, name="prepare")
nnunet = typer.Typer(help="Train nnU-Net on patchmill's loaders.", **_STYLE)
app.add_typer(nnunet, name="nnunet")

StoreDataset = Annotated[
    Literal["toy", "volumes", "lidc"], Argument(metavar="DATASET", help="toy, volumes or lidc.")
]
AnyDataset = Annotated[
    Literal["toy", "volumes", "lidc", "microscopy", "salt", "video", "burst"],
    Argument(metavar="DATASET", help="toy, volumes, lidc, microscopy, salt, video or burst."),
]
Data = Annotated[Path, Option(help="The store.")]
Config = Annotated[Path | None, Option(help="A TOML file of settings.")]
NewStore = Annotated[Path, Option(help="The store to write or bring up to date.")]
Workers = Annotated[int | None, Option(min=1, help="Scans prepared at once.")]
Exclude = Annotated[list[str] | None, Option(help="An id or pattern to leave out. Repeatable.")]
Spacing = Annotated[
    tuple[float, float, float] | None,
    Option(metavar="Y X Z", help="Resample: mm from front to back, right to left, foot to head."),
]
Like = Annotated[
    Path | None,
    Option(help="The training data's store or exp_dir, whose plan and classes to take."),
]
_RULES = ("ct", "zscore", "cropped", "nonzero", "robust", "window", "none")
_RULES_TEXT = f"{', '.join(_RULES)}, or LOW:HIGH"
_IMAGES = "Scans: a folder, a task's root, or a pattern such as 'data/{id}/{id}_{channel}.nii.gz'."
Labels = Annotated[
    Path | None,
    Option(help="Masks, if not among the images: a folder, or a pattern with {id} and {class}."),
]
Channels = Annotated[
    list[str] | None, Option(help="A channel or DICOM series to take, in order. Repeatable.")
]
Classes = Annotated[
    list[str] | None,
    Option("--class", help="A class to take, in order: NAME or NAME=PATTERN. Repeatable."),
]
MaxGap = Annotated[
    float | None, Option(metavar="MM", help="Interpolate across DICOM gaps up to this wide.")
]
Interpolation = Annotated[
    Literal["linear", "cubic"] | None, Option(help="For resampling images. Linear by default.")
]


@app.command()
def demo(
    out: Annotated[Path, Option(help="The folder for the data and the picture.")] = Path(
        "patchmill-demo"
    ),
    batches: Annotated[int, Option(min=1)] = 500,
) -> None:
    """Generate toy data, augment it in workers, and plot a batch."""
    _module("commands").demo(out, batches)


@app.command()
def inspect(
    path: Annotated[
        Path, Argument(help="Scans, pictures, stacks or clips: a file, a folder or a pattern.")
    ],
    labels: Labels = None,
    channel: Channels = None,
    class_: Classes = None,
    limit: Annotated[int | None, Option(min=1, help="Read only this many cases.")] = None,
) -> None:
    """Say what your files hold, what pairs with what, and what would be skipped. Writes nothing."""
    print(_module("readers.inspection").inspect(path, labels, channel or (), class_ or (), limit))


@prepare.command("toy")
def prepare_toy(
    out: NewStore,
    n_train: Annotated[int, Option(min=1)] = 100,
    n_test: Annotated[int, Option(min=0)] = 20,
    shape: Annotated[tuple[int, int, int], Option(metavar="Y X Z")] = (320, 320, 8),
    noise: Annotated[float, Option(help="Its standard deviation; objects are 1 bright.")] = 0.1,
    ambiguity: Annotated[float, Option(help="The share of blurred, mislabelled objects.")] = 0,
    seed: int = 0,
    workers: Workers = None,
) -> None:
    """Generate volumes with cylinders, blocks, ellipsoids and diamonds."""
    options = {"shape": shape, "noise": noise, "ambiguity": ambiguity, "seed": seed}
    _report(_module("datasets.toy").prepare(out, n_train, n_test, workers, **options))


@prepare.command("volumes")
def prepare_volumes(
    images: Annotated[Path, Option(help=_IMAGES)],
    out: NewStore,
    labels: Labels = None,
    channel: Channels = None,
    class_: Classes = None,
    table: Annotated[Path | None, Option(help="A CSV or Excel file of scans or objects.")] = None,
    mask_kind: Literal["binary", "semantic", "instance"] | None = None,
    healthy: Annotated[
        list[str] | None, Option(help="An id or pattern that needs no mask. Repeatable.")
    ] = None,
    exclude: Exclude = None,
    ignore_label: Annotated[int | None, Option(help="A value of the masks to ignore.")] = None,
    sparse: Annotated[bool, Option("--sparse", help="Ignore slices without any label.")] = False,
    like: Like = None,
    spacing: Spacing = None,
    keep_spacing: Annotated[
        bool, Option("--keep-spacing", help="Resample nothing, not even to the median spacing.")
    ] = False,
    slices: Annotated[
        Literal["axial", "coronal", "sagittal"] | None,
        Option(help="The plane of 2D slices. By default the acquired one."),
    ] = None,
    crop: Annotated[bool, Option("--crop", help="Cut off empty margins.")] = False,
    interpolation: Interpolation = None,
    window: Annotated[
        tuple[float, float] | None,
        Option(metavar="LOW HIGH", help="Clip, and map to 0 to 1. If there is a CT, only that."),
    ] = None,
    normalisation: Annotated[
        list[str] | None,
        Option(
            metavar="[CHANNEL=]RULE",
            help=f"{_RULES_TEXT}. Repeatable. By default each channel's follows from its modality.",
        ),
    ] = None,
    max_gap: MaxGap = None,
    workers: Workers = None,
) -> None:
    """Prepare your own NIfTI, NRRD, MHA or DICOM scans, by a plan that is made from them."""
    if spacing and keep_spacing:
        raise InputError("give --spacing or --keep-spacing, not both")
    options = _given(
        channels=channel,
        classes=class_,
        max_gap=max_gap,
        mask_kind=mask_kind,
        healthy=healthy,
        exclude=exclude,
        ignore_label=ignore_label,
        sparse=sparse or None,
        like=like,
        spacing="own" if keep_spacing else spacing,
        slices=slices,
        crop=crop or None,
        interpolation=interpolation,
        window=window,
        normalisation=_rules(normalisation) if normalisation else None,
    )
    _report(
        _module("datasets.volumes").prepare(
            images, labels, out, table, n_workers=workers, **options
        )
    )


@prepare.command("lidc")
def prepare_lidc(
    source: Annotated[Path, Option(help="The download, with DICOM and XML files below it.")],
    out: NewStore,
    exclude: Exclude = None,
    like: Like = None,
    spacing: Spacing = None,
    interpolation: Interpolation = None,
    max_gap: MaxGap = None,
    workers: Workers = None,
) -> None:
    """Prepare LIDC-IDRI."""
    options = _given(exclude=exclude, spacing=spacing, interpolation=interpolation, max_gap=max_gap)
    _report(_module("datasets.lidc").prepare(source, out, like=like, n_workers=workers, **options))


@prepare.command("regrcnn")
def prepare_regrcnn(
    source: Annotated[Path, Option(help="The directory that RegRCNN preprocessed.")],
    out: NewStore,
    workers: Workers = None,
) -> None:
    """Import RegRCNN's LIDC files. This reads their pickles, so use only your own."""
    _report(_module("datasets.lidc").import_regrcnn(source, out, workers))


@app.command()
def pack(data: Data, out: Annotated[Path, Option(help="The zip file to write.")]) -> None:
    """Pack a store into one file."""
    _module("utils.store.reader").Store(data).pack(out)


@app.command()
def unpack(
    data: Annotated[Path, Option(help="The packed store.")],
    out: Annotated[Path, Option(help="A new folder.")],
) -> None:
    """Unpack a store into a folder."""
    _report(_module("utils.store.reader").unpack(data, out))


@app.command()
def preview(
    dataset: AnyDataset,
    data: Annotated[Path, Option(help="The store, folder or video file.")],
    out: Annotated[Path, Option(help="The picture to write.")],
    config: Config = None,
    stages: Annotated[bool, Option(help="For burst: also show each stage's result.")] = False,
    sample: Annotated[
        list[int] | None, Option(help="A sample of the batch to show, from 0. Repeatable.")
    ] = None,
    slice_: Annotated[
        list[int] | None, Option("--slice", help="A slice of each to show, from 0. Repeatable.")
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
    options = _given(samples=sample, slices=slice_, axis=axis, window=window, boxes=boxes)
    _module("commands").preview(dataset, data, config, out, stages, options)


@app.command()
def stats(
    dataset: StoreDataset,
    data: Data,
    out: Annotated[Path, Option(help="The folder for tables and plots.")],
    config: Config = None,
    batches: Annotated[int, Option(min=1, help="Batches to measure class shares on.")] = 100,
) -> None:
    """Count and measure the objects, and compare expected with achieved class shares."""
    _module("commands").stats(dataset, data, config, out, batches)


@app.command()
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
        list[float] | None, Option(help="An overlap to average mAP over. Repeatable.")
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
    options = _given(match=match, iou=iou, ious=ious, threshold=threshold, max_marks=max_marks)
    tables = {"annotations": annotations, "excluded": excluded, "series": series}
    _module("commands").evaluate(dataset, data, config, predictions, out, fold, options, **tables)


@app.command()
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
    options = _given(tolerance=tolerance, instances=instances, ignore=ignore, partial=partial)
    _module("commands").score(truth, predictions, out, options)


@nnunet.command("train", context_settings={"ignore_unknown_options": True})
def nnunet_train(
    arguments: Annotated[
        list[str],
        Argument(
            metavar="DATASET CONFIGURATION FOLD",
            help="With any options of nnUNetv2_train, such as -tr, -p, -num_gpus and --c.",
        ),
    ],
    seed: Annotated[int | None, Option(min=0, help="Decides all batches.")] = None,
) -> None:
    """Train as nnUNetv2_train does, with the same arguments and the same results."""
    _module("integrations.nnunet.launch").train(arguments, seed)


@nnunet.command("check")
def nnunet_check(
    dataset: Annotated[str, Argument(help="Its number or name.")],
    configuration: Annotated[str, Argument(help="Such as 2d or 3d_fullres.")],
    trainer: Annotated[str, Option("-tr", help="The trainer's class.")] = "nnUNetTrainer",
    plans: Annotated[str, Option("-p", help="The plans' name.")] = "nnUNetPlans",
    batches: Annotated[int, Option(min=1, help="Batches to time.")] = 30,
    out: Annotated[Path, Option(help="The picture to write.")] = Path("nnunet-check.png"),
) -> None:
    """Time nnU-Net's loader and patchmill's on your data, and plot a batch of each."""
    comparison = _module("integrations.nnunet.comparison")
    comparison.check(dataset, configuration, trainer, plans, batches, out)


def main() -> None:
    """Run a command. What users can put right is reported without a traceback."""
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        app()
    except (InputError, MissingExtraError, OSError) as error:
        sys.exit(f"error: {error}")


def _module(name: str) -> Any:
    return importlib.import_module(f"patchmill.{name}")


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _rules(entries: list[str]) -> Any:
    """`--normalisation` as a list of rules, or as a dict if they name their channels."""
    channels, _, texts = zip(*(entry.rpartition("=") for entry in entries), strict=True)
    rules = [text.split(":") if ":" in text else text for text in texts]
    if unknown := [text for text in texts if ":" not in text and text not in ("auto", *_RULES)]:
        raise InputError(f"--normalisation has no rule {unknown[0]!r}: use {_RULES_TEXT}")
    if any(channels) != all(channels):
        raise InputError("with --normalisation, name the channel in every entry or in none")
    return dict(zip(channels, rules, strict=True)) if any(channels) else rules


def _report(store: Any) -> None:
    print(_module("commands").describe(store))
