"""The commands that write a store, or move one."""

from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Option, Typer

from patchmill.cli.options import Channels, Classes, Data, Labels, given
from patchmill.utils.choices import Interpolation, MaskValues, Method, Plane
from patchmill.utils.errors import InputError

_RULES = f"{', '.join(get_args(Method))}, or LOW:HIGH"
_IMAGES = "Scans: a folder, a task's root, or a pattern such as 'data/{id}/{id}_{channel}.nii.gz'."

NewStore = Annotated[Path, Option(help="The store to write or bring up to date.")]
Workers = Annotated[
    int | None, Option(min=1, help="Scans prepared at once. By default one per CPU, up to 8.")
]
Exclude = Annotated[
    list[str] | None, Option(metavar="ID", help="An id or pattern to leave out. Repeatable.")
]
Spacing = Annotated[
    tuple[float, float, float] | None,
    Option(metavar="Y X Z", help="Resample: mm from front to back, right to left, foot to head."),
]
Like = Annotated[
    Path | None,
    Option(help="The training data's store or exp_dir, whose plan and classes to take."),
]
MaxGap = Annotated[
    float | None, Option(metavar="MM", help="Interpolate across DICOM gaps up to this wide.")
]
Resampling = Annotated[
    Interpolation | None,
    Option(help="For images. By default cubic to a planned spacing, else linear."),
]

app = Typer(help="Convert source files into a store.", no_args_is_help=True)


@app.command("toy")
def prepare_toy(
    out: NewStore,
    n_train: Annotated[int, Option(min=1, help="Scans in the store.")] = 100,
    n_test: Annotated[int, Option(min=0, help="Scans in its folder test.")] = 20,
    shape: Annotated[
        tuple[int, int, int], Option(metavar="Y X Z", help="Of a scan, in voxels.")
    ] = (320, 320, 8),
    noise: Annotated[float, Option(help="Its standard deviation; objects are 1 bright.")] = 0.1,
    ambiguity: Annotated[float, Option(help="The share of blurred, mislabelled objects.")] = 0,
    seed: Annotated[int, Option(min=0, help="Decides all scans.")] = 0,
    workers: Workers = None,
) -> None:
    """Generate volumes with cylinders, blocks, ellipsoids and diamonds."""
    from patchmill.datasets import toy

    options = {"shape": shape, "noise": noise, "ambiguity": ambiguity, "seed": seed}
    print(toy.prepare(out, n_train, n_test, workers, **options))


@app.command("volumes")
def prepare_volumes(
    images: Annotated[Path, Option(help=_IMAGES)],
    out: NewStore,
    labels: Labels = None,
    channel: Channels = None,
    class_: Classes = None,
    table: Annotated[Path | None, Option(help="A CSV or Excel file of scans or objects.")] = None,
    mask_kind: Annotated[
        MaskValues | None,
        Option(help="By default semantic, or instance if objects are listed by id."),
    ] = None,
    healthy: Annotated[
        list[str] | None,
        Option(metavar="ID", help="An id or pattern that needs no mask. Repeatable."),
    ] = None,
    exclude: Exclude = None,
    ignore_label: Annotated[int | None, Option(help="A mask value over 0 to ignore.")] = None,
    sparse: Annotated[bool, Option("--sparse", help="Ignore slices without any label.")] = False,
    like: Like = None,
    spacing: Spacing = None,
    keep_spacing: Annotated[
        bool, Option("--keep-spacing", help="Resample nothing, not even to the median spacing.")
    ] = False,
    slices: Annotated[
        Plane | None, Option(help="The plane of 2D slices. By default the acquired one.")
    ] = None,
    crop: Annotated[bool, Option("--crop", help="Cut off empty margins.")] = False,
    interpolation: Resampling = None,
    window: Annotated[
        tuple[float, float] | None,
        Option(metavar="LOW HIGH", help="Clip CTs, or else all channels, and map to 0 to 1."),
    ] = None,
    normalisation: Annotated[
        list[str] | None,
        Option(
            metavar="[CHANNEL=]RULE",
            help=f"{_RULES}. Repeatable. By default each channel's follows from its modality.",
        ),
    ] = None,
    max_gap: MaxGap = None,
    workers: Workers = None,
) -> None:
    """Prepare your own NIfTI, NRRD, MHA or DICOM scans, by a plan that is made from them."""
    from patchmill.datasets import volumes

    if spacing and keep_spacing:
        raise InputError("give --spacing or --keep-spacing, not both")
    options = given(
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
        normalisation=_normalisation(normalisation) if normalisation else None,
    )
    print(volumes.prepare(images, labels, out, table, n_workers=workers, **options))


@app.command("lidc")
def prepare_lidc(
    source: Annotated[Path, Option(help="The download, with DICOM and XML files below it.")],
    out: NewStore,
    exclude: Exclude = None,
    like: Like = None,
    spacing: Spacing = None,
    interpolation: Resampling = None,
    max_gap: MaxGap = None,
    workers: Workers = None,
) -> None:
    """Prepare LIDC-IDRI."""
    from patchmill.datasets import lidc

    options = given(exclude=exclude, spacing=spacing, interpolation=interpolation, max_gap=max_gap)
    print(lidc.prepare(source, out, like=like, n_workers=workers, **options))


@app.command("regrcnn")
def prepare_regrcnn(
    source: Annotated[Path, Option(help="The directory that RegRCNN preprocessed.")],
    out: NewStore,
    workers: Workers = None,
) -> None:
    """Import RegRCNN's LIDC files. This reads their pickles, so use only your own."""
    from patchmill.datasets import lidc

    print(lidc.import_regrcnn(source, out, workers))


def pack(data: Data, out: Annotated[Path, Option(help="The zip file to write.")]) -> None:
    """Pack a store into one file."""
    from patchmill.utils.store import Store

    Store(data).pack(out)


def unpack(
    data: Annotated[Path, Option(help="The packed store.")],
    out: Annotated[Path, Option(help="A new folder.")],
) -> None:
    """Unpack a store into a folder."""
    from patchmill.utils.store import reader

    print(reader.unpack(data, out))


def _normalisation(entries: list[str]) -> list[Any] | dict[str, Any]:
    """`--normalisation` as a list of rules, or as a dict if they name their channels."""
    channels, rules = [], list[Any]()
    for entry in entries:
        channel, _, rule = entry.rpartition("=")
        if ":" in rule:
            rules.append(rule.split(":"))
        elif rule in ("auto", *get_args(Method)):
            rules.append(rule)
        else:
            raise InputError(f"--normalisation has no rule {rule!r}: use {_RULES}")
        channels.append(channel)
    if not any(channels):
        return rules
    if not all(channels):
        raise InputError("with --normalisation, name the channel in every entry or in none")
    return dict(zip(channels, rules, strict=True))
