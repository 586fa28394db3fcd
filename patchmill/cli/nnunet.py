"""The commands under `patchmill nnunet`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

app = Typer(help="Train nnU-Net on patchmill's loaders.", no_args_is_help=True)


@app.command(context_settings={"ignore_unknown_options": True})
def train(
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
    from patchmill.integrations.nnunet import launch

    launch.train(arguments, seed)


@app.command()
def check(
    dataset: Annotated[str, Argument(help="Its number or name.")],
    configuration: Annotated[str, Argument(help="Such as 2d or 3d_fullres.")],
    trainer: Annotated[str, Option("-tr", help="The trainer's class.")] = "nnUNetTrainer",
    plans: Annotated[str, Option("-p", help="The plans' name.")] = "nnUNetPlans",
    batches: Annotated[int, Option(min=1, help="Batches to time.")] = 30,
    out: Annotated[Path, Option(help="The picture to write.")] = Path("nnunet-check.png"),
) -> None:
    """Time nnU-Net's loader and patchmill's on your data, and plot a batch of each."""
    from patchmill.integrations.nnunet import comparison

    comparison.check(dataset, configuration, trainer, plans, batches, out)
