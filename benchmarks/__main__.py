"""Run the benchmarks: `python -m benchmarks [WORKLOAD ...] [--out DIR]`."""

import argparse
import importlib
import os
import warnings
from pathlib import Path

# albumentations would otherwise ask the internet for its latest version.
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"

import cv2
import SimpleITK as sitk
import torch
from threadpoolctl import threadpool_limits

from benchmarks.report import as_chart, as_markdown, as_row

WORKLOADS = {
    "geometry": ["w1", "w2", "w3", "w4", "w5", "w6"],
    "intensity": ["w7", "w8"],
    "mri": ["mri"],
    "targets": ["targets"],
    "transport": ["w9", "ray"],
    "validation": ["w12", "clustering", "dice_validation"],
    "large_volume": ["large_volume"],
    "scoring": ["w17", "matching"],
    "folders": ["w13", "folder_growth"],
    "stores": ["w10", "w11", "growth", "start_up"],
    "preparation": ["w16"],
    "uncached": ["w14"],
    "nnunet": ["w15", "nnunet_dice"],
    "wide": ["wide"],
    "gpu": ["gpu"],
}
ON_REQUEST = {"wide", "gpu", "large_volume", "nnunet_dice"}


def main() -> None:
    modules = {name: module for module, names in WORKLOADS.items() for name in names}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", type=str.lower, help=", ".join(modules))
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"))
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(modules):
        parser.error(f"there is no workload {', '.join(unknown)}")

    warnings.simplefilter("ignore")
    threadpool_limits(1)
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    rows = []
    for name in arguments.workloads or [name for name in modules if name not in ON_REQUEST]:
        for row in getattr(importlib.import_module(f"benchmarks.{modules[name]}"), name)():
            rows.append(row)
            print(as_row(row), getattr(row, "peers", "") and _all_peers(row), flush=True)
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "results.md").write_text(as_markdown(rows), encoding="utf-8")
    as_chart(rows).savefig(arguments.out / "ratios.png")
    print(f"The table and the chart are in {arguments.out}")


def _all_peers(race) -> str:
    return ", ".join(f"{peer} {1000 * seconds:.3g} ms" for peer, seconds in race.peers.items())


if __name__ == "__main__":
    main()
