"""What the commands do that take more than one call of the library."""

import importlib
import itertools
import logging
import time
from pathlib import Path
from types import ModuleType
from typing import Any, cast

import pandas as pd
from tqdm import tqdm

from patchmill import validation
from patchmill.datasets import detection, statistics, toy
from patchmill.datasets.previews import view_example
from patchmill.loaders import DetectionDataset
from patchmill.plots import save, view_batch
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.outputs import results_in
from patchmill.validation import luna16

_LOGGER = logging.getLogger("patchmill")
_MANY_CLASSES = 5


def demo(out: Path, batches: int) -> None:
    """Generate toy data with unequal classes, and sample balanced, augmented batches from it."""
    print(toy.prepare(out / "toy", n_train=60, n_test=10, class_weights=(8, 4, 2, 1)))
    cf = toy.Config(data_dir=out / "toy", dim=2, prediction_tasks=("class", "regression"))
    with toy.get_train_generators(cf)["train"] as stream:
        with results_in(out) as folder:
            view_batch(next(stream), out=folder / "batch.png", max_views=8)
        started = time.perf_counter()
        for _ in tqdm(itertools.islice(stream, batches), "augmenting", batches, unit="batch"):
            pass
        rate = batches * cf.batch_size / (time.perf_counter() - started)
    print(f"{rate:,.0f} patches per second, of size {cf.patch_size}, from {cf.n_workers} workers")
    _print_shares(stream.generator.shares())
    print(f"A batch is plotted in {out / 'batch.png'}, with each object's class and radius")


def preview(
    name: str, data: Path, config: Path | None, out: Path, stages: bool, options: dict[str, Any]
) -> None:
    """Plot the first training batch over all of the data. `options` are `view_batch`'s."""
    if stages and options:
        raise InputError("--stages shows the first burst whole: leave out the other choices")
    if stages and name != "burst":
        raise InputError(f"--stages shows the camera of burst, and {name} has none: leave it out")
    module, cf = _configure(name, data, config)
    generator = module.BatchGenerator(cf, module.Dataset(cf))
    if stages:
        figure = module.view_example(generator, stages=True)
    else:
        figure = view_example(generator, **options)
    with results_in(out.parent) as folder:
        save(figure, folder / out.name)
    print(f"A batch is plotted in {out}")


def stats(name: str, data: Path, config: Path | None, out: Path, batches: int) -> None:
    """Save the statistics of a store, and print the short ones."""
    module, cf = _configure(name, data, config)
    with results_in(out) as folder:
        tables = statistics.write_statistics(module.Dataset(cf), folder, batches)
    print(tables["class_counts"].to_string(), end="\n\n")
    _print_shares(tables["class_shares"])
    print(f"\nAll tables and plots are in {out}")


def evaluate(
    name: str,
    data: Path,
    config: Path | None,
    predictions: Path,
    out: Path,
    fold: int | None,
    options: dict[str, Any],
    annotations: Path | None = None,
    excluded: Path | None = None,
    series: Path | None = None,
) -> None:
    """Score a file of predictions, and print the main figures. The last three are LUNA16's."""
    changes = {} if fold is None else {"fold": fold}
    module, cf = _configure(name, data, config, **changes)
    dataset = module.Dataset(cf)
    others: set[str] = set()
    if fold is not None:
        others = {*luna16.scan_names(dataset)}
        dataset = detection.held_out(dataset)
        others -= luna16.scan_names(cast(DetectionDataset, dataset)).keys()
    if series is not None:
        dataset = luna16.listed_scans(series, dataset)
    pids = luna16.scan_names(dataset)
    detections = validation.read_predictions(predictions, [*pids, *others], dataset.class_names)
    if outside := others.intersection(detections["pid"]):
        raise InputError(
            f"{predictions} has boxes for {shortlist(outside)}, but --fold means the fold's test "
            f"part, {shortlist(dataset.pids)}. To score others, such as those of val_patient, "
            "list them in a file for --series and leave out --fold"
        )
    detections["pid"] = detections["pid"].map(pids)
    with_rows = detections["pid"].nunique()
    if fold is None and series is None and with_rows < len(dataset) / 2:
        _LOGGER.warning(
            "%s has rows for %d of %d scans, and all objects of the others count as missed. If it "
            "is of a part of them, give --fold or --series",
            predictions,
            with_rows,
            len(dataset),
        )
    truth = cf.test_truth
    if annotations is None:
        dataset.require_labels()
    else:
        if options.get("match") == "iou":
            raise InputError(f"{annotations} has no boxes to overlap: leave out --match")
        truth = luna16.read_findings(annotations, dataset)
        detections = detections.drop(columns="class", errors="ignore")
    if annotations is not None or excluded is not None:
        options = {"match": "distance"} | options
    ignored = None if excluded is None else luna16.read_findings(excluded, dataset)
    _report(validation.evaluate_scans(detections, dataset, truth, excluded=ignored, **options), out)


def score(truth: Path, predictions: Path, out: Path, options: dict[str, Any]) -> None:
    """Score a folder of masks, and print the main figures."""
    result = validation.score(truth, predictions, **options)
    _report(result, out)
    classes = result.tables["classes"]
    if len(classes) >= _MANY_CLASSES and classes["dice"].median() == 0:
        _LOGGER.warning("most classes do not overlap. If the values are ids, give --instances")


def _print_shares(shares: pd.DataFrame) -> None:
    print("Shares of the data's objects, of the patches forced to show one, and of all delivered:")
    print(shares.to_string(float_format="{:.1%}".format))


def _report(result: validation.Evaluation, out: Path) -> None:
    with results_in(out) as folder:
        result.save(folder)
    print(result)
    print(f"All results are in {out}")


def _configure(
    name: str, data: Path, config: Path | None, **changes: Any
) -> tuple[ModuleType, Any]:
    module = importlib.import_module(f"patchmill.datasets.{name}")
    if config is None:
        return module, module.Config(data_dir=data, **changes)
    return module, module.Config.from_toml(config, data_dir=data, **changes)
